"""Finding labels that look wrong."""

from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp, softmax

from vlssl.probe.cross_validation import LOG_PRIOR, HeldOut, best_mix

SLIP_RATES = np.geomspace(0.005, 0.3, 16)
ALLOWANCE = 1.6  # suspects listed for each slip expected
WORTH_A_LOOK = 0.15  # a score that is always listed: among few labels, one slip hardly moves the rate
FAINTEST = 0.02  # the least score that is listed


class Suspect(NamedTuple):
    """A labelled image, the class that it seems to be, and a score from 0 to 1 that its label is wrong."""

    index: int  # type: ignore[assignment]
    likelier_class: int
    score: float


def suspect_labels(held: HeldOut, labels: np.ndarray, seed: int) -> list[Suspect]:
    """The labels worth a second look, the most doubtful first. A class's only label is never listed.

    Each label is taken to be right, or with some unknown rate a slip to any other class. Held-out
    predictions give that rate, each label's chance of being a slip, and so the length of the list.
    """
    n_classes = held.logits.shape[1]
    own = np.exp(held.sample(seed).evidence(labels))
    evidence = np.array([np.log(sum(_right_and_slip(own, rate, n_classes))).sum(0) for rate in SLIP_RATES])
    rate = float(softmax(evidence + LOG_PRIOR).sum(1) @ SLIP_RATES)
    logits = held.logits @ best_mix(logsumexp(evidence, 0))
    probabilities = softmax(logits, 1)
    given = np.arange(len(logits)), labels[held.rows]
    right, slip = _right_and_slip(probabilities[given], rate, n_classes)
    scores = slip / (right + slip)
    logits[given] = -np.inf
    count = max(round(ALLOWANCE * scores.sum()), int((scores > WORTH_A_LOOK).sum()))
    listed = np.argsort(-scores, kind="stable")[:count]
    return [
        Suspect(int(held.rows[i]), int(logits[i].argmax()), float(scores[i]))
        for i in listed
        if scores[i] > FAINTEST and probabilities[i].argmax() != given[1][i]
    ]


def _right_and_slip(own: np.ndarray, rate: float, n_classes: int) -> tuple[np.ndarray, np.ndarray]:
    """The two ways to see a label whose class has probability `own`."""
    return (1 - rate) * own, rate * (1 - own) / (n_classes - 1)
