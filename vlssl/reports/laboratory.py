"""The report's laboratory: which pseudo-labels were wrong, where they went, and what became of them."""

from collections import Counter
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from vlssl.data.collection import UNLABELLED, ImageSet
from vlssl.data.corruptions import OUTSIDE
from vlssl.objective.teachers import NEIGHBOURS
from vlssl.probe.solvers.arrays import unit
from vlssl.reports.figures import cosines, name_axes
from vlssl.reports.findings import PAIRS, SHOWN, Card
from vlssl.reports.history import Chart, text_vectors
from vlssl.reports.matrix import NAMED_CLASSES, short
from vlssl.reports.pictures import figure_uri, thumbnail
from vlssl.runtime.console import warn
from vlssl.runtime.errors import VlsslError
from vlssl.storage.run_folder import read_record
from vlssl.training.label_history import HISTORY, History, read_history

USED = 0.5  # the weight from which a pseudo-label counts as used
_OF_A_KIND = 3  # pictures of one confusion, before the next has its turn
_TURNS_A_CELL = 20  # periods are merged until a class has about this many in each
QUANTITY, QUALITY = "Quantity: share of the pool used", "Quality: share of those that is right"
WRONG_WEIGHT, NAME_COSINES = "Share of the wrong weight", "Cosine of the class names"
_CAPTIONS = {
    QUANTITY: "The weight given to each pseudo-label, as a share of all turns in a stretch of the run.",
    QUALITY: "The share of that weight whose pseudo-label matches the hidden label.",
    WRONG_WEIGHT: "How the weight of all wrong pseudo-labels divides among the pairs of classes.",
    NAME_COSINES: "How alike the text model finds the same pairs. Darker is more alike.",
}


class Flow(NamedTuple):
    truth: str
    label: str
    share: float  # of all the wrong weight
    rank: int | None  # of the label's name, by nearness to the true one


class Flows(NamedTuple):
    """The confusions that occurred, one entry each and in order of `truth`. A full matrix could be huge."""

    truth: np.ndarray
    label: np.ndarray
    weight: np.ndarray


def last_turns(history: History) -> tuple[np.ndarray, np.ndarray]:
    """Each image's last turn and the one before, either of which may be none."""
    order = np.argsort(np.pad(history.turns["step"], ((0, 1), (0, 0))), axis=0)[-2:]
    before, last = np.take_along_axis(np.vstack([history.turns, np.zeros_like(history.turns[:1])]), order, 0)
    return last, before


def fates(history: History) -> dict[str, int]:
    """What became of the images that have a class, and were ever used with another.

    One that was seen only once had no chance to change, and is counted apart.
    """
    turns, truth, (last, before) = history.turns, history.truth, last_turns(history)
    erred = ((turns["weight"] >= USED) & (turns["label"] != truth)).any(0) & (truth >= 0)
    wrong, used = last["label"] != truth, last["weight"] >= USED
    again = (before["weight"] >= USED) & (before["label"] == last["label"])
    masks = {"corrected": ~wrong, "dropped": wrong & ~used}
    masks |= {"locked": wrong & used & again, "unsettled": wrong & used & ~again}
    once = before["step"] == 0
    counts = {name: int((erred & ~once & mask).sum()) for name, mask in masks.items()}
    return counts | {"once": int((erred & once).sum())}


