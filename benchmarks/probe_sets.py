"""The tasks that the probe's benchmarks share, read from a folder of features.

The folder holds SET.npz (paths, siglip2, dinov2, classes, text) and SET.splits.json for each set.
"""

import argparse
import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch

from vlssl.models.probe_head import ProbeHead
from vlssl.probe.solver import Solution, solve

SETS = ["food101", "cifar20", "eurosat", "steel", "birds", "cars", "shop"]
RESULTS = Path(__file__).parent / "results"


@dataclass(frozen=True)
class Task:
    """Shuffled training images with their hidden classes, and other images to score on."""

    features: list[np.ndarray]
    labels: np.ndarray
    hidden: np.ndarray
    n_classes: int
    text: list[np.ndarray | None]
    test_features: np.ndarray
    test_labels: np.ndarray
    seed: int

    def solve(self) -> Solution:
        return solve(self.features, self.labels, self.n_classes, self.text, seed=self.seed)

    def probabilities(self, head: ProbeHead) -> np.ndarray:
        return head(torch.from_numpy(self.test_features)).softmax(1).numpy()

    def accuracy(self, head: ProbeHead) -> float:
        return 100 * float(np.mean(self.probabilities(head).argmax(1) == self.test_labels))

    def keep(self, rows: np.ndarray) -> "Task":
        features = [x[rows] for x in self.features]
        return replace(self, features=features, labels=self.labels[rows], hidden=self.hidden[rows])

    def labelled(self, rows: np.ndarray) -> "Task":
        labels = np.full(len(self.hidden), -1)
        labels[rows] = self.hidden[rows]
        return replace(self, labels=labels)

    def first(self, count: int) -> np.ndarray:
        """`count` random images of each class."""
        return np.concatenate([np.flatnonzero(self.hidden == c)[:count] for c in range(self.n_classes)])


def tasks(args: argparse.Namespace, name: str, shots: int, *, long_tail: bool = False) -> Iterator[Task]:
    """The five splits of a set. With --develop, a fifth of the training images stands in for the test set."""
    data = dict(np.load(args.features / f"{name}.npz"))
    splits = json.loads((args.features / f"{name}.splits.json").read_text())
    paths, classes = data["paths"], list(data["classes"])
    truth = np.array([classes.index(path.split("/")[1]) for path in paths])
    train = np.char.startswith(paths, "train/")
    for seed in range(5):
        rng = np.random.default_rng(seed)
        given = np.isin(paths, splits["labelled"][str(shots)][seed] if shots else [])
        pool, test = train & ~given, ~train
        if args.develop:
            test = pool & (rng.random(len(paths)) < 0.2)
        if long_tail:
            pool &= np.isin(np.arange(len(paths)), splits["long_tail_pool"][str(shots)][seed])
        rows = rng.permutation(np.flatnonzero((pool | given) & ~test))
        features = [data["siglip2"], data["dinov2"]]
        yield Task(
            [x[rows] for x in features],
            np.where(given, truth, -1)[rows],
            truth[rows],
            len(classes),
            [data["text"], None],
            np.hstack(features)[test],
            truth[test],
            seed,
        )


def main(name: str, description: str | None, parts: dict[str, Callable]) -> None:
    """Run `part(args, set)`, which gives one row of named figures a split, and print and save the tables."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("features", type=Path, help="the folder of features")
    parser.add_argument("--sets", nargs="+", default=SETS)
    parser.add_argument("--parts", nargs="+", default=list(parts), choices=list(parts))
    parser.add_argument("--develop", action="store_true", help="score on held-out training images")
    args = parser.parse_args()
    results: dict[str, dict[str, list[float]]] = {}
    print("| | " + " | ".join(args.sets) + " | mean |")
    for part in args.parts:
        rows = {each: list(parts[part](args, each)) for each in args.sets}
        for figure in rows[args.sets[0]][0]:
            values = {each: [round(float(row[figure]), 4) for row in rows[each]] for each in args.sets}
            results[figure] = values
            table = np.array(list(values.values()))
            digits = 1 if table.max() > 10 else 3
            cells = " | ".join(f"{value:.{digits}f}" for value in table.mean(1))
            spread = f"{table.mean():.{digits}f} ± {table.mean(0).std(ddof=1):.{digits}f}"
            print(f"| {figure} | {cells} | {spread} |", flush=True)
    if not args.develop and args.sets == SETS and args.parts == list(parts):
        lines = ",\n".join(f"  {json.dumps(key)}: {json.dumps(value)}" for key, value in results.items())
        (RESULTS / f"{name}.json").write_text(f'{{"format": 1, "splits": {{\n{lines}\n}}}}\n')
