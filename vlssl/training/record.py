"""What a run folder remembers of how it began, so that it resumes only as the same run."""

import hashlib
import json
import uuid
from pathlib import Path
from typing import Any

from vlssl.readers.class_lists import read_classes
from vlssl.runtime.atomic import replacing
from vlssl.runtime.console import say, warn
from vlssl.runtime.errors import VlsslError
from vlssl.runtime.files import write_json
from vlssl.runtime.lent import PREFIX
from vlssl.runtime.run_folder import RECORD, SUMMARY, read_record, write_record
from vlssl.training.hidden_labels import READER_KEYS, Split, write_labels
from vlssl.training.recipe import Recipe, build_recipe, flat_settings, resolved, to_yaml
from vlssl.training.recipe.layers import Layer

WAY_OUT = "To start a new run, set output=ANOTHER_FOLDER."
_OBJECTS = "An object's name follows its code and weights, so give a module as its class, or seed it. "
# A run is the same run whatever these are, so variants and studies share it.
INCIDENTAL = {
    "output",
    *(f"train.{key}" for key in ("save_every", "workers", "device", "report", "trackers")),
}
INCIDENTAL |= {"train.replay", "train.device_views", "train.decoded_gib"}
# These too may change between sittings. Where the data lies is free, since its content is compared.
FREE_KEYS = INCIDENTAL | {f"data.{key}" for key in (*READER_KEYS, "chosen_labels", "outside")}
FREE_KEYS |= {"data.labelled_indices", "data.unlabelled_indices"}
FREE_KEYS |= {"format", "train.compile", "train.gradient_checkpointing", "train.compare"}
# What a run did if its record lacks one of these keys.
_BEFORE_THE_KEY = {
    "data.framing": "encoder",
    "data.flip_vertical": False,
    "encoder.norm_momentum": 0.1,
    "optimizer.decay_final_norm": False,
    "teacher.student": "pretrained",
}
# Such a run also began from the shipped recipes as they were. Each value there, and the one that replaced it:
_REVISED = {
    "guidance.weak_rows": (False, True),
    "optimizer.lr": (1e-4, 5e-5),
    "train.batch_size": (32, 16),
    "train.warmup": (0.025, 0.05),
    "train.select": ("last", "best"),
}


def differences(before: dict[str, Any], now: dict[str, Any]) -> list[str]:
    """The settings that matter and differ between two resolved recipes.

    A key that only one of them has follows from another difference, or came with a later release of vlssl.
    """
    free = FREE_KEYS if now["train"]["select"] == "best" else FREE_KEYS | {"train.eval_every"}
    old, new = flat_settings(before), flat_settings(now)
    names = {"{}": "on", "None": "null"}
    return [
        f"{key} was {names.get(str(old[key]), old[key])} and is now {names.get(str(value), value)}"
        for key, value in new.items()
        if key in old and key not in free and old[key] != value
    ]


def _has_work(folder: Path) -> bool:
    return (folder / SUMMARY).exists() or (folder / "teacher").exists() or any(folder.glob("checkpoints/*"))


def settings_kept(folder: Path, recipe: Recipe) -> Recipe:
    """`recipe`, or what a run that began under an earlier vlssl meant by it. Other changes are refused."""
    if not _has_work(folder):
        return recipe
    if not (before := read_record(folder).get("recipe")):
        raise VlsslError(f"{folder / RECORD} has lost its recipe. Restore it from a copy. {WAY_OUT}")
    old, new = flat_settings(before), flat_settings(resolved(recipe))
    earlier = _BEFORE_THE_KEY | ({"method.clusters": "even"} if recipe.method.name == "soc" else {})
    kept = {key: value for key, value in earlier.items() if key not in old and new.get(key, value) != value}
    if "data.framing" not in old:
        kept |= {key: pair[0] for key, pair in _REVISED.items() if (old.get(key), new.get(key)) == pair}
    if kept:
        recipe = build_recipe([Layer("the recipe", resolved(recipe)), Layer(str(folder), kept)])
    if changed := differences(before, resolved(recipe)):
        hint = _OBJECTS if any(PREFIX in line for line in changed) else ""
        raise VlsslError(f"{folder} holds a run with other settings: {'; '.join(changed)}. {hint}{WAY_OUT}")
    if kept:
        settings = ", ".join(f"{key}={str(value).lower()}" for key, value in kept.items())
        say(f"The run in {folder} began under an earlier vlssl, and keeps its settings: {settings}.")
    return recipe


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
    if _has_work(folder):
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
