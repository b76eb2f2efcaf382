"""A run resumes with the settings that it began with, whatever the defaults have become since."""

from pathlib import Path
from typing import Any

from vlssl.methods import METHODS, find_method
from vlssl.runtime.console import say
from vlssl.runtime.errors import VlsslError
from vlssl.runtime.user_objects import PREFIX
from vlssl.storage.run_folder import RECORD, SUMMARY, read_record
from vlssl.training.hidden_labels import READER_KEYS
from vlssl.training.recipe import Recipe, build_recipe, flat_settings, resolved
from vlssl.training.recipe.layers import Layer
from vlssl.training.recipe.method_defaults import base_method

WAY_OUT = "To start a new run, set output=ANOTHER_FOLDER."
_OBJECTS = "An object's name follows its code and weights, so give a module as its class, or seed it. "
# A run is the same run whatever these are, so variants and studies share it.
INCIDENTAL = {
    "output",
    *(f"train.{key}" for key in ("save_every", "workers", "device", "report", "trackers")),
}
INCIDENTAL |= {"train.replay", "train.device_views", "train.decoded_gib", "train.channels_last"}
# These too may change between sittings. Where the data lies is free, since its content is compared.
FREE_KEYS = INCIDENTAL | {f"data.{key}" for key in (*READER_KEYS, "chosen_labels", "outside")}
FREE_KEYS |= {"data.labelled_indices", "data.unlabelled_indices"}
FREE_KEYS |= {"format", "train.compile", "train.gradient_checkpointing", "train.compare"}
# What a run did if its record lacks one of these keys.
_BEFORE_THE_KEY = {
    "data.framing": "encoder",
    "data.flip_vertical": False,
    "encoder.mean": None,
    "encoder.std": None,
    "encoder.norm_momentum": 0.1,
    "optimizer.schedule": "cosine",
    "optimizer.decay_final_norm": False,
    "teacher.student": "pretrained",
    "train.channels_last": False,
    "train.ema_warmup": False,
    "train.norm_batches": 0,
}
# Where these take effect, a run from before them ended otherwise, so a study must not take it for today's.
RESCORING_KEYS = ("train.ema_warmup", "train.norm_batches", "teacher.text_model")
# By method, what a run did if its record lacks the key or leaves it to the method's default.
METHOD_KEYS_BEFORE: dict[str, dict[str, Any]] = {
    "soc": {"method.clusters": "even"},
    "comatch": {"method.projection_heads": 1, "method.warmup": 0.0},
    "simmatch": {"method.projection_heads": 1},
    "dash": {"method.warmup": 0.01, "method.stages": 20.0},
    **{
        name: {"method.ease_in": None} for name in ("adamatch", "defixmatch", "mixmatch", "remixmatch", "vat")
    },
}
# By method, a key's default in records from before `data.all_labels`, and the one that replaced it.
REVISED_DEFAULTS: dict[str, dict[str, tuple[Any, Any]]] = {
    "mixmatch": {"method.weight": (None, 100.0)},  # null stands for 10
    "comatch": {"method.queue_batches": (32, 5)},
    "iomatch": {"method.align_batches": (128, "auto")},
    "darp": {"method.darp_warmup": (0.4, 0.78)},
}
# A run from before `data.framing` began from the shipped recipes as they were.
# Each value there, and the one that replaced it:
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


def has_work(folder: Path) -> bool:
    return (folder / SUMMARY).exists() or (folder / "teacher").exists() or any(folder.glob("checkpoints/*"))


def _shipped_methods(recipe: Recipe) -> list[str]:
    """The names of those that the recipe's method is, inherits from or sits on top of."""
    kinds = recipe.method.kind, find_method(base_method(recipe.method), key="base")
    return [name for name, shipped in METHODS.items() if any(issubclass(kind, shipped) for kind in kinds)]


def settings_kept(folder: Path, recipe: Recipe) -> Recipe:
    """`recipe`, or what a run that began under an earlier vlssl meant by it. Other changes are refused."""
    if not has_work(folder):
        return recipe
    if not (before := read_record(folder).get("recipe")):
        raise VlsslError(f"{folder / RECORD} has lost its recipe. Restore it from a copy. {WAY_OUT}")
    old, new = flat_settings(before), flat_settings(resolved(recipe))
    began_with = {key: value for key, value in _BEFORE_THE_KEY.items() if key not in old}
    revised = {} if "data.framing" in old else dict(_REVISED)
    if "data.all_labels" not in old:
        for name in _shipped_methods(recipe):
            of_method = METHOD_KEYS_BEFORE.get(name, {})
            began_with |= {key: value for key, value in of_method.items() if old.get(key) is None}
            revised |= REVISED_DEFAULTS.get(name, {})
        old |= {"data.all_labels": False, "data.labelled_in_pool": True}
    kept = {key: value for key, value in began_with.items() if new.get(key, value) != value}
    kept |= {key: pair[0] for key, pair in revised.items() if (old.get(key), new.get(key)) == pair}
    if kept:
        recipe = build_recipe([Layer("the recipe", resolved(recipe)), Layer(str(folder), kept)])
    if changed := differences(old | kept, resolved(recipe)):
        hint = _OBJECTS if any(PREFIX in line for line in changed) else ""
        raise VlsslError(f"{folder} holds a run with other settings: {'; '.join(changed)}. {hint}{WAY_OUT}")
    if kept:
        settings = ", ".join(f"{key}={str(value).lower()}" for key, value in kept.items())
        say(f"The run in {folder} began under an earlier vlssl, and keeps its settings: {settings}.")
    return recipe
