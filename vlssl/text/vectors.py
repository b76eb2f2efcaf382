"""A user's own class vectors: a saved bank, arrays or a table. Named rows are matched by name."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import takewhile
from pathlib import Path
from typing import Any, NamedTuple
from zipfile import BadZipFile

import numpy as np
import torch
from safetensors import SafetensorError
from safetensors.torch import load_file

from vlssl.data.collection import counted, some
from vlssl.options.data import DataOptions
from vlssl.readers.classes.lists import ID_HEADINGS, NAME_HEADINGS
from vlssl.readers.classes.matching import ClassList
from vlssl.readers.common.delimited_text import Line, split_cells
from vlssl.readers.common.text import cell_text, parse_json, read_text, simplified, tidy
from vlssl.readers.context import Context
from vlssl.readers.tables.table import read_sheet
from vlssl.runtime.errors import VlsslError
from vlssl.text.bank import VECTORS, Bank, is_saved_bank

_ARRAY_SUFFIXES = (".npy", ".npz", ".safetensors")
_TEXT_SUFFIXES = (".csv", ".tsv", ".txt")
_SHEET_SUFFIXES = (".parquet", ".xlsx")
SUFFIXES = (*_ARRAY_SUFFIXES, *_TEXT_SUFFIXES, *_SHEET_SUFFIXES, ".json")

_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?", re.IGNORECASE)
_FRACTION = re.compile(r"[-+]?\d*[.,]\d+(e[-+]?\d+)?", re.IGNORECASE)


class NamedRows(NamedTuple):
    rows: np.ndarray  # (rows, width)
    names: list[str] | None = None


def read_vectors(path: Path, classes: Sequence[str] | None, encoding: str | None = None) -> Bank:
    """The vectors of `classes`, in their order. Without `classes`, those of every name in the file."""
    if not path.is_file():
        raise VlsslError(f"There is no file of vectors at {path}. Check the path.")
    saved = Bank.load(path) if is_saved_bank(path) else None
    rows, names = NamedRows(saved.vectors.numpy(), saved.classes) if saved else _read(path, classes, encoding)
    if rows.ndim != 2 or rows.dtype.kind not in "biuf" or min(rows.shape) < 2:
        raise VlsslError(
            f"{path} holds an array of {rows.dtype} with the shape {rows.shape}. "
            "Give a row of two or more numbers for each class."
        )
    classes = classes or [tidy(name) for name in names or ()]
    if not classes:
        raise VlsslError(f"{path} does not name its rows. Give their names, in order, with --classes.")
    positions = _positions(classes, names, len(rows), path)
    vectors = torch.from_numpy(rows[positions].astype(np.float32))
    for name, norm in zip(classes, vectors.norm(dim=1), strict=True):
        if not 0 < norm < torch.inf:
            fault = "is all zeros" if norm == 0 else "holds a number that is not finite"
            raise VlsslError(f"{path}: the vector of {name!r} {fault}, so it has no direction. Correct it.")
    if not saved:
        return Bank(list(classes), vectors, settings={"vectors": path.name})
    texts = [saved.texts.get(saved.classes[position], []) for position in positions]
    return Bank(list(classes), vectors, dict(zip(classes, texts, strict=True)), saved.settings)


def _positions(classes: Sequence[str], names: list[str] | None, n_rows: int, path: Path) -> list[int]:
    """The row of each class. Rows of other names are passed over."""
    if names is None:
        if n_rows != len(classes):
            raise VlsslError(
                f"{path} has {counted(n_rows, 'row')} and no names, and there are {len(classes)} classes. "
                f"Name the rows, or give one for each class in this order: {some(classes)}."
            )
        return list(range(n_rows))
    if len(names) != n_rows:
        raise VlsslError(f"{path} has {len(names)} names for {n_rows} rows. Give each row one name.")
    for name, count in Counter(map(tidy, names)).items():
        if count > 1:
            raise VlsslError(f"{path} has {count} vectors for {name!r}. Keep one.")
    known = ClassList(names)
    if absent := [name for name in classes if name not in known]:
        raise VlsslError(
            f"{path} has no vector for {known.describe(absent)}. Its rows are named {some(names)}. "
            "Add one for each class."
        )
    class_by_position: dict[Any, str] = {}
    for name in classes:
        if (other := class_by_position.setdefault(known.index(name), name)) != name:
            raise VlsslError(f"{path} has one vector for both {other!r} and {name!r}. Give each its own.")
    return list(class_by_position)


def _read(path: Path, classes: Sequence[str] | None, encoding: str | None) -> NamedRows:
    suffix = path.suffix.lower()
    if suffix in _ARRAY_SUFFIXES:
        return _from_arrays(_load_arrays(path), path)
    if suffix == ".json":
        return _from_arrays(_json_arrays(read_text(path, encoding), path), path)
    if suffix in _TEXT_SUFFIXES:
        return _from_table(_text_lines(read_text(path, encoding), path), classes, path)
    if suffix in _SHEET_SUFFIXES:
        return _from_table(_sheet_lines(path), classes, path)
    raise VlsslError(f"{path} is not a file of vectors. Give one of these kinds: {' '.join(SUFFIXES)}.")


def _load_arrays(path: Path) -> dict[str, np.ndarray]:
    try:
        if path.suffix.lower() == ".safetensors":
            return {key: tensor.float().numpy() for key, tensor in load_file(path).items()}
        with path.open("rb") as file:
            loaded = np.load(file, allow_pickle=False)
            return {VECTORS: loaded} if isinstance(loaded, np.ndarray) else dict(loaded)
    except (ValueError, EOFError, BadZipFile, SafetensorError) as error:
        raise VlsslError(
            f"{path} is damaged, or holds Python objects, which are not safe to load. "
            "Save it again with arrays of numbers, and any names as an array of str."
        ) from error


def _json_arrays(text: str, path: Path) -> dict[str, np.ndarray]:
    content = parse_json(text, path)
    lists = content if isinstance(content, dict) else {VECTORS: content}
    try:
        return {key: np.array(value) for key, value in lists.items()}
    except ValueError as error:
        raise VlsslError(f"{path} has vectors of different lengths. Give all the same length.") from error


def _from_arrays(arrays: dict[str, np.ndarray], path: Path) -> NamedRows:
    """A matrix with or without an array of names, or one vector under each name."""
    if len(arrays) == 1:
        return NamedRows(next(iter(arrays.values())))
    if arrays and all(array.size == max(array.shape, default=0) for array in arrays.values()):
        if len({array.size for array in arrays.values()}) > 1:
            raise VlsslError(f"{path} has vectors of different lengths. Give all the same length.")
        return NamedRows(np.stack([array.ravel() for array in arrays.values()]), list(arrays))

    lists = [key for key, array in arrays.items() if array.ndim == 1]
    of_names = [key for key in lists if simplified(key) in NAME_HEADINGS]
    of_names = of_names or [key for key in lists if arrays[key].dtype.kind in "SU"]
    names = None
    matrices = [key for key, array in arrays.items() if array.ndim == 2]
    if of_names:
        given = arrays[of_names[0]].tolist()
        names = [name.decode(errors="replace") if isinstance(name, bytes) else str(name) for name in given]
        matrices = [key for key in matrices if len(arrays[key]) == len(names)] or matrices
    if VECTORS in matrices:
        matrices = [VECTORS]
    if len(matrices) != 1 or len(of_names) > 1:
        raise VlsslError(
            f"It is unclear which arrays of {path} are meant: {some(list(arrays)) or 'it has none'}. "
            f"Keep a matrix called `{VECTORS}`, and its rows' names in `classes`."
        )
    return NamedRows(arrays[matrices[0]], names)


def _is_number(cell: str) -> bool:
    return _NUMBER.fullmatch(cell) is not None


def _text_lines(text: str, path: Path) -> list[Line]:
    """Cells between any usual delimiter, or between spaces, as numpy.savetxt and word2vec write them."""
    lines = split_cells(text, path, lambda cell: _FRACTION.fullmatch(cell) is not None)
    lines = [line for line in lines if not re.match(r"#(\s|$)", line.cells[0])]
    if any(len(line.cells) > 1 and any(map(_is_number, line.cells)) for line in lines):
        return lines
    divided = []
    for number, cells in lines:
        words = " ".join(cells).split()
        n_name_words = max((place for place, word in enumerate(words, 1) if not _is_number(word)), default=0)
        name = [" ".join(words[:n_name_words])] if n_name_words else []
        divided.append(Line(number, name + words[n_name_words:]))
    has_word2vec_header = divided and divided[0].cells == [
        str(len(divided) - 1),
        str(len(divided[-1].cells) - 1),
    ]
    return divided[1:] if has_word2vec_header else divided


def _sheet_lines(path: Path) -> list[Line]:
    """The headings and the rows. A cell that holds a list is spread over as many cells."""
    sheet = read_sheet(path, Context(DataOptions()))
    lines: list[Line] = []
    for number, by_heading in sheet.rows:
        headings: list[str] = []
        cells: list[str] = []
        for heading, value in by_heading.items():
            values = value if isinstance(value, list) else [value]
            headings += [heading] * len(values)
            cells += map(cell_text, values)
        if not lines:
            lines.append(Line(0, headings))
        lines.append(Line(number, cells))
    return lines


def _is_words(cells: list[str]) -> bool:
    return 2 * sum(bool(cell) and not _is_number(cell) for cell in cells) > len(cells)


def _counts_up(cells: list[str]) -> bool:
    """Whether the cells only number the rows or the columns."""
    return any(cells == [str(start + step) for step in range(len(cells))] for start in (0, 1))


def _is_heading_line(cells: list[str], classes: Sequence[str] | None) -> bool:
    """A title, or headings: words, or the columns' numbers from 0, as pandas writes them."""
    numbers = [cell for cell in cells if _is_number(cell)]
    if len(numbers) < 2:
        return True
    if classes and cells[0] in classes and not _is_number(cells[0]):
        return False
    numbers_the_columns = len(numbers) > 2 and numbers[0] == "0" and _counts_up(numbers)
    return numbers_the_columns or simplified(cells[0]) in ("", *NAME_HEADINGS)


