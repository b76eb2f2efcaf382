"""A run resumes only with the settings that it began with."""

from pathlib import Path
from typing import Any

from vlssl.methods import METHODS, find_method
from vlssl.runtime.console import say
from vlssl.runtime.errors import VlsslError
from vlssl.runtime.user_objects import PREFIX
from vlssl.storage.migrations.settings import superseded_values
from vlssl.storage.run_folder import RECORD, SUMMARY, read_record
from vlssl.training.recipe import Recipe, as_layer, build_recipe, flat_settings, resolved
from vlssl.training.recipe.layers import Layer
from vlssl.training.recipe.method_defaults import base_method
from vlssl.training.recipe.settings import OPTIONAL_SECTIONS, Section
from vlssl.training.run_data import READER_KEYS

START_A_NEW_RUN = "To start a new run, set output=ANOTHER_FOLDER."
_OBJECTS_HINT = "An object's name follows its code and weights, so give a module as its class, or seed it. "

# A run is the same run whatever these are, so variants and studies share it.
INCIDENTAL_KEYS = {
    "output",
    "train.save_every",
    "train.workers",
    "train.device",
    "train.report",
    "train.trackers",
    "train.replay",
    "train.device_views",
    "train.decoded_gib",
    "train.channels_last",
    "diagnostics",  # the section's own entry
    "diagnostics.text_model",
}
# These too may change when a run resumes. The data may move, since its content is compared.
FREE_KEYS = {
    *INCIDENTAL_KEYS,
    *(f"data.{key}" for key in READER_KEYS),
    "data.chosen_labels",
    "data.outside",
    "data.labelled_indices",
    "data.unlabelled_indices",
    "format",
    "train.compile",
    "train.gradient_checkpointing",
    "train.compare",
}


def has_work(folder: Path) -> bool:
    """Whether `folder` holds anything that starting a run there afresh would lose."""
    return (folder / SUMMARY).exists() or (folder / "teacher").exists() or any(folder.glob("checkpoints/*"))


def _as_written(value: Any) -> str:
    if value == {}:
        return "on"
    return "null" if value is None else str(value)


def as_overrides(settings: dict[str, Any]) -> str:
    """Settings as `key=value`, for a message."""
    return ", ".join(f"{key}={str(value).lower()}" for key, value in settings.items())


def differences(before: dict[str, Any], now: dict[str, Any]) -> list[str]:
    """A phrase for each setting that may not change, and that differs between two resolved recipes.

    A key that only one of them has follows from another difference, or came with a later release of vlssl.
    """
    free_keys = FREE_KEYS if now["train"]["select"] == "best" else FREE_KEYS | {"train.eval_every"}
    old = dict.fromkeys(OPTIONAL_SECTIONS) | flat_settings(before)  # a section from a later release was off
    return [
        f"{key} was {_as_written(old[key])} and is now {_as_written(value)}"
        for key, value in flat_settings(now).items()
        if key in old and key not in free_keys and old[key] != value
    ]


def _shipped_ancestors(recipe: Recipe) -> list[str]:
    """The names of the shipped methods that the recipe's method is, inherits from or sits on top of."""
    method = recipe.method.kind
    base = find_method(base_method(recipe.method), key="base", objects=recipe.objects)
    return [name for name, cls in METHODS.items() if issubclass(method, cls) or issubclass(base, cls)]


def _stated_keys(recipe: Recipe) -> set[str]:
    """The dotted keys that some layer gave, as opposed to those left to their defaults."""
    sections = {name: section for name, section in recipe if isinstance(section, Section)}
    return {f"{name}.{key}" for name, section in sections.items() for key in section.model_fields_set}


def superseded_settings(record: dict[str, Any], recipe: Recipe) -> dict[str, Any]:
    """The values that shape the recorded run, and that `recipe` lacks only because vlssl has changed."""
    values = superseded_values(
        stored=flat_settings(record["recipe"]),
        requested=flat_settings(resolved(recipe)),
        stated=_stated_keys(recipe),
        revision=record["settings_revision"],
        methods=_shipped_ancestors(recipe),
    )
    return {key: value for key, value in values.items() if key not in FREE_KEYS}


def recipe_to_resume(folder: Path, recipe: Recipe) -> Recipe:
    """`recipe`, with the superseded values of any run in `folder`. Any other difference is refused."""
    if not has_work(folder):
        return recipe
    record = read_record(folder)
    if not record.get("recipe"):
        raise VlsslError(f"{folder / RECORD} has lost its recipe. Restore it from a copy. {START_A_NEW_RUN}")
    kept = superseded_settings(record, recipe)
    if kept:
        recipe = build_recipe([as_layer(recipe), Layer(str(folder), kept)])
    changes = "; ".join(differences(flat_settings(record["recipe"]) | kept, resolved(recipe)))
    if changes:
        hint = _OBJECTS_HINT if PREFIX in changes else ""
        raise VlsslError(f"{folder} holds a run with other settings: {changes}. {hint}{START_A_NEW_RUN}")
    if kept:
        say(
            f"The run in {folder} began under an earlier vlssl, and keeps its settings: {as_overrides(kept)}."
        )
    return recipe
