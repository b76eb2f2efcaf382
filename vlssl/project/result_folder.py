"""The result that `fit` writes into a project. It replaces the last one only once all of it is on disk."""

import os
import shutil
import stat
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError

from vlssl.data.collection import Data
from vlssl.data.conversion import Conversion
from vlssl.data.learnt_images import LearntImages
from vlssl.inference.classifier import Classifier
from vlssl.inference.exports import EXPORT_FOLDER, is_export_of, place_for_stale_export, warn_of_stale_export
from vlssl.inference.model_card import keep_edited_card
from vlssl.inference.model_folder import (
    LEARNT_IMAGES,
    check_replaceable,
    model_digest,
    remember_encoders,
    save_model,
    stored_conversion,
)
from vlssl.inference.predictions import Prediction
from vlssl.inference.threshold_file import read_thresholds
from vlssl.options.fit import FitOptions
from vlssl.project import learnt_labels
from vlssl.project.carried_thresholds import carry_thresholds
from vlssl.project.pool_table import (
    DIGEST_KEY,
    POOL,
    POOL_AS_WRITTEN,
    file_digest,
    may_hold_edits,
    write_pool_as_written,
)
from vlssl.project.record import IMAGE_OPTIONS, KIND, stored_options
from vlssl.project.same_source import ANOTHER_FOLDER
from vlssl.readers.common.sources import Source, is_path
from vlssl.readers.scale import find_conversion
from vlssl.runtime import processes
from vlssl.runtime.console import say
from vlssl.runtime.errors import VlsslError
from vlssl.storage.atomic import remove, together
from vlssl.storage.csv_files import write_csv
from vlssl.storage.files import as_path, write_json
from vlssl.storage.overwriting import unused
from vlssl.storage.permissions import mode_of, restrict_to_sources
from vlssl.storage.run_folder import RECORD, SUMMARY, claim, read_record, write_record
from vlssl.storage.tables import csv_cells

EDITED_POOL = "pool-edited.csv"
MODEL = "model"
PROBE = "probe"  # the teacher of a fast, small or tuned model
TUNING = "tuning"  # the trainer's records of --tune, with the tuned model if it lost to the probe
EARLIER_TUNING = "tuned-earlier"  # the tuned model and the records of a fit that has been replaced
UNFINISHED = "tuning-unfinished"  # the trainer's folder, from which an interrupted --tune resumes
ALL_LABELS = "all-labels"  # inside that, the second run, of a student that won without some labels
REPORT = "report.html"
REPORT_MODE = (
    "report_mode"  # in run.json: the permissions of the report that was deleted with the last result
)

_RESULT = (MODEL, PROBE, TUNING, POOL, POOL_AS_WRITTEN, REPORT, SUMMARY, RECORD)  # what a fit replaces


def next_conversion(folder: Path | None, data: Data) -> Conversion:
    """The conversion for a fit to `data`. It is that of the model in `folder`, if that still suits it."""
    earlier = None
    if folder:
        with suppress(VlsslError):  # there is no model yet, or a damaged one that the fit will replace
            earlier = stored_conversion(folder / MODEL)
    return find_conversion(data.train, earlier)


def learnt_digests(folder: Path | None) -> np.ndarray | None:
    """Those of the images that the model in `folder` learnt from, whose features are likely in the cache."""
    if folder and (file := folder / MODEL / LEARNT_IMAGES).is_file():
        with suppress(VlsslError, SafetensorError, ValueError, KeyError):  # a fit replaces a damaged one
            return LearntImages.read(file).digests
    return None


@contextmanager
def holding(folder: Path, source: Source, options: FitOptions) -> Iterator[None]:
    """Claim the folder, and refuse before any work if a new result would replace something of the user's."""
    for place in filter(
        is_path, [source, options.classes, *(getattr(options, name) for name in IMAGE_OPTIONS)]
    ):
        real = as_path(place).resolve()
        if real.exists() and any(real.is_relative_to((folder / name).resolve()) for name in _RESULT):
            raise VlsslError(
                f"{place} is replaced by every fit into {folder}. Copy it to another name, and give that."
            )
    is_new = not os.path.exists(folder)
    try:
        with claim(folder, KIND, ANOTHER_FOLDER):
            check_replaceable(folder / MODEL)
            check_replaceable(folder / PROBE)
            check_replaceable(folder / TUNING / MODEL)
            for name in (MODEL, PROBE):  # a damaged file must stop the fit now, and not at its end
                read_thresholds(folder / name, model_digest)
            yield
    finally:
        with suppress(OSError):  # a fit that came to nothing leaves no folder behind
            if is_new and processes.is_main() and {path.name for path in folder.glob("[!.]*")} == {RECORD}:
                for name in (RECORD, ".lock"):
                    remove(folder / name)
                folder.rmdir()


def describe_fit(source: Source, options: FitOptions) -> dict[str, Any]:
    """The entries of run.json that say how this model was made.

    `vlssl label` can change the project's options afterwards, so those that describe the model are kept here.
    """
    further_sources = [getattr(options, name) for name in IMAGE_OPTIONS]
    return {
        "inputs": None,  # without this key, older releases report damage and do not ask for an upgrade
        "images_in_files": is_path(source)
        and all(is_path(other) or other is None for other in further_sources),
        "settings": stored_options(options, options.names_with("describes_model")),
        "tune": stored_options(options, options.names_needing("tune")) if options.tune else None,
    }


