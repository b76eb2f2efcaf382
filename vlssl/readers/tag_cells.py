"""For --multi-label: the classes that each row of a table gives, however the table writes them.

A row's classes leave here as one text, by `spell`, so that tables merge as they do with one label.
"""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from typing import Any

from vlssl.data.collection import counted, some
from vlssl.data.tags import spell
from vlssl.readers import guesses, label_studio
from vlssl.readers.cells import heading, whole_text
from vlssl.readers.classes import ClassList, known_classes
from vlssl.readers.headings import Sheet, truth
from vlssl.readers.label_columns import (
    Labels,
    flag_columns,
    label_lists,
    last_column,
    numbered_columns,
    spare_columns,
)
from vlssl.readers.parts import Options, label_text
from vlssl.runtime.errors import VlsslError

_NO_CLASS = ("none", "noneofthese", "nofinding", "nofindings")
_BRACKETS = re.compile(r"[\[{(]([^\[\]{}()]*)[\]})]")
_LONGEST_NAME = 12  # pieces


def means_no_class(name: str, known: ClassList) -> bool:
    return heading(name) in _NO_CLASS and known.index(name) is None


def read_tags(
    sheet: Sheet,
    column: str | None,
    taken: Collection[str | None],
    options: Options,
    where: str,
    notes: list[str],
    *,
    repeats: bool = False,
) -> Labels:
    """From `column`, or else from the columns that are not `taken`. `repeats` says that images recur."""
    spare, known = spare_columns(sheet, taken), known_classes(options)
    numbered = numbered_columns(spare)
    numbered = [] if options.label or set(numbered) <= set(flag_columns(spare)) else numbered
    if len(numbered) > 1 and column in (None, *numbered):
        cells = [
            [record[name] for name in numbered if label_text(record.get(name))] or None
            for _, record in sheet.records
        ]
        return Labels(spelt_cells(cells, known, where, notes), [], True)
    if column is None and sheet.has_header:
        flags = flag_columns(spare)
        _refuse_spoilt(sheet, spare, flags, known, where)
        if len(flags) > 1:
            return _from_flags(spare, flags, known, where, notes)
    is_sure = column is not None or not sheet.has_header or label_studio.MARK in sheet.columns
    column = column or last_column(sheet, spare, where, notes)
    cells = [record.get(column or "") for _, record in sheet.records]
    if label_studio.MARK in sheet.columns:  # which writes several choices as a record
        cells = [label_studio.choices_in(cell) for cell in cells]
    names = spelt_cells(cells, known, where, notes, guess=not repeats and not guesses.is_ours(sheet))
    return Labels(names, [], is_sure, column)


def _refuse_spoilt(
    sheet: Sheet, spare: dict[str, list[str]], flags: list[str], known: ClassList, where: str
) -> None:
    """One odd cell, such as -1 for a doubt, must not cost a whole class."""
    is_listed = any(known.index(name) is not None for name in flags)
    spoilt = []
    for name, cells in spare.items():
        odd = [row for row, cell in enumerate(cells) if truth(cell) is None]
        mostly_flags = {"0", "1"} & set(cells) and 2 * len(odd) < sum(map(bool, cells))
        if odd and (known.index(name) is not None if is_listed else mostly_flags):
            spoilt.append((name, odd[0]))
    if spoilt and len(spoilt) + len(flags) > 1:  # a row of totals spoils every column
        name, row = spoilt[0]
        raise VlsslError(
            f"{where}, row {sheet.records[row][0]}, has {spare[name][row][:80]!r} under {name!r}. "
            "Write 1 or 0 there, or remove the row. If that column is no class, list classes in --classes."
        )


def _from_flags(
    spare: dict[str, list[str]], flags: list[str], known: ClassList, where: str, notes: list[str]
) -> Labels:
    """A column for each class. A row with no mark at all is unlabelled, and a row of zeros has no class."""
    blanks = [name for name in flags if means_no_class(name, known)]
    columns = [name for name in flags if name not in blanks]
    has_zeros = any(cell and not truth(cell) for name in columns for cell in spare[name])
    filled = [name for name in columns if any(spare[name]) or not has_zeros]
    columns = [name for name in columns if known.index(name) is not None] or filled
    classes = {name: whole_text(text, where) for name in columns if (text := label_text(name))}
    if others := [repr(name) for name in spare if name not in (*classes, *blanks)]:
        notes.append(f"Took the columns of 0 and 1 in {where} for classes, and not: {some(others)}.")
    names: list[str | None] = []
    gaps: Counter[str] = Counter()
    for row in range(len(spare[flags[0]])):
        is_labelled = any(spare[name][row] for name in (*classes, *blanks))
        gaps.update(name for name in classes if is_labelled and has_zeros and not spare[name][row])
        present = sorted(text for name, text in classes.items() if truth(spare[name][row]))
        names.append(spell(present) if is_labelled else None)
    if gaps:  # beside zeros, an empty cell may well mean that nobody looked
        notes.append(
            f"Read {counted(gaps.total(), 'empty cell')} of {where} as 0, in labelled rows, under "
            f"{some([repr(name) for name in gaps])}. Where a class is not known, leave the whole row empty."
        )
    if count := names.count(spell([])):
        notes.append(
            f"Read {counted(count, 'row')} of {where} as labelled, with none of the classes. "
            "For an unlabelled image, leave its cells empty."
        )
    return Labels(names, list(classes.values()), True)


