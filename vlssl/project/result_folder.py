"""The folder that `fit` writes. A new result replaces the last one only once all of it is on disk."""

import hashlib
import os
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from vlssl.inference.classifier import Classifier
from vlssl.inference.exports import EXPORT_FOLDER, is_export_of, place_for_stale_export, warn_of_stale_export
from vlssl.inference.model_folder import check_replaceable, remember_encoders, save_model
from vlssl.inference.predictions import Prediction
from vlssl.inference.table import csv_cells
from vlssl.readers.finding import is_path
from vlssl.readers.tables import write_csv
from vlssl.runtime import processes
from vlssl.runtime.console import warn
from vlssl.runtime.errors import VlsslError
from vlssl.storage.atomic import remove, together
from vlssl.storage.files import write_json
from vlssl.storage.overwriting import unused
from vlssl.storage.run_folder import RECORD, SUMMARY, claim, read_record, write_record

POOL = "pool.csv"
EDITED_POOL = "pool-edited.csv"
MODEL = "model"
PROBE = "probe"  # the teacher of a small or tuned model
TUNING = "tuning"  # the trainer's records of --tune
UNFINISHED = "tuning-unfinished"  # the trainer's folder, from which an interrupted --tune resumes
ALL_LABELS = "all-labels"  # inside that, the second run, of a student that won without some labels
_RESULT = (MODEL, PROBE, TUNING, POOL, "report.html", SUMMARY, RECORD)  # what every fit replaces
_PLACES = ("source", "unlabelled", "val", "test", "classes")


@contextmanager
def holding(folder: Path, inputs: Mapping[str, Any]) -> Iterator[None]:
    """Claim the folder, and refuse before any work if a new result would replace something of the user's."""
    for given in [*(inputs[key] for key in _PLACES), *inputs["labels"]]:
        if not is_path(given) or not os.path.exists(given):
            continue
        if any(Path(given).resolve().is_relative_to((folder / name).resolve()) for name in _RESULT):
            raise VlsslError(
                f"{given} is replaced by every fit into {folder}. Copy it to another name, and give that."
            )
    new = not os.path.exists(folder)
    try:
        with claim(folder, "fit", "Choose another folder with -o."):
            check_replaceable(folder / MODEL)
            check_replaceable(folder / PROBE)
            check_replaceable(folder / TUNING / MODEL)
            yield
    finally:
        with suppress(OSError):  # a fit that came to nothing leaves no folder behind
            if new and processes.is_main() and {p.name for p in folder.glob("[!.]*")} == {RECORD}:
                for name in (RECORD, ".lock"):
                    remove(folder / name)
                folder.rmdir()


def recorded_inputs(inputs: Mapping[str, Any]) -> dict[str, Any] | None:
    """`read_data`'s arguments as JSON that works from any folder, or None if images came from memory."""

    def absolute(value: Any) -> Any:
        if not is_path(value):
            return value
        path = os.path.expanduser(value)
        return os.path.abspath(path) if os.path.exists(path) else os.fspath(value)

    images = [*(inputs[key] for key in _PLACES if key != "classes"), *inputs["labels"]]
    if not all(given is None or is_path(given) for given in images):
        return None
    record = {key: absolute(value) if key in _PLACES else value for key, value in inputs.items()}
    if isinstance(classes := record["classes"], Mapping):
        record["classes"] = {str(name): text for name, text in classes.items()}
    elif not isinstance(classes, str | None):
        record["classes"] = [dict(item) if isinstance(item, Mapping) else str(item) for item in classes]
    return record | {"labels": [absolute(file) for file in inputs["labels"]]}


def write_result(
    folder: Path, model: Classifier, probe: Classifier, pool: Iterable[Prediction], record: dict[str, Any]
) -> None:
    """Replace the last result in `folder`, all of it or none.

    Args:
        folder: It must be held with `holding`.
        model: The probe itself, a small model, or the one that was tuned in `folder / UNFINISHED`.
        probe: It is saved beside a model that it taught.
        pool: The rows of pool.csv.
        record: The entries of run.json.
    """
    was_tuned = record.get("tune") is not None
    models = {MODEL: model}
    if was_tuned or probe is not model:
        models[PROBE] = probe
    replaced = [folder / MODEL, folder / PROBE]
    columns = model.schema.columns()
    with together(folder, [*_RESULT, *([UNFINISHED] if was_tuned else [])]) as draft:
        save_model(model, draft / MODEL, replaced)
        if PROBE in models:  # a file that `model` has taken over must not be linked a second time
            save_model(probe, draft / PROBE, [] if probe is model else replaced)
        write_csv(draft / POOL, columns, (csv_cells(prediction.to_dict(), columns) for prediction in pool))
        write_json(draft / SUMMARY, model.info)
        write_record(draft, "fit", **record, pool_digest=_digest(draft / POOL))
        if was_tuned:
            _copy_tuning_records(folder / UNFINISHED, draft / TUNING, with_model=probe is model)
        _keep_exports(folder, draft, models)
        _keep_edited_pool(folder, draft)
    for name, saved in models.items():
        remember_encoders(saved, folder / name)


def _digest(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()


def _copy_tuning_records(unfinished: Path, target: Path, with_model: bool) -> None:
    """A tuned model that lost to the probe stays with its records."""
    last_run = unfinished / ALL_LABELS if (unfinished / ALL_LABELS).exists() else unfinished
    left_out = ["checkpoints"] if with_model else ["checkpoints", MODEL]
    shutil.copytree(last_run, target, symlinks=True, ignore=shutil.ignore_patterns(*left_out))


def _keep_exports(folder: Path, draft: Path, models: Mapping[str, Classifier]) -> None:
    """An export stays in its place only if the new model is the very one that it came from."""
    for name, inner in ((MODEL, ""), (PROBE, ""), (TUNING, MODEL)):
        export = folder / name / inner / EXPORT_FOLDER
        if not export.is_dir():
            continue
        if name in models and is_export_of(export, models[name]):
            shutil.copytree(export, draft / name / EXPORT_FOLDER, symlinks=True)
        else:
            new_place = place_for_stale_export(folder / name)
            shutil.copytree(export, draft / new_place.name, symlinks=True)
            warn_of_stale_export(export, new_place)


def _keep_edited_pool(folder: Path, draft: Path) -> None:
    """Any change to the bytes is an edit. A record with no digest cannot tell, so its table is kept too."""
    if (folder / POOL).is_file() and _digest(folder / POOL) != read_record(folder).get("pool_digest"):
        kept = unused(folder / EDITED_POOL)
        shutil.copyfile(folder / POOL, draft / kept.name)
        warn(f"The last {POOL} may hold your edits, so it is kept as {kept}. --labels can read it.")
