"""Drawing an audit's sample. The guesses are stored with it, so that no later fit can change its results."""

from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from vlssl.commands.audit.audits import Audit
from vlssl.commands.audit.batches import FoundBatch, familiar_images, read_batch, read_pool
from vlssl.data.collection import counted
from vlssl.evaluation.audit_sample import sampling_order, strata_of
from vlssl.features.changed_files import ImagesLost, not_among, warn_of_lost
from vlssl.inference.exports import model_fingerprint
from vlssl.options.audit import AuditOptions, default_size
from vlssl.project.audit_folder import (
    FORMAT,
    AuditRecord,
    Batch,
    audit_number,
    audits_folder,
    create_audit,
    next_audit_folder,
)
from vlssl.project.learnt_images import stated_groups
from vlssl.project.record import stored_place
from vlssl.project.saved_model import SavedModel, open_saved_model
from vlssl.readers.common.sources import Source
from vlssl.runtime.console import say
from vlssl.runtime.errors import VlsslError

GROUP_OPTIONS = ("group_column", "group_level")
MAX_CLASSES = 1000  # the intervals take several arrays of (classes, classes)
_CHUNK = 4096  # images whose features are in memory at once


def draw_audit(folder: Path, images: Source | None = None, options: AuditOptions | None = None) -> Audit:
    """Start an audit of the model in `folder`, on a batch of `images` or else on the model's pool."""
    options = options or AuditOptions()
    saved = open_for_audit(folder, options)
    return draw_from(saved, images, find_batch(saved, images, options), options)


def open_for_audit(folder: Path, options: AuditOptions) -> SavedModel:
    saved = open_saved_model(folder, options.device)
    if len(saved.model.classes) > MAX_CLASSES:
        raise VlsslError(
            f"An audit takes up to {MAX_CLASSES:,} classes, and this model has more. "
            "To measure it, label a random sample and give that to `vlssl evaluate`."
        )
    return saved


def find_batch(saved: SavedModel, images: Source | None, options: AuditOptions) -> FoundBatch:
    if images is not None:
        return read_batch(images, saved.model.classes, _reading(saved, options))
    if options.model_fields_set.intersection(GROUP_OPTIONS):
        raise VlsslError("The pool has the groups of its project. Give that option to `vlssl fit` instead.")
    return read_pool(saved)


def draw_from(saved: SavedModel, source: Source | None, found: FoundBatch, options: AuditOptions) -> Audit:
    """Classify the whole batch, put it in a sampling order, and store the audit."""
    model = saved.model
    say(f"Classifying {counted(len(found.images), 'image')}, to draw the sample from.")
    rows, guesses = _guesses(saved, found, is_pool=source is None, fast=options.fast)
    strata = strata_of(guesses)
    images = found.images.subset(rows)
    is_familiar = familiar_images(model, saved.folder, images, found.group_names)
    size = options.number or default_size(len(model.classes))
    goals = [each.goal for each in model.class_thresholds if each.threshold is not None]
    record = AuditRecord(
        format=FORMAT,
        classes=model.classes,
        multi_label=model.multi_label,
        model_fingerprint=model_fingerprint(model),
        thresholds=[] if source is None else goals,
        conversion=model.conversion.as_json(),
        source=None if source is None else stored_place(source) or "",
        reading={} if source is None else _reading(saved, options),
        drawn=datetime.now(UTC),
        size=min(size, len(images)),
        unreadable=len(found.skipped) + len(found.images) - len(images),
    )
    with next_audit_folder(audits_folder(saved.folder)) as folder:
        # A second audit of the same batch must not repeat the first one's sample.
        order = sampling_order(strata, np.random.default_rng([options.seed, audit_number(folder)]))
        batch = Batch(
            paths=[images.name(row) for row in order.tolist()],
            digests=images.all_digests()[order],
            guesses=guesses[order],
            strata=strata[order],
            groups=images.groups[order],
            is_familiar=is_familiar[order],
            group_names=np.array(found.group_names, str),
        )
        create_audit(folder, record, batch)
    return Audit(folder, saved.folder)


def _reading(saved: SavedModel, options: AuditOptions) -> dict[str, Any]:
    grouping = {name: value for name, value in options.given().items() if name in GROUP_OPTIONS}
    return {"encoding": options.encoding, **(grouping or stated_groups(saved.model, saved.folder))}


def _guesses(
    saved: SavedModel, found: FoundBatch, *, is_pool: bool, fast: bool
) -> tuple[np.ndarray, np.ndarray]:
    """The indices of the images that could be read, and their guesses as `Batch` holds them.

    Those of the pool are as in pool.csv. Those of a new batch are as from `predict`, with any thresholds.
    """
    rows, guesses, lost = [], [], []
    extractor = saved.extractor if is_pool else None
    model = saved.model.with_fast_arithmetic() if fast else saved.model
    decide = partial(model.task.decide, classes=model.classes) if is_pool else model.decide
    for start in range(0, len(found.images), _CHUNK):
        chunk = found.images.subset(np.arange(start, min(start + _CHUNK, len(found.images))))
        scored = model.score_images(chunk, extractor, distributed=False)
        rows.append(start + np.flatnonzero(not_among(chunk, scored.lost)))
        guesses.append(decide(scored.probabilities)[0])
        lost += scored.lost
    if len(lost) == len(found.images):
        raise ImagesLost(lost)
    if lost:
        warn_of_lost(lost)
    return np.concatenate(rows), np.concatenate(guesses)
