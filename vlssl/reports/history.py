"""The figures of a training run: its curves, how alike its classes are, and its token maps."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import load_file

from vlssl.inference.classifier import Classifier, ScoredImages
from vlssl.reports.figures import curve_figure, similarity_figure, token_maps
from vlssl.reports.pictures import figure_uri
from vlssl.runtime.errors import VlsslError
from vlssl.storage.run_folder import read_record
from vlssl.training.metrics import METRICS, read_metrics

TOKEN_MAPS = 6  # images in a report
_MAPS_PER_FIGURE = 3  # so that they can be read on a phone


class Curve(NamedTuple):
    """A chart of some logged metrics. It is left out if the run logged none of them."""

    title: str
    percent: bool  # whether it shows shares
    metrics: dict[str, str]  # each with its name in the legend
    caption: str


_LOSS_CAPTION = "The training loss, and its terms after weighting."
_TERM_MEANINGS = {
    "labelled": "fits the given labels",
    "unlabelled": "learns from the unlabelled images",
    "fairness": "spreads the predictions over the classes",
    "contrastive": "pulls each image towards its class's text",
    "teds": "pushes the classes' texts apart",
    "geometry": "holds the projected texts to the bank's cosines",
    "distillation": "fits the probe's soft labels",
    "alignment": "fits the image-text model's embedding",
}
_PARTS_OF_OTHER_TERMS = ("loss_plain", "loss_edited")  # which the unlabelled loss includes
_CURVES = (
    Curve(
        "Accuracy",
        True,
        {"val_accuracy": "validation", "test_accuracy": "test"},
        "On the held-out images, at each evaluation.",
    ),
    Curve(
        "Share of the unlabelled batch used",
        True,
        {"selected": "used"},
        "The mean weight that the method gave to a step's pseudo-labels.",
    ),
    Curve(
        "Pseudo-label accuracy",
        True,
        {"selected_accuracy": "those used", "pseudo_label_accuracy": "all"},
        "Counted against labels that were hidden from training.",
    ),
    Curve(
        "Outsiders' share of those used",
        True,
        {"selected_outside": "outsiders"},
        "The share of the pseudo-labels' weight that went to images of no class.",
    ),
    Curve(
        "Confidence threshold",
        True,
        {"threshold": "threshold"},
        "The confidence that a pseudo-label needs, before any adjustment by class.",
    ),
    Curve(
        "Mean |cosine| of the class texts",
        False,
        {"text_cosine": "cosine"},
        "How alike the classes' texts are after the projector. The TEDS loss pushes them apart.",
    ),
    Curve("Learning rate", False, {"lr": "rate"}, "The base rate, before any layer decay."),
)


Points = tuple[list[int], list[float]]  # a metric's steps and its values


class Chart(NamedTuple):
    title: str
    picture: str  # a data URI
    caption: str = ""  # what it shows, unless the page says so above it


def _logged_points(folder: Path) -> dict[str, Points]:
    """Each metric's curve. A fixed threshold, which is not logged, gets a level one."""
    points: dict[str, Points] = defaultdict(lambda: ([], []))
    for row in read_metrics(folder):
        for name, value in row.items():
            if value is not None:
                steps, values = points[name]
                steps.append(row["step"])
                values.append(value)
    threshold = read_record(folder)["recipe"]["method"].get("threshold")
    if isinstance(threshold, float) and "threshold" not in points:
        steps, _ = points["step"]
        points["threshold"] = (steps, [threshold] * len(steps))
    return points


def _loss_curve(logged: Iterable[str]) -> Curve:
    """The total loss, and its terms if it has several."""
    terms = [name for name in logged if name.startswith("loss_") and name not in _PARTS_OF_OTHER_TERMS]
    metrics = {"loss": "total"}
    if len(terms) > 1:
        metrics |= {name: name.removeprefix("loss_") for name in terms}
    meanings = [f"“{name}” {_TERM_MEANINGS[name]}." for name in metrics.values() if name in _TERM_MEANINGS]
    return Curve("Loss", False, metrics, " ".join([_LOSS_CAPTION, *meanings]))


def curves(folder: Path) -> list[Chart]:
    """The charts of what the run in `folder` logged at each step."""
    if not (folder / METRICS).is_file():
        return []
    points = _logged_points(folder)
    charts = []
    for curve in (_loss_curve(points), *_CURVES):
        shown = {label: points[name] for name, label in curve.metrics.items() if name in points}
        if not shown:
            continue
        heading = curve.title
        if len(shown) == 1 and len(curve.metrics) > 1:  # one line gets no legend, so the heading names it
            heading += f": {next(iter(shown))}"
        figure = curve_figure(heading, shown, percent=curve.percent)
        charts.append(Chart(curve.title, figure_uri(figure), curve.caption))
    return charts


def text_vectors(folder: Path) -> Iterator[np.ndarray]:
    """The run's text bank (classes, width), and then the bank after the last checkpoint's projector.

    It stops at the first of the two that the folder does not hold.
    """
    with suppress(OSError, SafetensorError, IndexError):
        bank = load_file(folder / "text_bank.safetensors")["rows"]
        yield bank
        last_checkpoint = sorted(folder.glob("checkpoints/step-*.safetensors"))[-1]
        with safe_open(last_checkpoint, "numpy") as file:
            weight = file.get_tensor("learner/guidance.projector.weight")
            bias = file.get_tensor("learner/guidance.projector.bias")
        yield bank @ weight.T + bias


def similarities(folder: Path, classes: Sequence[str], scored: ScoredImages | None) -> list[Chart]:
    """Charts of the cosines between classes: by their texts, and by their images if each class has some."""
    titles = ("Class texts, as embedded", "Class texts, after the projector")
    vectors_by_title = dict(zip(titles, text_vectors(folder), strict=False))
    class_numbers = range(len(classes))
    if scored and set(scored.images.labels.tolist()) >= set(class_numbers):
        features = np.hstack(scored.features.arrays)
        means = np.stack([features[scored.images.labels == number].mean(0) for number in class_numbers])
        vectors_by_title["Labelled images, centred means"] = means - features.mean(0)
    charts = []
    for title, vectors in vectors_by_title.items():
        charts.append(Chart(title, figure_uri(similarity_figure({title: vectors}, classes))))
    return charts


def _varied_images(scored: ScoredImages) -> list[int]:
    """The most confident image of each predicted class, then the next ones. Unlabelled ones come first."""
    is_labelled = scored.images.labels >= 0
    ranked = np.lexsort((-scored.probabilities.max(1), is_labelled))
    _, first_of_each_class = np.unique(scored.probabilities.argmax(1)[ranked], return_index=True)
    candidates = [*ranked[np.sort(first_of_each_class)], *ranked[:TOKEN_MAPS]]
    return list(dict.fromkeys(candidates))[:TOKEN_MAPS]


def tokens(folder: Path, model: Classifier, scored: ScoredImages) -> list[Chart]:
    """The token maps of a few images, with the settings of the run's token edits if it had any."""
    edits = read_record(folder)["recipe"].get("token_edits") or {}
    options = {}
    if "mask_share" in edits:
        options["share"] = edits["mask_share"]
    if "stage" in edits:
        options["stage"] = edits["stage"]
    chosen = _varied_images(scored)
    charts = []
    for start in range(0, len(chosen), _MAPS_PER_FIGURE):
        images = scored.images.subset(chosen[start : start + _MAPS_PER_FIGURE])
        try:
            figure = token_maps(model, images, **options)
        except VlsslError:  # an encoder without a grid of tokens
            return []
        charts.append(Chart("Token maps", figure_uri(figure)))
    return charts
