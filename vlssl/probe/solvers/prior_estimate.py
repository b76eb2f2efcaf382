"""The class prior from held-out labels, its 95% range, and the bias that makes a classifier follow it.

Labels are often picked class by class, so their counts say nothing of the prior. Their *ranks* in the pool
do: if every held-out crack scores among the top tenth of the pool, about a tenth of it is cracked.

By Bayes' rule, p(x | y) is proportional to p(y | x) / p(y). Here p(y | x) is the softmax of the logits plus
a bias, and p(y) is its mean over the images. The bias that makes the held-out images likeliest, given their
labels, therefore gives the prior too. It also corrects a classifier that leans to one class, which EM on the
pool alone takes for a common class. Any classifier can use this, as it needs only logits.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, log_softmax, logit

from vlssl.models.regression import LOWEST_LOGIT
from vlssl.probe.solvers.arrays import evenly_spaced
from vlssl.probe.solvers.class_prior import em_prior, prior_adjustment

MAX_POOL = 4000  # images that stand for the pool
MAX_BIAS = 15.0
# The standard deviations of Gaussian priors: on the classifier's lean to each class, in logits, and on the
# log shares of unequal classes, of equal ones, and around shares that the user has stated.
LEAN_STD = 2.0
UNEQUAL_STD = 2.0
EQUAL_STD = 0.1
STATED_STD = 0.1
EVIDENCE_PER_CLASS = 0.5  # nats by which unequal shares must fit better, for each free share
EVIDENCE_AGAINST_STATED = 3.0  # further nats, or odds of 20 to 1, by which others must beat stated shares
MAX_ERROR_APART = 0.1  # the held-out error rate up to which classes count as far apart
MIN_IMBALANCE = 1e-3  # no earlier belief is so firm that the labels cannot overturn it
PRIOR_POWERS = np.linspace(1, 0, 11)  # of the prior, among which the decision rule is chosen
# Labels are too easy if their mean quantile within their classes exceeds one half by this much, and by this
# many standard errors.
MAX_EASINESS = 0.1
MAX_EASINESS_Z = 2.3
RANGE_DRAWS = 2000
MIN_SHARE = 1e-3  # of a draw, which bounds its weight


@dataclass(frozen=True)
class PriorEstimate:
    """The classes' shares of all images, labelled or not, and what follows from them.

    Attributes:
        shares: (classes,).
        bias: (classes,), to add to the logits. Each class is then predicted about as often as it occurs.
        held_out_bias: (held out, classes), the same for each held-out image, found without its fold.
        ranges: (classes, 2), a 95% range of each share. None if stated, or if the labels cannot check them.
    """

    shares: np.ndarray
    bias: np.ndarray
    held_out_bias: np.ndarray | float = 0.0
    ranges: np.ndarray | None = None


class _Fit(NamedTuple):
    bias: np.ndarray
    loss: float  # the negative log posterior


class _Images:
    """The unlabelled images' logits (pool, classes), and the number of labels (classes,) of each class."""

    def __init__(self, pool_logits: np.ndarray, label_counts: np.ndarray) -> None:
        self.label_counts = label_counts
        self.pool_size = len(pool_logits)
        self.logits = evenly_spaced(pool_logits, MAX_POOL) if self.pool_size else pool_logits
        self.weight = self.pool_size / max(len(self.logits), 1)  # the images that each row stands for
        relative = self.logits - self.logits.max(1, keepdims=True)
        self.odds = np.exp(np.maximum(relative, LOWEST_LOGIT - MAX_BIAS), dtype=np.float64)

    def expected(self, bias: np.ndarray) -> np.ndarray:
        """Each class's total probability in the pool."""
        factors = np.exp(bias)
        return self.weight * factors * (1 / (self.odds @ factors) @ self.odds)

    def expected_gradient(self, bias: np.ndarray, direction: np.ndarray) -> np.ndarray:
        """The gradient of `expected(bias) @ direction`."""
        factors = np.exp(bias)
        totals = self.odds @ factors
        crossed = factors * ((self.odds @ (factors * direction)) / totals**2 @ self.odds)
        return self.expected(bias) * direction - self.weight * crossed

    def predicted(self, bias: np.ndarray) -> np.ndarray:
        """How many of the pool each class wins."""
        return self.weight * np.bincount((self.logits + bias).argmax(1), minlength=len(bias))

    def shares(self, in_pool: np.ndarray) -> np.ndarray:
        """Counts in the pool (..., classes), as shares of all images with the labelled ones."""
        return (in_pool + self.label_counts) / (self.pool_size + self.label_counts.sum())