def write_result(
    folder: Path,
    model: Classifier,
    probe: Classifier,
    pool: Iterable[Prediction],
    record: dict[str, Any],
    data: Data | None = None,
) -> None:
    """Replace the last result in `folder`, all of it or none. What cost a person work is kept beside it.

    Args:
        folder: It must be held with `holding`.
        model: The probe itself, a small model, or the one that was tuned in `folder / UNFINISHED`.
        probe: It is saved beside a model that it taught.
        pool: The rows of pool.csv.
        record: The entries of run.json.
        data: The images of the fit. pool.csv is no more open than they are, and knows which they were.
    """
    was_tuned = record.get("tune") is not None
    models = {MODEL: model}
    if was_tuned or probe is not model:
        models[PROBE] = probe
    if data and not data.multi_label:
        record = record | {learnt_labels.KEY: learnt_labels.labels_hash(data)}
    # Each model takes over the files of the last ones' encoders, but two models must not share a file.
    replaced = [folder / MODEL, folder / PROBE]
    is_shared = any(encoder in probe.encoders for stage in model.stages for encoder in stage.encoders)
    for_model, for_probe = replaced, replaced
    if is_shared:
        for_model, for_probe = (replaced, []) if probe is model else ([folder / MODEL], [folder / PROBE])
    columns = model.schema.columns()
    with together(folder, [*_RESULT, *([UNFINISHED] if was_tuned else [])]) as draft:
        save_model(model, draft / MODEL, for_model)
        if PROBE in models:
            save_model(probe, draft / PROBE, for_probe)
        rows = [csv_cells(prediction.to_dict(), columns) for prediction in pool]
        write_csv(draft / POOL, columns, rows)
        write_pool_as_written(draft, columns, rows, data)
        if data:
            restrict_to_sources(draft / POOL, data.places())
        table_mode = mode_of(draft / POOL)  # the hidden copy must be no more open than the table
        if (folder / POOL).is_file():
            table_mode &= mode_of(folder / POOL)
        (draft / POOL_AS_WRITTEN).chmod(table_mode | stat.S_IWUSR)
        write_json(draft / SUMMARY, model.info)
        write_record(draft, KIND, **record, **_report_mode(folder), **{DIGEST_KEY: file_digest(draft / POOL)})
        if was_tuned:
            _copy_tuning_records(folder / UNFINISHED, draft / TUNING, with_model=probe is model)
        for name in reversed(models):  # after pool.csv, which holds plain guesses
            carry_thresholds(folder / name, draft / name, models[name])
        _keep_tuned_model(folder, draft)
        _keep_exports(folder, draft, models)
        _keep_edited_cards(folder, draft)
        _keep_edited_pool(folder, draft)
    for name, saved in models.items():
        remember_encoders(saved, folder / name)


def _report_mode(folder: Path) -> dict[str, int]:
    """The next report is written after this one is gone, so the record passes on its permissions."""
    if (folder / REPORT).is_file():
        return {REPORT_MODE: mode_of(folder / REPORT) | stat.S_IRUSR | stat.S_IWUSR}
    return {key: value for key, value in read_record(folder).items() if key == REPORT_MODE}


def _copy_tuning_records(unfinished: Path, target: Path, with_model: bool) -> None:
    """A tuned model that lost to the probe stays with its records."""
    last_run = unfinished / ALL_LABELS if (unfinished / ALL_LABELS).exists() else unfinished
    left_out = ["checkpoints"] if with_model else ["checkpoints", MODEL]
    shutil.copytree(last_run, target, symlinks=True, ignore=shutil.ignore_patterns(*left_out))


def _tuned_model(folder: Path) -> Path | None:
    """The folder of the model that the last fit tuned, whether it beat the probe or not."""
    if read_record(folder).get("tune") is None:
        return None
    return next((path for path in (folder / TUNING / MODEL, folder / MODEL) if path.is_dir()), None)


def _keep_tuned_model(folder: Path, draft: Path) -> None:
    """Tuning can take hours, so its model is never deleted. It keeps its records and its export."""
    tuned = _tuned_model(folder)
    if tuned is None:
        return
    kept = unused(folder / EARLIER_TUNING)
    if (folder / TUNING).is_dir():
        shutil.copytree(folder / TUNING, draft / kept.name, symlinks=True)
    if tuned == folder / MODEL:
        shutil.copytree(tuned, draft / kept.name / MODEL, symlinks=True)
    say(f"The model that the last fit tuned is kept in {kept}. Delete it if you no longer need it.")


def _keep_exports(folder: Path, draft: Path, models: Mapping[str, Classifier]) -> None:
    """An export stays in its place only if the new model is the very one that it came from."""
    for name in (MODEL, PROBE):
        export = folder / name / EXPORT_FOLDER
        if not export.is_dir() or folder / name == _tuned_model(folder):
            continue
        if name in models and is_export_of(export, models[name]):
            shutil.copytree(export, draft / name / EXPORT_FOLDER, symlinks=True)
        else:
            new_place = place_for_stale_export(folder / name)
            shutil.copytree(export, draft / new_place.name, symlinks=True)
            warn_of_stale_export(export, new_place)


def _keep_edited_cards(folder: Path, draft: Path) -> None:
    for name in (MODEL, PROBE):
        if folder / name != _tuned_model(folder):  # which is kept whole
            keep_edited_card(folder / name, draft)


def _keep_edited_pool(folder: Path, draft: Path) -> None:
    """Its corrections have been taken as labels, but it may hold other edits too."""
    if may_hold_edits(folder):
        kept = unused(folder / EDITED_POOL)
        shutil.copy(folder / POOL, draft / kept.name)
        say(f"The last {POOL} may hold your edits, so it is kept as {kept}.")
