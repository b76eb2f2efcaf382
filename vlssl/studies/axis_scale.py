"""Where the values of a study's axis lie along a plot: numbers on a true scale, and names evenly."""

import re
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes

from vlssl.reports.matrix import short
from vlssl.studies.panels import AS_TEXT, evenly_spaced

_NUMBER = re.compile(
    r"-?([0-9]{1,3}(,[0-9]{3}){1,9}|[0-9]{1,30})?(\.[0-9]+)?(?<=[0-9])([eE][-+]?[0-9]{1,2})?%?"
)
LOG_RATIO = 20  # of the largest value to the smallest, from which the scale is logarithmic
TICK_GAP = 0.11  # the least share of the axis between two labels
MOST_NAMES = 20
LEVEL_LETTERS = 36  # names that are longer in all are slanted


def numbers_of(values: Sequence[str]) -> dict[str, float] | None:
    """Each value as a number, if they all are different ones, such as 0.5, 1e-4, 1,010 or 20%."""
    if not all(map(_NUMBER.fullmatch, values)):
        return None
    numbers = {value: float(value.replace(",", "").rstrip("%")) for value in values}
    return numbers if len(set(numbers.values())) == len(values) else None


def set_numeric_axis(axes: Axes, numbers: dict[str, float]) -> str:
    """Choose the scale, and label the values that have room. It gives a remark for the axis's title."""
    values = sorted(numbers, key=numbers.__getitem__)
    places = np.array([numbers[value] for value in values])
    positive = places[places > 0]
    logarithmic = places[0] >= 0 and len(positive) > 1 and positive[-1] >= LOG_RATIO * positive[0]
    steps = np.diff(places)
    logarithmic = logarithmic and not np.allclose(steps, steps[0], atol=0)
    remark = ""
    if logarithmic and places[0] == 0:
        axes.set_xscale("symlog", linthresh=positive[0])
        remark = f" (log scale from {values[1]})"
    elif logarithmic:
        axes.set_xscale("log")
        remark = " (log scale)"
    along = axes.xaxis.get_transform().transform(places)
    labelled = [0]
    for index in range(1, len(values)):
        if along[index] - along[labelled[-1]] >= TICK_GAP * (along[-1] - along[0]):
            labelled.append(index)
    axes.set_xticks(places[labelled], [values[index] for index in labelled], **AS_TEXT)
    axes.set_xticks([], minor=True)
    return remark


def set_named_axis(axes: Axes, values: Sequence[str]) -> None:
    """The values lie at 0, 1, 2 and so on."""
    shown = evenly_spaced(values, MOST_NAMES)
    labels = [short(value) for value in shown]
    axes.set_xticks([values.index(value) for value in shown], labels, **AS_TEXT)
    axes.set_xlim(-0.5, len(values) - 0.5)
    if len(labels) * max(map(len, labels)) > LEVEL_LETTERS:
        for label in axes.get_xticklabels():
            label.set(rotation=45, ha="right", rotation_mode="anchor")
