"""What a run folder remembers of how it began, so that it resumes only as the same run."""

import hashlib
import json
import uuid
from pathlib import Path
from typing import NamedTuple

from vlssl.data.collection import Data
from vlssl.readers.class_lists import read_classes
from vlssl.runtime.console import warn
from vlssl.runtime.errors import VlsslError
from vlssl.storage.atomic import remove, replacing
from vlssl.storage.files import write_json
from vlssl.storage.run_folder import RECORD, SUMMARY, read_record, write_record
from vlssl.training.hidden_labels import Split, make_split, read_outside, write_labels
from vlssl.training.lost_images import LOST_IMAGES
from vlssl.training.manifest import MANIFEST, Source, as_begun, write_manifest
from vlssl.training.recipe import Recipe, resolved, to_yaml
from vlssl.training.stored_settings import WAY_OUT, has_work

_GO_ON_WITHOUT = "To go on without a missing image, put an empty file in its place. "


class RunData(NamedTuple):
    source: Source
    split: Split
    changes: list[str]  # sentences on the files that differ from those that the run began with


def same_code(folder: Path, recipe: Recipe) -> bool:
    """Whether the run began with the user's method as it is now. A record that does not say is trusted."""
    return read_record(folder).get("method_code") in (None, recipe.method.code)


def note_code(folder: Path, recipe: Recipe) -> None:
    """Complete a record that does not say, so that the next edit is noticed."""
    code = recipe.method.code
    if code and (record := read_record(folder)) and "method_code" not in record:
        write_json(folder / RECORD, record | {"method_code": code})


def split_as_begun(folder: Path, recipe: Recipe, data: Data) -> RunData:
    """Split `data`. If the run has begun, images that it has since lost by accident keep their places."""
    source, changes = Source(data, read_outside(recipe.data)), list[str]()
    if has_work(folder):
        source, changes = as_begun(folder, source)
    try:
        split = make_split(
            recipe.data, recipe.seed, source.data, read_record(folder).get("data"), source.outside
        )
    except VlsslError as error:
        if changes:
            raise VlsslError(" ".join([str(error), f"Since the run in {folder} began:", *changes])) from error
        raise
    return RunData(source, split, changes)


def _fingerprint(recipe: Recipe, split: Split) -> dict[str, str]:
    parts = split.data.fingerprint()
    if recipe.text.descriptions:
        described = json.dumps(read_classes(recipe.text.descriptions)[1], sort_keys=True)
        parts["descriptions"] = hashlib.sha256(described.encode()).hexdigest()[:12]
    return parts


def record_run(folder: Path, recipe: Recipe, run_data: RunData) -> None:
    """Write how the run begins or, if it has begun, check that the data is the same."""
    source, split, changes = run_data
    now, record = _fingerprint(recipe, split), read_record(folder)
    if has_work(folder):
        if changed := [part for part, value in record["data"].items() if now.get(part, value) != value]:
            counts = f'It began with "{record["found"]}" Now: "{split.data.summary().splitlines()[0]}"'
            cure = f"Restore the data. {_GO_ON_WITHOUT}{WAY_OUT}" if (folder / MANIFEST).exists() else WAY_OUT
            what = f"The data of the run in {folder} has changed: {', '.join(changed)}."
            raise VlsslError(" ".join([what, counts, *changes, cure]))
        if not same_code(folder, recipe):
            warn(f"The code of {recipe.method.name} has changed since the run in {folder} began. {WAY_OUT}")
        if not (folder / SUMMARY).exists() and (changes or not (folder / MANIFEST).exists()):
            write_manifest(folder, source)  # it had none, or files have changed that the split leaves out
        return
    remove(folder / LOST_IMAGES)
    write_manifest(folder, source)
    write_labels(folder / "labels.csv", split)
    with replacing(folder / "recipe.yaml") as draft:
        draft.write_text(to_yaml(recipe), encoding="utf-8")
    write_record(
        folder,
        "train",
        id=uuid.uuid4().hex[:12],
        started_in=str(Path.cwd()),
        recipe=resolved(recipe),
        method_code=recipe.method.code,
        data=now,
        found=split.data.summary().splitlines()[0],
    )
