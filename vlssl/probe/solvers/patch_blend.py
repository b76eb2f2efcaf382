"""Stacking by cross-validation: how much the patch model counts beside the whole-image model."""

from typing import NamedTuple

import numpy as np
from scipy.special import expit, softmax


class Blend(NamedTuple):
    """The weights on the two models' logits."""

    whole: float
    patches: float


WHOLE_ALONE = Blend(1, 0)
BLENDS = np.array([WHOLE_ALONE, *(Blend(w, p) for w in (0, 0.25, 0.5, 1) for p in (0.25, 0.5, 1))])
WHOLE_ALONE_PRIOR, PATCHES_ALONE_PRIOR = 0.3, 0.5  # the mixed blends share the rest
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
        log_posterior = np.where(needs_whole & (BLENDS[:, 0] < 1), -np.inf, log_likelihood + _log_prior())
        is_whole_alone = softmax(log_posterior, -1)[..., :1] >= 0.5
        with_patches = softmax(log_posterior[..., 1:], -1) @ BLENDS[1:]
        return np.where(is_whole_alone & (not is_forced), BLENDS[0], with_patches)

    by_image = np.column_stack(
        [_log_likelihoods(w * whole + p * patches, present, multi_label) for w, p in BLENDS]
    )
    _, group_of = np.unique(groups, return_inverse=True)
    by_group = np.zeros((len(groups), len(BLENDS)))
    np.add.at(by_group, group_of, by_image)
    total = by_image.sum(0)
    weights = choose(total - by_group[group_of])
    return Blend(*choose(total).tolist()), weights[:, :1] * whole + weights[:, 1:] * patches


def _log_prior() -> np.ndarray:
    is_alone = BLENDS[:, 0] == 0
    is_mixed = BLENDS.all(1)
    prior = np.full(len(BLENDS), WHOLE_ALONE_PRIOR)
    prior[is_alone] = PATCHES_ALONE_PRIOR / is_alone.sum()
    prior[is_mixed] = (1 - WHOLE_ALONE_PRIOR - PATCHES_ALONE_PRIOR) / is_mixed.sum()
    return np.log(prior)


def _log_likelihoods(logits: np.ndarray, present: np.ndarray, multi_label: bool) -> np.ndarray:
    """The log probability (held out,) of each image's labels."""
    if multi_label:
        right = expit(np.where(present, logits, -logits))
        return np.log((1 - LABEL_NOISE) * right + LABEL_NOISE / 2).sum(1)
    log_counts = np.log(np.maximum(present.sum(0), 1))  # the labels' own prior
    right = softmax(logits + log_counts, 1)[present]
    return np.log((1 - LABEL_NOISE) * right + LABEL_NOISE / present.shape[1])
