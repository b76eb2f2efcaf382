"""The figures of a training run: its curves, how alike its classes are, and its token maps."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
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

TOKEN_MAPS = 6
_MAPS_A_FIGURE = 3  # so that they can be read on a phone


class Curve(NamedTuple):
    title: str
    percent: bool  # whether it shows shares
    metrics: dict[str, str]  # each with its name in the legend
    caption: str


_LOSS = "The training loss, and its terms after weighting."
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
        "How alike the classes' texts are after the projector. TEDS lowers it.",
    ),
    Curve("Learning rate", False, {"lr": "rate"}, "The base rate, before any layer decay."),
)


class Chart(NamedTuple):
    title: str
    picture: str
    caption: str = ""  # what it shows, unless the page says so above it


def curves(folder: Path) -> list[Chart]:
    if not (folder / METRICS).is_file():
        return []
    columns: dict[str, tuple[list[int], list[float]]] = defaultdict(lambda: ([], []))
    for row in read_metrics(folder):
        for name, value in row.items():
            if value is not None:
                columns[name][0].append(row["step"])
                columns[name][1].append(value)
    fixed = read_record(folder)["recipe"]["method"].get("threshold")
    if isinstance(fixed, float) and "threshold" not in columns:
        columns["threshold"] = (columns["step"][0], [fixed] * len(columns["step"][0]))
    # The plain and the edited loss are already inside the unlabelled one.
    terms = [name for name in columns if name.startswith("loss_") and name[5:] not in ("plain", "edited")]
    losses = {"loss": "total"} | {name: name[5:] for name in terms if len(terms) > 1}
    charts = []
    for title, percent, names, caption in (Curve("Loss", False, losses, _LOSS), *_CURVES):
        if found := {label: columns[name] for name, label in names.items() if name in columns}:
            heading = f"{title}: {next(iter(found))}" if len(found) == 1 < len(names) else title
            charts.append(Chart(title, figure_uri(curve_figure(heading, found, percent=percent)), caption))
    return charts


def text_vectors(folder: Path) -> Iterator[np.ndarray]:
    """The frozen bank, and what the last checkpoint's projector makes of it, as far as those are kept."""
    with suppress(OSError, SafetensorError, IndexError):
        bank = load_file(folder / "text_bank.safetensors")["rows"]
        yield bank
        with safe_open(sorted(folder.glob("checkpoints/step-*.safetensors"))[-1], "numpy") as file:
            weight, bias = (file.get_tensor(f"learner/guidance.projector.{p}") for p in ("weight", "bias"))
        yield bank @ weight.T + bias


def similarities(folder: Path, classes: Sequence[str], seen: ScoredImages | None) -> list[Chart]:
    titles = "Class texts, as embedded", "Class texts, after the projector"
    panels = dict(zip(titles, text_vectors(folder), strict=False))
    if seen and set(seen.images.labels.tolist()) >= set(range(len(classes))):
        features = np.hstack(seen.features.arrays)
        means = np.stack([features[seen.images.labels == number].mean(0) for number in range(len(classes))])
        panels["Labelled images, centred means"] = means - features.mean(0)
    return [
        Chart(title, figure_uri(similarity_figure({title: rows}, classes))) for title, rows in panels.items()
    ]


def tokens(folder: Path, model: Classifier, seen: ScoredImages) -> list[Chart]:
    """For a few images of different predicted classes, from the pool where there is one."""
    edits = read_record(folder)["recipe"].get("token_edits") or {}
    options = {
        name: edits[key] for name, key in (("share", "mask_share"), ("stage", "stage")) if key in edits
    }
    order = np.lexsort((-seen.probabilities.max(1), seen.images.labels >= 0))
    firsts = np.sort(np.unique(seen.probabilities.argmax(1)[order], return_index=True)[1])
    chosen = list(dict.fromkeys([*order[firsts], *order[:TOKEN_MAPS]]))[:TOKEN_MAPS]
    groups = [chosen[start : start + _MAPS_A_FIGURE] for start in range(0, len(chosen), _MAPS_A_FIGURE)]
    try:
        figures = [token_maps(model, seen.images.subset(group), **options) for group in groups]
    except VlsslError:  # an encoder without a grid of tokens
        return []
    return [Chart("Token maps", figure_uri(figure)) for figure in figures]