def _from_table(lines: list[Line], classes: Sequence[str] | None, path: Path) -> NamedRows:
    """A row for each class, under any title and headings. One column may hold the names."""
    n_above = len(list(takewhile(lambda line: _is_heading_line(line.cells, classes), lines)))
    headings = lines[n_above - 1].cells if n_above else []
    body = [line for line in lines[n_above:] if line.cells != headings]
    if not body:
        raise VlsslError(f"{path} has no rows of numbers. Give each class a row: its name, then its vector.")
    width = max(column for line in body for column, cell in enumerate(line.cells, 1) if cell)
    columns = [[(line.cells + [""] * width)[column] for line in body] for column in range(width)]
    headings = headings if len(headings) >= width else []  # or they were a title

    name_column = _name_column(columns, headings, classes)
    ignored = {name_column}
    for column, heading in enumerate(headings[:width]):
        is_index = not heading and _counts_up(columns[column])
        if is_index or simplified(heading) in ID_HEADINGS or _is_words(columns[column]):
            ignored.add(column)
    rows = []
    for row, line in enumerate(body):
        cells = [columns[column][row] for column in range(width) if column not in ignored]
        for cell in cells:
            if not _is_number(cell):
                found = (
                    f"has {cell[:40]!r} in place of a number" if cell else "lacks a number that others have"
                )
                raise VlsslError(f"{path}, row {line.number}, {found}. Correct it.")
        rows.append([float(cell.replace(",", ".")) for cell in cells])
    return NamedRows(np.array(rows), None if name_column is None else columns[name_column])


def _name_column(columns: list[list[str]], headings: list[str], classes: Sequence[str] | None) -> int | None:
    """The column with a heading such as `name`, or else the first that holds words or the classes."""
    for column, heading in enumerate(headings[: len(columns)]):
        if simplified(heading) in NAME_HEADINGS:
            return column
    for column, cells in enumerate(columns):
        if _is_words(cells) or (classes and set(classes) <= set(cells)):
            return column
    for column, heading in enumerate(headings[: len(columns)]):
        if simplified(heading) in ("", *ID_HEADINGS) and not _counts_up(columns[column]):
            return column  # such ids cannot be passed over, since the rows are not in their order
    is_numbered = not headings and len(columns[0]) > 2 and _counts_up(columns[0])
    return 0 if is_numbered else None
