"""The confusion matrix, and its picture for a page: plain SVG, since matplotlib would take seconds."""

from collections import Counter
from collections.abc import Sequence
from html import escape
from typing import NamedTuple
from unicodedata import east_asian_width

import numpy as np

from vlssl.evaluation.scores import Scores

NAMED_CLASSES = 20  # more names than this cannot be read along an axis
DARK = 0.55  # the share from which a cell needs white text
_MAX_NAME_LENGTH = 22  # characters
# Sizes are in pixels.
_CHARACTER_WIDTH = 6.5
_AXIS_TITLE_ROOM = 30
_AXIS_TITLE_OFFSET = 8  # from the picture's edge
_NAME_GAP = 5  # between a class's name and the matrix
_MIN_CELL = 20
_MIN_MATRIX = 220  # which leaves room for the names on a phone
_CELL_PADDING = 6


class Confusions(NamedTuple):
    names: list[str]
    counts: np.ndarray  # (true classes, predicted classes)
    shares: np.ndarray  # those counts, as shares of each true class's images


def short(name: str, length: int = _MAX_NAME_LENGTH) -> str:
    """`name` in at most `length` characters, cut in the middle, since long names often differ at an end."""
    name = name.encode(errors="replace").decode()  # a file's name may hold bytes that are no text
    if len(name) <= length:
        return name
    half = length // 2
    return f"{name[:half]}…{name[1 - half :]}"


def confusions(result: Scores, classes: Sequence[str], limit: int = NAMED_CLASSES) -> Confusions:
    """The confusion matrix. Of more than `limit` classes, it holds those in the commonest mistakes."""
    counts: Counter[tuple[str, str]] = Counter()
    most_confused = []
    for true, predicted, count in result.confusions:  # the commonest first
        counts[true, predicted] = count
        most_confused += [true, predicted]
    for name, images in result.counts.items():
        counts[name, name] = round(result.recall[name] * images)

    shown = list(classes)
    if len(shown) > limit:
        shown = list(dict.fromkeys([*most_confused, *classes]))[:limit]
    matrix = np.array([[counts[true, predicted] for predicted in shown] for true in shown])
    class_sizes = np.array([result.counts.get(name, 1) for name in shown])
    return Confusions(shown, matrix, matrix / class_sizes[:, None])


def _text(
    words: object, x: float, y: float, anchor: str = "middle", degrees: int = 0, colour: str = "#1b2430"
) -> str:
    placement = f'transform="translate({x:g} {y:g}) rotate({degrees})" text-anchor="{anchor}" dy="0.35em"'
    return f'<text {placement} fill="{colour}">{escape(str(words))}</text>'


def _printable(name: str) -> str:
    return "".join(character if character.isprintable() else " " for character in name)


def _text_width(text: str) -> float:
    """An estimate in pixels. East Asian characters are twice as wide, and capitals a quarter wider."""
    wide = sum(east_asian_width(character) in ("W", "F") for character in text)
    capitals = sum(character.isupper() for character in text)
    return _CHARACTER_WIDTH * (len(text) + wide + capitals / 4)


def matrix_svg(matrix: Confusions) -> str:
    """The matrix as an SVG image, with the true classes down its left and the predicted ones below it."""
    names = [_printable(short(name)) for name in matrix.names]
    widest_count = round(_text_width(str(matrix.counts.max())))
    cell = max(_MIN_CELL, _MIN_MATRIX // len(names), widest_count + _CELL_PADDING)
    side = cell * len(names)
    margin = round(max(map(_text_width, names))) + _AXIS_TITLE_ROOM
    size = margin + side

    elements = [
        _text("true", _AXIS_TITLE_OFFSET, side / 2, degrees=-90),
        _text("predicted", margin + side / 2, size - _AXIS_TITLE_OFFSET),
    ]
    for number, name in enumerate(names):
        middle = (number + 0.5) * cell
        elements.append(_text(name, margin - _NAME_GAP, middle, "end"))
        elements.append(_text(name, margin + middle, side + _NAME_GAP, "end", degrees=-90))
    elements.append(f'<rect x="{margin}" width="{side}" height="{side}" fill="#f4f8fd"/>')
    for row, column in np.argwhere(matrix.counts):
        x = margin + column * cell
        y = row * cell
        share = matrix.shares[row, column]
        box = f'x="{x}" y="{y}" width="{cell}" height="{cell}"'
        elements.append(f'<rect {box} fill="#08408b" fill-opacity="{share:.3f}"/>')
        colour = "#fff" if share > DARK else "#000"
        elements.append(_text(matrix.counts[row, column], x + cell / 2, y + cell / 2, colour=colour))
    frame = f'width="{size}" height="{size}" viewBox="0 0 {size} {size}"'
    font = 'font-family="system-ui, sans-serif" font-size="11"'
    return f'<svg xmlns="http://www.w3.org/2000/svg" {frame} {font}>{"".join(elements)}</svg>'
