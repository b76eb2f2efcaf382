"""`vlssl.audit`: draw a sample, or continue with one that was drawn."""

from pathlib import Path
from typing import Any

import numpy as np

from vlssl.commands.audit.audits import Audit, audit_named, list_audits
from vlssl.commands.audit.drawing import GROUP_OPTIONS, draw_audit, draw_from, find_batch, open_for_audit
from vlssl.commands.audit.sheets import check_sheet_name
from vlssl.options.audit import AuditOptions
from vlssl.options.base import documented_with
from vlssl.project.record import stored_place
from vlssl.readers.common.sources import Source, is_path
from vlssl.readers.tables.guesses import AUDIT_COLUMNS
from vlssl.runtime.console import say, warn
from vlssl.runtime.errors import VlsslError, explaining_memory
from vlssl.storage.files import Place, as_path


@documented_with(AuditOptions)
@explaining_memory()
def audit(model: Place, images: Source | None = None, **keywords: Any) -> Audit:
    """Draw a random sample to label, from which the accuracy and the class counts of a whole batch follow.

    If the batch has an audit already, this continues it, and takes any new answers from its sheets.
    No fit learns from the answers until `release` is called.

    Args:
        model: The folder of a model, a fit or a run. The audit is stored there or beside it.
        images: The batch. Without one, this continues the latest audit, or else audits the model's pool.

    Returns:
        The audit. Label its `items` with `record`, and then ask for its `results`.

    Example:
        audit = vlssl.audit("birds", "new_photos")
        audit.record({item.id: ask_a_person(item.path) for item in audit.items()})
        print(audit.results().accuracy)
    """
    return open_audit(model, images, AuditOptions.of(**keywords))


def open_audit(model: Place, images: Source | None, options: AuditOptions, *, may_draw: bool = True) -> Audit:
    if not is_path(model):
        raise VlsslError("An audit is stored with its model. Save the model, and give its folder.")
    if options.name and (options.new or images is not None):
        raise VlsslError("--name continues an audit, so give neither --new nor images with it.")
    if options.output:
        check_sheet_name(options.output)
    found = _find_or_draw(as_path(model), images, options, may_draw=may_draw and options.labels is None)

    size = found.stored().size
    if options.number and options.number < size:
        raise VlsslError(f"{found.name} has {size:,} images already. To start a smaller audit, add --new.")
    if options.number and size < min(options.number, found.batch_size):
        found.enlarge(options.number - size)
    if not found.is_released:
        found.read_sheets(options.encoding)
    elif late := found.unread_sheets():
        warn(
            f"{late[-1]} has changed since {found.name} was released, and is no longer read. To learn from "
            f"it, delete its column {AUDIT_COLUMNS[-1]} and give it to `vlssl fit` as --labels."
        )
    if options.labels is not None:
        found.read_sheet(options.labels, options.encoding)
    if options.output:
        found.write_sheet(options.output)
    return found


def _find_or_draw(folder: Path, images: Source | None, options: AuditOptions, *, may_draw: bool) -> Audit:
    if options.name:
        return audit_named(folder, options.name)
    audits = [] if options.new else list_audits(folder)
    if images is None and audits:
        for name in options.model_fields_set.intersection([*GROUP_OPTIONS, "seed"]):
            raise VlsslError(
                f"{options.flag(name)} cannot change {audits[-1].name}. To draw anew, add --new."
            )
        return audits[-1]
    nothing_to_continue = VlsslError("There is no such audit yet. First draw its sample, and label that.")
    if images is None:
        if not may_draw:
            raise nothing_to_continue
        return draw_audit(folder, None, options)

    # A folder may be refilled, so a batch is known by its content.
    saved = open_for_audit(folder, options)
    batch = find_batch(saved, images, options)
    digests = np.sort(batch.images.all_digests())
    for earlier in reversed(audits):
        if np.array_equal(np.sort(earlier.batch.digests), digests):
            return earlier
    if not may_draw:
        raise nothing_to_continue
    names = [earlier.name for earlier in audits if earlier.source == stored_place(images)]
    if names and is_path(images):
        say(f"These are no longer the images of {names[-1]}. To continue that one, give --name {names[-1]}.")
    return draw_from(saved, images, batch, options)
