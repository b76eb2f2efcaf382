"""The report's laboratory: which pseudo-labels were wrong, where they went, and what became of them.

A *turn* is one time that a pool image was given a pseudo-label. `History.turns` is a table (periods,
images) with at most one turn in each entry: its step, label, confidence and weight, and the student's own
prediction. Step 0 means no turn.
"""

from collections import Counter
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from vlssl.data.collection import UNLABELLED, ImageSet
from vlssl.data.conversion import WITHOUT_SCALE, Conversion
from vlssl.data.corruptions import OUTSIDE
from vlssl.evaluation.severity import nearness_ranks
from vlssl.objective.teachers import NEIGHBOURS
from vlssl.reports.figures import cosines, name_axes
from vlssl.reports.findings import GALLERY_SIZE, PAIRS_SHOWN, GalleryItem
from vlssl.reports.history import Chart, text_vectors
from vlssl.reports.laboratory_student import student_answers
from vlssl.reports.matrix import NAMED_CLASSES, short
from vlssl.reports.pictures import figure_uri, thumbnail
from vlssl.runtime.console import warn
from vlssl.runtime.errors import VlsslError
from vlssl.storage.run_folder import read_record
from vlssl.training.label_history import HISTORY, USED, History, read_history

_IMAGES_PER_CONFUSION = 3  # how many images of one confusion are shown before those of the next
_TURNS_PER_CELL = 20  # periods are merged into columns until a class has about this many turns in each
_MIN_COLUMNS = 4
# The titles of the charts.
QUANTITY = "Quantity: share of the pool used"
QUALITY = "Quality: share of those that is right"
WRONG_WEIGHT = "Share of the wrong weight"
NAME_COSINES = "Cosine of the class names"
_CAPTIONS = {
    QUANTITY: "The weight given to each pseudo-label, as a share of the images drawn in a part of the run.",
    QUALITY: "The share of that weight whose pseudo-label matches the hidden label.",
    WRONG_WEIGHT: "How the weight of all wrong pseudo-labels divides among the pairs of classes.",
    NAME_COSINES: "How alike the text model finds the same pairs. Darker is more alike.",
}


class Flow(NamedTuple):
    """One confusion: images of the class `truth` that were given the pseudo-label `label`."""

    truth: str
    label: str
    share: float  # of all the wrong weight
    rank: float | None  # of the label's name, by nearness to the true one


class Flows(NamedTuple):
    """The confusions that occurred, one entry each and in order of `truth`. A full matrix could be huge."""

    truth: np.ndarray
    label: np.ndarray
    weight: np.ndarray


def last_turns(history: History) -> tuple[np.ndarray, np.ndarray]:
    """Each image's last turn (images,), and the one before it. Either may be no turn."""
    no_turn = np.zeros_like(history.turns[:1])  # so that a history of one period has two rows too
    turns = np.vstack([history.turns, no_turn])
    latest_two = np.argsort(turns["step"], axis=0)[-2:]
    previous, last = np.take_along_axis(turns, latest_two, 0)
    return last, previous


def fates(history: History) -> dict[str, int]:
    """What became of the images with a known class that were ever trained towards a wrong one.

    Returns:
        How many ended with the right label ("corrected"), with an unused wrong one ("dropped"), with
        the same wrong one used twice running ("locked"), or with another wrong one ("unsettled"). An image
        with only one turn had no chance to change, and is counted apart ("once").
    """
    turns, truth = history.turns, history.truth
    last, previous = last_turns(history)
    was_misled = ((turns["weight"] >= USED) & (turns["label"] != truth)).any(0) & (truth >= 0)
    had_one_turn = previous["step"] == 0
    ends_wrong = last["label"] != truth
    ends_used = last["weight"] >= USED
    is_repeated = (previous["weight"] >= USED) & (previous["label"] == last["label"])
    endings = {
        "corrected": ~ends_wrong,
        "dropped": ends_wrong & ~ends_used,
        "locked": ends_wrong & ends_used & is_repeated,
        "unsettled": ends_wrong & ends_used & ~is_repeated,
    }
    counts = {name: int((was_misled & ~had_one_turn & mask).sum()) for name, mask in endings.items()}
    return counts | {"once": int((was_misled & had_one_turn).sum())}


