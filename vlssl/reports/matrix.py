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
_LETTER, _TITLE = 6.5, 30  # pixels: the width of a letter, and the room for an axis's title


class Confusions(NamedTuple):
    names: list[str]
    counts: np.ndarray  # true × predicted
    shares: np.ndarray  # of each true class


def short(name: str, length: int = 22) -> str:
    """Cut from the middle, because long names often differ only at one end."""
    name = name.encode(errors="replace").decode()
    return name if len(name) <= length else f"{name[: length // 2]}…{name[1 - length // 2 :]}"


def confusions(result: Scores, classes: Sequence[str], limit: int = NAMED_CLASSES) -> Confusions:
    """Of many classes, it holds those in the commonest mistakes."""
    counts: Counter[tuple[str, str]] = Counter({(true, guess): n for true, guess, n in result.confusions})
    involved = list(dict.fromkeys([*(name for pair in counts for name in pair), *classes]))[:limit]
    shown = list(classes) if len(classes) <= limit else involved
    counts.update({(name, name): round(result.recall[name] * n) for name, n in result.counts.items()})
    matrix = np.array([[counts[true, guess] for guess in shown] for true in shown])
    return Confusions(
        shown, matrix, matrix / np.array([result.counts.get(name, 1) for name in shown])[:, None]
    )


def _text(
    words: object, x: float, y: float, anchor: str = "middle", turn: int = 0, ink: str = "#1b2430"
) -> str:
    place = f'transform="translate({x:g} {y:g}) rotate({turn})" text-anchor="{anchor}" dy="0.35em"'
    return f'<text {place} fill="{ink}">{escape(str(words))}</text>'


def matrix_svg(found: Confusions) -> str:
    names = ["".join(c if c.isprintable() else " " for c in short(name)) for name in found.names]
    longest = max(sum(1 + (east_asian_width(c) in "WF") + c.isupper() / 4 for c in name) for name in names)
    cell = max(20, 300 // len(names), round(_LETTER * len(str(found.counts.max()))) + 6)
    margin, side = round(_LETTER * longest) + _TITLE, cell * len(names)
    parts = [_text("true", 8, side / 2, turn=-90), _text("predicted", margin + side / 2, side + margin - 8)]
    for place, name in enumerate(names):
        middle = (place + 0.5) * cell
        parts += [_text(name, margin - 5, middle, "end"), _text(name, margin + middle, side + 5, "end", -90)]
    parts.append(f'<rect x="{margin}" width="{side}" height="{side}" fill="#f4f8fd"/>')
    for row, column in np.argwhere(found.counts):
        x, y, share = margin + column * cell, row * cell, found.shares[row, column]
        box = f'x="{x}" y="{y}" width="{cell}" height="{cell}"'
        parts.append(f'<rect {box} fill="#08408b" fill-opacity="{share:.3f}"/>')
        ink = "#fff" if share > DARK else "#000"
        parts.append(_text(found.counts[row, column], x + cell / 2, y + cell / 2, ink=ink))
    whole = margin + side
    frame = f'width="{whole}" height="{whole}" viewBox="0 0 {whole} {whole}"'
    font = 'font-family="system-ui, sans-serif" font-size="11"'
    return f'<svg xmlns="http://www.w3.org/2000/svg" {frame} {font}>{"".join(parts)}</svg>'
