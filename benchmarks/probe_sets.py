"""The tasks that the probe's benchmarks share.

The folder that they are given holds `data/SET/{train,test}/CLASS/` and, under `features/`, SET.npz (paths,
siglip2, dinov2, classes, text) and SET.splits.json. What that lacks is embedded through the cache.
"""

import argparse
import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import numpy as np
from vlssl.features.embed import embed_all
from vlssl.probe.feature_similarity import look_alike
from vlssl.probe.solver import Solution, probabilities, solve

from vlssl.data.collection import ImageSet
from vlssl.data.stores import Files
from vlssl.models.encoders.details import parts_of
from vlssl.probe.pipeline import load_frozen
from vlssl.runtime.defaults import PROBE_DETAILS, PROBE_ENCODERS, PROBE_PROMPT
from vlssl.text.bank import class_texts, embed_texts

EVERYDAY = ["food101", "cifar20", "eurosat", "steel", "birds", "cars", "shop"]
SPECIALIST = ["blood_cells", "dermoscopy", "pcb_defects", "solar_cells"]
ASIDE = ["plankton", "traffic_signs"]  # no default was chosen on these
ASIDE_IMAGES = {"train": 28, "test": 10}  # of every third class, evenly spaced among its files
SPLITS = 5
RESULTS = Path(__file__).parent / "results"


@dataclass(frozen=True)
class Task:
    """Shuffled training images with their hidden classes, and other images to score on."""

    features: list[np.ndarray]
    labels: np.ndarray
    hidden: np.ndarray
    n_classes: int
    text: list[np.ndarray | None]
    test_features: list[np.ndarray]
    test_labels: np.ndarray
    seed: int
    parts: list

    def solve(self, **options) -> Solution:
        task = self.features, self.labels, self.n_classes, self.text
        return solve(*task, parts=self.parts, seed=self.seed, **options)

    def probabilities(self, head) -> np.ndarray:
        return probabilities(head, self.test_features)

    def scores(self, predictions: np.ndarray) -> tuple[float, float]:
        """The plain and the balanced accuracy, in percent."""
        right = predictions == self.test_labels
        recalls = [right[self.test_labels == c].mean() for c in np.unique(self.test_labels)]
        return 100 * float(right.mean()), 100 * float(np.mean(recalls))

    def accuracy(self, head) -> float:
        return self.scores(self.probabilities(head).argmax(1))[0]

    def balanced(self, head) -> float:
        return self.scores(self.probabilities(head).argmax(1))[1]

    def keep(self, rows: np.ndarray) -> "Task":
        features = [x[rows] for x in self.features]
        return replace(self, features=features, labels=self.labels[rows], hidden=self.hidden[rows])

    def labelled(self, rows: np.ndarray) -> "Task":
        labels = np.full(len(self.hidden), -1)
        labels[rows] = self.hidden[rows]
        return replace(self, labels=labels)

    def named(self, names: np.ndarray | None) -> "Task":
        return replace(self, text=[names, *self.text[1:]])

    def without_details(self) -> "Task":
        fields = ("features", "text", "test_features", "parts")
        return replace(self, **{name: getattr(self, name)[: len(PROBE_ENCODERS)] for name in fields})

    def first(self, count: int) -> np.ndarray:
        """`count` random images of each class."""
        return np.concatenate([np.flatnonzero(self.hidden == c)[:count] for c in range(self.n_classes)])


def embedded(folder: Path, paths: np.ndarray, names: list[str]) -> list[np.ndarray]:
    return embed_all(load_frozen(names), ImageSet.of(Files(folder / path for path in paths)))


def _from_images(folder: Path) -> dict:
    classes, paths = sorted(own.name for own in (folder / "train").iterdir())[::3], []
    for side, count in ASIDE_IMAGES.items():
        for name in classes:
            files = sorted(own.name for own in (folder / side / name).iterdir())
            places = np.unique(np.linspace(0, len(files) - 1, count).round().astype(int))
            paths += [f"{side}/{name}/{files[place]}" for place in places]
    siglip2, dinov2 = embedded(folder, np.array(paths), list(PROBE_ENCODERS))
    text = embed_texts(PROBE_ENCODERS[0], class_texts(classes, PROBE_PROMPT, {})).numpy()
    return {"paths": np.array(paths), "classes": classes, "siglip2": siglip2, "dinov2": dinov2, "text": text}


