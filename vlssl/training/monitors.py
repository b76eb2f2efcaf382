"""Warnings about a run's pseudo-labels: none is selected, or they have collapsed onto a few classes."""

import numpy as np

from vlssl.runtime.console import warn

# A collapse is measured by the share of the pseudo-labels that goes to the commonest fifth of the classes.
COMMONEST_DIVISOR = 5
COLLAPSED_SHARE = 0.9  # from this share on, they have collapsed
SPREAD_SHARE = 0.75  # up to this share, they have recovered
WINDOW_LABELS = 200  # the fewest pseudo-labels that the share is taken over
MIN_DURATION = 25  # in steps. Anything shorter is a fluctuation.
# An untrained network gives every image one class. That is no collapse in the first half of the run.
GRACE_DIVISOR = 2
MIN_GRACE_STEPS, MAX_GRACE_STEPS = 200, 5000
# A run may select no image for a fifth of its length before it is warned of.
PATIENCE_DIVISOR = 5
MIN_PATIENCE, MAX_PATIENCE = 10, 2000  # in steps
NAMED_CLASSES = 10  # the most that a warning lists


class StarvationMonitor:
    """Warns once of a long stretch with no selected image."""

    def __init__(self, steps: int) -> None:
        self.patience = min(MAX_PATIENCE, max(MIN_PATIENCE, steps // PATIENCE_DIVISOR))
        self.idle_steps = 0
        self.warned = False

    def update(self, step: int, any_selected: bool) -> None:
        """Note whether the step gave any unlabelled image a weight above 0."""
        self.idle_steps = 0 if any_selected else self.idle_steps + 1
        if self.idle_steps >= self.patience and not self.warned:
            self.warned = True
            warn(
                f"No unlabelled image has been selected for {self.idle_steps} steps (step {step}). If that "
                "lasts, lower the method's threshold or set head.init=fitted."
            )


class CollapseMonitor:
    """Warns once for each lasting collapse."""

    def __init__(self, classes: list[str], steps: int) -> None:
        self.classes = classes
        self.window = max(WINDOW_LABELS, 2 * len(classes))
        self.counts = np.zeros(len(classes), np.int64)
        self.grace_steps = min(MAX_GRACE_STEPS, max(MIN_GRACE_STEPS, steps // GRACE_DIVISOR))
        self.collapsed_since: int | None = None
        self.spread_since: int | None = None
        self.has_spread = self.warned = False

    def update(self, step: int, labels: np.ndarray) -> None:
        """`labels` holds the pseudo-label of each of the step's unlabelled images, selected or not."""
        is_class = (labels >= 0) & (labels < len(self.classes))  # a method may mark an image as of none
        self.counts += np.bincount(labels[is_class], minlength=len(self.classes))
        if self.counts.sum() >= self.window:
            self._check_window(step, self.counts / self.counts.sum())
            self.counts[:] = 0

    def _check_window(self, step: int, shares: np.ndarray) -> None:
        """`shares` (classes,) is each class's share of the pseudo-labels since the last check."""
        commonest = np.argsort(-shares, kind="stable")[: max(1, len(self.classes) // COMMONEST_DIVISOR)]
        share = shares[commonest].sum()
        self.collapsed_since = (self.collapsed_since or step) if share >= COLLAPSED_SHARE else None
        self.spread_since = (self.spread_since or step) if share <= SPREAD_SHARE else None
        if self.spread_since and step - self.spread_since >= MIN_DURATION:
            self.has_spread = True
            self.warned = False

        lasts = self.collapsed_since and step - self.collapsed_since >= MIN_DURATION
        if lasts and (self.has_spread or step >= self.grace_steps) and not self.warned:
            self.warned = True
            names = ", ".join(self.classes[number] for number in commonest[:NAMED_CLASSES] if shares[number])
            warn(
                f"Pseudo-labels have collapsed from step {self.collapsed_since} to {step}: {share:.0%} of "
                f"them go to {names}. Unless the pool is that uneven, lower optimizer.lr or set "
                "method.debias=0.4."
            )
