"""Learning from the pool: Gaussian classes fitted by EM, held in place by the anchor."""

import numpy as np
from scipy import linalg, sparse

from vlssl.probe.anchor import ABSENT, fit_anchor
from vlssl.probe.space import Linear

ROUNDS = 8
ANCHOR_WEIGHT = 0.6
MARGIN = 7.0  # about how far, in logits, a class's centre puts that class ahead
SHRINKAGE = 0.7  # of the shared covariance towards a sphere
BALANCE = 0.2


def learn(
    points: np.ndarray, scores: np.ndarray, graph: sparse.csr_array, labels: np.ndarray, named: bool
) -> Linear:
    """A classifier from the labels, the names and the pool."""
    n_classes = scores.shape[1]
    given = labels >= 0
    anchor = fit_anchor(points[given], scores[given], labels[given])
    if not named:
        unknown = np.bincount(labels[given], minlength=n_classes) == 0
        anchor = Linear(0.0, anchor.weight, np.where(unknown, ABSENT, 0).astype(np.float32))
    prior = anchor(points, scores)
    scatter = points.T @ points
    beliefs = _beliefs(prior, labels)
    for _ in range(ROUNDS):
        gaussians, evidence = _gaussians(points, scatter, beliefs)
        logits = ANCHOR_WEIGHT * prior + evidence
        votes = graph @ _beliefs(logits, labels)
        beliefs = _beliefs(logits + np.log(votes + 0.03 / n_classes), labels)
    return anchor * ANCHOR_WEIGHT + gaussians


def _beliefs(logits: np.ndarray, labels: np.ndarray) -> np.ndarray:
    odds = np.exp(np.maximum(logits - logits.max(1, keepdims=True), -30))
    pool = odds[labels < 0]
    boost = np.ones(logits.shape[1], np.float32)
    for _ in range(8):
        boost = ((1 / (pool @ boost)) @ pool + 1e-3) ** -BALANCE
    odds *= boost
    odds /= odds.sum(1, keepdims=True)
    given = np.flatnonzero(labels >= 0)
    odds[given] = 0
    odds[given, labels[given]] = 1
    return odds


def _gaussians(points: np.ndarray, scatter: np.ndarray, beliefs: np.ndarray) -> tuple[Linear, np.ndarray]:
    n, width = points.shape
    sizes = beliefs.sum(0) + 1e-6
    sums = points.T @ beliefs
    within = (scatter - (sums / sizes) @ sums.T) / n
    sphere = max(np.trace(within), 0.05) / width * np.eye(width, dtype=np.float32)
    precision = linalg.inv((1 - SHRINKAGE) * within + SHRINKAGE * sphere, assume_a="pos")
    directions = precision @ sums
    own = beliefs * np.einsum("ij,ij->i", points @ precision, points)[:, None]
    overlap = points @ directions - own
    pairs = np.einsum("ij,ij->j", beliefs, overlap)
    signal = max(float((pairs / sizes).sum()) / n, 1e-2)
    noise = float(np.vdot(beliefs, own)) / n + 1e-2
    sizes = sizes + noise / signal
    others = sizes - beliefs
    scale = MARGIN / signal
    evidence = scale * (overlap - (pairs / 2 - beliefs * overlap) / others) / others
    return Linear(0.0, scale * directions / sizes, -scale * pairs / sizes**2 / 2), evidence
