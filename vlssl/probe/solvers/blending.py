"""Stacking by cross-validation: how much the pool counts beside the anchor, and at which temperature.

A *blend* is a pair of weights, on the anchor's logits and on those of the classifier that learnt from the
pool. Their ratio is the trust in the pool, and their sum is the inverse temperature.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import log_softmax, softmax

from vlssl.evaluation.folds import Fold
from vlssl.probe.solvers.anchor import log_label_counts
from vlssl.probe.solvers.semi_supervised import fit_semi_supervised
from vlssl.probe.solvers.space import Space

MAX_HELD_OUT = 2000  # images that are enough to judge by
POOL_WEIGHTS = [1, 0.5, 0.2, 0]
FULL_POOL_PRIOR, OTHER_POOL_PRIOR = 0.55, 0.15  # the prior probabilities of the first, and of each other one
LOG_SCALES = np.linspace(-1.4, 1.4, 15)
LOG_SCALE_STD = 0.4  # of their Gaussian prior

_pool_weight, _log_scale = (grid.ravel() for grid in np.meshgrid(POOL_WEIGHTS, LOG_SCALES))
BLENDS = (np.c_[1 - _pool_weight, _pool_weight] * np.exp(_log_scale)[:, None]).astype(np.float32)
BLEND_LOG_PRIOR = (
    np.log(np.where(_pool_weight == 1, FULL_POOL_PRIOR, OTHER_POOL_PRIOR))
    - (_log_scale / LOG_SCALE_STD) ** 2 / 2
)


@dataclass(frozen=True)
class OutOfFoldLogits:
    """Logits for labelled images, from classifiers that never saw them."""

    rows: np.ndarray  # (held out,)
    logits: np.ndarray  # (held out, classes, 2): the anchor's, and those learnt with the pool
    folds: np.ndarray  # (held out,): the number of each image's fold

    def log_likelihoods(self, labels: np.ndarray) -> np.ndarray:
        """The log probability (held out, blends) of each image's label under each of `BLENDS`."""
        offset = log_label_counts(labels[labels >= 0], self.logits.shape[1])
        true_class = np.arange(len(self.rows)), labels[self.rows]
        anchor, with_pool = np.ascontiguousarray(np.moveaxis(self.logits, 2, 0))
        columns = [
            log_softmax(anchor_weight * anchor + pool_weight * with_pool + offset, 1)[true_class]
            for anchor_weight, pool_weight in BLENDS
        ]
        return np.column_stack(columns)

    def sample(self, seed: int) -> "OutOfFoldLogits":
        """At most `MAX_HELD_OUT` of the images."""
        chosen = np.sort(np.random.default_rng(seed).permutation(len(self.rows))[:MAX_HELD_OUT])
        return OutOfFoldLogits(self.rows[chosen], self.logits[chosen], self.folds[chosen])


def posterior_blend(log_likelihood: np.ndarray) -> np.ndarray:
    """The posterior mean (..., 2) of the blend, from the labels' total log likelihood (..., blends)."""
    return softmax(log_likelihood + BLEND_LOG_PRIOR, -1) @ BLENDS


def out_of_fold_logits(
    space: Space, labels: np.ndarray, folds: list[Fold], known_prior: np.ndarray | None, seed: int
) -> OutOfFoldLogits | None:
    """Fit once for each fold. The result is None if there are no folds."""
    if not folds:
        return None
    rng = np.random.default_rng(seed)
    logits = []
    for train, held_out in folds:
        fit = fit_semi_supervised(space, train, labels, known_prior, rng)
        logits.append(
            np.stack([space.logits(fit.anchor, held_out), space.logits(fit.with_pool, held_out)], 2)
        )
    rows = np.concatenate([fold.held_out for fold in folds])
    fold_numbers = np.repeat(np.arange(len(folds)), [len(fold.held_out) for fold in folds])
    return OutOfFoldLogits(rows, np.vstack(logits), fold_numbers)
