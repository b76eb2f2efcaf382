"""`--classes`: the list of classes that the user gives, in any of its forms."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from vlssl.readers.classes.matching import ClassList
from vlssl.readers.common.delimited_text import split_cells
from vlssl.readers.common.text import checked_text, nested_too_deeply, parse_json, read_text, simplified, tidy
from vlssl.runtime.console import warn_once
from vlssl.runtime.errors import VlsslError
from vlssl.storage.files import shipped

ClassSpec = str | os.PathLike | Sequence[str] | Mapping[str, str | Sequence[str]]

NAME_HEADINGS = (
    *("name", "classname", "class", "label", "category", "names", "classes", "labels", "categories"),
    *("labelname", "categoryname", "commonname", "species", "scientificname", "taxon", "breed", "id2label"),
)
_DESCRIPTION_HEADINGS = ("description", "descriptions", "desc", "prompt", "text")
ID_HEADINGS = ("id", "classid", "labelid", "categoryid", "index", "classindex")
_KEYS_OF_NAMES_BY_ID = ("names", "id2label")  # as Ultralytics and transformers write them
_FILE_SUFFIXES = (".txt", ".csv", ".tsv", ".json", ".yaml", ".yml")
_TITLE_ROWS = 10  # the headings of a table are sought among these first rows


class _Entry(NamedTuple):
    name: str
    description: str = ""
    identifier: str = ""


@dataclass(frozen=True)
class ListedClasses:
    """The user's classes in order, with any descriptions, and the name for each id if the list has ids.

    A class's several descriptions are the lines of one text. No description has a line break of its own.
    """

    names: list[str] = field(default_factory=list)
    descriptions: dict[str, str] = field(default_factory=dict)
    names_by_id: dict[str, str] = field(default_factory=dict)


def read_classes(
    spec: ClassSpec, encoding: str | None = None, *, utf8_first: bool = False
) -> tuple[list[str], dict[str, str]]:
    """The names and the descriptions of `read_class_list`."""
    listed = read_class_list(spec, encoding, utf8_first=utf8_first)
    return listed.names, listed.descriptions


def read_descriptions(
    spec: ClassSpec,
    classes: Sequence[str],
    setting: str,
    encoding: str | None = None,
    *,
    utf8_first: bool = False,
) -> dict[str, str]:
    """The descriptions that a class file must give to each of `classes`. `setting` is what named the file."""
    listed = read_class_list(spec, encoding, utf8_first=utf8_first)
    known = ClassList(listed.names)
    descriptions = {name: listed.descriptions.get(known.spelling(name), "") for name in classes}
    for name, text in descriptions.items():
        if not text:
            where = f"{setting} ({spec})" if isinstance(spec, str | os.PathLike) else setting
            raise VlsslError(f"{where} lacks {name!r}. Add a line for it, with a description.")
    return descriptions


def read_class_list(
    spec: ClassSpec, encoding: str | None = None, *, utf8_first: bool = False
) -> ListedClasses:
    """Read a list, a dict of descriptions, `cat,dog`, a file, or the name of a list that vlssl ships."""
    if not isinstance(spec, str | os.PathLike):
        return _collect(_from_object(spec, "The classes"), "The classes")
    text = os.fspath(spec)
    path = os.path.expanduser(text)
    if os.path.isfile(path):
        content = read_text(Path(path), encoding, utf8_first=utf8_first)
        return _collect(_from_file(Path(path), content), text)
    folders = (shipped("assets") / "classes", shipped("recipes") / "descriptions")
    shipped_lists = {file.stem: file for folder in folders for file in folder.glob("*.txt")}
    if simplified(text) in shipped_lists and "," not in text:
        return read_class_list(shipped_lists[simplified(text)])
    if "," not in text or not isinstance(spec, str) or text.lower().endswith(_FILE_SUFFIXES):
        raise VlsslError(
            f"There is no file of classes at {text}. Give a file, names between commas (cat,dog), "
            f"or a shipped list: {', '.join(sorted(shipped_lists))}."
        )
    return _collect([_Entry(name) for name in text.split(",") if name.strip()], "The classes")


def _collect(entries: list[_Entry], where: str) -> ListedClasses:
    """A name may come again, with a further description each time."""
    descriptions: dict[str, list[str]] = {}
    identifiers: dict[str, str] = {}
    for entry in entries:
        name, description = tidy(entry.name), tidy(entry.description)
        if not name:
            raise VlsslError(f"{where}: a class has no name. Name it or remove it.")
        earlier = descriptions.setdefault(name, [])
        if earlier and (not all([description, *earlier]) or description in earlier):
            raise VlsslError(f"{where}: {name!r} is there twice. Keep one, or give each its own description.")
        if entry.identifier and identifiers.setdefault(name, entry.identifier) != entry.identifier:
            raise VlsslError(f"{where}: {name!r} is there twice, with different ids. Keep one id for it.")
        earlier.append(description)
    if not descriptions:
        raise VlsslError(f"{where}: no class names were found. Write one name a line.")
    names_by_id = {identifier: name for name, identifier in identifiers.items()}
    return ListedClasses(
        names=list(descriptions),
        descriptions={name: "\n".join(texts) for name, texts in descriptions.items() if any(texts)},
        names_by_id=names_by_id if len(names_by_id) == len(descriptions) else {},
    )


def _from_object(content: Any, where: str) -> list[_Entry]:
    """Read a list of names, a list of dicts with `name` and `description`, or a dict of descriptions."""
    whole = content
    key, content = _unwrapped(whole)
    if key and len(whole) > 1 and all(isinstance(value, list) for value in whole.values()):
        warn_once(
            f"{where}: the list under {key!r} is read as the class names. If that is a class with its "
            "descriptions, write the classes as a list of entries, each with `name` and `description`."
        )
    items: list[Mapping[str, Any]]
    if isinstance(content, Mapping):
        if key in _KEYS_OF_NAMES_BY_ID and all(str(identifier).isdecimal() for identifier in content):
            items = [{"name": name, "id": identifier} for identifier, name in content.items()]
        else:
            items = [{"name": name, "description": text} for name, text in content.items()]
    elif isinstance(content, Iterable) and not isinstance(content, str):
        items = [item if isinstance(item, Mapping) else {"name": item} for item in content]
    else:
        items = [{}]
    return [entry for item in items for entry in _entries(item, where)]


def _unwrapped(content: Any) -> tuple[str | None, Any]:
    """The list may lie under a key such as `names`, beside other settings. Returns the key and the list."""
    if isinstance(content, Mapping):
        for key, value in content.items():
            could_be_the_list = len(content) == 1 or isinstance(value, list | dict)
            if simplified(str(key)) in NAME_HEADINGS and could_be_the_list:
                return simplified(str(key)), value
    return None, content


def _entries(item: Mapping[str, Any], where: str) -> list[_Entry]:
    """One entry for each of a class's descriptions, which are a text or a list of texts."""
    name, given, identifier = item.get("name"), item.get("description"), item.get("id")
    descriptions = given if isinstance(given, list | tuple) else [given]
    are_words = all(isinstance(description, str | None) for description in descriptions)
    if name is None or isinstance(name, list | dict) or not are_words:
        raise VlsslError(f"{where} must be a list of names, or map each name to descriptions in words.")
    if "descriptions" in item:
        warn_once(f"{where}: the key `descriptions` is not read. Call it `description`, even for a list.")
    texts = [tidy(checked_text(description or "", where)) for description in descriptions]
    name = checked_text(str(name), where)
    identifier = str(identifier) if isinstance(identifier, int | str) else ""
    return [_Entry(name, text, identifier) for text in dict.fromkeys(filter(None, texts)) or [""]]


