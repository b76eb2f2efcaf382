"""Stacking by cross-validation: how much the patch model counts beside the whole-image model."""

from typing import NamedTuple

import numpy as np
from scipy.special import expit, logsumexp, softmax


class Blend(NamedTuple):
    """The weights on the two models' logits."""

    whole: float
    patches: float


class BlendPrior(NamedTuple):
    """The prior probabilities that each model is best alone. The mixed blends share the rest."""

    whole: float = 0.3
    patches: float = 0.5

    def log(self) -> np.ndarray:
        """For each of `BLENDS`."""
        is_alone, is_mixed = BLENDS[:, 0] == 0, BLENDS.all(1)
        prior = np.full(len(BLENDS), self.whole)
        prior[is_alone] = self.patches / is_alone.sum()
        prior[is_mixed] = (1 - self.whole - self.patches) / is_mixed.sum()
        return np.log(prior)


DEFAULT_PRIOR = BlendPrior()
WHOLE_ALONE = Blend(1, 0)
BLENDS = np.array([WHOLE_ALONE, *(Blend(w, p) for w in (0, 0.25, 0.5, 1) for p in (0.25, 0.5, 1))])
LABEL_NOISE = 0.03  # the share of labels that no model is expected to explain, so that none decides alone


def choose_blends(
    whole: np.ndarray,
    patches: np.ndarray,
    present: np.ndarray,
    groups: np.ndarray,
    *,
    multi_label: bool = False,
    is_forced: bool = False,
    needs_whole: bool = False,
    prior: BlendPrior = DEFAULT_PRIOR,
) -> tuple[Blend, np.ndarray]:
    """The blend, and the held-out logits under the blends that the other groups' labels choose.

    The patches get no weight unless they more probably help than not, since they cost time at every
    prediction. If they get any, the blend is the posterior mean of those that use them.

    Args:
        whole: (held out, classes), the whole-image model's logits.
        patches: Likewise, the patch model's.
        present: (held out, classes), true where an image has the class.
        groups: (held out,).
        is_forced: Whether the patches are used in any case.
        needs_whole: Whether the whole-image model must keep its weight, as it alone knows some class.
    """

    def choose(log_likelihood: np.ndarray) -> np.ndarray:
        log_posterior = np.where(needs_whole & (BLENDS[:, 0] < 1), -np.inf, log_likelihood + prior.log())
        is_whole_alone = softmax(log_posterior, -1)[..., :1] >= 0.5
        with_patches = softmax(log_posterior[..., 1:], -1) @ BLENDS[1:]
        return np.where(is_whole_alone & (not is_forced), BLENDS[0], with_patches)

    by_image = _by_blend(whole, patches, present, multi_label)
    _, group_of = np.unique(groups, return_inverse=True)
    by_group = np.zeros((len(groups), len(BLENDS)))
    np.add.at(by_group, group_of, by_image)
    total = by_image.sum(0)
    weights = choose(total - by_group[group_of])
    return Blend(*choose(total).tolist()), weights[:, :1] * whole + weights[:, 1:] * patches


def evidence_for_patches(
    whole: np.ndarray, patches: np.ndarray, present: np.ndarray, multi_label: bool = False
) -> float:
    """The log Bayes factor of the blends that use the patches, against the whole-image model alone.

    That has its best weight, since useless patches would otherwise win merely by making it less sure.
    """
    log_likelihoods = _by_blend(whole, patches, present, multi_label).sum(0)
    with_patches = logsumexp(log_likelihoods[1:], b=softmax(DEFAULT_PRIOR.log()[1:]))
    alone = max(_log_likelihoods(w * whole, present, multi_label).sum() for w in np.unique(BLENDS[:, 0]))
    return float(with_patches - alone)


def _by_blend(whole: np.ndarray, patches: np.ndarray, present: np.ndarray, multi_label: bool) -> np.ndarray:
    """The log probability (held out, blends) of each image's labels."""
    return np.column_stack(
        [_log_likelihoods(w * whole + p * patches, present, multi_label) for w, p in BLENDS]
    )


def _log_likelihoods(logits: np.ndarray, present: np.ndarray, multi_label: bool) -> np.ndarray:
    """The log probability (held out,) of each image's labels."""
    if multi_label:
        right = expit(np.where(present, logits, -logits))
        return np.log((1 - LABEL_NOISE) * right + LABEL_NOISE / 2).sum(1)
    log_counts = np.log(np.maximum(present.sum(0), 1))  # the labels' own prior
    right = softmax(logits + log_counts, 1)[present]
    return np.log((1 - LABEL_NOISE) * right + LABEL_NOISE / present.shape[1])
