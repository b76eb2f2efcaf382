"""Typed recipes, with `base:` inheritance and key=value overrides."""

import re
import reprlib
from collections.abc import Iterable
from functools import cache
from itertools import permutations
from pathlib import Path
from typing import Any, get_args

import yaml
from pydantic import BaseModel, ValidationError, create_model

from vlssl.methods.stacking import positional_arguments, recipe_keys
from vlssl.runtime.console import say, warn, warn_once
from vlssl.runtime.errors import VlsslError, did_you_mean
from vlssl.runtime.user_objects import UserObjects
from vlssl.training.recipe.layers import Layer, Setting, file_layers, find_file, merge, nested, override_layer
from vlssl.training.recipe.method_defaults import method_defaults
from vlssl.training.recipe.rules import conflicts, idle_settings
from vlssl.training.recipe.settings import FORMAT, MethodSettings, Recipe, Section
from vlssl.training.recipe.usb import is_usb_config, translate

__all__ = ["Recipe", "as_layer", "build_recipe", "flat_settings", "read_recipe", "resolved", "to_yaml"]


def read_recipe(name: str | Path, overrides: Iterable[str] = (), *, show: bool = False) -> Recipe:
    """The recipe in a file, or a shipped one by name, after its bases and the `key=value` overrides."""
    path = find_file(str(name))
    return build_recipe([*file_layers(path), override_layer(list(overrides))], path.stem, show=show)


def build_recipe(
    layers: list[Layer], name: str = "run", shared: range = range(0), *, show: bool = False
) -> Recipe:
    """The recipe of these layers, of which the first may be one of USB's configs.

    The layers numbered in `shared` also serve other runs of a study. `show` prints the recipe, as is done
    anyway for a config of USB's outside a study.
    """
    objects: dict[str, Any] = {}
    for layer in layers:
        objects |= layer.objects
    if not is_usb_config(layers[0].values):
        recipe = _merged(layers, name, shared, objects)
        if show:
            say(to_yaml(recipe).rstrip())
        return recipe
    translation = translate(layers)
    recipe = _merged(translation.layers, name, shared, objects)
    if show or not shared:
        say(translation.heading() + to_yaml(recipe).rstrip())
    for warning in translation.warnings():
        (warn_once if shared else warn)(warning)
    return recipe


def _merged(layers: list[Layer], name: str, shared: range, objects: UserObjects) -> Recipe:
    """Merge and check. A setting with no effect is an error, unless a later layer is what made it idle.

    The idle settings of a shared layer are dropped too.
    """
    settings = merge(layers)
    if "output" not in settings:
        seed = settings["seed"].value if "seed" in settings else 0
        settings["output"] = Setting(f"runs/{name}-seed{seed}", 0, layers[0].origin)
    _check_format(settings)
    _drop_replaced_label_budget(settings)
    recipe = _validate(Recipe, nested(settings), settings, objects=objects)
    _drop_idle_settings(recipe, settings, shared)

    tree = nested(settings)
    tree["method"] = _method_section(recipe, tree.get("method", {}), settings)
    recipe = _validate(Recipe, tree, settings, objects=objects)
    for key, problem in conflicts(recipe):
        raise VlsslError(f"{_place(key, settings)}{key} {problem}.")
    return recipe


def _check_format(settings: dict[str, Setting]) -> None:
    """Before any other check, since a later format would fail those with a less useful message."""
    version = str(settings["format"].value) if "format" in settings else ""
    if re.fullmatch("[0-9]{1,9}", version) and int(version) > FORMAT:
        raise VlsslError(f"{settings['format'].origin} has format {version}, above {FORMAT}. Upgrade vlssl.")


def _is_superseded(key: str, causes: Iterable[str], settings: dict[str, Setting]) -> bool:
    """Whether a later layer than that of `key` sets any of the keys `causes`."""
    return any(cause in settings and settings[cause].layer > settings[key].layer for cause in causes)


def _drop_replaced_label_budget(settings: dict[str, Setting]) -> None:
    """A later layer's number of labels replaces an earlier one's share of labels, and the reverse."""
    for key, rival in permutations(("data.label_share", "data.labels_per_class")):
        if key in settings and _is_superseded(key, [rival], settings) and settings[rival].value is not None:
            del settings[key]