def spelt_cells(
    cells: Sequence[Any], known: ClassList, where: str, notes: list[str], *, guess: bool = True
) -> list[str | None]:
    """None for an unlabelled image. Without `guess`, only a semicolon or a bar divides a cell."""
    choices = [label_studio.choices_in(cell) for cell in cells]
    is_text = [isinstance(cell, str) and row == [cell] for cell, row in zip(cells, choices, strict=True)]
    texts = {cell for cell, own in zip(cells, is_text, strict=True) if own}
    pieces = _divide(texts, known, where, notes, guess=guess and all(len(row) < 2 for row in choices))
    choices = [pieces[row[0]] if own else row for row, own in zip(choices, is_text, strict=True)]
    if vectors := _vectors(choices):
        names = known.names if len(known.names) == vectors else range(vectors)
        choices = [[names[n] for n, on in enumerate(r) if on] if len(r) > 1 else r for r in choices]
    return [
        spell(sorted(whole_text(n, where) for n in names if not means_no_class(n, known)))
        if names or not row
        else None
        for row, names in zip(choices, label_lists(choices), strict=True)
    ]


def _vectors(choices: list[list[Any]]) -> int:
    """The length of the rows, if each is a 0 or a 1 for every class."""
    rows = [row for row in choices if len(row) > 1]
    lengths = set(map(len, rows))
    is_one = len(lengths) == 1 and all(cell in (0, 1) for row in rows for cell in row)
    return len(rows[0]) if is_one and any(len(set(row)) < len(row) for row in rows) else 0


def _divide(
    texts: set[str], known: ClassList, where: str, notes: list[str], *, guess: bool
) -> dict[str, list[Any]]:
    """Each text's pieces. A name in the list of classes stays whole, whatever it holds."""

    def by(separators: str) -> dict[str, list[Any]]:
        return {text: _pieces(text, separators, known) for text in texts}

    def divides(found: dict[str, list[Any]]) -> bool:
        return any(len(row) > 1 for row in found.values())

    barred = by(";|\n；")
    if not guess:
        return barred
    commas = by(";|\n；,，、")
    if divides(barred):  # a comma is then part of a name, unless its two sides are classes
        alone = {piece.casefold() for row in barred.values() for piece in row if piece}
        return {
            text: row if all(p is None or p.casefold() in alone for p in row) else barred[text]
            for text, row in commas.items()
        }
    if divides(commas):
        return commas
    for separator in "+/ ":
        found = by(separator)
        uses = Counter(piece for row in found.values() for piece in set(row))
        several = [row for row in found.values() if len(row) > 1]
        if any(uses[p] > 1 or p.isdecimal() or known.index(p) is not None for row in several for p in row):
            example = min(text for text in texts if len(found[text]) > 1)
            notes.append(
                f"Read a cell of {where} such as {example!r} as several classes. "
                "If it is one, list the classes in --classes."
            )
            return found
    return barred


def _pieces(text: str, separators: str, known: ClassList) -> list[Any]:
    if known.index(text) is None and (inner := _BRACKETS.fullmatch(text)):
        text = inner[1]
    parts = re.split(f"([{re.escape(separators)}])", text)  # pieces, with a separator between each two
    found, start = [], 0
    while start < len(parts):
        ends = range(min(len(parts), start + 2 * _LONGEST_NAME - 1), start + 1, -2)
        whole = ((end, "".join(parts[start:end])) for end in ends)
        end = next((e for e, n in whole if known.index(n) is not None or heading(n) in _NO_CLASS), start + 1)
        found.append("".join(parts[start:end]).strip())
        start = end + 1
    return [piece for piece in found if piece] or [None]
