"""Recipe files and overrides as layers of settings, each setting with the place it came from."""

import os
import re
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any

import yaml

from vlssl.readers.common.text import read_text
from vlssl.runtime.errors import VlsslError, did_you_mean
from vlssl.runtime.user_objects import UserObjects
from vlssl.storage.files import shipped
from vlssl.training.recipe.variables import expand_path, expand_setting

OPTIONAL_SECTIONS = ("guidance", "token_edits", "teacher", "history")
# The other keys of recipes and studies that head `key: value` lines.
_HEADINGS = {"data", "encoder", "head", "text", "method", "probe", "optimizer", "train"}
_HEADINGS |= {"options", "encoder.options", "settings", "axes", "axis_baseline"}
_MERGE_TAG = "tag:yaml.org,2002:merge"
MOST_CHARACTERS, MOST_VALUES, DEEPEST = 5_000_000, 200_000, 32  # of YAML, with its aliases written out
_NO_TEXT = re.compile("[\ud800-\udc7f\udd00-\udfff]")  # the other surrogates are bytes of a file's name
_SWITCHES: dict[str, Any] = {"true": {}, "on": {}, "yes": {}} | dict.fromkeys(("false", "off", "no", "none"))


@dataclass(frozen=True)
class Layer:
    """The settings from one place, such as a file or the command line. A later layer overrides them."""

    origin: str
    values: dict[str, Any]
    objects: UserObjects = field(default_factory=dict)  # of a Python caller, which `values` name


@dataclass(frozen=True)
class Setting:
    value: Any
    layer: int
    origin: str
    is_given: bool = False  # by a layer, as opposed to made up by vlssl


class _Blank(dict[str, Any]):
    """What a heading holds if it has no lines, as when they are all commented out. It is not `null`."""


class _Plain:
    """YAML with every scalar left as text, for its key's type to convert: `1e-4` and `no` need that."""

    def __init__(self, origin: str) -> None:
        self.origin = origin
        self.values = 0
        self.characters = 0

    def fault(self, node: yaml.Node, problem: str) -> VlsslError:
        return VlsslError(f"{self.origin}, line {node.start_mark.line + 1}: {problem}")

    def __call__(self, node: yaml.Node, within: tuple[yaml.Node, ...] = ()) -> Any:
        if node in within:
            raise self.fault(node, "an alias holds itself. Write it out.")
        if len(within) > DEEPEST:
            raise _too_deep(self.origin)
        self.values += 1
        self.characters += len(node.value) if isinstance(node, yaml.ScalarNode) else 0
        if self.values > MOST_VALUES or self.characters > MOST_CHARACTERS:
            raise _too_large(self.origin)
        if isinstance(node, yaml.SequenceNode):
            return [self(item, (*within, node)) for item in node.value]
        if isinstance(node, yaml.ScalarNode):
            if _NO_TEXT.search(node.value):
                raise self.fault(node, "an escape stands for no character. Use single quotes.")
            return None if node.tag.endswith(":null") else node.value
        return self._mapping(node, (*within, node))

    def _mapping(self, node: yaml.Node, within: tuple[yaml.Node, ...]) -> dict[str, Any]:
        mapping: dict[str, Any] = {}
        merged: dict[str, Any] = {}
        for key, value in node.value:
            if not isinstance(key.value, str):
                raise self.fault(key, "a key must be plain text. Put quotes around a value that has braces.")
            if key.value in mapping:
                raise self.fault(key, f"the key {key.value!r} is given twice. Remove one.")
            self(key)
            is_blank = value.tag.endswith(":null") and value.value == ""
            if key.tag == _MERGE_TAG:
                merged = self._merged(key, self(value, within)) | merged
            elif is_blank and key.value in (*OPTIONAL_SECTIONS, *_HEADINGS):
                mapping[key.value] = _Blank()
            else:
                mapping[key.value] = self(value, within)
        return merged | mapping

    def _merged(self, key: yaml.Node, sources: Any) -> dict[str, Any]:
        """What `<<:` brings in. Of several mappings the first wins, as YAML has it."""
        merged: dict[str, Any] = {}
        for source in sources if isinstance(sources, list) else [sources]:
            if not isinstance(source, dict):
                raise self.fault(
                    key, "`<<` merges `key: value` lines. Give it their alias, as in `<<: *name`."
                )
            merged = source | merged
        return merged


def _too_deep(origin: str) -> VlsslError:
    return VlsslError(f"{origin} is nested more than {DEEPEST} levels deep. Check its brackets and indents.")


def _too_large(origin: str) -> VlsslError:
    return VlsslError(
        f"{origin} holds more than {MOST_VALUES:,} values or {MOST_CHARACTERS:,} characters, with any "
        "aliases written out. Check that it is the right file, and give many classes a file of their own."
    )


@lru_cache(32)
def _composed(text: str) -> yaml.Node | None:
    """Every run of a study reads the same few files."""
    return yaml.compose(text, yaml.SafeLoader)


def parse_yaml(text: str, origin: str) -> Any:
    if len(text) > MOST_CHARACTERS:
        raise _too_large(origin)
    try:
        node = _composed(text)
    except RecursionError:
        raise _too_deep(origin) from None
    except (yaml.YAMLError, ValueError, OverflowError) as error:  # the last two for an escape beyond Unicode
        mark = getattr(error, "problem_mark", None)
        place = f"{origin}, line {mark.line + 1}" if mark else origin
        problem = getattr(error, "problem", None) or "a character that YAML forbids"
        cure = "Check indents (spaces) and quotes."
        if "\N{NO-BREAK SPACE}" in text:  # as web pages and word processors leave them
            cure += " It has no-break spaces, which YAML takes for letters. Type plain ones."
        raise VlsslError(f"{place} is not valid YAML: {problem}. {cure}") from error
    return None if node is None else _Plain(origin)(node)


