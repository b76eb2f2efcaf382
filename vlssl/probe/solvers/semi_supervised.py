"""Learning from the unlabelled pool: a Gaussian mixture fitted by EM, held in place by the anchor."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import linalg, sparse
from scipy.special import expit
from threadpoolctl import threadpool_limits

from vlssl.models.regression import LOWEST_LOGIT
from vlssl.probe.solvers import class_prior
from vlssl.probe.solvers.anchor import fit_anchor
from vlssl.probe.solvers.block_weights import block_metric
from vlssl.probe.solvers.gaussians import fit_gaussians
from vlssl.probe.solvers.name_prior import smoothed_anchor, smoothed_gaussians
from vlssl.probe.solvers.neighbours import neighbour_graph
from vlssl.probe.solvers.space import LinearModel, Space

PROPAGATION_STEPS = 10
PROPAGATION_ANCHOR_WEIGHT, PROPAGATION_NEIGHBOUR_WEIGHT = 0.2, 0.8
EM_ROUNDS = 8
ANCHOR_WEIGHT = 0.6  # of the anchor's logits, beside the Gaussians'
VOTE_SMOOTHING = 0.1  # the mass that is spread over all classes, beside the neighbours' votes of mass 1
CUT_SMOOTHING = 0.01  # keeps the ratio of two very small cuts near 1
LOGIT_SCALE = 0.75  # the usual factor that calibrates the sum of both kinds of logits
HALF_TRUST_CUT = 0.23  # imbalanced classes that cut this share of the graph get half the trust
TRUST_CUT_SCALE = 0.03  # the width of that logistic step
HIGH_TRUST = 0.9  # from this trust in the clusters on, nothing else is mixed in
LOW_TRUST = 0.7  # up to this trust, the clusters count only if held-out labels show that they help

# From odds (images, classes) and a mask of the unlabelled images to a factor on each class's odds.
PriorFactors = Callable[[np.ndarray, np.ndarray], np.ndarray]


@dataclass(frozen=True)
class SemiSupervisedFit:
    """Two classifiers that assume a uniform class prior, and what the pool says of the true prior."""

    anchor: LinearModel  # learnt from the names and the labels
    with_pool: LinearModel  # learnt from the unlabelled images too
    imbalance: float  # the probability that the classes are unequal
    cluster_trust: float  # from 0 to 1: how far the classes seem to be the pool's clusters

    @property
    def default_pool_weight(self) -> float:
        """The weight of `with_pool` beside the anchor, where no label can be held out.

        The mixture's logits are many times the anchor's, so even a little trust would let them decide.
        """
        return float(np.clip((self.cluster_trust - LOW_TRUST) / (HIGH_TRUST - LOW_TRUST), 0, 1))

    def default_blend(self) -> LinearModel:
        return self.anchor * (1 - self.default_pool_weight) + self.with_pool * self.default_pool_weight


# NumPy and SciPy each bring a BLAS, whose threads fight when many small calls alternate.
@threadpool_limits.wrap(limits=1, user_api="blas")
def fit_semi_supervised(
    space: Space,
    rows: np.ndarray,
    labels: np.ndarray,
    known_prior: np.ndarray | None,
    rng: np.random.Generator,
) -> SemiSupervisedFit:
    """Fit the anchor and the mixture to the images at `rows`. `labels` covers every image of `space`.

    Assuming balanced classes repairs a poor start, but splits the large classes of an imbalanced pool. So
    unless the prior is known, EM runs with and without that assumption, and the two results are averaged by
    the probability of imbalance. Where the classes are imbalanced and form no clusters, both runs drift
    from the labels, and the anchor takes over.
    """
    points, labels = space.points[rows], labels[rows]
    is_labelled = labels >= 0
    every_class_has_labels = len(np.unique(labels[is_labelled])) == space.text_scores.shape[1]
    metric = block_metric(points[is_labelled], labels[is_labelled], space.block_grams)
    if metric is not None:
        points = points @ metric
    anchor = fit_anchor(
        points[is_labelled], space.text_scores[rows[is_labelled]], labels[is_labelled], space.has_text
    )
    if space.class_kernel is not None:
        anchor = smoothed_anchor(anchor, labels[is_labelled], space.class_kernel)
    anchor_logits = anchor(points, space.text_scores[rows])

    _, axes = linalg.eigh(points.T @ points, driver="evd")  # GDA needs orthogonal columns
    graph = neighbour_graph(points, rng)
    run_em = partial(
        _expectation_maximisation, points @ axes, anchor_logits, graph, labels, space.class_kernel
    )
    mixture, cut = run_em(partial(class_prior.sinkhorn_factors, known_prior))
    if known_prior is None:
        free_mixture, free_cut = run_em(class_prior.free_factors)
        imbalance = class_prior.imbalance_probability(points, anchor_logits, labels, cut / free_cut)
        mixture = mixture * (1 - imbalance) + free_mixture * imbalance
        cut = free_cut * min(1, free_cut / cut)  # what a free prior gains is a further sign of clusters
    else:
        imbalance = class_prior.imbalance_of(known_prior)
    mixture = mixture.after(axes)

    overlap = float(expit((cut - HALF_TRUST_CUT) / TRUST_CUT_SCALE))
    trust = 1 - imbalance * overlap if every_class_has_labels else 1.0
    with_pool = anchor * (1 - trust) + (anchor * ANCHOR_WEIGHT + mixture) * (LOGIT_SCALE * trust)

    if metric is not None:
        anchor, with_pool = anchor.after(metric), with_pool.after(metric)
    return SemiSupervisedFit(anchor, with_pool, imbalance, trust)


def _expectation_maximisation(
    points: np.ndarray,
    anchor_logits: np.ndarray,
    graph: sparse.csr_array,
    labels: np.ndarray,
    class_kernel: np.ndarray | None,
    prior_factors: PriorFactors,
) -> tuple[LinearModel, float]:
    """EM for a mixture with one Gaussian a class. The labelled images stay clamped to their classes.

    Returns:
        The Gaussians' classifier, and the share of the edges that its classes cut, relative to chance.
    """
    is_labelled = labels >= 0
    n_classes = anchor_logits.shape[1]

    def posterior(logits: np.ndarray) -> np.ndarray:
        odds = logits - logits.max(1, keepdims=True)
        np.exp(np.maximum(odds, LOWEST_LOGIT, out=odds), out=odds)
        odds *= prior_factors(odds, ~is_labelled)
        odds /= odds.sum(1, keepdims=True)
        odds[is_labelled] = 0
        odds[is_labelled, labels[is_labelled]] = 1
        return odds

    squares = points**2

    def em_round(responsibilities: np.ndarray) -> tuple[LinearModel, np.ndarray]:
        gaussians, logits = fit_gaussians(points, squares, responsibilities)  # the M-step
        if class_kernel is not None:
            gaussians, logits = smoothed_gaussians(gaussians, logits, responsibilities, class_kernel)
        # The E-step multiplies three opinions: the Gaussians', the anchor's and the neighbours'.
        logits += ANCHOR_WEIGHT * anchor_logits
        logits += np.log(graph @ posterior(logits) + VOTE_SMOOTHING / n_classes)
        return gaussians, posterior(logits)

    responsibilities = _propagated(posterior(anchor_logits), graph, is_labelled)
    for _ in range(EM_ROUNDS):
        gaussians, responsibilities = em_round(responsibilities)

    cut = 1 - np.vdot(responsibilities, graph @ responsibilities) / len(points)
    cut_by_chance = 1 - np.sum(responsibilities.mean(0) ** 2)
    return gaussians, float((cut + CUT_SMOOTHING) / (cut_by_chance + CUT_SMOOTHING))


def _propagated(start: np.ndarray, graph: sparse.csr_array, is_labelled: np.ndarray) -> np.ndarray:
    """Label propagation (Zhu and Ghahramani, 2002), so that none of EM's first means rests on one image."""
    result = start
    for _ in range(PROPAGATION_STEPS):
        result = PROPAGATION_NEIGHBOUR_WEIGHT * (graph @ result)
        result += PROPAGATION_ANCHOR_WEIGHT * start
        result[is_labelled] = start[is_labelled]
    return result
