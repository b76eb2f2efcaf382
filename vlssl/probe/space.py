"""What the solver learns without labels: a whitened space, the names' scores and a neighbour graph."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from scipy import sparse

from vlssl.models.probe_head import ProbeHead
from vlssl.runtime.errors import VlsslError

Features = Sequence[np.ndarray]  # each encoder's raw features, one row an image
Names = Sequence[np.ndarray | None]  # each encoder's raw embeddings of the class names, if it has any
Parts = Sequence[Sequence[tuple[str, int]]]  # the kind and the width of each block of each encoder's features

RANK = 256  # principal components kept of each block
JOINT_RANK, JOINT_SAMPLE = 384, 4000  # and of three or more blocks together, found on this many images
WEIGHTS = {"pooled": 1.0, "centre": 1.5, "peaks": 0.8, "close-up": 1.5}  # until the labels say otherwise
TEXT_CENTRING = 0.5  # the share of a name's mean score that is taken to be bias, not a common class
NEIGHBOURS = 6
SHARD = 10_000  # neighbours are sought among at most this many images, which keeps the cost linear
BLOCK = 2048  # rows handled at once


@dataclass(frozen=True)
class Linear:
    """A classifier in a `Space`: `text * space.scores + space.points @ weight + bias`."""

    text: float
    weight: np.ndarray
    bias: np.ndarray

    def __call__(self, points: np.ndarray, scores: np.ndarray) -> np.ndarray:
        return self.text * scores + points @ self.weight + self.bias

    def __add__(self, other: "Linear") -> "Linear":
        return Linear(self.text + other.text, self.weight + other.weight, self.bias + other.bias)

    def __mul__(self, factor: float) -> "Linear":
        return Linear(self.text * factor, self.weight * factor, self.bias * factor)


class Space:
    """The images as `points` of about unit length, and the `scores` that the class names give them.

    The axes are found `among` some rows, or all. `grams` holds a matrix for each block of features: the
    points' products through it are that block's share of their plain products.
    """

    def __init__(
        self,
        features: Features,
        n_classes: int,
        text: Names,
        parts: Parts | None = None,
        among: np.ndarray | slice = slice(None),
    ) -> None:
        if not all(np.isfinite(x).all() for x in [*features, *(t for t in text if t is not None)]):
            raise VlsslError("An encoder gave features that are not finite. Check its weights.")
        self.named = any(t is not None for t in text)
        self.parts = parts = parts or [[("pooled", x.shape[1])] for x in features]
        own = in_blocks([x[among] for x in features], parts)
        self._centres, self._projections = zip(*map(_whitening, own), strict=True)
        self.names = name_directions(own, names_in_blocks(text, parts), n_classes)
        self._offset = -TEXT_CENTRING * np.concatenate(self._centres) @ self.names
        weights = np.array([WEIGHTS[kind] for each in parts for kind, _ in each], np.float32)
        ranks = [projection.shape[1] for projection in self._projections]
        self._scales = np.repeat(np.sqrt(weights / weights.sum()), ranks)
        self._axes = None
        if len(own) > 2 and sum(ranks) > JOINT_RANK:
            sample = [x[:: -(-len(x) // JOINT_SAMPLE)] for x in own]
            self._axes = principal_axes(self._whitened([unit(x) for x in sample]), JOINT_RANK)
        axes = np.eye(sum(ranks), dtype=np.float32) if self._axes is None else self._axes
        self.grams = np.stack([rows.T @ rows for rows in np.split(axes, np.cumsum(ranks)[:-1])])
        self.points, self.scores = self.place(features)

    def _whitened(self, units: Features) -> np.ndarray:
        each = zip(units, self._centres, self._projections, strict=True)
        return np.hstack([unit((u - c) @ p, 1e-4) for u, c, p in each]) * self._scales

    def place(self, features: Features) -> tuple[np.ndarray, np.ndarray]:
        """The points and the scores of any images."""
        points, scores = [], []
        for rows in blocks(len(features[0])):
            units = [unit(x) for x in in_blocks([x[rows] for x in features], self.parts)]
            whitened = self._whitened(units)
            points.append(whitened if self._axes is None else whitened @ self._axes)
            scores.append(np.hstack(units) @ self.names + self._offset)
        return np.vstack(points), np.vstack(scores)

    def units(self, features: Features) -> np.ndarray:
        """The blocks at unit length, side by side: what a head's `direct` weights see."""
        return np.hstack([unit(x) for x in in_blocks(features, self.parts)])

    def lift(self, weight: np.ndarray) -> np.ndarray:
        """Weights on `points`, as weights on a head's projected features."""
        return self._scales[:, None] * (weight if self._axes is None else self._axes @ weight)

    def head(self, model: Linear, direct: np.ndarray | float = 0) -> ProbeHead:
        """`model` as a module that starts from raw features. `direct` adds weights on `units`."""
        widths, ranks = zip(*(p.shape for p in self._projections), strict=True)
        head = ProbeHead(widths, ranks, len(model.bias))
        state = {
            "centre": np.concatenate(self._centres),
            "projection": np.vstack(
                [np.pad(p, [(0, 0), (0, max(ranks) - p.shape[1])]) for p in self._projections]
            ),
            "direct": model.text * self.names + direct,
            "weight": self.lift(model.weight),
            "bias": model.bias + model.text * self._offset,
        }
        head.load_state_dict({name: torch.from_numpy(value) for name, value in state.items()})
        return head