def read_mapping(path: Path) -> dict[str, Any]:
    if os.path.getsize(path) > 4 * MOST_CHARACTERS:  # not even read
        raise _too_large(str(path))
    values = parse_yaml(read_text(path), str(path))
    if not isinstance(values, dict):
        raise VlsslError(f"{path} must hold lines of `key: value`. docs/recipes.md has examples.")
    return values


def find_file(name: str, beside: Path = Path(), folder: str = "") -> Path:
    """A file by its path, or else one of the shipped ones by its name."""
    if not any(os.path.isfile(beside / file) for file in (name, f"{name}.yaml")):
        name = os.path.expanduser(expand_path(name, f"The path {name}"))
    home = shipped("recipes") / folder
    short = name.removeprefix("recipes/").removeprefix(f"{folder}/")
    for path in (beside / name, beside / f"{name}.yaml", home / short, home / f"{short}.yaml"):
        if os.path.isfile(path):
            return path
    hint = did_you_mean(Path(name).stem, [path.stem for path in home.glob("*.yaml")])
    raise VlsslError(f"There is no file {beside / name}, and none of that name ships with vlssl. {hint}")


def file_layers(path: Path, children: tuple[Path, ...] = (), folder: str = "") -> list[Layer]:
    """The file's bases, the deepest first, and then the file."""
    if path.resolve() in [child.resolve() for child in children]:
        chain = " -> ".join(map(str, [*children, path]))
        raise VlsslError(f"The `base` keys form a loop: {chain}. Remove one of them.")
    if len(children) > DEEPEST:
        raise VlsslError(f"{children[0]} has more than {DEEPEST} bases in a row. Merge some of them.")
    return with_bases(Layer(str(path), read_mapping(path)), (*children, path), folder)


def with_bases(layer: Layer, files: tuple[Path, ...] = (), folder: str = "") -> list[Layer]:
    """`files` led to `layer`, which is the last one's. One from Python has none."""
    path = layer.origin
    base = layer.values.pop("base", None)
    if base is None:
        return [layer]
    if not isinstance(base, str):
        raise VlsslError(f"{path}: `base` must be one file or the name of one shipped recipe.")
    try:
        parent = find_file(base, files[-1].parent if files else Path(), folder)
    except VlsslError as error:
        raise VlsslError(f"{path}: `base` is wrong. {error}") from error
    return [*file_layers(parent, files, folder), layer]


def override_layer(overrides: list[str]) -> Layer:
    values: dict[str, Any] = {}
    for override in overrides:
        key, equals, text = override.partition("=")
        if not equals or not key:
            raise VlsslError(f"The override {override!r} must be key=value, as in train.steps=100.")
        # Only lists, mappings and null are YAML here, so paths and prompts need no second pair of quotes.
        if text in ("", "null", "~") or (text[0] in "[{" and key != "text.prompt"):
            values[key] = parse_yaml(text, f"The override {override!r}")
        else:
            values[key] = text
    return Layer("the command line", values)


def merge(layers: list[Layer]) -> dict[str, Setting]:
    """Dotted keys to their last value. A section that is present has an entry of its own, holding {}."""
    settings: dict[str, Setting] = {}

    def put(key: str, value: Any, layer: int, origin: str) -> None:
        section, *rest = key.split(".", 2)
        if isinstance(value, _Blank):
            if key in OPTIONAL_SECTIONS:
                raise VlsslError(
                    f"In {origin}, {key} has nothing under it, which could mean on or off. Write `{key}: on` "
                    f"for its defaults, or `{key}: null` to turn it off."
                )
            if key in settings:  # it adds nothing to what the bases say
                return
        if section in OPTIONAL_SECTIONS and not rest and isinstance(value, str | bool):
            value = _SWITCHES.get(str(value).lower(), value)
        if len(rest) == 2:  # one entry of a setting that is itself a mapping
            key = f"{section}.{rest[0]}"
            held = settings[key].value if key in settings else None
            value = (held if isinstance(held, dict) else {}) | {rest[1]: value}
        if (rest or isinstance(value, dict)) and (section not in settings or settings[section].value != {}):
            settings[section] = Setting({}, layer, origin)
        if rest:
            if len(rest) == 1 and key in settings and settings[key].layer == layer:
                raise VlsslError(f"In {origin}, {key} is given twice. Remove one.")
            settings[key] = Setting(value, layer, origin, is_given=True)
        elif isinstance(value, dict):
            for inner, item in value.items():
                put(f"{section}.{inner}", item, layer, origin)
        else:
            for inner in [name for name in settings if name.startswith(f"{section}.")]:
                del settings[inner]
            settings[key] = Setting(value, layer, origin, is_given=True)

    for number, layer in enumerate(layers):
        for key, value in layer.values.items():
            put(key, value, number, layer.origin)
    return settings


def nested(settings: dict[str, Setting]) -> dict[str, Any]:
    """The settings by section. Only now are variables replaced, so an overridden one need not be set."""
    values = {
        key: expand_setting(key, setting.value, setting.origin) if setting.is_given else setting.value
        for key, setting in settings.items()
    }
    tree: dict[str, Any] = {
        key: {} if value == {} else value for key, value in values.items() if "." not in key
    }
    for key, value in values.items():
        if "." in key:
            section, inner = key.split(".")
            tree[section][inner] = value
    return tree