def estimate_prior(
    held_out_logits: np.ndarray,
    held_out_labels: np.ndarray,
    pool_logits: np.ndarray,
    label_counts: np.ndarray,
    *,
    folds: np.ndarray,
    imbalance: float = 0.5,
    stated: np.ndarray | None = None,
) -> PriorEstimate:
    """Estimate the prior. All logits must assume equal classes, and have had their temperature set.

    Args:
        held_out_logits: (held out, classes), from classifiers that did not see these labelled images.
        held_out_labels: (held out,).
        pool_logits: (unlabelled, classes).
        label_counts: (classes,), of all labels, held out or not.
        folds: (held out,), the number of each image's fold.
        imbalance: The probability that the classes are unequal, before the held-out labels are seen.
        stated: (classes,), the shares if the user knows them. Nothing need be held out then.
    """
    images = _Images(pool_logits, label_counts)

    if stated is None:
        unequal = _fit_bias(images, held_out_logits, held_out_labels, UNEQUAL_STD)
        if _are_too_easy(images, held_out_logits, held_out_labels, unequal.bias):
            rough = rough_prior(pool_logits, label_counts, imbalance)
            return replace(rough, held_out_bias=rough.bias)

    def solve(used: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        logits, labels = held_out_logits[used], held_out_labels[used]
        if stated is None:
            bias, weight = _estimated_bias(images, logits, labels, imbalance)
        else:
            bias, weight = _stated_bias(images, logits, labels, stated), 1.0
        shares = images.shares(images.expected(weight * bias))
        return shares, _count_matching_bias(images, logits, labels, bias, weight)

    shares, bias = solve(np.ones(len(folds), bool))
    held_out_bias = np.zeros(held_out_logits.shape, np.float32)
    for fold in np.unique(folds):
        _, held_out_bias[folds == fold] = solve(folds != fold)
    if stated is not None:
        return PriorEstimate(stated, bias, held_out_bias)
    ranges = None
    if len(np.unique(held_out_labels)) == len(label_counts):
        predictions = (held_out_logits + held_out_bias).argmax(1)
        ranges = _share_ranges(images, bias, shares, predictions, held_out_labels)
    return PriorEstimate(shares, bias, held_out_bias, ranges)


def rough_prior(
    pool_logits: np.ndarray, label_counts: np.ndarray, imbalance: float, stated: np.ndarray | None = None
) -> PriorEstimate:
    """Where `estimate_prior` lacks the labels. Nothing checks the estimate, so it is followed only a little.

    The names lean too much to be trusted alone, so it is not followed at all while some class has no label.
    """
    if stated is not None:
        nothing = np.zeros(0, int)
        return estimate_prior(
            pool_logits[:0], nothing, pool_logits, label_counts, folds=nothing, stated=stated
        )
    shares = label_counts + len(pool_logits) * em_prior(pool_logits)
    shares = (shares / shares.sum()).clip(1e-6)
    return PriorEstimate(shares, prior_adjustment(shares, imbalance if label_counts.all() else 0.0))


def moved_ranges(ranges: np.ndarray, shares: np.ndarray, new_shares: np.ndarray) -> np.ndarray:
    """`ranges` (classes, 2), moved in log odds as far as from `shares` to `new_shares` (classes,)."""
    before, after = logit(np.clip([shares, new_shares], 1e-6, 1 - 1e-6))
    return expit(logit(ranges) + (after - before)[:, None])


def _are_too_easy(images: _Images, logits: np.ndarray, labels: np.ndarray, bias: np.ndarray) -> bool:
    """Whether the labels are their classes' clearest images, as after confirming a model's surest guesses.

    Each class would then seem rare. Typical labels spread evenly over the quantiles of their class.
    """
    if not len(labels):
        return False
    in_pool = log_softmax(images.logits + bias, 1) if images.pool_size else images.logits
    own = log_softmax(logits + bias, 1)[np.arange(len(labels)), labels]
    quantiles = []
    for c in np.unique(labels):
        held_out, mass = own[labels == c, None], images.weight * np.exp(in_pool[:, c])
        lead = np.sign(held_out - in_pool[:, c]) @ mass + np.sign(held_out - held_out.T).sum(1)
        quantiles += (0.5 + lead / (mass.sum() + len(held_out)) / 2).tolist()
    easiness = float(np.mean(quantiles)) - 0.5
    return easiness > max(MAX_EASINESS, MAX_EASINESS_Z / (12 * len(labels)) ** 0.5)


def _estimated_bias(
    images: _Images, logits: np.ndarray, labels: np.ndarray, imbalance: float
) -> tuple[np.ndarray, float]:
    """The bias if the classes are unequal, and the probability that they are, given the held-out labels."""
    unequal = _fit_bias(images, logits, labels, UNEQUAL_STD)
    equal = _fit_bias(images, logits, labels, EQUAL_STD)
    evidence = equal.loss - unequal.loss - EVIDENCE_PER_CLASS * (len(unequal.bias) - 1)
    return unequal.bias, float(expit(logit(np.clip(imbalance, MIN_IMBALANCE, 1 - MIN_IMBALANCE)) + evidence))


def _stated_bias(images: _Images, logits: np.ndarray, labels: np.ndarray, stated: np.ndarray) -> np.ndarray:
    """The bias that gives the `stated` shares, unless the images clearly contradict them.

    Users state shares from memory. To meet wrong ones, the bias would push sure answers into another class.
    Only classes that are far apart can show that. Where they overlap, a poor fit is as likely the model's.
    """
    centre = np.log(stated.clip(1e-6))
    as_stated = _fit_bias(images, logits, labels, STATED_STD, centre)
    free = _fit_bias(images, logits, labels, UNEQUAL_STD, centre)
    evidence = as_stated.loss - free.loss - EVIDENCE_PER_CLASS * (len(stated) - 1)
    mistakes = np.sum((logits + free.bias).argmax(1) != labels)
    is_contradicted = evidence > EVIDENCE_AGAINST_STATED and mistakes <= MAX_ERROR_APART * len(labels)
    return free.bias if is_contradicted else as_stated.bias


def _fit_bias(
    images: _Images, logits: np.ndarray, labels: np.ndarray, std: float, centre: np.ndarray | float = 0.0
) -> _Fit:
    """The likeliest bias, when the log shares lie about `std` from `centre`.

    An unbiased classifier's bias would equal the log shares. The difference is its lean.
    """
    n_classes = len(images.label_counts)
    held_out_counts = np.bincount(labels, minlength=n_classes)

    def loss_and_gradient(bias: np.ndarray) -> tuple[float, np.ndarray]:
        sizes = images.expected(bias) + images.label_counts + 0.5
        log_sizes = np.log(sizes)
        lean = bias - _centred(log_sizes)
        deviation = _centred(log_sizes - centre)
        log_posteriors = log_softmax(logits + bias, 1) if len(labels) else logits
        loss = held_out_counts @ log_sizes - log_posteriors[np.arange(len(labels)), labels].sum()
        loss += (lean @ lean / LEAN_STD**2 + deviation @ deviation / std**2) / 2
        by_log_sizes = held_out_counts + deviation / std**2 - _centred(lean) / LEAN_STD**2
        gradient = np.exp(log_posteriors).sum(0) - held_out_counts + lean / LEAN_STD**2
        return loss, gradient + images.expected_gradient(bias, by_log_sizes / sizes)

    bounds = [(-MAX_BIAS, MAX_BIAS)] * n_classes
    best = minimize(
        loss_and_gradient, np.zeros(n_classes), jac=True, method="L-BFGS-B", bounds=bounds, tol=1e-6
    )
    return _Fit(best.x, float(best.fun))


def _centred(values: np.ndarray) -> np.ndarray:
    return values - values.mean()


def _count_matching_bias(
    images: _Images, logits: np.ndarray, labels: np.ndarray, bias: np.ndarray, weight: float
) -> np.ndarray:
    """`weight * bias`, less as much of the log prior as makes each class win about as often as it occurs.

    With the whole prior, the likeliest class is so seldom a rare one that a weak model gives it up. With
    none, most of its predictions are wrong. In between, its precision about equals its recall. The held-out
    images count too, since labelling may have taken most of a rare class out of the pool.
    """
    n_classes = len(bias)
    expected = images.expected(weight * bias)
    wanted = expected + np.bincount(labels, minlength=n_classes)

    def mismatch(candidate: np.ndarray) -> float:
        wins = images.predicted(candidate) + np.bincount((logits + candidate).argmax(1), minlength=n_classes)
        return float(np.abs(wins - wanted).sum())

    log_prior = _centred(np.log(images.shares(expected) + 1e-6))
    candidates = weight * (bias - np.outer(1 - PRIOR_POWERS, log_prior))
    return min(candidates, key=mismatch).astype(np.float32)


def _share_ranges(
    images: _Images, bias: np.ndarray, shares: np.ndarray, predictions: np.ndarray, labels: np.ndarray
) -> np.ndarray:
    """95% ranges (classes, 2) by the adjusted count (Rogan and Gladen, 1978), which trusts no probability.

    A class wins the share `recall * share + false_positive_rate * (1 - share)` of the pool. Both rates are
    drawn from their posteriors given the held-out `predictions`, and each draw is solved for the share.
    """
    n_classes, rng = len(shares), np.random.default_rng(0)
    size = (RANGE_DRAWS, n_classes)
    counts = np.bincount(labels)
    is_right = predictions == labels
    hits = np.bincount(labels, is_right)
    recall = rng.beta(hits + 0.5, counts - hits + 0.5, size)

    # The other classes' images count by their shares, and are worth Kish's effective number of images.
    others = np.maximum(1 - shares, 1e-9)
    rate = np.bincount(predictions, ~is_right * (shares / counts)[labels], n_classes) / others
    effective = others**2 / np.maximum((shares**2 / counts).sum() - shares**2 / counts, 1e-12)
    false_positive_rate = rng.beta(effective * rate + 0.5, effective * (1 - rate.clip(0, 1)) + 0.5, size)

    won = images.predicted(bias)
    won_share = rng.beta(won + 0.5, images.pool_size - won + 0.5, size)
    separation = np.maximum(recall - false_positive_rate, 1e-9)
    draws = (won_share - false_positive_rate) / separation

    # Importance weights make these draws from the posterior, under the prior on unequal shares.
    is_possible = (draws > 0) & (draws < 1)
    draws = draws.clip(MIN_SHARE, 1 - MIN_SHARE)
    deviation = (logit(draws) + np.log(max(n_classes - 1, 1))) / (2**0.5 * UNEQUAL_STD)
    weights = is_possible * np.exp(-(deviation**2) / 2) / (draws * (1 - draws) * separation) + 1e-12
    ends = np.quantile(draws, [0.025, 0.975], axis=0, weights=weights, method="inverted_cdf")
    low, high = images.shares(images.pool_size * ends)
    return np.column_stack([np.minimum(low, shares), np.maximum(high, shares)])
