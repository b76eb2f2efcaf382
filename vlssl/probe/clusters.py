"""Learning from the pool: Gaussian classes fitted by EM, held in place by the anchor."""

from collections.abc import Callable

import numpy as np
from scipy import linalg, sparse
from scipy.special import expit
from threadpoolctl import threadpool_limits

from vlssl.probe.anchor import fit_anchor
from vlssl.probe.space import Linear

ROUNDS = 8
ANCHOR_WEIGHT = 0.6
MARGIN = 11.0  # how far, in logits, a well-known centre puts its own class ahead of a typical other
THIN = 12  # images a class at which the Gaussians get half of that say
SHRINKAGE = 0.7  # of the shared covariance towards a sphere
BALANCE = 0.9  # how hard the classes are pushed to equal sizes; 1 would force them
UNEVEN = 0.2  # equal classes are doubted when they cut this much more of the graph (a log ratio)


# NumPy and SciPy each bring a BLAS, whose threads fight when many small calls alternate.
@threadpool_limits.wrap(limits=1, user_api="blas")
def learn(
    points: np.ndarray, scores: np.ndarray, graph: sparse.csr_array, labels: np.ndarray, named: bool
) -> tuple[Linear, Linear]:
    """The anchor, and a classifier that also learnt from the pool.

    Assuming classes of equal size repairs a poor start, but splits the large classes of an uneven pool.
    So EM runs with and without that assumption, and the graph tells whether it split anything.
    """
    given = labels >= 0
    anchor = fit_anchor(points[given], scores[given], labels[given], named)
    prior = anchor(points, scores)
    even, even_cut = _expectation_maximisation(points, prior, graph, labels, _equal_shares)
    free, free_cut = _expectation_maximisation(points, prior, graph, labels, _estimated_shares)
    doubt = float(expit(4 * (np.log(even_cut / free_cut) / UNEVEN - 1)))
    return anchor, anchor * ANCHOR_WEIGHT + even * (1 - doubt) + free * doubt


def _expectation_maximisation(
    points: np.ndarray,
    prior: np.ndarray,
    graph: sparse.csr_array,
    labels: np.ndarray,
    shares: Callable[[np.ndarray, np.ndarray], np.ndarray],
) -> tuple[Linear, float]:
    """The Gaussians' classifier, and the share of the graph that their classes cut, relative to chance."""
    given = labels >= 0

    def believe(logits: np.ndarray) -> np.ndarray:
        odds = np.exp(np.maximum(logits - logits.max(1, keepdims=True), -30))
        odds *= shares(odds, ~given)
        odds /= odds.sum(1, keepdims=True)
        odds[given] = 0
        odds[given, labels[given]] = 1
        return odds

    beliefs = start = believe(prior)
    for _ in range(10):  # label propagation, so that the first centres do not rest on single images
        beliefs = 0.2 * start + 0.8 * (graph @ beliefs)
        beliefs[given] = start[given]
    scatter = points.T @ points
    for _ in range(ROUNDS):
        gaussians, logits = _gaussians(points, scatter, beliefs)
        logits += ANCHOR_WEIGHT * prior
        votes = graph @ believe(logits)
        beliefs = believe(logits + np.log(votes + 0.1 / prior.shape[1]))
    cut = 1 - np.vdot(beliefs, graph @ beliefs) / len(points)
    chance = 1 - np.sum(beliefs.mean(0) ** 2)
    return gaussians, float((cut + 0.01) / (chance + 0.01))


def _equal_shares(odds: np.ndarray, pool: np.ndarray) -> np.ndarray:
    """Factors on the classes' odds that nearly level their sizes in the pool (Sinkhorn's iteration)."""
    factors = np.ones(odds.shape[1], np.float32)
    for _ in range(8):
        factors = ((pool / (odds @ factors)) @ odds + 1e-3) ** -BALANCE
    return factors


def _estimated_shares(odds: np.ndarray, pool: np.ndarray) -> np.ndarray:
    """The square roots of the classes' sizes: in full, they would let large classes swallow small ones."""
    factors = np.ones(odds.shape[1], np.float32)
    for _ in range(4):
        factors = np.sqrt(factors * ((pool / (odds @ factors)) @ odds) + 2)
    return factors


def _gaussians(points: np.ndarray, scatter: np.ndarray, beliefs: np.ndarray) -> tuple[Linear, np.ndarray]:
    """Classes with one covariance, and each image's logits from class centres that leave it out.

    An image that helped to place a centre would otherwise confirm its own class. Products of an image
    with itself are left out of the centres' lengths too, where they would count against small classes.
    """
    n, width = points.shape
    sizes = beliefs.sum(0) + 1e-6
    sums = points.T @ beliefs
    within = (scatter - (sums / sizes) @ sums.T) / n
    sphere = max(np.trace(within), 0.05) / width * np.eye(width, dtype=np.float32)
    precision = linalg.inv((1 - SHRINKAGE) * within + SHRINKAGE * sphere, assume_a="pos")
    directions = precision @ sums
    own = beliefs * np.einsum("ij,ij->i", points @ precision, points)[:, None]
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
