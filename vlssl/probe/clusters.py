"""Learning from the pool: Gaussian classes fitted by EM, held in place by the anchor."""

import numpy as np
from scipy import linalg, sparse
from scipy.special import expit

from vlssl.probe.anchor import ABSENT, fit_anchor
from vlssl.probe.space import Linear

ROUNDS = 8
ANCHOR_WEIGHT = 0.6
MARGIN = 11.0  # how far, in logits, a well-known centre puts its own class ahead of a typical other
THIN = 12  # images a class at which the Gaussians get half of that say
SHRINKAGE = 0.7  # of the shared covariance towards a sphere
BALANCE = 0.9  # 1 would force equal classes, 0 leaves their sizes free
UNEVEN = 0.07  # equal classes are doubted when they cut this much more of the graph (a log ratio)


def learn(
    points: np.ndarray, scores: np.ndarray, graph: sparse.csr_array, labels: np.ndarray, named: bool
) -> Linear:
    """A classifier from the labels, the names and the pool.

    Assuming classes of equal size repairs a poor start, but splits the large classes of an uneven pool.
    So EM runs with and without that assumption, and the graph tells whether it split anything.
    """
    given = labels >= 0
    anchor = fit_anchor(points[given], scores[given], labels[given], named)
    prior = anchor(points, scores)
    known = anchor.bias > ABSENT
    even, even_cut = _expectation_maximisation(points, prior, graph, labels, known * BALANCE)
    free, free_cut = _expectation_maximisation(points, prior, graph, labels, known * 0.0)
    doubt = float(expit(4 * (np.log(even_cut / free_cut) / UNEVEN - 1)))
    return anchor * ANCHOR_WEIGHT + even * (1 - doubt) + free * doubt


def _expectation_maximisation(
    points: np.ndarray, prior: np.ndarray, graph: sparse.csr_array, labels: np.ndarray, balance: np.ndarray
) -> tuple[Linear, float]:
    """The Gaussians' classifier, and the share of the graph that their classes cut, relative to chance."""
    given = labels >= 0
    scatter = points.T @ points
    beliefs = start = _beliefs(prior, labels, balance)
    for _ in range(10):
        beliefs = 0.2 * start + 0.8 * (graph @ beliefs)
        beliefs[given] = start[given]
    for _ in range(ROUNDS):
        gaussians, logits = _gaussians(points, scatter, beliefs)
        logits += ANCHOR_WEIGHT * prior
        votes = graph @ _beliefs(logits, labels, balance)
        beliefs = _beliefs(logits + np.log(votes + 0.1 / prior.shape[1]), labels, balance)
    cut = 1 - np.vdot(beliefs, graph @ beliefs) / len(points)
    chance = 1 - np.sum(beliefs.mean(0) ** 2)
    return gaussians, float((cut + 0.01) / (chance + 0.01))


def _beliefs(logits: np.ndarray, labels: np.ndarray, balance: np.ndarray) -> np.ndarray:
    """Class probabilities: the label if there is one, else a softmax moved towards equal classes."""
    odds = np.exp(np.maximum(logits - logits.max(1, keepdims=True), -30))
    pool = labels < 0
    if balance.any():  # Sinkhorn's iteration, with a soft constraint on the classes' sizes
        boost = np.ones(len(balance), np.float32)
        for _ in range(8):
            sizes = (pool / (odds @ boost)) @ odds + 1e-3
            boost = ((sizes[balance > 0].mean() / sizes) ** balance).astype(np.float32)
        odds *= boost
    odds /= odds.sum(1, keepdims=True)
    odds[~pool] = 0
    odds[~pool, labels[~pool]] = 1
    return odds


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
    signal = max(float((pairs / sizes).sum()) / n, 1e-2)
    noise = float(np.vdot(beliefs, own)) / n + 1e-2
    sizes += noise / signal
    others = sizes - beliefs
    scale = MARGIN / signal * n / (n + THIN * len(sizes))
    logits = scale * (overlap - (pairs / 2 - beliefs * overlap) / others) / others
    return Linear(0.0, scale * directions / sizes, -scale * pairs / sizes**2 / 2), logits
