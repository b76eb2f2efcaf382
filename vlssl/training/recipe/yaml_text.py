"""Reads the YAML of recipes and studies, with every scalar left as text.

Each key's type then converts its text. YAML's own rules would read `1e-4` as a string, and a class called
`no` as False. Only `null` is converted here.
"""

import os
import re
from functools import lru_cache
from pathlib import Path
from typing import Any

import yaml

from vlssl.readers.common.text import WrongEncoding, read_text
from vlssl.runtime.errors import VlsslError
from vlssl.training.recipe.settings import SECTIONS

# The keys of recipes and studies that have `key: value` lines under them.
_HEADINGS = {*SECTIONS, "options", "encoder.options", "settings", "axes", "axis_baseline"}
# Limits on a file with its aliases written out, since a few lines of aliases can fill the memory.
MAX_CHARACTERS = 5_000_000
MAX_VALUES = 200_000
MAX_DEPTH = 32
_MAX_BYTES_PER_CHARACTER = 4
_MERGE_TAG = "tag:yaml.org,2002:merge"
# Surrogates that stand for nothing. Python uses the others for the undecodable bytes of a file's name.
_INVALID_CHARACTER = re.compile("[\ud800-\udc7f\udd00-\udfff]")


class EmptySection(dict[str, Any]):
    """The value of a heading with no lines under it, as when they are all commented out. It is not `null`."""


def read_mapping(path: Path) -> dict[str, Any]:
    """The `key: value` lines of a file."""
    if os.path.getsize(path) > _MAX_BYTES_PER_CHARACTER * MAX_CHARACTERS:
        raise _too_large(str(path))
    try:
        text = read_text(path)
    except WrongEncoding as error:
        raise VlsslError(f"{path} is not text in UTF-8. Save it as UTF-8.") from error
    values = parse_yaml(text, str(path))
    if not isinstance(values, dict):
        raise VlsslError(f"{path} must hold lines of `key: value`. docs/recipes.md has examples.")
    return values


def parse_yaml(text: str, origin: str) -> Any:
    """`text` as dicts, lists, strings and None. `origin` says in messages where the text came from."""
    if len(text) > MAX_CHARACTERS:
        raise _too_large(origin)
    try:
        root = _node_tree(text)
    except RecursionError:
        raise _too_deep(origin) from None
    except (yaml.YAMLError, ValueError, OverflowError) as error:  # the last two for an escape beyond Unicode
        raise _syntax_error(error, text, origin) from error
    return None if root is None else _NodeConverter(origin).convert(root)


@lru_cache(32)
def _node_tree(text: str) -> yaml.Node | None:
    """It is cached because every run of a study reads the same few files."""
    return yaml.compose(text, yaml.SafeLoader)


class _NodeConverter:
    """Converts one document's nodes to plain values, and stops at the limits on its size."""

    def __init__(self, origin: str) -> None:
        self.origin = origin
        self.value_count = 0
        self.character_count = 0

    def convert(self, node: yaml.Node, ancestors: tuple[yaml.Node, ...] = ()) -> Any:
        if node in ancestors:
            raise self._error(node, "an alias holds itself. Write it out.")
        if len(ancestors) > MAX_DEPTH:
            raise _too_deep(self.origin)
        self._count(node)
        if isinstance(node, yaml.ScalarNode):
            if _INVALID_CHARACTER.search(node.value):
                raise self._error(node, "an escape stands for no character. Use single quotes.")
            return None if _is_null(node) else node.value
        if isinstance(node, yaml.SequenceNode):
            return [self.convert(item, (*ancestors, node)) for item in node.value]
        return self._convert_mapping(node, (*ancestors, node))

    def _count(self, node: yaml.Node) -> None:
        self.value_count += 1
        if isinstance(node, yaml.ScalarNode):
            self.character_count += len(node.value)
        if self.value_count > MAX_VALUES or self.character_count > MAX_CHARACTERS:
            raise _too_large(self.origin)

    def _convert_mapping(self, node: yaml.Node, ancestors: tuple[yaml.Node, ...]) -> dict[str, Any]:
        written: dict[str, Any] = {}
        merged: dict[str, Any] = {}  # what `<<:` brings in, which the written keys override
        for key_node, value_node in node.value:
            key = key_node.value
            if not isinstance(key, str):
                raise self._error(
                    key_node, "a key must be plain text. Put quotes around a value that has braces."
                )
            if key in written:
                raise self._error(key_node, f"the key {key!r} is given twice. Remove one.")
            self.convert(key_node)  # which counts and checks it
            if key_node.tag == _MERGE_TAG:
                merged = self._merge_sources(key_node, self.convert(value_node, ancestors)) | merged
            elif key in _HEADINGS and _is_null(value_node) and value_node.value == "":
                written[key] = EmptySection()
            else:
                written[key] = self.convert(value_node, ancestors)
        return merged | written

    def _merge_sources(self, key_node: yaml.Node, sources: Any) -> dict[str, Any]:
        """The entries of one mapping or of a list of them. The first mapping wins, as YAML specifies."""
        if not isinstance(sources, list):
            sources = [sources]
        merged: dict[str, Any] = {}
        for source in sources:
            if not isinstance(source, dict):
                raise self._error(
                    key_node, "`<<` merges `key: value` lines. Give it their alias, as in `<<: *name`."
                )
            merged = source | merged
        return merged

    def _error(self, node: yaml.Node, problem: str) -> VlsslError:
        return VlsslError(f"{self.origin}, line {node.start_mark.line + 1}: {problem}")


def _is_null(node: yaml.Node) -> bool:
    return node.tag.endswith(":null")


def _syntax_error(error: Exception, text: str, origin: str) -> VlsslError:
    mark = getattr(error, "problem_mark", None)
    place = f"{origin}, line {mark.line + 1}" if mark else origin
    problem = getattr(error, "problem", None) or "a character that YAML forbids"
    cure = "Check indents (spaces) and quotes."
    if "\N{NO-BREAK SPACE}" in text:  # as web pages and word processors leave them
        cure += " It has no-break spaces, which YAML takes for letters. Type plain ones."
    return VlsslError(f"{place} is not valid YAML: {problem}. {cure}")


def _too_deep(origin: str) -> VlsslError:
    return VlsslError(
        f"{origin} is nested more than {MAX_DEPTH} levels deep. Check its brackets and indents."
    )


def _too_large(origin: str) -> VlsslError:
    return VlsslError(
        f"{origin} holds more than {MAX_VALUES:,} values or {MAX_CHARACTERS:,} characters, with any "
        "aliases written out. Check that it is the right file, and give many classes a file of their own."
    )
