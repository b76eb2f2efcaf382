"""The page of `vlssl bank`, and the sentences and the table that it shares with the terminal."""

import base64
import io
import math
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image
from scipy.cluster.hierarchy import leaves_list, linkage

from vlssl.data.collection import counted
from vlssl.reports.templates import HTML_SUFFIXES, TEMPLATES
from vlssl.runtime import __version__
from vlssl.storage.atomic import replacing
from vlssl.storage.files import check_suffix
from vlssl.storage.overwriting import guard
from vlssl.text.geometry import MIN_COMPARED_CLASSES, pair_cosines
from vlssl.text.review import ReviewedBank

NAMED_CLASSES = 30  # a larger matrix is a picture without names
NUMBERED_CLASSES = 6  # up to here, the cosines fit into the cells on a phone
MAX_PICTURE_SIDE = 1000  # in classes; of more, evenly spaced ones are drawn
_LIGHTEST, _DARKEST = np.array([244, 248, 253]), np.array([8, 64, 139])
_MARK = b'<meta name="vlssl-page" content="bank">'
_MARK_WITHIN = 1000  # bytes


class Matrix(NamedTuple):
    """A cosine matrix to draw. Its colours span the cosines of different classes, from `low` to `high`."""

    title: str
    names: list[str]
    cosines: np.ndarray  # (classes, classes)
    low: float
    high: float

    @property
    def depths(self) -> np.ndarray:
        """How dark each cell is, from 0 to 1."""
        return ((self.cosines - self.low) / (self.high - self.low or 1)).clip(0, 1)

    @property
    def colours(self) -> np.ndarray:
        """(classes, classes, 3), in RGB."""
        return (_LIGHTEST + self.depths[..., None] * (_DARKEST - _LIGHTEST)).round().astype(np.uint8)

    def picture(self) -> str:
        """A data URI with one pixel for each cell."""
        stride = math.ceil(len(self.names) / MAX_PICTURE_SIDE)
        file = io.BytesIO()
        Image.fromarray(self._replace(cosines=self.cosines[::stride, ::stride]).colours).save(file, "PNG")
        return f"data:image/png;base64,{base64.b64encode(file.getvalue()).decode()}"


def describe_bank(bank: ReviewedBank) -> str:
    n_classes, width = bank.vectors.shape
    source = bank.settings.get("model") or bank.settings.get("vectors")
    n_texts = sum(map(len, bank.texts.values()))
    origin = f"{counted(n_texts, 'text')} embedded by {source}" if n_texts else source
    centring = "centred" if bank.settings.get("centre") else "not centred"
    return f"A bank of {n_classes:,} classes and width {width:,}, from {origin}, {centring}."


def describe_comparison(bank: ReviewedBank) -> str:
    means = bank.class_means
    if not means:
        return f"To compare with the images, give labelled ones of {MIN_COMPARED_CLASSES} classes or more."
    return (
        f"The rank correlation of each bank's cosines with those of the class means of {means.encoder}, from "
        f"{counted(means.n_images, 'labelled training image')} of {len(means.positions):,} classes. "
        "At 1, the names and the images agree on which classes are alike. At 0, they are unrelated."
    )


def comparison_table(bank: ReviewedBank) -> tuple[list[str], list[list[str]]]:
    """The headings and the rows. A correlation that is undefined, since all cosines are equal, is a dash."""
    headings = ["Bank", "Texts", "Mean cosine", *(["Correlation", "Centred"] if bank.class_means else [])]
    rows = []
    for source, texts, *figures in bank.comparison:
        cells = ["–" if math.isnan(figure) else f"{figure:.2f}" for figure in figures if figure is not None]
        rows.append([source, texts, *cells])
    return headings, rows


def _matrices(bank: ReviewedBank) -> list[Matrix]:
    """Both have the order in which the bank's clusters lie together, so that they can be compared."""
    order = leaves_list(linkage(1 - pair_cosines(bank.cosines), "average"))

    def matrix(title: str, classes: np.ndarray, cosines: np.ndarray) -> Matrix:
        rows = np.searchsorted(classes, order[np.isin(order, classes)])
        pairs = pair_cosines(cosines)
        names = [bank.classes[position] for position in classes[rows]]
        return Matrix(title, names, cosines[np.ix_(rows, rows)], float(pairs.min()), float(pairs.max()))

    matrices = [matrix("The bank", np.arange(len(bank.classes)), bank.cosines)]
    if means := bank.class_means:
        matrices.append(matrix("The images' class means, centred", means.positions, means.cosines))
    return matrices


def _is_bank_page(path: Path) -> bool:
    with path.open("rb") as file:
        return _MARK in file.read(_MARK_WITHIN) or not file.tell()


def check_page(path: Path) -> None:
    check_suffix(path, "The page", *HTML_SUFFIXES)
    guard(path, _is_bank_page, "the page of a bank", "Give --page another file name.")


def write_page(bank: ReviewedBank, path: Path) -> None:
    """One HTML file that works offline and runs no script."""
    check_page(path)
    headings, rows = comparison_table(bank)
    html = TEMPLATES.get_template("bank.html").render(
        version=__version__,
        bank=bank,
        summary=describe_bank(bank),
        comparison=describe_comparison(bank),
        headings=headings,
        rows=rows,
        matrices=_matrices(bank),
        is_named=len(bank.classes) <= NAMED_CLASSES,
        is_numbered=len(bank.classes) <= NUMBERED_CLASSES,
    )
    with replacing(path) as draft:
        draft.write_text(html, encoding="utf-8", errors="replace")