def _drop_idle_settings(recipe: Recipe, settings: dict[str, Setting], shared: range) -> None:
    """Remove the settings without effect, or refuse one that nothing excuses."""

    def is_excused(key: str, causes: Iterable[str]) -> bool:
        return _is_superseded(key, causes, settings) or settings[key].layer in shared

    known_options = _options_model(recipe.method).model_fields
    for option in recipe.method.options:
        if option not in known_options and is_excused(f"method.{option}", ["method.name", "method.base"]):
            del settings[f"method.{option}"]
    for key, reason, causes in idle_settings(recipe):
        if key not in settings:
            continue
        section, inner = key.split(".")
        if getattr(getattr(recipe, section), inner) and not is_excused(key, causes):
            raise VlsslError(
                f"In {settings[key].origin}, {key} has no effect: {reason}. Change that, or remove it."
            )
        del settings[key]


def _method_section(recipe: Recipe, given: dict[str, Any], settings: dict[str, Setting]) -> dict[str, Any]:
    """The `given` section, checked against the method's arguments and completed with their defaults."""
    kind = recipe.method.kind
    options_model = _options_model(recipe.method)
    section = method_defaults(recipe) | given
    options = {key: value for key, value in section.items() if key not in MethodSettings.model_fields}
    for key in options.keys() & (positional_arguments(kind) - options_model.model_fields.keys()):
        raise VlsslError(
            f"{_place(f'method.{key}', settings)}method.{key} is no setting, because {key} is not "
            f"keyword-only in {kind.__name__}.__init__. Put `*,` before the method's own keys."
        )
    return section | _validate(options_model, options, settings, "method").model_dump()


def _options_model(method: MethodSettings) -> Any:
    """A pydantic model of the keys that the method's class takes."""
    kind: Any = method.kind
    return _model_of_keys(method.name, kind)


@cache
def _model_of_keys(name: str, kind: Any) -> Any:
    return create_model(name, __base__=Section, **recipe_keys(kind))


def _place(key: str, settings: dict[str, Setting]) -> str:
    return f"In {settings[key].origin}, " if key in settings else ""


def _known_keys() -> list[str]:
    keys = list(Recipe.model_fields)
    for section, field in Recipe.model_fields.items():
        for kind in (field.annotation, *get_args(field.annotation)):
            keys += [f"{section}.{inner}" for inner in getattr(kind, "model_fields", ())]
    return keys


def _validate(
    model: type[BaseModel],
    values: Any,
    settings: dict[str, Setting],
    section: str = "",
    objects: UserObjects | None = None,
) -> Any:
    """`values` as a `model`, or an error that names the key and where it was set."""
    try:
        return model.model_validate(values, context=objects)
    except ValidationError as error:
        # A missing key is reported last, because a typo is its likelier cause.
        fault = min(error.errors(), key=lambda fault: fault["type"] == "missing")
    location = (section, *fault["loc"]) if section else fault["loc"]
    key = ".".join(map(str, location[:2]))
    place = _place(key, settings)
    if fault["type"] == "extra_forbidden":
        known = _known_keys() + [f"{section}.{name}" for name in model.model_fields if section]
        siblings = [name for name in known if name.rpartition(".")[0] == key.rpartition(".")[0]]
        elsewhere = [name for name in known if name.rpartition(".")[2] == key.rpartition(".")[2]]
        owner = f" for {model.__name__}" if section else ""
        hint = (
            f"Did you mean {' or '.join(map(repr, elsewhere))}?" if elsewhere else did_you_mean(key, siblings)
        )
        raise VlsslError(f"{place}{key} is no setting{owner}. {hint}")
    if fault["type"] == "missing":
        key = {"data": "data.source", "encoder": "encoder.name"}.get(key, key)
        raise VlsslError(f"The recipe needs {key}. Add it, or pass {key}=VALUE.")
    wanted = "it should be a section of `key: value` lines" if fault["type"] == "model_type" else fault["msg"]
    raise VlsslError(
        f"{place}{key} cannot be {reprlib.repr(fault['input'])}: {wanted[0].lower()}{wanted[1:]}."
    )


def resolved(recipe: Recipe) -> dict[str, Any]:
    """Every setting that takes effect, defaults included, as plain values."""
    tree = recipe.model_dump(mode="json")
    for key, _, _ in idle_settings(recipe):
        section, inner = key.split(".")
        (tree[section] or {}).pop(inner, None)
    return {key: value for key, value in tree.items() if value != {}}


def as_layer(recipe: Recipe) -> Layer:
    """`recipe` as the first layer of another recipe, which differs from it in what later layers set."""
    return Layer("the recipe", resolved(recipe), recipe.objects)


def flat_settings(tree: dict[str, Any]) -> dict[str, Any]:
    """A tree of settings by dotted key."""
    return {key: setting.value for key, setting in merge([Layer("", tree)]).items()}


def to_yaml(recipe: Recipe) -> str:
    """Every setting that takes effect, as a recipe file."""
    return yaml.safe_dump(resolved(recipe), sort_keys=False, allow_unicode=True)