def flows(history: History) -> Flows:
    """The weight that each true class gave to each wrong label, over the whole run."""
    turns = history.turns
    n_classes = len(history.classes)
    truth = np.broadcast_to(history.truth, turns.shape)
    is_wrong = (truth >= 0) & (turns["label"] != truth) & (turns["weight"] > 0)
    pair_numbers = truth[is_wrong] * n_classes + turns["label"][is_wrong]
    pairs, pair_of_turn = np.unique(pair_numbers, return_inverse=True)
    weights = np.bincount(pair_of_turn, turns["weight"][is_wrong])
    return Flows(truth=pairs // n_classes, label=pairs % n_classes, weight=weights)


def by_class(history: History, columns: int) -> tuple[np.ndarray, np.ndarray]:
    """The quantity and the quality of each class's pseudo-labels, in `columns` equal stretches of the run.

    Returns:
        Two arrays (classes, columns). The quantity is the weight given to the class, as a share of all turns.
        The quality is the right share of that weight, among images whose truth is known, or else NaN.
    """
    turns, truth = history.turns, history.truth
    column_of_period = np.arange(len(turns)) * columns // len(turns)

    def total_weight(is_counted: np.ndarray | bool) -> np.ndarray:
        totals = np.zeros((len(history.classes), columns))
        np.add.at(totals, (turns["label"], column_of_period[:, None]), turns["weight"] * is_counted)
        return totals

    turns_per_column = np.bincount(column_of_period, (turns["step"] > 0).sum(1))
    with np.errstate(invalid="ignore"):
        quantity = total_weight(True) / turns_per_column
        quality = total_weight(turns["label"] == truth) / total_weight(truth != UNLABELLED)
    return quantity, quality


def _heat_map(title: str, values: np.ndarray, size: tuple[float, float], **style: Any) -> tuple[Figure, Axes]:
    """`values` in colours, and NaN in grey. If `style` has a `vmin`, they are shown in per cent."""
    figure = Figure(size, layout="compressed")
    axes = figure.subplots()
    axes.set_title(title, loc="left", fontsize=10)
    axes.set_facecolor("0.85")
    image = axes.imshow(values, interpolation="none", **style)
    figure.colorbar(image, format=PercentFormatter(1) if "vmin" in style else None)
    return figure, axes


def _chart_over_steps(title: str, values: np.ndarray, names: list[str], steps: int, **style: Any) -> Chart:
    """A heat map of `values` (classes, stretches of the run)."""
    size = (4.8, 1.3 + 0.17 * len(names))
    extent = (0, steps, len(names) - 0.5, -0.5)
    figure, axes = _heat_map(title, values, size, extent=extent, aspect="auto", **style)
    axes.set_yticks(range(len(names)), map(short, names), parse_math=False, fontsize=8)
    axes.set(xlabel="step", ylabel="pseudo-label")
    axes.locator_params("x", nbins=5, integer=True)
    return Chart(title, figure_uri(figure), _CAPTIONS[title])


def _chart_of_pairs(title: str, values: np.ndarray, names: list[str], **style: Any) -> Chart:
    """A heat map of `values` (true classes, pseudo-labels)."""
    figure, axes = _heat_map(title, values, (4.8, 4.2), **style)
    name_axes(axes, names)
    axes.set(xlabel="pseudo-label", ylabel="true class")
    return Chart(title, figure_uri(figure), _CAPTIONS[title])


def _over_time(history: History, shown: np.ndarray) -> list[Chart]:
    """The charts of quantity and quality, for the classes with the numbers `shown`."""
    n_turns = int(np.count_nonzero(history.turns["step"]))
    columns = max(_MIN_COLUMNS, n_turns // (_TURNS_PER_CELL * len(history.classes)))
    quantity, quality = by_class(history, min(columns, len(history.turns)))
    names = [history.classes[number] for number in shown]
    darkest = max(np.nanmax(quantity), 0.01)  # the scale needs a range, even if nothing was used
    steps = history.steps
    charts = [_chart_over_steps(QUANTITY, quantity[shown], names, steps, cmap="Blues", vmin=0, vmax=darkest)]
    if (history.truth != UNLABELLED).any():
        charts.append(_chart_over_steps(QUALITY, quality[shown], names, steps, cmap="RdYlBu", vmin=0, vmax=1))
    return charts


def errors(
    confusions: Flows, classes: list[str], shown: np.ndarray, bank: np.ndarray | None
) -> dict[str, Any]:
    """Where the wrong pseudo-labels went, and whether those classes have names like the true ones.

    Args:
        confusions: The result of `flows`.
        classes: All class names.
        shown: The numbers of the classes in the charts, in rising order.
        bank: The names' embeddings (classes, width), if the run has them.

    Returns:
        The charts ("maps") and the heaviest confusions ("flows"). With a bank, "near" is a number of nearest
        names, the share of the wrong weight that went to those, and the share that chance would give them.
    """
    shares = confusions.weight / confusions.weight.sum()
    names = [classes[number] for number in shown]
    diagonal = np.eye(len(shown), dtype=bool)
    matrix = np.where(diagonal, np.nan, 0.0)
    is_shown = np.isin(confusions.truth, shown) & np.isin(confusions.label, shown)
    rows = np.searchsorted(shown, confusions.truth[is_shown])
    columns = np.searchsorted(shown, confusions.label[is_shown])
    matrix[rows, columns] = shares[is_shown]
    charts = [_chart_of_pairs(WRONG_WEIGHT, matrix, names, cmap="Reds", vmin=0)]

    ranks = near = None
    if bank is not None:
        name_cosines = np.where(diagonal, np.nan, cosines(bank[shown]))
        charts.append(_chart_of_pairs(NAME_COSINES, name_cosines, names, cmap="Purples"))
        ranks = nearness_ranks(confusions.truth, confusions.label, bank)
        n_nearest = min(NEIGHBOURS, len(classes) - 2)  # some other class must be left that is not near
        if n_nearest:
            near = n_nearest, shares[ranks <= n_nearest].sum(), n_nearest / (len(classes) - 1)

    heaviest = []
    for index in np.argsort(-shares, kind="stable")[:PAIRS_SHOWN]:
        rank = None if ranks is None else ranks[index]
        heaviest.append(
            Flow(classes[confusions.truth[index]], classes[confusions.label[index]], shares[index], rank)
        )
    return {"maps": charts, "near": near, "flows": heaviest}


def surest_mistakes(last: np.ndarray, truth: np.ndarray) -> list[int]:
    """The images whose `last` turn was wrong: those that were used first, and the most confident first.

    A few of each confusion come before more of any, so that one confusion cannot fill the page.
    """
    wrong = np.flatnonzero((truth != UNLABELLED) & (last["step"] > 0) & (last["label"] != truth))
    is_unused = last["weight"] < USED
    wrong = wrong[np.lexsort((-last["confidence"][wrong], is_unused[wrong]))]
    count_by_confusion: Counter[tuple[int, int]] = Counter()
    round_of_image = {}
    for image in wrong.tolist():
        confusion = truth[image], last["label"][image]
        round_of_image[image] = count_by_confusion[confusion] // _IMAGES_PER_CONFUSION
        count_by_confusion[confusion] += 1
    return sorted(round_of_image, key=lambda image: (is_unused[image], round_of_image[image]))


def confidently_wrong(
    history: History, images: ImageSet, conversion: Conversion = WITHOUT_SCALE
) -> list[GalleryItem]:
    """Thumbnails of the surest mistakes, as far as those are still among `images`."""
    last, _ = last_turns(history)
    truth = history.truth
    index_by_digest = {images.digest(index): index for index in range(len(images))}
    at_hand = [image for image in surest_mistakes(last, truth) if history.digests[image] in index_by_digest]
    cards = []
    for image in at_hand[:GALLERY_SIZE]:
        index = index_by_digest[history.digests[image]]
        turn = last[image]
        true = "in no class" if truth[image] == OUTSIDE else history.classes[truth[image]]
        caption = f"Taken for {history.classes[turn['label']]} {turn['confidence']:.0%}\nTruly {true}"
        cards.append(GalleryItem(images.name(index), caption, thumbnail(images, index, conversion)))
    return cards


def _classes_to_show(history: History, confusions: Flows) -> np.ndarray:
    """The numbers, in rising order, of the classes with the most wrong weight, and then the most weight."""
    turns = history.turns
    n_classes = len(history.classes)
    weight = np.bincount(turns["label"].ravel(), turns["weight"].ravel(), n_classes)
    lost = np.bincount(confusions.truth, confusions.weight, n_classes)
    gained = np.bincount(confusions.label, confusions.weight, n_classes)
    return np.sort(np.lexsort((-weight, -(lost + gained)))[:NAMED_CLASSES])


def laboratory(
    folder: Path, pool: ImageSet | None, conversion: Conversion = WITHOUT_SCALE
) -> dict[str, Any] | None:
    """The variables of the template laboratory.html, or None if the run in `folder` kept no history."""
    if not (folder / HISTORY).exists():
        return None
    try:
        history = read_history(folder / HISTORY)
    except VlsslError as error:
        warn(f"The report leaves out the pseudo-labels. {error}")
        return None
    turns, truth = history.turns, history.truth
    last, _ = last_turns(history)
    had_a_turn = last["step"] > 0
    if not had_a_turn.any():
        return None
    is_used = turns["weight"] >= USED
    confusions = flows(history)
    shown = _classes_to_show(history, confusions)
    recipe = read_record(folder)["recipe"]
    is_frozen = bool(recipe.get("teacher")) or (
        bool(recipe.get("distillation")) and recipe["method"]["name"].startswith("supervised")
    )
    bank = next(text_vectors(folder), None)
    return {
        "images": int(had_a_turn.sum()),
        "unlabelled": history.unlabelled,
        "turns": np.count_nonzero(turns["step"]) / had_a_turn.sum(),
        "known": int((truth >= 0).sum()),
        "used": int(is_used.any(0).sum()),
        "changed": int((is_used & (turns["label"] != last["label"])).any(0).sum()),
        "outsiders": int((truth == OUTSIDE).sum()),
        "outsiders_used": int((last["weight"][truth == OUTSIDE] >= USED).sum()),
        "left_out": len(history.classes) - len(shown),
        "over_time": _over_time(history, shown),
        "errors": errors(confusions, history.classes, shown, bank) if confusions.weight.any() else None,
        "shuffled": recipe.get("text", {}).get("shuffle"),
        "frozen": is_frozen,
        "student": student_answers(history) if is_frozen else None,
        "fates": fates(history),
        "wrong": confidently_wrong(history, pool, conversion) if pool else [],
    }
