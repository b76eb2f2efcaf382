"""The solver behind `vlssl fit`: from features, a few labels and the class names to a calibrated head."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from scipy.special import log_softmax, softmax
from scipy.stats import binomtest

from vlssl.errors import VlsslError
from vlssl.models.probe_head import ProbeHead
from vlssl.probe.anchor import TEXT_SCALE_ALONE, fit_anchor
from vlssl.probe.clusters import learn
from vlssl.probe.space import Space, name_directions, neighbour_graph, unit

FOLDS = 4
FOLD_POOL = 3000  # pool images that a fold learns from, which bounds the cost
FOLD_LABELS = 3000  # labelled images, likewise
FEWEST_HELD_OUT = 8


@dataclass(frozen=True)
class Solution:
    """The head, and its probabilities for every image that the solver was given."""

    head: ProbeHead
    probabilities: np.ndarray


@dataclass(frozen=True)
class Estimate:
    """Predicted classes for the labelled images at `indices`, each made without that image."""

    indices: np.ndarray
    labels: np.ndarray
    predictions: np.ndarray
    names_only: np.ndarray | None
    labels_only: np.ndarray | None

    @property
    def accuracy(self) -> float:
        return float(np.mean(self.predictions == self.labels))

    @property
    def interval(self) -> tuple[float, float]:
        """Wilson's 95% interval for the accuracy."""
        right = int(np.sum(self.predictions == self.labels))
        low, high = binomtest(right, len(self.labels)).proportion_ci(method="wilson")
        return float(low), float(high)


def solve(
    features: Sequence[np.ndarray],
    labels: np.ndarray,
    n_classes: int,
    text: Sequence[np.ndarray | None],
    *,
    seed: int = 0,
) -> Solution:
    """Fit a head to one array of raw features an encoder; `labels` is -1 for the pool.

    `text` holds each encoder's raw embeddings of the class names, or None where it has none.
    """
    if all(t is None for t in text) and not (labels >= 0).any():
        raise VlsslError("There is nothing to learn from. Label some images, or give meaningful class names.")
    rng = np.random.default_rng(seed)
    space = Space(features, n_classes, text)
    model = learn(space.points, space.scores, neighbour_graph(space.points, rng), labels, space.named)
    rows, logits = held_out_logits(space, labels, seed)
    model = model * _sharpness(logits, labels[rows])
    return Solution(space.head(model), softmax(model(space.points, space.scores), 1))


def names_only(features: Sequence[np.ndarray], text: Sequence[np.ndarray | None]) -> ProbeHead | None:
    """The zero-shot classifier, or None without names."""
    names = [t for t in text if t is not None]
    if not names:
        return None
    directions = name_directions(features, text, len(names[0]))
    return _linear_head(features, TEXT_SCALE_ALONE * directions, np.zeros(len(names[0])))


def labels_only(features: Sequence[np.ndarray], labels: np.ndarray, n_classes: int) -> ProbeHead | None:
    """Logistic regression on the labelled images' unit features, or None unless two classes have a label."""
    given = labels >= 0
    if len(np.unique(labels[given])) < 2:
        return None
    units = np.hstack([unit(x[given]) for x in features])
    model = fit_anchor(units, np.zeros((len(units), n_classes), np.float32), labels[given], named=False)
    return _linear_head(features, model.weight, model.bias)


def cross_validate(
    features: Sequence[np.ndarray],
    labels: np.ndarray,
    n_classes: int,
    text: Sequence[np.ndarray | None],
    *,
    seed: int = 0,
) -> Estimate | None:
    """Held-out predictions of the solver and both baselines, or None if the labels are too few."""
    counts = np.bincount(labels[labels >= 0], minlength=n_classes)
    if counts[counts > 1].sum() < FEWEST_HELD_OUT or (counts > 1).sum() < max(2, n_classes / 2):
        return None
    rows, logits = held_out_logits(Space(features, n_classes, text), labels, seed)
    plain = []
    for kept, held in _folds(labels, seed):
        head = labels_only([x[kept] for x in features], labels[kept], n_classes)
        assert head is not None
        plain.append(_predict(head, features, held))
    head = names_only(features, text)
    named = None if head is None else _predict(head, features, rows)
    return Estimate(rows, labels[rows], logits.argmax(1), named, np.concatenate(plain))


def held_out_logits(space: Space, labels: np.ndarray, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Labelled images, and the logits that each gets from a classifier learnt without it."""
    rng = np.random.default_rng(seed)
    rows, logits = [np.empty(0, np.int64)], [space.scores[:0]]
    for kept, held in _folds(labels, seed):
        points = space.points[kept]
        model = learn(points, space.scores[kept], neighbour_graph(points, rng), labels[kept], space.named)
        rows.append(held)
        logits.append(model(space.points[held], space.scores[held]))
    return np.concatenate(rows), np.vstack(logits)


def _folds(labels: np.ndarray, seed: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The images to learn from and those to hold out. A class's only label is never held out."""
    order = np.random.default_rng(seed).permutation(len(labels))
    pool, given = order[labels[order] < 0][:FOLD_POOL], order[labels[order] >= 0]
    given = given[np.argsort(labels[given], kind="stable")]
    _, starts, counts = np.unique(labels[given], return_index=True, return_counts=True)
    if not (counts > 1).any():
        return
    n_folds = min(FOLDS, int(np.median(counts[counts > 1])))
    fold = np.where(np.repeat(counts, counts) > 1, np.arange(len(given)) % n_folds, -1)
    turn = np.arange(len(given)) - np.repeat(starts, counts)
    by_turn = np.argsort(turn, kind="stable")  # so that a cap drops labels of the largest classes
    given, fold = given[by_turn], fold[by_turn]
    for k in range(n_folds):
        yield np.concatenate([given[fold != k][:FOLD_LABELS], pool]), given[fold == k]


def _sharpness(logits: np.ndarray, labels: np.ndarray) -> float:
    """The factor on the logits that best predicts held-out labels, under a log-normal prior."""
    logs = np.linspace(-2, 1.5, 36)
    rows = np.arange(len(labels))
    evidence = [log_softmax(logits * float(np.exp(x)), 1)[rows, labels].sum() for x in logs]
    return float(np.exp(softmax(evidence - (logs / 0.4) ** 2 / 2) @ logs))


def _linear_head(features: Sequence[np.ndarray], weight: np.ndarray, bias: np.ndarray) -> ProbeHead:
    head = ProbeHead([x.shape[1] for x in features], [1] * len(features), len(bias))
    head.direct.copy_(torch.from_numpy(weight))
    head.bias.copy_(torch.from_numpy(bias))
    return head


def _predict(head: ProbeHead, features: Sequence[np.ndarray], rows: np.ndarray) -> np.ndarray:
    return head(torch.from_numpy(np.hstack([x[rows] for x in features]))).argmax(1).numpy()
