"""How large the classes are: factors that steer EM, signs that they are uneven, and an estimate."""

import numpy as np
from scipy.linalg import eigh
from scipy.special import expit, softmax

BALANCE = 0.9  # how hard the classes are pushed to their sizes; 1 would force them
UNEVEN = 0.2  # on its own, the graph doubts equal classes when they cut this much more of it (a log ratio)
AXES = 5  # along which the labelled images are compared with the pool
# The log odds of uneven classes: a constant, and the weights of the three signs in `unevenness`.
SIGNS = np.array([-4.3, 5.0, 4.0, 11.0])
LEAN = 0.3  # the power of its share by which a class is favoured. At 1, the rare ones would be given up.


def towards(shares: np.ndarray | None, odds: np.ndarray, pool: np.ndarray) -> np.ndarray:
    """Factors on the classes' odds that nearly give them these shares, or equal ones (Sinkhorn)."""
    factors = np.ones(odds.shape[1], np.float32)
    wanted = factors if shares is None else shares.astype(np.float32)
    for _ in range(8):
        factors = (wanted / ((pool / (odds @ factors)) @ odds + 1e-3)) ** BALANCE
    return factors


def as_found(odds: np.ndarray, pool: np.ndarray) -> np.ndarray:
    """The square roots of the classes' sizes: in full, they would let large classes swallow small ones."""
    factors = np.ones(odds.shape[1], np.float32)
    for _ in range(4):
        factors = np.sqrt(factors * ((pool / (odds @ factors)) @ odds) + 2)
    return factors


def unevenness(
    points: np.ndarray, anchor: np.ndarray, labels: np.ndarray, cut_ratio: float
) -> tuple[float, bool]:
    """The chance that the classes are uneven, and whether labels could test that.

    The signs are that equal classes cut more of the graph than free ones; that the mean of the classes'
    labelled means lies far from the pool's mean; and that the `anchor`'s logits favour a few classes.
    Names are too biased for the last two, so those need a label in every class.
    """
    counts = np.bincount(labels[labels >= 0], minlength=anchor.shape[1])
    if not counts.all():
        return float(expit(4 * (np.log(cut_ratio) / UNEVEN - 1))), False
    chosen = np.bincount(anchor.argmax(1), minlength=len(counts)) / len(anchor)
    crowding = np.log(len(counts) * chosen @ chosen) - np.log1p((len(counts) - 1) / len(anchor))
    signs = [1, np.log(cut_ratio), np.log(_displacement(points, labels, counts) + 0.5), crowding]
    return float(expit(SIGNS @ signs)), True


def _displacement(points: np.ndarray, labels: np.ndarray, counts: np.ndarray) -> float:
    """A mean squared z-score, which even classes keep under 1."""
    centred = points.astype(np.float64) - points.mean(0)
    width = points.shape[1]
    variances, axes = eigh(centred.T @ centred, subset_by_index=(max(width - AXES, 0), width - 1))
    weights = 1 / counts[labels[labels >= 0]] / len(counts)
    offsets = weights @ centred[labels >= 0] @ axes
    return float(np.mean(offsets**2 / np.maximum(variances / len(points), 1e-9)) / (weights @ weights))


def stated_unevenness(shares: np.ndarray) -> float:
    return float(np.tanh(3 * np.log(len(shares) * shares @ shares)))


def estimate(logits: np.ndarray) -> np.ndarray:
    """Saerens' EM, stopped early: run to its end, it blows the classifier's biases up."""
    odds = softmax(logits, 1)
    shares = np.ones(odds.shape[1], np.float32)
    for _ in range(5):
        shares = (shares * ((1 / (odds @ shares)) @ odds) + 2) / (len(odds) + 2 * len(shares))
    return shares


def lean(shares: np.ndarray, uneven: float) -> np.ndarray:
    """What to add to calibrated logits."""
    return (LEAN * uneven * np.log(shares * len(shares))).astype(np.float32)
