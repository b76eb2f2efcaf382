"""For --multi-label: the classes that each row gives, in one cell or in a column for each class."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from typing import Any

from vlssl.data.collection import counted, some
from vlssl.readers.classes.matching import ClassList
from vlssl.readers.classes.names import label_text
from vlssl.readers.common.text import checked_text, simplified
from vlssl.readers.context import Context
from vlssl.readers.notes import Notes, Topic
from vlssl.readers.records import Labels
from vlssl.readers.tables import guesses
from vlssl.readers.tables.cell_values import class_names_in, values_in
from vlssl.readers.tables.formats import label_studio
from vlssl.readers.tables.label_columns import (
    Columns,
    TableLabels,
    flag_columns,
    numbered_columns,
    remaining_column,
    spare_columns,
)
from vlssl.readers.tables.sheet import Sheet, parse_flag
from vlssl.runtime.errors import VlsslError

_NO_CLASS_WORDS = ("none", "noneofthese", "nofinding", "nofindings")
_IN_BRACKETS = re.compile(r"[\[{(]([^\[\]{}()]*)[\]})]")
_SURE_SEPARATORS = ";|\n；"
_COMMAS = ",，、"
_WEAK_SEPARATORS = "+/ "  # these also occur inside names
_MOST_PIECES_IN_A_NAME = 12

_Divided = dict[str, list[Any]]  # the pieces of each cell's text; `[None]` for an empty one


def means_no_class(name: str, known: ClassList) -> bool:
    """Whether a label such as `none` says that the image has none of the classes."""
    return simplified(name) in _NO_CLASS_WORDS and name not in known


def read_multi_labels(
    sheet: Sheet,
    column: str | None,
    taken: Collection[str | None],
    context: Context,
    where: str,
    notes: Notes,
    *,
    has_repeated_images: bool = False,
) -> TableLabels:
    """Read any number of labels a row from `column`, or without one from the columns that are not `taken`.

    If images are repeated, the table has a row for each class, so its cells are not divided at commas.
    """
    spare, known = spare_columns(sheet, taken), context.known_classes
    numbered = numbered_columns(spare)
    if context.options.label_column or set(numbered) <= set(flag_columns(spare)):
        numbered = []
    if len(numbered) > 1 and column in (None, *numbered):
        cells: list[Any] = []
        for row in sheet.rows:
            cells.append([row.cells[name] for name in numbered if label_text(row.cells.get(name))] or None)
        return TableLabels(labels_in_cells(cells, known, where, notes))
    if column is None and sheet.questions:  # the answers to all of them together
        cells = [[row.cells.get(question) for question in sheet.questions] for row in sheet.rows]
        return TableLabels(labels_in_cells(cells, known, where, notes))
    if column is None and sheet.has_header:
        flags = flag_columns(spare)
        _refuse_odd_flags(sheet, spare, flags, known, where)
        if len(flags) > 1:
            return _from_flags(sheet, spare, flags, known, where, notes)

    is_export = label_studio.is_export(sheet)
    is_certain = column is not None or not sheet.has_header or is_export
    column = column or remaining_column(sheet, spare, where, notes)
    cells = sheet.values(column)
    if is_export:  # it writes several choices as a list, so plain text is one choice
        cells = [values_in(cell) for cell in cells]
    infer_separator = not has_repeated_images and not guesses.is_written_by_vlssl(sheet)
    labels = labels_in_cells(cells, known, where, notes, infer_separator=infer_separator)
    return TableLabels(labels, column, is_certain=is_certain)


def _refuse_odd_flags(sheet: Sheet, spare: Columns, flags: list[str], known: ClassList, where: str) -> None:
    """One odd cell, such as -1 for an uncertain finding, must not make a whole class disappear."""
    classes_are_listed = any(column in known for column in flags)
    first_odd_rows = {}
    for column, cells in spare.items():
        odd_rows = [row for row, cell in enumerate(cells) if parse_flag(cell) is None]
        is_mostly_flags = bool({"0", "1"} & set(cells)) and 2 * len(odd_rows) < sum(map(bool, cells))
        is_class = column in known if classes_are_listed else is_mostly_flags
        if odd_rows and is_class:
            first_odd_rows[column] = odd_rows[0]
    if first_odd_rows and len(first_odd_rows) + len(flags) > 1:
        column, row = next(iter(first_odd_rows.items()))
        raise VlsslError(
            f"{where}, row {sheet.rows[row].number}, has {spare[column][row][:80]!r} under {column!r}. "
            "Write 1 or 0 there, or remove the row. If that column is not a class, list classes in --classes."
        )


def _from_flags(
    sheet: Sheet, spare: Columns, flags: list[str], known: ClassList, where: str, notes: Notes
) -> TableLabels:
    """Read a column for each class. A row with no mark is unlabelled, and a row of zeros has no class."""
    no_class_columns = [column for column in flags if means_no_class(column, known)]
    candidates = [column for column in flags if column not in no_class_columns]
    uses_zeros = any(cell and not parse_flag(cell) for column in candidates for cell in spare[column])
    listed = [column for column in candidates if column in known]
    filled = [column for column in candidates if any(spare[column]) or not uses_zeros]
    classes = {}
    for column in listed or filled:
        if name := label_text(column):
            classes[column] = checked_text(name, where)
    used_columns = [*classes, *no_class_columns]
    if others := [repr(column) for column in spare if column not in used_columns]:
        notes.add(
            Topic.FILES, f"Took the columns of 0 and 1 in {where} for classes, and not: {some(others)}."
        )

    labels: list[Labels | None] = []
    for position, row in enumerate(sheet.rows):
        cells = {column: spare[column][position] for column in used_columns}
        if not any(cells.values()):
            labels.append(None)
            continue
        empty = [column for column in classes if not cells[column]]
        says_no_class = any(parse_flag(cells[column]) for column in no_class_columns)
        if empty and uses_zeros and not says_no_class:  # beside zeros, it may well mean that nobody looked
            raise VlsslError(
                f"{where}, row {row.number}, is empty under {empty[0]!r}, although the table writes 0 for an "
                "absent class. Write 1 or 0 there, or leave the whole row empty for an unlabelled image."
            )
        labels.append(tuple(sorted(name for column, name in classes.items() if parse_flag(cells[column]))))
    if count := labels.count(()):
        notes.add(
            Topic.LABELS,
            f"Read {counted(count, 'row')} of {where} as labelled, with none of the classes. "
            "For an unlabelled image, leave its cells empty.",
        )
    return TableLabels(labels, classes=list(classes.values()))


def labels_in_cells(
    cells: Sequence[Any], known: ClassList, where: str, notes: Notes, *, infer_separator: bool = True
) -> list[Labels | None]:
    """Read cells that hold text with separators, lists of names, or vectors of 0 and 1.

    Without `infer_separator`, only a semicolon, a bar or a line break divides text.
    """
    rows = [values_in(cell) for cell in cells]
    plain_texts = {
        position: cell
        for position, cell in enumerate(cells)
        if isinstance(cell, str) and rows[position] == [cell]
    }
    has_lists = any(len(row) > 1 for row in rows)
    if infer_separator and not has_lists:
        divided = _divide_at_likeliest(set(plain_texts.values()), known, where, notes)
    else:
        divided = _divide(set(plain_texts.values()), _SURE_SEPARATORS, known)
    for position, text in plain_texts.items():
        rows[position] = divided[text]
    rows = _decode_vectors(rows, known)

    labels: list[Labels | None] = []
    for row, names in zip(rows, class_names_in(rows), strict=True):
        if row and not names:  # an empty cell, whereas an empty list says that no class is present
            labels.append(None)
        else:
            present = [checked_text(name, where) for name in names if not means_no_class(name, known)]
            labels.append(tuple(sorted(present)))
    return labels


def _decode_vectors(rows: list[list[Any]], known: ClassList) -> list[list[Any]]:
    """If the rows hold a 0 or a 1 for every class, replace them by the names or numbers of the classes."""
    vectors = [row for row in rows if len(row) > 1]
    are_binary = all(value in (0, 1) for row in vectors for value in row)
    if len(set(map(len, vectors))) != 1 or not are_binary:
        return rows
    if all(len(set(row)) == len(row) for row in vectors):  # [0, 1] may as well be two class numbers
        return rows
    length = len(vectors[0])
    names = known.names if len(known.names) == length else range(length)
    decoded = []
    for row in rows:
        decoded.append([names[index] for index, flag in enumerate(row) if flag] if len(row) > 1 else row)
    return decoded


def _divide_at_likeliest(texts: set[str], known: ClassList, where: str, notes: Notes) -> _Divided:
    """Divide the texts at the separator that this table seems to use."""
    at_sure = _divide(texts, _SURE_SEPARATORS, known)
    at_commas = _divide(texts, _SURE_SEPARATORS + _COMMAS, known)
    if _divides_any(at_sure):  # a comma is then part of a name, unless both of its sides are classes
        names = {piece.casefold() for pieces in at_sure.values() for piece in pieces if piece}
        for text, pieces in at_commas.items():
            if all(piece is None or piece.casefold() in names for piece in pieces):
                at_sure[text] = pieces
        return at_sure
    if _divides_any(at_commas):
        return at_commas
    for separator in _WEAK_SEPARATORS:
        divided = _divide(texts, separator, known)
        counts = Counter(piece for pieces in divided.values() for piece in set(pieces))
        joined = [text for text, pieces in divided.items() if len(pieces) > 1]
        parts = {piece for text in joined for piece in divided[text]}
        if any(counts[part] > 1 or part.isdecimal() or part in known for part in parts):
            notes.add(
                Topic.LABELS,
                f"Read a cell of {where} such as {min(joined)!r} as several classes. "
                "If it is one, list the classes in --classes.",
            )
            return divided
    return at_sure


def _divides_any(divided: _Divided) -> bool:
    return any(len(pieces) > 1 for pieces in divided.values())


def _divide(texts: set[str], separators: str, known: ClassList) -> _Divided:
    return {text: _pieces(text, separators, known) for text in texts}


def _pieces(text: str, separators: str, known: ClassList) -> list[Any]:
    """Divide one text. The name of a known class stays whole, even if it holds a separator."""
    if text not in known and (bracketed := _IN_BRACKETS.fullmatch(text)):
        text = bracketed[1]
    tokens = re.split(f"([{re.escape(separators)}])", text)  # pieces, with a separator between each two
    pieces = []
    start = 0
    while start < len(tokens):
        end = min(len(tokens), start + 2 * _MOST_PIECES_IN_A_NAME - 1)
        while end > start + 1:  # shorten the run until it is a known name or a single piece
            run = "".join(tokens[start:end])
            if run in known or simplified(run) in _NO_CLASS_WORDS:
                break
            end -= 2
        pieces.append("".join(tokens[start:end]).strip())
        start = end + 1
    return [piece for piece in pieces if piece] or [None]
