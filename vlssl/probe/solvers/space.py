"""The space in which the solvers work. It is found without labels, by partly whitening the features."""

from dataclasses import dataclass

import numpy as np
import torch

from vlssl.models.probe_head import MIN_PROJECTED_NORM, ProbeHead
from vlssl.probe.solvers.arrays import (
    Features,
    Layout,
    TextEmbeddings,
    chunks,
    concatenated_units,
    evenly_spaced,
    split_into_blocks,
    take,
    text_by_block,
    unit,
)
from vlssl.runtime.errors import VlsslError

BLOCK_RANK = 256  # principal components that are kept of each block
JOINT_RANK = 384  # and of three or more blocks together
JOINT_SAMPLE_SIZE = 4000  # images on which the joint components are found
WHITENING_POWER = -0.25  # of each component's relative variance; -0.5 would whiten fully
BLOCK_WEIGHTS = {"pooled": 1.0, "centre": 1.5, "peaks": 0.8, "close-up": 1.5}  # before any labels are seen
TEXT_CENTRING = 0.5  # the share of a name's mean score that is taken to be bias, not a common class


@dataclass(frozen=True)
class LinearModel:
    """A classifier in a `Space`, with logits `text_scale * text_scores + points @ weight + bias`.

    Adding and scaling such models adds and scales their logits.
    """

    text_scale: float
    weight: np.ndarray  # (dimensions, classes)
    bias: np.ndarray  # (classes,)

    def __call__(self, points: np.ndarray, text_scores: np.ndarray) -> np.ndarray:
        return self.text_scale * text_scores + points @ self.weight + self.bias

    def __add__(self, other: "LinearModel") -> "LinearModel":
        return LinearModel(
            self.text_scale + other.text_scale, self.weight + other.weight, self.bias + other.bias
        )

    def __mul__(self, factor: float) -> "LinearModel":
        return LinearModel(self.text_scale * factor, self.weight * factor, self.bias * factor)

    def after(self, transform: np.ndarray) -> "LinearModel":
        """The model that gives `points` the logits that this one gives `points @ transform`."""
        return LinearModel(self.text_scale, transform @ self.weight, self.bias)


