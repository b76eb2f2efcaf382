"""Recipe files and overrides as layers of settings. A later layer overrides an earlier one.

The layers of a recipe are its bases, its own file and the command line, in that order. `merge` flattens them
to dotted keys and remembers where each value came from, so that a message can name the place.
"""

import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from vlssl.runtime.errors import VlsslError, did_you_mean
from vlssl.runtime.user_objects import UserObjects
from vlssl.storage.files import shipped
from vlssl.training.recipe.settings import OPTIONAL_SECTIONS
from vlssl.training.recipe.variables import expand_path, expand_setting
from vlssl.training.recipe.yaml_text import EmptySection, parse_yaml, read_mapping

MAX_BASES = 32  # in a row
# The words that turn an optional section on with its defaults, and those that turn it off.
_ON_WORDS = ("true", "on", "yes")
_OFF_WORDS = ("false", "off", "no", "none")


@dataclass(frozen=True)
class Layer:
    """The settings from one place.

    Attributes:
        origin: The place as a message names it, such as a file's path or "the command line".
        values: The settings, by section or by dotted key.
        objects: A Python caller's objects, which `values` may name.
    """

    origin: str
    values: dict[str, Any]
    objects: UserObjects = field(default_factory=dict)


@dataclass(frozen=True)
class Setting:
    """A key's final value, with the number and the origin of the layer that set it."""

    value: Any
    layer: int
    origin: str
    is_given: bool = False  # by a layer, as opposed to made up by vlssl


def find_file(name: str, beside: Path = Path(), folder: str = "") -> Path:
    """A recipe or a study by its path, or else a shipped one by its name. ".yaml" may be left out.

    Args:
        name: The path or the name.
        beside: The folder that a relative path starts from.
        folder: The subfolder of the shipped recipes to look in, such as "studies".
    """
    exists_as_written = os.path.isfile(beside / name) or os.path.isfile(beside / f"{name}.yaml")
    if not exists_as_written:
        name = os.path.expanduser(expand_path(name, f"The path {name}"))
    shipped_folder = shipped("recipes") / folder
    shipped_name = name.removeprefix("recipes/").removeprefix(f"{folder}/")
    for parent, stem in ((beside, name), (shipped_folder, shipped_name)):
        for path in (parent / stem, parent / f"{stem}.yaml"):
            if os.path.isfile(path):
                return path
    hint = did_you_mean(Path(name).stem, [path.stem for path in shipped_folder.glob("*.yaml")])
    raise VlsslError(f"There is no file {beside / name}, and none of that name ships with vlssl. {hint}")


def file_layers(path: Path, children: tuple[Path, ...] = (), folder: str = "") -> list[Layer]:
    """The layers of a file's bases, the deepest first, and then its own.

    `children` are the files that led here through their `base` keys. `folder` is as for `find_file`.
    """
    if path.resolve() in [child.resolve() for child in children]:
        chain = " -> ".join(map(str, [*children, path]))
        raise VlsslError(f"The `base` keys form a loop: {chain}. Remove one of them.")
    if len(children) > MAX_BASES:
        raise VlsslError(f"{children[0]} has more than {MAX_BASES} bases in a row. Merge some of them.")
    return with_bases(Layer(str(path), read_mapping(path)), (*children, path), folder)


def with_bases(layer: Layer, files: tuple[Path, ...] = (), folder: str = "") -> list[Layer]:
    """The layers that the `base` key of `layer` names, and then `layer`, from which that key is removed.

    `files` is the chain of files so far, which ends with that of `layer`. A layer from Python has none.
    """
    base = layer.values.pop("base", None)
    if base is None:
        return [layer]
    if not isinstance(base, str):
        raise VlsslError(f"{layer.origin}: `base` must be one file or the name of one shipped recipe.")
    beside = files[-1].parent if files else Path()
    try:
        base_file = find_file(base, beside, folder)
    except VlsslError as error:
        raise VlsslError(f"{layer.origin}: `base` is wrong. {error}") from error
    return [*file_layers(base_file, files, folder), layer]