def _from_file(path: Path, text: str) -> list[_Entry]:
    suffix = path.suffix.lower()
    if suffix in (".csv", ".tsv"):
        return _from_table(text, path)
    if suffix == ".json":
        return _from_object(parse_json(text, path), str(path))
    if suffix in (".yaml", ".yml"):
        return _from_object(_parse_yaml(text, path), str(path))
    return _from_lines(text)


def _parse_yaml(text: str, path: Path) -> Any:
    import yaml

    try:
        return yaml.load(text, yaml.BaseLoader)  # which makes only strings, so a class can be called `no`
    except (yaml.YAMLError, ValueError, OverflowError) as error:
        raise VlsslError(f"{path} is not valid YAML: {tidy(str(error))}. Correct it.") from error
    except RecursionError as error:
        raise nested_too_deeply(path) from error


def _from_lines(text: str) -> list[_Entry]:
    """One class a line, with any description after a colon or a tab, or one line of names and commas."""
    lines = [line.strip() for line in text.splitlines()]
    lines = [line for line in lines if line and not re.match(r"#(\s|$)", line)]
    if len(lines) == 1 and ":" not in lines[0]:
        lines = [name for name in lines[0].split(",") if name.strip()]
    return [_Entry(*re.split(r":?\t|:(?:\s|$)", line, maxsplit=1)) for line in lines]


def _from_table(text: str, path: Path) -> list[_Entry]:
    lines = split_cells(text, path, lambda cell: simplified(cell) in NAME_HEADINGS)
    lines = [line for line in lines if not line.cells[0].startswith("# ")]
    columns: list[int | None] = [0, 1, None]  # of the name, the description and the id
    width = 2
    for position, line in enumerate(lines[:_TITLE_ROWS]):
        name, description, identifier = (
            _column(line.cells, headings) for headings in (NAME_HEADINGS, _DESCRIPTION_HEADINGS, ID_HEADINGS)
        )
        if name is not None and (position == 0 or description is not None or identifier is not None):
            columns, width = [name, description, identifier], len(line.cells)
            _warn_of_further_descriptions(line.cells, description, path)
            lines = [later for later in lines[position + 1 :] if later.cells != line.cells]
            break
    entries = []
    for number, cells in lines:
        if any(cells[width:]):
            raise VlsslError(
                f"{path}, row {number}, has more than {width} cells. "
                "Head the columns `name` and `description`, and quote text that holds a comma."
            )
        padded = cells + [""] * width
        entries.append(_Entry(*("" if column is None else padded[column] for column in columns)))
    return entries


def _warn_of_further_descriptions(headings: list[str], read: int | None, path: Path) -> None:
    for column, heading in enumerate(headings):
        if column != read and re.fullmatch(r"desc(ription)?\d*", simplified(heading)):
            warn_once(
                f"{path}: the column {heading!r} is not read. "
                "Give each description a row of its own, in one column that is headed `description`."
            )


def _column(cells: list[str], headings: Sequence[str]) -> int | None:
    found = [simplified(cell) for cell in cells]
    return next((found.index(heading) for heading in headings if heading in found), None)
