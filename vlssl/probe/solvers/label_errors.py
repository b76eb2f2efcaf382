"""Finding labels that look wrong, from out-of-fold predictions."""

from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp, softmax

from vlssl.probe.solvers.blending import BLEND_LOG_PRIOR, OutOfFoldLogits, posterior_blend

NOISE_RATES = np.geomspace(0.005, 0.3, 16)  # the candidates for the share of labels that are wrong
LISTED_PER_ERROR = 1.6  # labels that are listed for each error that is expected
ALWAYS_LISTED_SCORE = 0.15  # among few labels, one error hardly moves the rate, so this is listed regardless
MIN_LISTED_SCORE = 0.02


class LabelError(NamedTuple):
    """A labelled image, the class that it seems to be, and the probability that its label is wrong."""

    index: int  # type: ignore[assignment]
    likelier_class: int
    score: float


def find_label_errors(out_of_fold: OutOfFoldLogits, labels: np.ndarray, seed: int) -> list[LabelError]:
    """The labels that are worth a second look, the likeliest error first. A class's only label is never one.

    The model is symmetric label noise: each label is right or, at an unknown rate, any other class. The
    out-of-fold predictions give a posterior over that rate and the blend. Bayes' rule then gives each
    label's probability of being wrong, and their sum sets the length of the list.
    """
    n_classes = out_of_fold.logits.shape[1]
    likelihoods = np.exp(out_of_fold.sample(seed).log_likelihoods(labels))
    by_rate = []
    for candidate in NOISE_RATES:
        if_right, if_wrong = _ways_to_see_label(likelihoods, candidate, n_classes)
        by_rate.append(np.log(if_right + if_wrong).sum(0))
    log_evidence = np.array(by_rate)  # (rates, blends)
    rate = float(softmax(log_evidence + BLEND_LOG_PRIOR).sum(1) @ NOISE_RATES)
    logits = out_of_fold.logits @ posterior_blend(logsumexp(log_evidence, 0))

    probabilities = softmax(logits, 1)
    rows = np.arange(len(logits))
    given = labels[out_of_fold.rows]
    if_right, if_wrong = _ways_to_see_label(probabilities[rows, given], rate, n_classes)
    scores = if_wrong / (if_right + if_wrong)
    count = max(round(LISTED_PER_ERROR * scores.sum()), int((scores > ALWAYS_LISTED_SCORE).sum()))
    return [
        LabelError(int(out_of_fold.rows[i]), int(logits[i].argmax()), float(scores[i]))
        for i in np.argsort(-scores, kind="stable")[:count]
        if scores[i] > MIN_LISTED_SCORE and probabilities[i].argmax() != given[i]
    ]


def _ways_to_see_label(probability: np.ndarray, rate: float, n_classes: int) -> tuple[np.ndarray, np.ndarray]:
    """The joint probabilities of a label and its being right, or wrong, given that of its class."""
    return (1 - rate) * probability, rate * (1 - probability) / (n_classes - 1)