class Space:
    """Images as whitened points, and as the scores that the class names give them.

    Each block of features is normalised, centred, partly whitened by PCA and normalised again. The blocks
    are then weighted and concatenated, and reduced by a joint PCA if they are many.

    Args:
        among: The images on which the axes are found. All images are then placed.
        class_kernel: (classes, classes), a prior on how alike the classes are. See `name_prior`.

    Attributes:
        points: (images, dimensions), of about unit length.
        text_scores: (images, classes), the partly centred cosines with the names. Zero without names.
        text_directions: (width, classes), which maps concatenated unit features to those cosines.
        block_grams: (blocks, dimensions, dimensions). `p @ block_grams[b] @ q` is block b's part of `p @ q`.
    """

    def __init__(
        self,
        features: Features,
        n_classes: int,
        text: TextEmbeddings,
        layout: Layout | None = None,
        among: np.ndarray | slice = slice(None),
        class_kernel: np.ndarray | None = None,
    ) -> None:
        embeddings = [t for t in text if t is not None]
        if not all(np.isfinite(x).all() for x in [*features, *embeddings]):
            raise VlsslError("An encoder gave features that are not finite. Check its weights.")
        self.has_text = bool(embeddings)
        self.class_kernel = class_kernel
        self.layout = layout = layout or [[("pooled", x.shape[1])] for x in features]

        blocks = split_into_blocks(take(features, among), layout)
        self._centres, self._projections = zip(*map(_whitening, blocks), strict=True)
        self.text_directions = text_directions(blocks, text_by_block(text, layout), n_classes)
        self._text_offset = -TEXT_CENTRING * np.concatenate(self._centres) @ self.text_directions

        kinds = [kind for encoder_blocks in layout for kind, _ in encoder_blocks]
        weights = np.array([BLOCK_WEIGHTS[kind] for kind in kinds], np.float32)
        ranks = [projection.shape[1] for projection in self._projections]
        self._scales = np.repeat(np.sqrt(weights / weights.sum()), ranks)

        self._joint_axes = None
        if len(blocks) > 2 and sum(ranks) > JOINT_RANK:
            sample = [unit(evenly_spaced(x, JOINT_SAMPLE_SIZE)) for x in blocks]
            self._joint_axes = principal_axes(self._whitened(sample), JOINT_RANK)
        axes = np.eye(sum(ranks), dtype=np.float32) if self._joint_axes is None else self._joint_axes
        self.block_grams = np.stack([rows.T @ rows for rows in np.split(axes, np.cumsum(ranks)[:-1])])
        self.points, self.text_scores = self.transform(features)

    def _whitened(self, unit_blocks: Features) -> np.ndarray:
        whitened = [
            unit((block - centre) @ projection, MIN_PROJECTED_NORM)
            for block, centre, projection in zip(unit_blocks, self._centres, self._projections, strict=True)
        ]
        return np.hstack(whitened) * self._scales

    def transform(self, features: Features) -> tuple[np.ndarray, np.ndarray]:
        """The points and the text scores of any images."""
        points, text_scores = [], []
        for rows in chunks(len(features[0])):
            unit_blocks = [unit(x) for x in split_into_blocks(take(features, rows), self.layout)]
            whitened = self._whitened(unit_blocks)
            points.append(whitened if self._joint_axes is None else whitened @ self._joint_axes)
            text_scores.append(np.hstack(unit_blocks) @ self.text_directions + self._text_offset)
        return np.vstack(points), np.vstack(text_scores)

    def logits(self, model: LinearModel, rows: np.ndarray) -> np.ndarray:
        """What `model` makes of the images at `rows`."""
        return model(self.points[rows], self.text_scores[rows])

    def unit_features(self, features: Features) -> np.ndarray:
        """The blocks at unit length, side by side: what a head's `direct` weights see."""
        return concatenated_units(split_into_blocks(features, self.layout))

    def to_head_weights(self, weight: np.ndarray) -> np.ndarray:
        """Weights on `points`, as weights on a head's whitened blocks."""
        return self._scales[:, None] * (weight if self._joint_axes is None else self._joint_axes @ weight)

    def head(self, model: LinearModel, direct: np.ndarray | float = 0) -> ProbeHead:
        """`model` as a module that starts from raw features. `direct` adds weights on `unit_features`."""
        widths, ranks = zip(*(projection.shape for projection in self._projections), strict=True)
        padded = [np.pad(p, [(0, 0), (0, max(ranks) - p.shape[1])]) for p in self._projections]
        state = {
            "centre": np.concatenate(self._centres),
            "projection": np.vstack(padded),
            "direct": model.text_scale * self.text_directions + direct,
            "weight": self.to_head_weights(model.weight),
            "bias": model.bias + model.text_scale * self._text_offset,
        }
        head = ProbeHead(widths, ranks, len(model.bias))
        head.load_state_dict({name: torch.from_numpy(value) for name, value in state.items()})
        return head


def principal_axes(points: np.ndarray, count: int) -> np.ndarray:
    """Orthonormal columns (width, count), in order of how far the uncentred `points` spread along them."""
    rows = torch.from_numpy(points)
    if len(rows) >= rows.shape[1]:
        return torch.linalg.eigh(rows.T @ rows).eigenvectors.flip(1)[:, :count].numpy()
    # With fewer images than columns, the Gram matrix of the images is the smaller one.
    by_image = torch.linalg.eigh(rows @ rows.T).eigenvectors.flip(1)[:, :count]
    return torch.linalg.qr(rows.T @ by_image).Q.numpy()


def text_directions(features: Features, text: TextEmbeddings, n_classes: int) -> np.ndarray:
    """The matrix (width, classes) from concatenated unit features to their mean cosine with each name."""
    n_towers = sum(embeddings is not None for embeddings in text)
    rows = []
    for x, embeddings in zip(features, text, strict=True):
        if embeddings is None:
            rows.append(np.zeros((x.shape[1], n_classes), np.float32))
        else:
            rows.append(unit(embeddings).T / n_towers)
    return np.vstack(rows)


def _whitening(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean (width,) of the unit features, and a projection (width, rank) that whitens them partly.

    The largest components often hold pose, light and background, so they are damped. Full whitening would
    amplify noise instead.
    """
    centre = np.sum([unit(x[rows]).sum(0) for rows in chunks(len(x))], 0) / len(x)
    scatter = np.zeros((x.shape[1], x.shape[1]), np.float32)
    for rows in chunks(len(x)):
        centred = unit(x[rows]) - centre
        scatter += centred.T @ centred
    eigenvalues, eigenvectors = torch.linalg.eigh(torch.from_numpy(scatter))  # in rising order
    variances = np.maximum(eigenvalues.numpy()[::-1][:BLOCK_RANK], 1e-12)
    axes = eigenvectors.numpy()[:, ::-1][:, :BLOCK_RANK]
    return centre, axes * (1 + variances / variances.mean()) ** WHITENING_POWER
