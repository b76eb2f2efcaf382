"""The estimated class prior and its uncertainty, in words."""

from collections.abc import Mapping

DOMINANT_RATIO = 3.0  # a class with this many times an equal share is worth a mention
RARE_RATIO = 0.5  # and so is one with this much of it
WIDE_RANGE = 0.2  # a share whose 95% range is wider is uncertain
UNCHECKED = (
    "The labels are too few or too easy to check how common each class is, so the counts can be far off."
)
CURE = "If you know the shares, give --shares. To measure them, run vlssl audit."


def describe_shares(
    shares: Mapping[str, float], ranges: Mapping[str, tuple[float, float]] | None
) -> str | None:
    """Sentences on estimated shares, or None if the classes seem equally common and that is fairly sure."""
    name = _notable_class(shares)
    seems = f"About {_percent(shares[name])} of the training images seem to be {name}" if name else ""
    if ranges is None:
        return " ".join(filter(None, [seems and f"{seems}.", UNCHECKED, CURE]))
    if name:
        return f"{seems} (95% range {_span(ranges[name])}). {CURE}"
    widest = max(ranges, key=lambda each: ranges[each][1] - ranges[each][0])
    low, high = ranges[widest]
    if high - low <= WIDE_RANGE:
        return None
    span = _span(ranges[widest])
    return f"The classes' shares are uncertain: {widest} could be {span} of the training images. {CURE}"


def _notable_class(shares: Mapping[str, float]) -> str | None:
    """A class that dominates several others, or else the rarest if it is rare."""
    equal_share = 1 / len(shares)
    commonest, rarest = max(shares, key=shares.__getitem__), min(shares, key=shares.__getitem__)
    if len(shares) > 2 and shares[commonest] > min(DOMINANT_RATIO * equal_share, (1 + equal_share) / 2):
        return commonest
    return rarest if shares[rarest] < RARE_RATIO * equal_share else None


def _percent(share: float) -> str:
    return f"{share:.1%}" if share < 0.01 else f"{share:.0%}"


def _span(ends: tuple[float, float]) -> str:
    return " to ".join(map(_percent, ends))
