"""Figures for reports and studies. None goes through pyplot, so none needs a display or has to be closed."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.patches import Rectangle
from matplotlib.ticker import MaxNLocator, PercentFormatter
from numpy.typing import ArrayLike

from vlssl.data.collection import ImageSet
from vlssl.data.views import plain_view
from vlssl.evaluation.scores import Scores
from vlssl.inference.classifier import Classifier
from vlssl.models.encoders.base import DEFAULT_TOKEN_STAGE, keep
from vlssl.models.frozen import with_weights
from vlssl.models.network import shared_decode_side
from vlssl.objective.token_edits import mask_factors, score
from vlssl.probe.solvers.arrays import unit
from vlssl.reports.matrix import DARK, NAMED_CLASSES, confusions, short

CURVE_POINTS = 200  # the most that a curve is drawn with
_MARKED_POINTS = 12  # a curve with fewer points than this has a marker on each
_SHARP_CELLS = 200  # a larger matrix is resampled, or its SVG would hold every cell
# The size can be read on a phone, and the spacing fits three names across.
_LEGEND_STYLE: dict[str, Any] = {"fontsize": 11, "handlelength": 1, "handletextpad": 0.4, "columnspacing": 1}
SIMILARITY_COLUMNS = 4
COMPARED_CLASSES = 500  # the most in a picture of cosines, which has about as many pixels a side


def name_axes(axes: Axes, names: Sequence[str]) -> None:
    """Label the rows and the columns of a matrix with the same class names."""
    shown = [short(name) for name in names]
    style: dict[str, Any] = {"parse_math": False, "fontsize": 8}
    axes.set_xticks(range(len(shown)), shown, rotation=90, **style)
    axes.set_yticks(range(len(shown)), shown, **style)
    axes.tick_params(length=0)


def _averaged(curve: np.ndarray) -> np.ndarray:
    """A curve (2, points) with at most `CURVE_POINTS` points, each the mean of an equal stretch of steps."""
    stretches = np.array_split(curve, min(curve.shape[1], CURVE_POINTS), axis=1)
    return np.stack([stretch.mean(1) for stretch in stretches], axis=1)


def curve_figure(
    title: str, curves: Mapping[str, tuple[ArrayLike, ArrayLike]], *, percent: bool = False
) -> Figure:
    """A plot of curves, each given by its name as (steps, values). With `percent`, the values are shares."""
    figure = Figure((4.4, 3.0), layout="constrained")
    axes = figure.subplots()
    for name, curve in curves.items():
        steps, values = _averaged(np.array(curve, dtype=float))
        marker = "o" if len(steps) < _MARKED_POINTS else ""
        axes.plot(steps, values, label=name, linewidth=1.3, marker=marker, markersize=3)
    axes.set_title(title, loc="left", fontsize=11)
    axes.set_xlabel("step")
    axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, min_n_ticks=1))
    axes.grid(alpha=0.25)
    axes.spines[["top", "right"]].set_visible(False)
    if percent:
        axes.set_ylim(-0.02, 1.02)
        axes.yaxis.set_major_formatter(PercentFormatter(1))
    if len(curves) > 1:
        figure.legend(loc="outside lower center", ncols=3, frameon=False, **_LEGEND_STYLE)
    return figure


def confusion_figure(result: Scores, classes: Sequence[str], limit: int = NAMED_CLASSES) -> Figure:
    """The confusion matrix of at most `limit` classes, shaded by each true class's shares."""
    shown, matrix, shares = confusions(result, classes, limit)
    side = 3.2 + 0.13 * len(shown)
    figure = Figure((side, side), layout="constrained")
    axes = figure.subplots()
    axes.imshow(shares, cmap="Blues", vmin=0, vmax=1, interpolation="none")
    for row, column in np.argwhere(matrix):
        colour = "white" if shares[row, column] > DARK else "black"
        axes.text(column, row, str(matrix[row, column]), ha="center", va="center", fontsize=7, color=colour)
    name_axes(axes, shown)
    axes.set(xlabel="predicted", ylabel="true")
    return figure


def cosines(vectors: ArrayLike) -> np.ndarray:
    """The cosine (rows, rows) of each pair of `vectors` (rows, width)."""
    rows = unit(np.asarray(vectors))
    return rows @ rows.T


