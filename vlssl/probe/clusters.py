"""Learning from the pool: Gaussian classes fitted by EM, held in place by the anchor."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import linalg, sparse
from scipy.special import expit
from threadpoolctl import threadpool_limits

from vlssl.probe import class_prior
from vlssl.probe.anchor import fit_anchor
from vlssl.probe.block_weights import weigh_blocks
from vlssl.probe.space import Linear, Space, neighbour_graph

ROUNDS = 8
ANCHOR_WEIGHT = 0.6
MARGIN = 11.0  # how far, in logits, a well-known centre puts its own class ahead of a typical other
THIN = 12  # images a class at which the Gaussians get half of that say
SHRINKAGE = 0.7  # of the shared covariance towards a sphere
SHARPNESS = 0.75  # the usual factor that calibrates their logits
BLURRED, BLUR_SCALE = 0.23, 0.03  # the share of the graph cut at which uneven classes get half the trust


@dataclass(frozen=True)
class Learnt:
    """Two classifiers that take the classes to be equally likely, and the `lean` that the pool suggests."""

    anchor: Linear
    pooled: Linear
    shares: np.ndarray
    lean: np.ndarray
    trust: float  # in the pool's clusters


# NumPy and SciPy each bring a BLAS, whose threads fight when many small calls alternate.
@threadpool_limits.wrap(limits=1, user_api="blas")
def learn(
    space: Space, rows: np.ndarray, labels: np.ndarray, stated: np.ndarray | None, rng: np.random.Generator
) -> Learnt:
    """From the images at `rows`: the anchor, and a classifier that also learnt from the pool.

    Assuming classes of equal size repairs a poor start, but splits the large classes of an uneven pool.
    So unless their shares are `stated`, EM runs with and without that assumption. Where the classes are
    uneven and form no clusters, either run drifts from the labels, and the anchor takes over.
    """
    points, scores, labels = space.points[rows], space.scores[rows], labels[rows]
    given = labels >= 0
    if (metric := weigh_blocks(points[given], labels[given], space.grams)) is not None:
        points = points @ metric
    anchor = fit_anchor(points[given], scores[given], labels[given], space.named)
    prior = anchor(points, scores)
    axes = linalg.eigh(points.T @ points, driver="evd")[1]
    run = partial(_expectation_maximisation, points @ axes, prior, neighbour_graph(points, rng), labels)
    clusters, cut = run(partial(class_prior.towards, stated))
    if stated is None:
        free, free_cut = run(class_prior.as_found)
        uneven, tested = class_prior.unevenness(points, prior, labels, cut / free_cut)
        clusters = clusters * (1 - uneven) + free * uneven
        cut = free_cut * min(1, free_cut / cut)  # what freedom gains is a further sign of clusters
    else:
        uneven, tested = class_prior.stated_unevenness(stated), len(np.unique(labels[given])) == len(stated)
    clusters = Linear(clusters.text, axes @ clusters.weight, clusters.bias)
    trust = 1 - tested * uneven * float(expit((cut - BLURRED) / BLUR_SCALE))
    pooled = anchor * (1 - trust) + (anchor * ANCHOR_WEIGHT + clusters) * (SHARPNESS * trust)
    found = class_prior.estimate(pooled(points, scores)) if stated is None else stated
    lean = class_prior.lean(found, uneven * (tested or stated is not None))
    if metric is not None:
        anchor, pooled = (Linear(own.text, metric @ own.weight, own.bias) for own in (anchor, pooled))
    return Learnt(anchor, pooled, found, lean, trust)


def _expectation_maximisation(
    points: np.ndarray,
    prior: np.ndarray,
    graph: sparse.csr_array,
    labels: np.ndarray,
    factors: Callable[[np.ndarray, np.ndarray], np.ndarray],
) -> tuple[Linear, float]:
    """The Gaussians' classifier, and the share of the graph that their classes cut, relative to chance.

    The columns of `points` must be orthogonal to each other.
    """
    given = labels >= 0

    def believe(logits: np.ndarray) -> np.ndarray:
        odds = np.exp(np.maximum(logits - logits.max(1, keepdims=True), -30))
        odds *= factors(odds, ~given)
        odds /= odds.sum(1, keepdims=True)
        odds[given] = 0
        odds[given, labels[given]] = 1
        return odds

    beliefs = start = believe(prior)
    for _ in range(10):  # label propagation, so that the first centres do not rest on single images
        beliefs = 0.2 * start + 0.8 * (graph @ beliefs)
        beliefs[given] = start[given]
    squares = points**2
    for _ in range(ROUNDS):
        gaussians, logits = fit_gaussians(points, squares, beliefs)
        logits += ANCHOR_WEIGHT * prior
        votes = graph @ believe(logits)
        beliefs = believe(logits + np.log(votes + 0.1 / prior.shape[1]))
    cut = 1 - np.vdot(beliefs, graph @ beliefs) / len(points)
    chance = 1 - np.sum(beliefs.mean(0) ** 2)
    return gaussians, float((cut + 0.01) / (chance + 0.01))


def fit_gaussians(points: np.ndarray, squares: np.ndarray, beliefs: np.ndarray) -> tuple[Linear, np.ndarray]:
    """Classes with one covariance, and each image's logits from class centres that leave it out.

    An image that helped to place a centre would otherwise confirm its own class. Products of an image
    with itself are left out of the centres' lengths too, where they would count against small classes.
    """
    n = len(points)
    sizes = beliefs.sum(0) + 1e-6
    sums = points.T @ beliefs
    diagonal, factor = _precision(squares.sum(0) / n, sums / np.sqrt(sizes * n))
    directions = diagonal[:, None] * sums + factor @ (factor.T @ sums)
    own = beliefs * (squares @ diagonal + np.square(points @ factor).sum(1))[:, None]
    overlap = points @ directions - own  # of each image with the other members of each class
    pairs = np.einsum("ij,ij->j", beliefs, overlap)
    # A centre is drawn to the origin by as many imaginary images as the noise is worth (empirical Bayes).
    # The signal is half the mean squared distance between the centres of two images' different classes.
    different = max(1 - float(np.sum((sizes / n) ** 2)), 1e-3)
    signal = max(float((pairs / sizes).sum()) / n / different, 1e-2)
    noise = float(np.vdot(beliefs, own)) / n + 1e-2
    sizes += noise / signal
    others = sizes - beliefs
    scale = MARGIN / signal * n / (n + THIN * len(sizes))
    logits = scale * (overlap - (pairs / 2 - beliefs * overlap) / others) / others
    return Linear(0.0, scale * directions / sizes, -scale * pairs / sizes**2 / 2), logits


def _precision(total: np.ndarray, between: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The shrunk inverse of diag(`total`) - `between` @ `between`.T, as diag(first) + second @ second.T.

    By Woodbury's identity, which inverts a matrix only as wide as the classes are many.
    """
    sphere = max(float(total.sum() - np.vdot(between, between)), 0.05) / len(total)
    diagonal = 1 / ((1 - SHRINKAGE) * total + SHRINKAGE * sphere)
    if between.shape[1] > len(between):  # more classes than columns
        between = np.transpose(np.linalg.qr(between.T, mode="r"))
    between = between * (1 - SHRINKAGE) ** 0.5
    scaled = diagonal[:, None] * between
    core = np.eye(between.shape[1]) - between.T @ scaled
    root = linalg.cholesky(core, lower=True).astype(np.float32)
    return diagonal, linalg.solve_triangular(root, scaled.T, lower=True).T
