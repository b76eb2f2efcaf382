"""Typed recipes, with `base:` inheritance and key=value overrides."""

import re
import reprlib
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import Any, get_args

import yaml
from pydantic import BaseModel, ValidationError, create_model

from vlssl.methods.on_top import positional_arguments, recipe_keys
from vlssl.runtime.console import say, warn, warn_once
from vlssl.runtime.errors import VlsslError, did_you_mean
from vlssl.training.recipe.layers import Layer, Setting, file_layers, find_file, merge, nested, override_layer
from vlssl.training.recipe.method_defaults import method_defaults
from vlssl.training.recipe.rules import conflicts, idle_settings
from vlssl.training.recipe.settings import FORMAT, MethodSettings, Recipe, Section
from vlssl.training.recipe.usb import is_usb_config, translate

__all__ = ["Recipe", "build_recipe", "flat_settings", "read_recipe", "resolved", "to_yaml"]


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
    if not is_usb_config(layers[0].values):
        recipe = _merged(layers, name, shared)
        if show:
            say(to_yaml(recipe).rstrip())
        return recipe
    translation = translate(layers)
    recipe = _merged(translation.layers, name, shared)
    if show or not shared:
        say(translation.heading() + to_yaml(recipe).rstrip())
    for warning in translation.warnings():
        (warn_once if shared else warn)(warning)
    return recipe


def _merged(layers: list[Layer], name: str, shared: range) -> Recipe:
    """Merge and check. A setting with no effect is an error, unless a later layer is what made it idle.

    The idle settings of a shared layer are dropped too.
    """
    settings = merge(layers)
    if "output" not in settings:
        seed = settings["seed"].value if "seed" in settings else 0
        settings["output"] = Setting(f"runs/{name}-seed{seed}", 0, layers[0].origin)
    version = str(settings["format"].value) if "format" in settings else ""
    if re.fullmatch("[0-9]{1,9}", version) and int(version) > FORMAT:
        raise VlsslError(f"{settings['format'].origin} has format {version}, above {FORMAT}. Upgrade vlssl.")

    def superseded(key: str, causes: Iterable[str]) -> bool:
        return any(cause in settings and settings[cause].layer > settings[key].layer for cause in causes)

    for rival in (
        ("data.label_share", "data.labels_per_class"),
        ("data.labels_per_class", "data.label_share"),
    ):
        if rival[0] in settings and superseded(rival[0], rival[1:]) and settings[rival[1]].value is not None:
            del settings[rival[0]]
    recipe = _validate(Recipe, nested(settings), settings)
    options = _options_model(recipe.method.name, recipe.method.kind)
    for key in [f"method.{option}" for option in recipe.method.options if option not in options.model_fields]:
        if superseded(key, ["method.name", "method.base"]) or settings[key].layer in shared:
            del settings[key]
    for key, reason, causes in idle_settings(recipe):
        if key in settings:
            section, inner = key.split(".")
            excused = superseded(key, causes) or settings[key].layer in shared
            if getattr(getattr(recipe, section), inner) and not excused:
                raise VlsslError(
                    f"In {settings[key].origin}, {key} has no effect: {reason}. Change that, or remove it."
                )
            del settings[key]
    tree = nested(settings)
    method = tree["method"] = method_defaults(recipe) | tree.get("method", {})
    given = {key: value for key, value in method.items() if key not in MethodSettings.model_fields}
    for key in given.keys() & positional_arguments(recipe.method.kind) - options.model_fields.keys():
        raise VlsslError(
            f"{_place(f'method.{key}', settings)}method.{key} is no setting, because {key} is not "
            f"keyword-only in {recipe.method.kind.__name__}.__init__. Put `*,` before the method's own keys."
        )
    method.update(_validate(options, given, settings, "method").model_dump())
    recipe = _validate(Recipe, tree, settings)
    for key, problem in conflicts(recipe):
        raise VlsslError(f"{_place(key, settings)}{key} {problem}.")
    return recipe


@cache
def _options_model(name: str, kind: Any) -> Any:
    return create_model(name, __base__=Section, **recipe_keys(kind))


def _place(key: str, settings: dict[str, Setting]) -> str:
    return f"In {settings[key].origin}, " if key in settings else ""


def _known_keys() -> list[str]:
    keys = list(Recipe.model_fields)
    for section, field in Recipe.model_fields.items():
        for kind in (field.annotation, *get_args(field.annotation)):
            keys += [f"{section}.{inner}" for inner in getattr(kind, "model_fields", ())]
    return keys


def _validate(model: type[BaseModel], values: Any, settings: dict[str, Setting], section: str = "") -> Any:
    try:
        return model.model_validate(values)
    except ValidationError as error:
        fault = min(
            error.errors(), key=lambda fault: fault["type"] == "missing"
        )  # a typo is the likelier cause
    key = ".".join(map(str, [*([section] if section else []), *fault["loc"]][:2]))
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


def flat_settings(tree: dict[str, Any]) -> dict[str, Any]:
    """A tree of settings by dotted key."""
    return {key: setting.value for key, setting in merge([Layer("", tree)]).items()}


def to_yaml(recipe: Recipe) -> str:
    return yaml.safe_dump(resolved(recipe), sort_keys=False, allow_unicode=True)