@cache
def load(shared: Path, name: str) -> dict:
    """A set with the `features` and `parts` that `fit` would give it."""
    stored, images = next((shared / "features").rglob(f"{name}.npz"), None), shared / "data" / name
    data = dict(np.load(stored)) if stored else _from_images(images)
    data["splits"] = (
        json.loads(stored.with_suffix(".splits.json").read_text()) if stored else {"labelled": {}}
    )
    features = [data[key].astype(np.float32) for key in ("siglip2", "dinov2")]
    parts, train = [[("pooled", x.shape[1])] for x in features], np.char.startswith(data["paths"], "train/")
    if look_alike([x[train] for x in features], np.random.default_rng(0).permutation(train.sum())):
        features += embedded(images, data["paths"], [PROBE_DETAILS])
        parts.append(parts_of(load_frozen([PROBE_DETAILS])[0]))
    return data | {"features": features, "parts": parts}


def tasks(args: argparse.Namespace, name: str, shots: int, *, long_tail: bool = False) -> Iterator[Task]:
    """The splits of a set. With --develop, 30% of the pool stands in for the test set."""
    data = load(args.shared, name)
    paths, classes, splits = data["paths"], list(data["classes"]), data["splits"]
    truth = np.array([classes.index(path.split("/")[1]) for path in paths])
    train = np.char.startswith(paths, "train/")
    for seed in range(args.splits):
        rng = np.random.default_rng(seed)
        if str(shots) in splits["labelled"]:
            given = np.isin(paths, splits["labelled"][str(shots)][seed])
        else:
            order = np.random.default_rng([seed, shots]).permutation(np.flatnonzero(train))
            given = np.isin(np.arange(len(paths)), [order[truth[order] == c][:shots] for c in set(truth)])
        pool, test = train & ~given, ~train
        if args.develop:
            test = pool & (rng.random(len(paths)) < 0.3)
        if long_tail:
            pool &= np.isin(np.arange(len(paths)), splits["long_tail_pool"][str(shots)][seed])
        rows = rng.permutation(np.flatnonzero((pool | given) & ~test))
        yield Task(
            [x[rows] for x in data["features"]],
            np.where(given, truth, -1)[rows],
            truth[rows],
            len(classes),
            [data["text"].astype(np.float32), *[None] * (len(data["features"]) - 1)],
            [x[test] for x in data["features"]],
            truth[test],
            seed,
            data["parts"],
        )


def each_split(args, name, measure, counts=None, **options):
    """One row a split, of what `measure(task, labels a class)` gives at each count of labels."""
    counts = counts or ([1, 4, 16] if name not in EVERYDAY else [1, 4])
    for own in zip(*(tasks(args, name, k, **options) for k in counts), strict=True):
        yield {key: value for pair in zip(own, counts, strict=True) for key, value in measure(*pair).items()}


def main(name: str, description: str | None, parts: dict[str, Callable], sets: list[str]) -> None:
    """Run `part(args, set)`, which gives one row of named figures a split, and print and save the tables."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("shared", type=Path, help="the folder that holds data/ and features/")
    parser.add_argument("--sets", nargs="+", default=sets)
    parser.add_argument("--parts", nargs="+", default=list(parts), choices=list(parts))
    parser.add_argument("--splits", type=int, default=SPLITS)
    parser.add_argument("--develop", action="store_true", help="score on held-out training images")
    args = parser.parse_args()
    print("| | " + " | ".join(args.sets) + " | mean |")
    for part in args.parts:
        rows = {each: list(parts[part](args, each)) for each in args.sets}
        results = {}
        for figure in dict.fromkeys(key for own in rows.values() for row in own for key in row):
            values = {
                each: [round(float(row[figure]), 4) for row in own]
                for each, own in rows.items()
                if own and figure in own[0]
            }
            results[figure], table = values, np.array(list(values.values()))
            digits = 1 if np.abs(table).max() > 2 else 3
            cells = " | ".join(f"{np.mean(values[s]):.{digits}f}" if s in values else "" for s in args.sets)
            spread = f"{table.mean():.{digits}f} ± {table.mean(0).std(ddof=1):.{digits}f}"
            print(f"| {figure} | {cells} | {spread} |", flush=True)
        if not args.develop and args.splits == SPLITS:
            _save(name, results)


def stored(name: str) -> dict[str, dict[str, list[float]]]:
    """A benchmark's figures so far, by name, then by set, then by split."""
    path = RESULTS / f"{name}.json"
    return json.loads(path.read_text())["splits"] if path.exists() else {}


def _save(name: str, new: dict[str, dict[str, list[float]]]) -> None:
    results = stored(name)
    for figure, values in new.items():
        results[figure] = results.get(figure, {}) | values
    lines = ",\n".join(f"  {json.dumps(key)}: {json.dumps(value)}" for key, value in results.items())
    (RESULTS / f"{name}.json").write_text(f'{{"format": 1, "splits": {{\n{lines}\n}}}}\n')
