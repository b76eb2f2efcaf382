"""The folder that `fit` writes. A new result replaces the last one only once all of it is on disk."""

import hashlib
import os
import shutil
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from vlssl.inference.classifier import Classifier
from vlssl.inference.model_folder import EXPORT, check_replaceable, keep_export, note_model, save_model
from vlssl.models.predictions import tag_header
from vlssl.project.pool import HEADER
from vlssl.readers.finding import is_path
from vlssl.readers.tables import write_csv
from vlssl.runtime import processes
from vlssl.runtime.console import warn
from vlssl.runtime.errors import VlsslError
from vlssl.storage.atomic import remove, together
from vlssl.storage.files import write_json
from vlssl.storage.overwriting import unused
from vlssl.storage.run_folder import RECORD, SUMMARY, claim, read_record, write_record

POOL, EDITED_POOL = "pool.csv", "pool-edited.csv"
MODEL, PROBE, TUNING = "model", "probe", "tuning"
UNFINISHED = "tuning-unfinished"  # the trainer's folder, from which an interrupted --tune resumes
ALL_LABELS = "all-labels"  # inside that, the second run, of a student that won without some labels
_RESULT = (MODEL, PROBE, TUNING, POOL, "report.html", SUMMARY, RECORD)
_PLACES = ("source", "unlabelled", "val", "test", "classes")


@contextmanager
def holding(folder: Path, inputs: Mapping[str, Any]) -> Iterator[None]:
    """Claim the folder, and refuse before any work if a new result would replace something of the user's."""
    for given in [*(inputs[key] for key in _PLACES), *inputs["labels"]]:
        for name in _RESULT if is_path(given) and os.path.exists(given) else ():
            if Path(given).resolve().is_relative_to((folder / name).resolve()):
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
    folder: Path,
    model: Classifier,
    probe: Classifier,
    rows: Iterable[Sequence[Any]],
    record: dict[str, Any],
) -> None:
    """`model` is the probe itself, a small one, or the one that was tuned in `folder / UNFINISHED`.

    A tuned model that was not kept stays with the trainer's records.
    """
    tuned, outgoing = record.get("tune") is not None, [folder / MODEL, folder / PROBE]
    with together(folder, [*_RESULT, *([UNFINISHED] if tuned else [])]) as draft:
        save_model(model, draft / MODEL, outgoing)
        write_csv(draft / POOL, tag_header(model.classes) if model.multi_label else HEADER, rows)
        write_json(draft / SUMMARY, model.info)
        write_record(draft, "fit", **record, pool_digest=_digest(draft / POOL))
        if tuned or probe is not model:  # weights that `model` has taken over must not be linked again
            save_model(probe, draft / PROBE, [] if probe is model else outgoing)
        if tuned:
            run = next(own for own in (folder / UNFINISHED / ALL_LABELS, folder / UNFINISHED) if own.exists())
            weights = shutil.ignore_patterns("checkpoints", *([] if probe is model else [MODEL]))
            shutil.copytree(run, draft / TUNING, symlinks=True, ignore=weights)
        _keep_users_work(folder, draft)
    note_model(probe, folder / (MODEL if probe is model else PROBE))


def _digest(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()


def _keep_users_work(folder: Path, draft: Path) -> None:
    for name in (Path(MODEL), Path(PROBE), Path(TUNING, MODEL)):
        aside = unused(folder / f"{name.parts[0]}-{EXPORT}")
        place = folder / name / EXPORT if (draft / name).exists() else aside
        keep_export(folder / name, draft / place.relative_to(folder), place)
    # A record without the digest cannot tell, so its table is kept too.
    if (folder / POOL).is_file() and _digest(folder / POOL) != read_record(folder).get("pool_digest"):
        kept = unused(folder / EDITED_POOL)
        shutil.copyfile(folder / POOL, draft / kept.name)
        warn(f"The last {POOL} may hold your edits, so it is kept as {kept}. --labels can read it.")
