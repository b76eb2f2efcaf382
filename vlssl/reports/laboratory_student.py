"""Whether a student repeats or overcomes a frozen teacher's errors, from its predictions in the history."""

from typing import Any, NamedTuple

import numpy as np

from vlssl.reports.figures import curve_figure
from vlssl.reports.history import Chart
from vlssl.reports.pictures import figure_uri
from vlssl.training.label_history import USED, History
from vlssl.training.metrics import FINAL_PART_BEGINS

TITLE = "The student, on the teacher's errors"
_CAPTION = (
    "What the student predicted for images with a wrong pseudo-label, before it learnt from them again."
)
_TURNS_PER_POINT = 100  # periods are merged until a point of the chart has about this many
_MIN_POINTS = 4


class Answers(NamedTuple):
    """How many of some turns the student gave the true class, the wrong pseudo-label, or a third class."""

    right: int
    repeats: int
    other: int

    @classmethod
    def of(cls, turns: np.ndarray, truth: np.ndarray) -> "Answers":
        is_right = turns["student"] == truth
        repeats = ~is_right & (turns["student"] == turns["label"])
        return cls(int(is_right.sum()), int(repeats.sum()), int((~is_right & ~repeats).sum()))


def _judged_turns(history: History) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The turns with a student's prediction and a true class, in order, and each one's image and truth."""
    turns = history.turns
    is_judged = (turns["step"] > 0) & (turns["student"] >= 0) & (history.truth >= 0)
    _, images = np.nonzero(is_judged)
    return turns[is_judged], images, history.truth[images]


def final_answers(history: History) -> dict[str, Answers]:
    """The answers at each image's last turn in the last tenth of the run, by the kind of its pseudo-label."""
    turns, images, truth = _judged_turns(history)
    latest_first = np.flatnonzero(turns["step"] > FINAL_PART_BEGINS * history.steps)[::-1]
    last = latest_first[np.unique(images[latest_first], return_index=True)[1]]
    turns, truth = turns[last], truth[last]
    is_wrong, is_used = turns["label"] != truth, turns["weight"] >= USED
    kinds = {"Wrong, used": is_wrong & is_used, "Wrong, not used": is_wrong & ~is_used, "Right": ~is_wrong}
    return {kind: Answers.of(turns[mask], truth[mask]) for kind, mask in kinds.items() if mask.any()}


def answers_over_time(history: History) -> dict[str, tuple[list[float], list[float]]]:
    """For each kind of answer, some steps and its share of the wrong pseudo-labels around each."""
    turns, _, truth = _judged_turns(history)
    is_wrong = turns["label"] != truth
    turns, truth = turns[is_wrong], truth[is_wrong]
    points = min(len(history.turns), max(_MIN_POINTS, len(turns) // _TURNS_PER_POINT))
    point_of_turn = (turns["step"].astype(int) - 1) * points // history.steps
    curves: dict[str, Any] = {name: ([], []) for name in ("right", "repeats it", "another class")}
    for point in np.unique(point_of_turn):
        inside = point_of_turn == point
        for (steps, shares), count in zip(
            curves.values(), Answers.of(turns[inside], truth[inside]), strict=True
        ):
            steps.append(float(turns["step"][inside].mean()))
            shares.append(float(count / inside.sum()))
    return curves if len(turns) else {}


def student_answers(history: History) -> dict[str, Any] | None:
    """The template's variables, or None if the history has no prediction beside a wrong pseudo-label."""
    curves = answers_over_time(history)
    if not curves:
        return None
    final = final_answers(history)
    wrong = [answers for kind, answers in final.items() if kind != "Right"]
    return {
        "chart": Chart(TITLE, figure_uri(curve_figure(TITLE, curves, percent=True)), _CAPTION),
        "final": final,
        "on_errors": Answers(*map(sum, zip(*wrong, strict=True))) if wrong else None,
    }