def flows(history: History) -> Flows:
    """The weight that each true class gave to each wrong label, over the whole run."""
    turns, classes = history.turns, len(history.classes)
    truth = np.broadcast_to(history.truth, turns.shape)
    wrong = (truth >= 0) & (turns["label"] != truth) & (turns["weight"] > 0)
    pairs, pair_of_turn = np.unique(truth[wrong] * classes + turns["label"][wrong], return_inverse=True)
    return Flows(pairs // classes, pairs % classes, np.bincount(pair_of_turn, turns["weight"][wrong]))


def by_class(history: History, columns: int) -> tuple[np.ndarray, np.ndarray]:
    """Classes × stretches of the run: the share of all turns used for each, and the right share of those."""
    turns, truth = history.turns, history.truth
    stretch = (np.arange(len(turns)) * columns // len(turns))[:, None]
    sums = np.zeros((3, len(history.classes), columns))
    for total, counts in zip(sums, (True, truth != UNLABELLED, turns["label"] == truth), strict=True):
        np.add.at(total, (turns["label"], stretch), turns["weight"] * counts)
    with np.errstate(invalid="ignore"):
        return sums[0] / np.bincount(stretch[:, 0], (turns["step"] > 0).sum(1)), sums[2] / sums[1]


def _map(title: str, values: np.ndarray, names: list[str], steps: int | None, **style: Any) -> Chart:
    """A row a class. The columns are the run's `steps`, or without those the classes again."""
    figure = Figure((4.8, 1.3 + 0.17 * len(names)) if steps else (4.8, 4.2), layout="compressed")
    axes = figure.subplots()
    axes.set_title(title, loc="left", fontsize=10)
    axes.set_facecolor("0.85")
    if steps:
        style |= {"extent": (0, steps, len(names) - 0.5, -0.5), "aspect": "auto"}
    image = axes.imshow(values, interpolation="none", **style)
    if steps:
        axes.set_yticks(range(len(names)), map(short, names), parse_math=False, fontsize=8)
        axes.set(xlabel="step", ylabel="pseudo-label")
        axes.locator_params("x", nbins=5, integer=True)
    else:
        name_axes(axes, names)
        axes.set(xlabel="pseudo-label", ylabel="true class")
    figure.colorbar(image, format=PercentFormatter(1) if "vmin" in style else None)
    return Chart(title, figure_uri(figure), _CAPTIONS[title])


def _over_time(history: History, shown: np.ndarray) -> list[Chart]:
    fitting = int(np.count_nonzero(history.turns["step"])) // (_TURNS_A_CELL * len(history.classes))
    quantity, quality = by_class(history, min(len(history.turns), max(4, fitting)))
    names, steps = [history.classes[c] for c in shown], history.steps
    most = max(np.nanmax(quantity), 0.01)
    charts = [_map(QUANTITY, quantity[shown], names, steps, cmap="Blues", vmin=0, vmax=most)]
    if (history.truth != UNLABELLED).any():
        charts.append(_map(QUALITY, quality[shown], names, steps, cmap="RdYlBu", vmin=0, vmax=1))
    return charts


def _name_ranks(found: Flows, bank: np.ndarray) -> np.ndarray:
    """For each confusion, the place of the label's name among those nearest to the true one, from 1."""
    names, ranks = unit(bank), np.zeros(len(found.truth), int)
    classes, starts, counts = np.unique(found.truth, return_index=True, return_counts=True)
    for true, start, length in zip(classes, starts, counts, strict=True):
        nearness = names @ names[true]
        nearness[true] = -np.inf
        of_class = slice(start, start + length)
        ranks[of_class] = 1 + np.searchsorted(np.sort(-nearness), -nearness[found.label[of_class]])
    return ranks


def errors(found: Flows, classes: list[str], shown: np.ndarray, bank: np.ndarray | None) -> dict[str, Any]:
    """`shown` holds the numbers of the classes in the charts, in rising order."""
    shares = found.weight / found.weight.sum()
    names = [classes[c] for c in shown]
    itself = np.eye(len(shown), dtype=bool)
    matrix = np.where(itself, np.nan, 0.0)
    charted = np.isin(found.truth, shown) & np.isin(found.label, shown)
    rows, columns = np.searchsorted(shown, [found.truth[charted], found.label[charted]])
    matrix[rows, columns] = shares[charted]
    charts = [_map(WRONG_WEIGHT, matrix, names, None, cmap="Reds", vmin=0)]
    ranks = near = None
    if bank is not None:
        alike = np.where(itself, np.nan, cosines(bank[shown]))
        charts.append(_map(NAME_COSINES, alike, names, None, cmap="Purples"))
        ranks = _name_ranks(found, bank)
        if nearest := min(NEIGHBOURS, len(classes) - 2):
            near = nearest, shares[ranks <= nearest].sum(), nearest / (len(classes) - 1)
    listed = [
        Flow(classes[found.truth[i]], classes[found.label[i]], shares[i], None if ranks is None else ranks[i])
        for i in np.argsort(-shares, kind="stable")[:PAIRS]
    ]
    return {"maps": charts, "near": near, "flows": listed}


def surest_mistakes(last: np.ndarray, truth: np.ndarray) -> list[int]:
    """Those that were used come first. The confusions take turns, so that one cannot fill the page."""
    wrong = np.flatnonzero((truth != UNLABELLED) & (last["step"] > 0) & (last["label"] != truth))
    unused = last["weight"] < USED
    wrong = wrong[np.lexsort((-last["confidence"][wrong], unused[wrong]))]
    seen_of_kind: Counter[tuple[int, int]] = Counter()
    rounds = {}
    for image in wrong.tolist():
        confusion = truth[image], last["label"][image]
        rounds[image] = seen_of_kind[confusion] // _OF_A_KIND
        seen_of_kind[confusion] += 1
    return sorted(rounds, key=lambda image: (unused[image], rounds[image]))


def confidently_wrong(history: History, images: ImageSet) -> list[Card]:
    """By their last turn."""
    last, truth = last_turns(history)[0], history.truth
    places, cards = {images.digest(index): index for index in range(len(images))}, []
    at_hand = [image for image in surest_mistakes(last, truth) if history.digests[image] in places]
    for image in at_hand[:SHOWN]:
        index, turn = places[history.digests[image]], last[image]
        true = "in no class" if truth[image] == OUTSIDE else history.classes[truth[image]]
        caption = f"Taken for {history.classes[turn['label']]} {turn['confidence']:.0%}\nTruly {true}"
        cards.append(Card(images.name(index), caption, thumbnail(images, index)))
    return cards


def laboratory(folder: Path, pool: ImageSet | None) -> dict[str, Any] | None:
    """What laboratory.html shows, if the run kept a history."""
    if not (folder / HISTORY).exists():
        return None
    try:
        history = read_history(folder / HISTORY)
    except VlsslError as error:
        warn(f"The report leaves out the pseudo-labels. {error}")
        return None
    turns, truth, last = history.turns, history.truth, last_turns(history)[0]
    if not (seen := last["step"] > 0).any():
        return None
    found, used, classes = flows(history), turns["weight"] >= USED, len(history.classes)
    totals = np.bincount(turns["label"].ravel(), turns["weight"].ravel(), classes)
    wrong = np.bincount(found.truth, found.weight, classes) + np.bincount(found.label, found.weight, classes)
    shown = np.sort(np.lexsort((-totals, -wrong))[:NAMED_CLASSES])
    recipe = read_record(folder)["recipe"]
    bank = next(text_vectors(folder), None)
    return {
        "images": int(seen.sum()),
        "unlabelled": history.unlabelled,
        "turns": np.count_nonzero(turns["step"]) / seen.sum(),
        "known": int((truth >= 0).sum()),
        "used": int(used.any(0).sum()),
        "changed": int((used & (turns["label"] != last["label"])).any(0).sum()),
        "outsiders": int((truth == OUTSIDE).sum()),
        "outsiders_used": int((last["weight"][truth == OUTSIDE] >= USED).sum()),
        "left_out": classes - len(shown),
        "over_time": _over_time(history, shown),
        "errors": errors(found, history.classes, shown, bank) if found.weight.any() else None,
        "shuffled": recipe.get("text", {}).get("shuffle"),
        "frozen": bool(recipe.get("teacher")),
        "fates": fates(history),
        "wrong": confidently_wrong(history, pool) if pool else [],
    }
