"""How far a model's test accuracy lies from each control's, with a 95% interval over the test images."""

import math
from typing import NamedTuple

from vlssl.evaluation.intervals import Z_95
from vlssl.evaluation.scores import Scores
from vlssl.evaluation.summary import CONTROL_TITLES, Summary


class Difference(NamedTuple):
    """The model's accuracy less the control's. All are shares."""

    value: float
    low: float
    high: float
    paired: bool


def _paired(only_ours: int, only_theirs: int, images: int) -> tuple[float, float]:
    """Agresti and Min's centre and variance: Wald's, with half an image added to each cell of the 2 × 2."""
    total = images + 2
    centre = (only_ours - only_theirs) / total
    return centre, ((only_ours + only_theirs + 1) / total - centre**2) / total


def _unpaired(ours: Scores, theirs: Scores) -> tuple[float, float]:
    """Agresti and Caffo's centre and variance: Wald's, with a right and a wrong image added to each side."""
    shares, variance = [], 0.0
    for side in (ours, theirs):
        total = side.images + 2
        share = (side.accuracy * side.images + 1) / total
        shares.append(share)
        variance += share * (1 - share) / total
    return shares[0] - shares[1], variance


def difference(ours: Scores, theirs: Scores) -> Difference:
    """Paired if both kept each image's outcome, and neither was scored without some of the images."""
    we_got, they_got = ours.outcomes(), theirs.outcomes()
    paired = False
    if we_got is not None and they_got is not None and ours.counts == theirs.counts:
        paired = True
        only_ours, only_theirs = int((we_got & ~they_got).sum()), int((they_got & ~we_got).sum())
        centre, variance = _paired(only_ours, only_theirs, ours.images)
    else:
        centre, variance = _unpaired(ours, theirs)
    half_width = Z_95 * math.sqrt(variance)
    return Difference(
        ours.accuracy - theirs.accuracy, max(-1, centre - half_width), min(1, centre + half_width), paired
    )


def from_controls(summary: Summary) -> dict[str, Difference]:
    """The model's difference from each control that was measured, by the control's title."""
    controls = {title: getattr(summary, control) for control, title in CONTROL_TITLES.items()}
    if not summary.test:
        return {}
    return {title: difference(summary.test, result) for title, result in controls.items() if result}
