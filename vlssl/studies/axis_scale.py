"""Where the values of a study's axis lie along a plot: numbers on a true scale, and names evenly."""

import re
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes

from vlssl.reports.matrix import short
from vlssl.studies.panels import AS_TEXT, evenly_spaced

_NUMBER = re.compile(
    r"""
    -?
    ([0-9]{1,3}(,[0-9]{3}){1,9} | [0-9]{1,30})?  # the whole part, with or without commas
    (\.[0-9]+)?
    (?<=[0-9])  # at least one of those two
    ([eE][-+]?[0-9]{1,2})?
    %?
    """,
    re.VERBOSE,
)
_LOG_SCALE_RATIO = 20  # of the largest value to the smallest, from which the scale is logarithmic
_MIN_TICK_GAP = 0.11  # between two labels, as a share of the axis
_MAX_NAMES = 20  # that are shown along one axis
_MAX_LEVEL_CHARACTERS = 36  # if the names are longer than this in all, they are slanted


def numbers_of(values: Sequence[str]) -> dict[str, float] | None:
    """Each value as a number, such as 0.5, 1e-4, 1,010 or 20%, or None unless all are different numbers."""
    if not all(map(_NUMBER.fullmatch, values)):
        return None
    numbers = {value: float(value.replace(",", "").rstrip("%")) for value in values}
    return numbers if len(set(numbers.values())) == len(values) else None


def set_numeric_axis(axes: Axes, numbers: dict[str, float]) -> str:
    """Choose the x scale, and label the values that have room. Returns a remark for the axis's title."""
    labels = sorted(numbers, key=numbers.__getitem__)
    positions = np.array([numbers[label] for label in labels])
    remark = ""
    if _suits_log_scale(positions):
        if positions[0] == 0:
            axes.set_xscale("symlog", linthresh=positions[1])
            remark = f" (log scale from {labels[1]})"
        else:
            axes.set_xscale("log")
            remark = " (log scale)"
    shown = _ticks_with_room(axes.xaxis.get_transform().transform(positions))
    axes.set_xticks(positions[shown], [labels[index] for index in shown], **AS_TEXT)
    axes.set_xticks([], minor=True)
    return remark


def _suits_log_scale(positions: np.ndarray) -> bool:
    """Whether these rising numbers span a wide range, with none below 0, and are not evenly spaced."""
    positive = positions[positions > 0]
    if positions[0] < 0 or len(positive) < 2 or positive[-1] < _LOG_SCALE_RATIO * positive[0]:
        return False
    steps = np.diff(positions)
    return not np.allclose(steps, steps[0], atol=0)


def _ticks_with_room(scaled: np.ndarray) -> list[int]:
    """The indices of the rising positions that lie far enough from the last labelled one."""
    min_gap = _MIN_TICK_GAP * (scaled[-1] - scaled[0])
    shown = [0]
    for index in range(1, len(scaled)):
        if scaled[index] - scaled[shown[-1]] >= min_gap:
            shown.append(index)
    return shown


def set_named_axis(axes: Axes, values: Sequence[str]) -> None:
    """Label an x axis on which the values lie at 0, 1, 2 and so on."""
    shown = evenly_spaced(values, _MAX_NAMES)
    labels = [short(value) for value in shown]
    axes.set_xticks([values.index(value) for value in shown], labels, **AS_TEXT)
    axes.set_xlim(-0.5, len(values) - 0.5)
    if len(labels) * max(map(len, labels)) > _MAX_LEVEL_CHARACTERS:
        for label in axes.get_xticklabels():
            label.set(rotation=45, ha="right", rotation_mode="anchor")
