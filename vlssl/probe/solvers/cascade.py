"""Choosing the cheapest cascade whose expected loss of accuracy against a teacher stays within a limit.

It needs no labels. Where a candidate answers `a` and the teacher `t`, the expected loss is `p[t] - p[a]`,
under the teacher's calibrated probabilities. That is far less than one whole mistake, since the two mostly
differ where the teacher is unsure too.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations, product

import numpy as np

MAX_STUDENT_STAGES = 2  # a cascade may end in the teacher besides
PASSED_SHARES = (0.01, 0.025, *np.arange(1, 20) / 20)  # the quantiles of a stage's confidence that are tried
# The best of many cascades was probably lucky on these images (the winner's curse), so its loss must stay
# this many standard errors under the limit.
STANDARD_ERRORS = 1.0
IMAGINED_MISTAKES = 0.5  # are charged to a student, so that a few images without a mistake prove nothing
BALANCED_RATIO = 2.0  # the balanced accuracy may lose this many times the limit, which protects rare classes
MIN_CLASS_MASS = 5.0  # images that a class counts as at least, so that one doubtful image cannot decide
STAGE_SAVING = 0.1  # the share of the cost that a further stage must save to be worth its weights


@dataclass(frozen=True)
class Candidate:
    """A model that could be a stage, by its answers for images that it did not learn from.

    Attributes:
        cost: Of one image, in any unit.
        answers: (images,), the classes.
        confidence: (images,). It is zero for an image that the model flags as an outsider.
        is_student: False for the teacher, in any arithmetic, which can only be the last stage.
    """

    cost: float
    answers: np.ndarray
    confidence: np.ndarray
    is_student: bool = True


@dataclass(frozen=True)
class Cascade:
    """One or more stages, each of which passes on the images under its threshold of confidence.

    Attributes:
        stages: The indices of the candidates, first to last.
        thresholds: One for each stage but the last.
        shares: Of the images, that each stage answers.
        cost: The mean over the images.
        loss: The expected loss of accuracy, from 0 to 1.
        agreement: The share of the images that get the teacher's answer.
    """

    stages: tuple[int, ...]
    thresholds: tuple[float, ...]
    shares: tuple[float, ...]
    cost: float
    loss: float
    agreement: float


def answering_stages(confidences: Sequence[np.ndarray], thresholds: Sequence[float]) -> np.ndarray:
    """The stage (images,) that answers each image, given every stage's confidences (images,)."""
    stages = np.full(len(confidences[0]), len(thresholds))
    for number in reversed(range(len(thresholds))):
        stages[confidences[number] >= thresholds[number]] = number
    return stages


def choose_cascade(
    candidates: Sequence[Candidate], teacher: np.ndarray, groups: np.ndarray, max_loss: float
) -> Cascade:
    """The cheapest cascade that is expected to lose at most `max_loss`, from 0 to 1.

    Args:
        candidates: They must include the teacher itself, which loses nothing.
        teacher: Its probabilities (images, classes).
        groups: (images,). The images of a group tend to fail together, so they are less evidence.
    """
    answers = np.stack([candidate.answers for candidate in candidates])  # (candidates, images)
    class_mass = np.maximum(teacher.sum(0), MIN_CLASS_MASS)
    losses = _losses(teacher, answers)
    balanced_losses = _losses(teacher, answers, len(teacher) / (len(class_mass) * class_mass))
    agrees = answers == teacher.argmax(1)
    groups = np.unique(groups, return_inverse=True)[1]
    images = np.arange(len(teacher))

    best, best_price = None, np.inf
    for stages, thresholds in _cascades(candidates):
        stage_of = answering_stages([candidates[each].confidence for each in stages], thresholds)
        shares = np.bincount(stage_of, minlength=len(stages)) / len(images)
        cost = float(np.cumsum([candidates[each].cost for each in stages]) @ shares)
        price = cost / (1 - STAGE_SAVING) ** len(stages)
        if price >= best_price:
            continue
        answered_by = np.array(stages)[stage_of], images
        bound = _upper_bound(losses[answered_by], groups, candidates[stages[0]].is_student)
        if bound <= max_loss and balanced_losses[answered_by].mean() <= BALANCED_RATIO * max_loss:
            loss, agreement = float(losses[answered_by].mean()), float(agrees[answered_by].mean())
            best, best_price = (
                Cascade(stages, thresholds, tuple(shares.tolist()), cost, loss, agreement),
                price,
            )
    assert best
    return best


def expected_loss(candidate: Candidate, teacher: np.ndarray) -> float:
    """From 0 to 1, if it answered every image itself. `teacher` is the probabilities (images, classes)."""
    return float(_losses(teacher, candidate.answers).mean())


def _losses(teacher: np.ndarray, answers: np.ndarray, class_weights: np.ndarray | float = 1) -> np.ndarray:
    """The expected loss (candidates, images) of `answers`, if a right one is worth its class's weight."""
    worth, images = teacher * class_weights, np.arange(len(teacher))
    return worth[images, teacher.argmax(1)] - worth[images, answers]


def _upper_bound(losses: np.ndarray, groups: np.ndarray, has_student: bool) -> float:
    """Of the mean of `losses` (images,), with a standard error that allows for the groups."""
    deviations = np.bincount(groups, losses - losses.mean())
    imagined = IMAGINED_MISTAKES if has_student else 0
    return float(losses.sum() + imagined + STANDARD_ERRORS * np.linalg.norm(deviations)) / len(losses)


def _cascades(candidates: Sequence[Candidate]) -> Iterator[tuple[tuple[int, ...], tuple[float, ...]]]:
    """The stages and the thresholds of every cascade that is worth a look. Its stages grow dearer."""
    by_cost = sorted(range(len(candidates)), key=lambda each: candidates[each].cost)
    # A threshold is above zero, so that an outsider is always passed on.
    grids = [
        np.unique(np.quantile(each.confidence, PASSED_SHARES).clip(1e-6)).tolist() for each in candidates
    ]
    for length in range(1, MAX_STUDENT_STAGES + 2):
        for stages in combinations(by_cost, length):
            is_student = [candidates[each].is_student for each in stages]
            if all(is_student[:-1]) and sum(is_student) <= MAX_STUDENT_STAGES:
                for thresholds in product(*(grids[each] for each in stages[:-1])):
                    yield stages, thresholds
