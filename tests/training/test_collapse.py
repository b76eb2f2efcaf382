"""The warning of a collapse, on streams of pseudo-labels."""

import numpy as np
import pytest

from vlssl.training.monitors import CollapseMonitor

CLASSES, BATCH = list("abcdefghij"), 48
# The share of the two commonest classes in each five steps of the healthy run `mnist_40 seed=1`.
MNIST_START = [1, 1, 1, 1, 1, 1, 0.95, 1, 1, 0.97, 0.91, 0.94, 0.92, 1, 0.99, 0.93, 0.68, 0.9]
FROM_SCRATCH = np.repeat(MNIST_START, 5).tolist()
SPREAD, COLLAPSED = [0.3], [0.95]


@pytest.fixture
def warnings_of(capsys):
    def warnings_of(shares, steps=500, first_step=1):
        """Each step gives its share of the labels to the classes c and h."""
        watch, rng = CollapseMonitor(CLASSES, steps), np.random.default_rng(0)
        for step, share in enumerate(shares, first_step):
            common = round(share * BATCH)
            rest = rng.choice([0, 1, 3, 4, 5, 6, 8, 9], BATCH - common)
            watch.update(step, np.concatenate([rng.choice([2, 7], common, p=[0.7, 0.3]), rest]))
        return capsys.readouterr().err.splitlines()

    return warnings_of


@pytest.mark.parametrize("steps", [90, 150, 500, 100_000])
def test_an_untrained_networks_start_is_no_collapse(warnings_of, steps):
    assert not warnings_of((FROM_SCRATCH + SPREAD * 410)[:steps], steps)


def test_a_passing_swing_is_no_collapse(warnings_of):
    assert not warnings_of(SPREAD * 100 + COLLAPSED * 20 + SPREAD * 100)


def test_each_later_collapse_is_told_once(warnings_of):
    first, second = warnings_of(FROM_SCRATCH + (SPREAD * 50 + COLLAPSED * 100) * 2)
    assert "from step 145 to 170: 96% of them go to c, h." in first
    assert "from step 295 to 320" in second


def test_a_run_that_never_leaves_its_start_has_collapsed(warnings_of):
    (warning,) = warnings_of(COLLAPSED * 500)
    assert "from step 5 to 250" in warning


def test_a_resumed_run_is_past_its_start(warnings_of):
    assert len(warnings_of(COLLAPSED * 40, first_step=301)) == 1


def test_a_methods_marks_for_no_class_are_passed_over(capsys):
    watch = CollapseMonitor(CLASSES, 500)
    for step in range(1, 500):
        watch.update(step, np.array([*range(10), *[-100, 10, 255] * 40]))
    assert not capsys.readouterr().err