def in_blocks(features: Features, parts: Parts) -> list[np.ndarray]:
    cuts = (np.cumsum([width for _, width in each])[:-1] for each in parts)
    return [block for x, at in zip(features, cuts, strict=True) for block in np.split(x, at, 1)]


def names_in_blocks(text: Names, parts: Parts) -> list[np.ndarray | None]:
    """Only an encoder of one block reads names."""
    return [own for own, each in zip(text, parts, strict=True) for _ in each]


def principal_axes(points: np.ndarray, count: int) -> np.ndarray:
    """Orthonormal columns, the one along which `points` spread most first."""
    rows = torch.from_numpy(points)
    if len(rows) >= rows.shape[1]:
        return torch.linalg.eigh(rows.T @ rows)[1].flip(1)[:, :count].numpy()
    return torch.linalg.qr(rows.T @ torch.linalg.eigh(rows @ rows.T)[1].flip(1)[:, :count])[0].numpy()


def unit(x: np.ndarray, floor: float = 1e-12) -> np.ndarray:
    x = np.asarray(x, np.float32)
    return x / np.maximum(np.linalg.norm(x, axis=-1, keepdims=True), floor)


def blocks(n: int) -> Iterator[slice]:
    return (slice(start, start + BLOCK) for start in range(0, n, BLOCK))


def name_directions(features: Features, text: Names, n_classes: int) -> np.ndarray:
    """The matrix that takes concatenated unit features to their mean cosine with each name."""
    towers = sum(t is not None for t in text)
    return np.vstack(
        [
            np.zeros((x.shape[1], n_classes), np.float32) if t is None else unit(t).T / towers
            for x, t in zip(features, text, strict=True)
        ]
    )


def _whitening(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean of the unit features, and principal axes scaled to halve the spread of log variances.

    The largest axes often hold pose, light and background. Full whitening would amplify noise instead.
    """
    centre = np.sum([unit(x[rows]).sum(0) for rows in blocks(len(x))], 0) / len(x)
    scatter = np.zeros((x.shape[1], x.shape[1]), np.float32)
    for rows in blocks(len(x)):
        centred = unit(x[rows]) - centre
        scatter += centred.T @ centred
    variances, axes = (a.numpy()[..., ::-1][..., :RANK] for a in torch.linalg.eigh(torch.from_numpy(scatter)))
    variances = np.maximum(variances, 1e-12)
    return centre, axes * (1 + variances / variances.mean()) ** -0.25


def nearest(
    queries: np.ndarray, points: np.ndarray, k: int, *, skip_self: bool = False
) -> tuple[np.ndarray, np.ndarray]:
    """The cosines and indices of each query's `k` nearest points, nearest first."""
    cosines, indices = [], []
    for rows in blocks(len(queries)):
        similarity = queries[rows] @ points.T
        if skip_self:
            np.fill_diagonal(similarity[:, rows], -np.inf)
        top = torch.from_numpy(similarity).topk(k)
        cosines.append(top.values.numpy())
        indices.append(top.indices.numpy())
    return np.vstack(cosines), np.vstack(indices)


def neighbour_graph(points: np.ndarray, rng: np.random.Generator) -> sparse.csr_array:
    """The sparse matrix that averages over each image's neighbours, and over those that chose it."""
    n = len(points)
    k = min(NEIGHBOURS, n - 1)
    chosen = np.empty((n, k), np.int64)
    for shard in np.array_split(rng.permutation(n), -(-n // SHARD)):
        members = points[shard]
        chosen[shard] = shard[nearest(members, members, k, skip_self=True)[1]]
    links = sparse.csr_array((np.ones(n * k, np.float32), chosen.ravel(), np.arange(n + 1) * k), (n, n))
    links = links + links.T
    return (sparse.diags_array(1 / np.maximum(links.sum(1), 1)) @ links).tocsr()


def spread(graph: sparse.csr_array, values: np.ndarray, onward: float) -> np.ndarray:
    """The mean of `values` where a random walk ends that takes each next step with chance `onward`."""
    result = values
    for _ in range(10):
        result = (1 - onward) * values + onward * (graph @ result)
    return result
