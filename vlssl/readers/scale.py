"""One scale for the deep images of a data set, so that a model can tell classes apart by their level."""

import math
from collections.abc import Sequence

import numpy as np

from vlssl.data.collection import ImageSet
from vlssl.data.conversion import WITHOUT_SCALE, Conversion
from vlssl.data.deep_pixels import Range
from vlssl.readers.checks import content_ranges

SAMPLE_SIZE = 1024  # images. They are chosen by content, so neither labels nor the order of files matter.

_FEWEST_FOR_STRAYS = 5  # among fewer images, none counts as a stray
_MOST_STRAYS = 0.05  # the share of the images, at each end, that may be left out of the scale
_STRAY_DISTANCE = 2  # how far beyond the others' range a stray lies, in multiples of that range
_ROUNDING_STEPS = 16  # the ends are rounded outwards, by less than the range divided by this
_UNIT_RATIO = 16  # integers and floats are in different units if their magnitudes differ by this factor
_TRIVIAL_CHANGE = 1 / 8  # of its range, by which an end of a scale may be off before the scale is replaced


def find_conversion(train: ImageSet, earlier: Conversion | None = None) -> Conversion:
    """The conversion for a new model.

    Args:
        train: The labelled and unlabelled training images, and never those that will measure the model.
        earlier: That of the model that the new one replaces. Its scales are kept if they are nearly right,
            because every deep image must be embedded again for another scale.
    """
    sample = train.distinct()
    measured = content_ranges(sample.subset(range(min(len(sample), SAMPLE_SIZE))))
    if not measured:
        return WITHOUT_SCALE
    of_integers = [(each.low, each.high) for each in measured if not each.is_float]
    of_floats = [(each.low, each.high) for each in measured if each.is_float]
    if not _differ_in_unit(of_integers, of_floats):
        of_integers = of_floats = of_integers + of_floats
    earlier = earlier or WITHOUT_SCALE
    return Conversion(_scale(of_integers, earlier.integer_scale), _scale(of_floats, earlier.float_scale))


def _differ_in_unit(first: Sequence[Range], second: Sequence[Range]) -> bool:
    """As counts up to 4,095 and fractions of 1 do."""
    if not first or not second:
        return False
    smaller, larger = sorted(np.median(np.abs(ranges).max(axis=1)) for ranges in (first, second))
    return bool(larger > _UNIT_RATIO * smaller)


def _scale(ranges: Sequence[Range], earlier: Range | None) -> Range | None:
    """The scale for images with these ranges, or None if they all hold one and the same value."""
    low, high = _without_strays(ranges)
    if low == high:
        return None
    step = 2.0 ** math.floor(math.log2((high - low) / _ROUNDING_STEPS))
    rounded = math.floor(low / step) * step, math.ceil(high / step) * step
    if earlier and np.abs(np.subtract(earlier, rounded)).max() <= _TRIVIAL_CHANGE * (high - low):
        return earlier
    return rounded


def _without_strays(ranges: Sequence[Range]) -> Range:
    """The range that covers all images but a few far-off ones, such as corrupt frames."""
    lows, highs = np.sort(np.array(ranges), axis=0).T
    count = math.ceil(_MOST_STRAYS * len(ranges)) if len(ranges) >= _FEWEST_FOR_STRAYS else 0
    usual_low, usual_high = lows[count], highs[-1 - count]
    reach = _STRAY_DISTANCE * (usual_high - usual_low) or math.inf
    return float(lows[lows >= usual_low - reach].min()), float(highs[highs <= usual_high + reach].max())
