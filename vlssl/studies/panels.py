"""The layout of a study's pictures: a heading, a grid of panels, a style for each variant and a legend."""

import math
import textwrap
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from vlssl.reports.matrix import short
from vlssl.storage.atomic import replacing

Style = dict[str, Any]
AS_TEXT: dict[str, Any] = {"parse_math": False}  # so that matplotlib does not read a user's $ as a formula
DPI = 130
NAME_LENGTH = 48  # the most characters of a variant's name that are shown
# Publishers refuse matplotlib's usual Type 3 fonts. Without a date or random ids, a redrawn file is the same.
_VECTOR_SETTINGS: Any = {"pdf.fonttype": 42, "svg.fonttype": "none", "svg.hashsalt": "vlssl"}
_WITHOUT_DATE = {"pdf": {"CreationDate": None}, "svg": {"Date": None}}
_MAX_COLUMNS = 3
_MAX_TITLE_LINES = 3
_TITLE_SHARE = 0.8  # of a panel's width, which its title may fill
# Sizes are in inches.
_MAX_HEIGHT = 20.0  # of all the panels together
_WIDTH_BY_COLUMNS = {1: 8.0, 2: 10.0, 3: 12.0}
_LINE_HEIGHT = 0.2  # in a heading or a legend
_TITLE_CHARACTER_WIDTH = 0.08  # in a heading or a panel's title
_LEGEND_CHARACTER_WIDTH = 0.068
_LEGEND_HANDLE_WIDTH = 0.85  # the sample of the line, with its padding

# Neighbours differ in colour and marker, and those of one colour in line and marker. Controls are grey.
_COLOURS = ("C0", "C1", "C2", "C3", "C4", "C5", "C6", "C8", "C9")
_LINE_STYLES = ("-", "--", "-.", ":")
_MARKERS = ("o", "s", "^", "D", "v", "P", "X")
_CONTROL_STYLES: dict[str, Style] = {
    "labels_only": {"color": "0.55", "linestyle": "-", "marker": "x"},
    "labels_strong": {"color": "black", "linestyle": "--", "marker": "+"},
    "all_labels": {"color": "black", "linestyle": ":", "marker": "*"},
}


def variant_styles(variants: Sequence[str], controls: Mapping[str, str]) -> dict[str, Style]:
    """Matplotlib's line style for each variant.

    `controls` names the variant that is each control. Those look the same in every study.
    """
    styles = {name: _CONTROL_STYLES[key] for key, name in controls.items() if key in _CONTROL_STYLES}
    others = [variant for variant in variants if variant not in styles]
    for number, variant in enumerate(others):
        styles[variant] = {
            "color": _COLOURS[number % len(_COLOURS)],
            "linestyle": _LINE_STYLES[number // len(_COLOURS) % len(_LINE_STYLES)],
            "marker": _MARKERS[number % len(_MARKERS)],
        }
    return {variant: styles[variant] | {"markersize": 4.5, "linewidth": 1.3} for variant in variants}


def evenly_spaced(items: Sequence[str], most: int) -> list[str]:
    """At most `most` of `items`, from the first to the last at equal steps."""
    positions = np.linspace(0, len(items) - 1, min(most, len(items)))
    return [items[round(position)] for position in positions]


def _columns(count: int) -> int:
    """The number of columns for `count` panels. Four make a square."""
    return 2 if count == 4 else min(_MAX_COLUMNS, count)


def most_panels(height: float) -> int:
    """How many panels of this height one picture can hold."""
    return _MAX_COLUMNS * max(1, int(_MAX_HEIGHT / height))


def panel_grid(names: Sequence[str], height: float, share_x: bool = False) -> tuple[Figure, dict[str, Axes]]:
    """A figure with a titled panel for each name, `height` inches high. All panels share one y scale."""
    columns = _columns(len(names))
    rows = math.ceil(len(names) / columns)
    width = _WIDTH_BY_COLUMNS[columns]
    figure = Figure((width, height * rows), layout="constrained")
    line_length = int(_TITLE_SHARE * width / columns / _TITLE_CHARACTER_WIDTH)
    panels: dict[str, Axes] = {}
    for number, name in enumerate(names):
        first = panels.get(names[0])
        axes = figure.add_subplot(rows, columns, number + 1, sharey=first, sharex=first if share_x else None)
        axes.tick_params(labelleft=number % columns == 0, labelsize=9)
        title = textwrap.fill(name, line_length, max_lines=_MAX_TITLE_LINES, placeholder="…")
        axes.set_title(title, loc="left", fontsize=9, **AS_TEXT)
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(alpha=0.25)
        panels[name] = axes
    return figure, panels


def label_left_panels(figure: Figure, label: str) -> None:
    """Give the y axis a label in the first column only."""
    for axes in figure.axes[:: _columns(len(figure.axes))]:
        axes.set_ylabel(label)


def add_heading(figure: Figure, title: str, shows: str) -> None:
    """The title, and under it what the picture shows. The figure grows to make room."""
    line_length = int(figure.get_figwidth() / _TITLE_CHARACTER_WIDTH)
    lines = [
        *textwrap.wrap(title, line_length, max_lines=_MAX_TITLE_LINES, placeholder="…"),
        *textwrap.wrap(shows, line_length),
    ]
    figure.set_figheight(figure.get_figheight() + _LINE_HEIGHT * (len(lines) + 1))
    figure.suptitle("\n".join(lines), x=0.01, ha="left", fontsize=10, linespacing=1.4, **AS_TEXT)


def add_legend(figure: Figure, styles: Mapping[str, Style]) -> None:
    """Below the panels, in as many columns as fit. The figure grows to make room."""
    labels = [short(variant, NAME_LENGTH) for variant in styles]
    entry_width = _LEGEND_HANDLE_WIDTH + _LEGEND_CHARACTER_WIDTH * max(map(len, labels))
    columns = max(1, int(figure.get_figwidth() / entry_width))
    figure.set_figheight(figure.get_figheight() + _LINE_HEIGHT * (math.ceil(len(labels) / columns) + 1))
    lines = [Line2D([], [], **style) for style in styles.values()]
    legend = figure.legend(
        lines, labels, loc="outside lower center", ncols=columns, frameon=False, fontsize=9, handlelength=3.5
    )
    for text in legend.get_texts():
        text.set_parse_math(False)


def save(figure: Figure, folder: Path, name: str, formats: Sequence[str]) -> None:
    """Write `folder/NAME.FORMAT` for each of the `formats`."""
    for kind in formats:
        with replacing(folder / f"{name}.{kind}") as draft, matplotlib.rc_context(_VECTOR_SETTINGS):
            figure.savefig(draft, format=kind, dpi=DPI, metadata=_WITHOUT_DATE.get(kind))
