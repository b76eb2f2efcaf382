"""The list of classes that the user gives, in any of its forms."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from vlssl.readers.cells import heading, parse_json, read_cells, read_text, tidy, too_deep, whole_text
from vlssl.runtime.console import warn
from vlssl.runtime.errors import VlsslError
from vlssl.storage.files import shipped

ClassSpec = str | os.PathLike | Sequence[str] | Mapping[str, str]

_NAME_HEADINGS = ("name", "classname", "class", "label", "category", "names", "classes", "labels")
_DESCRIPTION_HEADINGS = ("description", "descriptions", "desc", "prompt", "text")
_CODE_HEADINGS = ("id", "classid", "labelid", "categoryid", "index", "classindex")
_FILE_SUFFIXES = (".txt", ".csv", ".tsv", ".json", ".yaml", ".yml")


class _Entry(NamedTuple):
    name: str
    description: str = ""
    code: str = ""


@dataclass(frozen=True)
class Listed:
    """`codes` maps the list's own ids, if it has any, to names."""

    names: list[str] = field(default_factory=list)
    descriptions: dict[str, str] = field(default_factory=dict)
    codes: dict[str, str] = field(default_factory=dict)


def read_classes(spec: ClassSpec) -> tuple[list[str], dict[str, str]]:
    """Names and descriptions from a list, a dict, `cat,dog`, a file, or the name of a shipped list."""
    notes: list[str] = []
    listed = read_list(spec, None, notes)
    if notes:
        warn(
            f"{spec} is not Unicode, so Windows-1252 was assumed. If its text looks wrong, save it as UTF-8."
        )
    return listed.names, listed.descriptions


def read_list(spec: ClassSpec, encoding: str | None, notes: list[str]) -> Listed:
    if not isinstance(spec, str | os.PathLike):
        return _collect(_entries(spec, "The classes"), "The classes")
    text = os.fspath(spec)
    lists = {path.stem: path for path in (shipped("assets") / "classes").glob("*.txt")}
    if os.path.isfile(path := os.path.expanduser(text)):
        return _collect(_parse(read_text(Path(path), encoding, notes), Path(path)), text)
    if heading(text) in lists and "," not in text:
        return read_list(lists[heading(text)], None, notes)
    if "," not in text or not isinstance(spec, str) or text.lower().endswith(_FILE_SUFFIXES):
        raise VlsslError(
            f"There is no file of classes at {text}. Give a file, names between commas (cat,dog), "
            f"or a shipped list: {', '.join(sorted(lists))}."
        )
    return _collect([_Entry(name) for name in text.split(",") if name.strip()], "The classes")


def _collect(entries: list[_Entry], where: str) -> Listed:
    found: dict[str, str] = {}
    for name, description, _ in entries:
        if not tidy(name):
            raise VlsslError(f"{where}: a class has no name. Name it or remove it.")
        if tidy(name) in found:
            raise VlsslError(f"{where}: {tidy(name)!r} is there twice. Keep one.")
        found[tidy(name)] = tidy(description)
    if not found:
        raise VlsslError(f"{where}: no class names were found. Write one name a line.")
    codes = {entry.code: tidy(entry.name) for entry in entries if entry.code}
    descriptions = {name: description for name, description in found.items() if description}
    return Listed(list(found), descriptions, codes if len(codes) == len(found) else {})


def _entries(content: Any, where: str) -> list[_Entry]:
    """A list of names, a list of records with `name` and `description`, or a dict of descriptions."""
    if isinstance(content, Mapping):  # the list may lie under a key, beside other settings
        for key, value in content.items():
            if heading(str(key)) in _NAME_HEADINGS and (len(content) == 1 or isinstance(value, list | dict)):
                content = value
                break
    triples: list[tuple[Any, Any, Any]] = [(None, None, None)]
    if isinstance(content, Mapping):
        triples = [(name, text, None) for name, text in content.items()]
    elif isinstance(content, Iterable) and not isinstance(content, str):
        records = [item if isinstance(item, Mapping) else {"name": item} for item in content]
        triples = [(item.get("name"), item.get("description"), item.get("id")) for item in records]
    if any(
        name is None or isinstance(name, list | dict) or not isinstance(text, str | None)
        for name, text, _ in triples
    ):
        raise VlsslError(f"{where} must be a list of names, or map each name to a description in words.")
    return [
        _Entry(
            whole_text(str(name), where),
            whole_text(text or "", where),
            str(code) if isinstance(code, int | str) else "",
        )
        for name, text, code in triples
    ]


def _parse(text: str, path: Path) -> list[_Entry]:
    suffix = path.suffix.lower()
    if suffix in (".csv", ".tsv"):
        return _parse_table(text, path)
    if suffix == ".json":
        return _entries(parse_json(text, path), str(path))
    if suffix in (".yaml", ".yml"):
        import yaml

        try:  # this loader makes strings of everything, so a class can be called `no`
            return _entries(yaml.load(text, yaml.BaseLoader), str(path))
        except (yaml.YAMLError, ValueError, OverflowError) as error:
            raise VlsslError(f"{path} is not valid YAML: {tidy(str(error))}. Correct it.") from error
        except RecursionError as error:
            raise too_deep(path) from error
    lines = [line.strip() for line in text.splitlines()]
    lines = [line for line in lines if line and not re.match(r"#(\s|$)", line)]
    if len(lines) == 1 and ":" not in lines[0]:
        lines = [name for name in lines[0].split(",") if name.strip()]
    return [_Entry(*re.split(r":?\t|:(?:\s|$)", line, maxsplit=1)) for line in lines]


def _parse_table(text: str, path: Path) -> list[_Entry]:
    lines = read_cells(text, path, lambda cell: heading(cell) in _NAME_HEADINGS)
    lines = [(number, row) for number, row in lines if not row[0].startswith("# ")]
    places, width = [0, 1, 2], 2
    for position, (_, row) in enumerate(lines[:10]):
        headings = [heading(cell) for cell in row]
        found = [
            next((headings.index(word) for word in words if word in headings), len(row))
            for words in (_NAME_HEADINGS, _DESCRIPTION_HEADINGS, _CODE_HEADINGS)
        ]
        if found[0] < len(row) and (min(found[1:]) < len(row) or position == 0):
            places, width = found, len(row)
            lines = [line for line in lines[position + 1 :] if line[1] != row]
            break
    entries = []
    for number, row in lines:
        if any(row[width:]):
            raise VlsslError(
                f"{path}, row {number}, has more than {width} cells. "
                "Head the columns `name` and `description`, and quote text that holds a comma."
            )
        cells = row + [""] * (width + 1)
        entries.append(_Entry(*(cells[place] for place in places)))
    return entries
