"""What a run folder remembers of how it began, so that it resumes only as the same run."""

import hashlib
import json
import uuid
from pathlib import Path

from vlssl.readers.class_lists import read_classes
from vlssl.runtime.atomic import replacing
from vlssl.runtime.console import warn
from vlssl.runtime.errors import VlsslError
from vlssl.runtime.files import write_json
from vlssl.runtime.run_folder import RECORD, read_record, write_record
from vlssl.training.hidden_labels import Split, write_labels
from vlssl.training.recipe import Recipe, resolved, to_yaml
from vlssl.training.stored_settings import WAY_OUT, has_work


def same_code(folder: Path, recipe: Recipe) -> bool:
    """Whether the run began with the user's method as it is now. A record that does not say is trusted."""
    return read_record(folder).get("method_code") in (None, recipe.method.code)


def note_code(folder: Path, recipe: Recipe) -> None:
    """Complete a record that does not say, so that the next edit is noticed."""
    code = recipe.method.code
    if code and (record := read_record(folder)) and "method_code" not in record:
        write_json(folder / RECORD, record | {"method_code": code})


def record_run(folder: Path, recipe: Recipe, split: Split) -> None:
    """Write how the run begins or, if it has begun, check that the data is the same."""
    now, record = split.data.fingerprint(), read_record(folder)
    if recipe.text.descriptions:
        described = json.dumps(read_classes(recipe.text.descriptions)[1], sort_keys=True)
        now["descriptions"] = hashlib.sha256(described.encode()).hexdigest()[:12]
    if has_work(folder):
        if changed := [part for part, value in record["data"].items() if now.get(part, value) != value]:
            raise VlsslError(
                f"The data of the run in {folder} has changed: {', '.join(changed)}. It began with "
                f'"{record["found"]}" Now: "{split.data.summary().splitlines()[0]}" {WAY_OUT}'
            )
        if not same_code(folder, recipe):
            warn(f"The code of {recipe.method.name} has changed since the run in {folder} began. {WAY_OUT}")
        return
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