def similarity_figure(panels: Mapping[str, ArrayLike], classes: Sequence[str]) -> Figure:
    """The cosines between classes, in a grid on one scale. Each titled panel has one vector a class.

    Of more than `COMPARED_CLASSES` classes, it shows evenly spaced ones.
    """
    stride = math.ceil(len(classes) / COMPARED_CLASSES)
    columns = min(len(panels), SIMILARITY_COLUMNS)
    rows = math.ceil(len(panels) / columns)
    layout = ConstrainedLayoutEngine(compress=True, h_pad=0.12)
    figure = Figure((4.0 * columns + 0.8, 4.6 * rows), layout=layout)
    for number, (title, vectors) in enumerate(panels.items()):
        axes = figure.add_subplot(rows, columns, number + 1)
        axes.tick_params(labelleft=number % columns == 0)
        matrix = cosines(np.asarray(vectors)[::stride])
        end = stride * len(matrix) - 0.5
        interpolation = "none" if len(matrix) <= _SHARP_CELLS else "auto"
        image = axes.imshow(
            matrix, cmap="RdBu_r", vmin=-1, vmax=1, interpolation=interpolation, extent=(-0.5, end, end, -0.5)
        )
        off_diagonal = ~np.eye(len(matrix), dtype=bool)
        mean_cosine = np.abs(matrix[off_diagonal]).mean()
        axes.set_title(f"{title}\nmean |cosine| {mean_cosine:.2f}", loc="left", fontsize=10, parse_math=False)
        if len(classes) <= NAMED_CLASSES:
            name_axes(axes, classes)
        else:
            axes.set_xlabel("class number" if stride == 1 else f"class number (one class in {stride})")
    figure.colorbar(image, ax=figure.axes, ticks=[-1, 0, 1], shrink=0.8 / rows, label="cosine")
    return figure


class TokenImportance(NamedTuple):
    pixels: np.ndarray  # (images, height, width, 3), as the model saw them
    importance: np.ndarray  # (images, rows, columns), relative to each image's largest
    masked: np.ndarray  # (images, rows, columns), true for the tokens that would be masked
    predicted: np.ndarray  # (images,), class numbers


def token_importance(
    model: Classifier, images: ImageSet, share: float = 0.1, stage: int = DEFAULT_TOKEN_STAGE
) -> TokenImportance:
    """How much each image's prediction depends on each token of the model's first encoder.

    As in TA-FixMatch, a token's importance is the norm of the cross-entropy's gradient with respect to it.

    Args:
        model: The classifier.
        images: A few images, since they go through the model as one batch.
        share: The share of the tokens that TA-FixMatch masks.
        stage: For a CNN, the stage whose output is its tokens.
    """
    side = shared_decode_side(model.encoders)
    opened = [images.open(index, side, model.conversion) for index in range(len(images))]
    pixels = []  # a batch for each encoder
    for encoder in model.encoders:
        pixels.append(torch.stack([plain_view(image, encoder.preprocess) for image in opened]))

    tokens_by_encoder: list[torch.Tensor] = []
    with torch.enable_grad(), with_weights(model.encoders[0]).tokens_at(stage):
        batches = [batch.to(model.device) for batch in pixels]
        logits = model.logits(model.features(batches, lambda tokens: keep(tokens_by_encoder, tokens)))
        predicted = logits.argmax(1)
        norms = score(logits, tokens_by_encoder[0], predicted).direction.norm(dim=2).cpu()  # (images, tokens)
    grid_shape = tokens_by_encoder[0].shape[:3]
    relative_norms = norms / norms.amax(1, keepdim=True).clamp_min(1e-30)
    masked = mask_factors(norms, share, 1.0)[0]
    return TokenImportance(
        pixels=pixels[0].permute(0, 2, 3, 1).numpy(),
        importance=relative_norms.reshape(grid_shape).numpy(),
        masked=masked.reshape(grid_shape).numpy(),
        predicted=predicted.cpu().numpy(),
    )


def token_maps(model: Classifier, images: ImageSet, *, columns: int = 6, **edits: Any) -> Figure:
    """Each image under its predicted class, above its tokens' importance. Masked tokens are outlined.

    `edits` are the `share` and `stage` of `token_importance`.
    """
    maps = token_importance(model, images, **edits)
    columns = min(columns, len(images))
    bands = math.ceil(len(images) / columns)  # each is a row of images above a row of maps
    figure = Figure((1.6 * columns, 3.4 * bands), layout="compressed")
    grid = figure.subplots(2 * bands, columns, squeeze=False)
    for axes in grid.flat:
        axes.set_axis_off()
    for index, (pixels, importance, masked, predicted) in enumerate(zip(*maps, strict=True)):
        band, column = divmod(index, columns)
        above, below = grid[2 * band : 2 * band + 2, column]
        extent = (0, importance.shape[1], importance.shape[0], 0)
        above.imshow(pixels, extent=extent)
        above.set_title(short(model.classes[predicted]), fontsize=8, parse_math=False)
        below.imshow(pixels.mean(2), extent=extent, cmap="gray")
        below.imshow(
            importance, extent=extent, cmap="inferno", vmin=0, vmax=1, alpha=0.65, interpolation="none"
        )
        for top, left in np.argwhere(masked):
            below.add_patch(Rectangle((left, top), 1, 1, fill=False, edgecolor="cyan", linewidth=0.9))
    return figure