def override_layer(overrides: list[str]) -> Layer:
    """The layer of the command line's `key=value` arguments.

    Only lists, mappings and null are read as YAML, so that paths and prompts need no second pair of quotes.
    """
    values: dict[str, Any] = {}
    for override in overrides:
        key, equals, text = override.partition("=")
        if not equals or not key:
            raise VlsslError(f"The override {override!r} must be key=value, as in train.steps=100.")
        is_null = text in ("", "null", "~")
        # A prompt may begin with {} or [CLS], so only a list of quoted prompts counts as a list.
        is_collection = bool(re.match(r"\[\s*[\"']" if key == "text.prompt" else r"[\[{]", text))
        values[key] = parse_yaml(text, f"The override {override!r}") if is_null or is_collection else text
    return Layer("the command line", values)


def merge(layers: list[Layer]) -> dict[str, Setting]:
    """The last value of each dotted key. A section that is present also has an entry, whose value is {}."""
    settings: dict[str, Setting] = {}
    for number, layer in enumerate(layers):
        for key, value in layer.values.items():
            _set(settings, key, value, number, layer.origin)
    return settings


def _set(settings: dict[str, Setting], key: str, value: Any, layer: int, origin: str) -> None:
    """Apply one `key: value` of a layer to `settings`."""
    if isinstance(value, EmptySection):
        if key in OPTIONAL_SECTIONS:
            raise VlsslError(
                f"In {origin}, {key} has nothing under it, which could mean on or off. Write `{key}: on` "
                f"for its defaults, or `{key}: null` to turn it off."
            )
        if key in settings:  # it adds nothing to what the bases say
            return
    if "." in key:
        _set_within_section(settings, key, value, layer, origin)
        return

    if key in OPTIONAL_SECTIONS:
        value = _as_section(value)
    if isinstance(value, dict):
        _open_section(settings, key, layer, origin)
        for name, item in value.items():
            _set(settings, f"{key}.{name}", item, layer, origin)
    else:  # a plain key such as `seed`, or a section that is replaced whole, as by null
        for replaced in [name for name in settings if name.startswith(f"{key}.")]:
            del settings[replaced]
        settings[key] = Setting(value, layer, origin, is_given=True)


def _set_within_section(settings: dict[str, Setting], key: str, value: Any, layer: int, origin: str) -> None:
    """`key` is `section.name`, or `section.name.entry` for one entry of a setting that is a mapping."""
    section, name, *entry = key.split(".", 2)
    key = f"{section}.{name}"
    earlier = settings.get(key)
    if entry:
        other_entries = earlier.value if earlier and isinstance(earlier.value, dict) else {}
        value = other_entries | {entry[0]: value}
    elif earlier and earlier.layer == layer:
        raise VlsslError(f"In {origin}, {key} is given twice. Remove one.")
    _open_section(settings, section, layer, origin)
    settings[key] = Setting(value, layer, origin, is_given=True)


def _open_section(settings: dict[str, Setting], section: str, layer: int, origin: str) -> None:
    if section not in settings or settings[section].value != {}:
        settings[section] = Setting({}, layer, origin)


def _as_section(value: Any) -> Any:
    """{} for a word that turns an optional section on, None for one that turns it off, or else `value`."""
    word = str(value).lower() if isinstance(value, str | bool) else None
    if word in _ON_WORDS:
        return {}
    return None if word in _OFF_WORDS else value


def nested(settings: dict[str, Setting]) -> dict[str, Any]:
    """The values by section. Variables are replaced only now, so an overridden one may be unset."""
    values = {}
    for key, setting in settings.items():
        values[key] = (
            expand_setting(key, setting.value, setting.origin) if setting.is_given else setting.value
        )
    tree: dict[str, Any] = {}
    for key, value in values.items():
        if "." not in key:
            tree[key] = {} if value == {} else value  # a new dict, since a section's is filled below
    for key, value in values.items():
        if "." in key:
            section, name = key.split(".")
            tree[section][name] = value
    return tree
