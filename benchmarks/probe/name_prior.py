"""What the similarity of the class names gives as a prior on the class means.

    python -m benchmarks.probe.name_prior SHARED

The prior is tried on plain class means and in the probe, with DINOv2 alone and with both default encoders.
Each set is left out in turn. The weight of the names in the kernel is chosen by the accuracy on the other
sets' unlabelled images, and the gain over no prior is measured on the test images of the set that was left
out. The number in a figure's name is the labels per class.
"""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from benchmarks.probe.tasks import EVERYDAY, SPLITS, FeatureSet, Split, Task, load_pooled
from benchmarks.recording import Recorder, Trial, benchmark_parser
from vlssl.probe.solvers.arrays import unit
from vlssl.probe.solvers.name_prior import NAME_WEIGHT, mixing_matrix, name_kernel
from vlssl.runtime.defaults import PROBE_PROMPT
from vlssl.text.bank import BankSettings, build_bank, centred
from vlssl.text.geometry import cosine_matrix

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
LABEL_COUNTS = (1, 4)
WEIGHTS = (0.4, NAME_WEIGHT)
POOL, TEST = 0, 1  # the last axis of the accuracies


class Prior(NamedTuple):
    names: str  # whose embeddings give the kernel
    weight: float


Learner = Callable[[Task, np.ndarray | None], list[float]]
Accuracies = dict[Prior | None, np.ndarray]  # each is (splits, label counts, pool and test)


def _accuracies(task: Task, on_pool: np.ndarray, on_test: np.ndarray) -> list[float]:
    return [100 * float(np.mean((on_pool == task.truth)[task.labels < 0])), task.accuracy(on_test)]


def class_means(task: Task, kernel: np.ndarray | None) -> list[float]:
    """The nearest class mean, by the cosine of DINOv2's centred features."""
    centre = unit(task.features[1]).mean(0)
    train, test = (unit(unit(features[1]) - centre) for features in (task.features, task.test_features))
    members = task.labels[:, None] == np.arange(task.n_classes)
    means = train.T @ members
    if kernel is not None:
        means = means @ mixing_matrix(kernel, members.sum(0))
    directions = unit(means.T).T
    return _accuracies(task, (train @ directions).argmax(1), (test @ directions).argmax(1))


def probe(task: Task, kernel: np.ndarray | None) -> list[float]:
    solution = task.solve(class_kernel=kernel)
    return _accuracies(task, solution.probabilities.argmax(1), task.predict(solution.head))


def probe_on_dinov2(task: Task, kernel: np.ndarray | None) -> list[float]:
    features, test_features, layout = task.features[1:], task.test_features[1:], task.layout[1:]
    return probe(
        replace(task, features=features, test_features=test_features, layout=layout, names=None), kernel
    )


SIGLIP_PRIORS = [Prior("SigLIP2", weight) for weight in WEIGHTS]
ALL_PRIORS = [
    *SIGLIP_PRIORS,
    *(Prior("MiniLM", weight) for weight in WEIGHTS),
    Prior("shuffled", NAME_WEIGHT),
]
PARTS: dict[str, tuple[Learner, list[Prior]]] = {
    "means": (class_means, ALL_PRIORS),
    "dinov2": (probe_on_dinov2, ALL_PRIORS),
    "default": (probe, SIGLIP_PRIORS),
}


def kernel_of(prior: Prior, data: FeatureSet, seed: int) -> np.ndarray:
    vectors = torch.from_numpy(data.text)
    if prior.names == "MiniLM":
        vectors = build_bank(data.classes, None, BankSettings(MINILM, (PROBE_PROMPT,))).vectors
    if prior.names == "shuffled":
        vectors = vectors[np.random.default_rng(seed).permutation(len(vectors))]
    return name_kernel(cosine_matrix(centred(vectors)), prior.weight)


def measure(part: str, shared: Path, name: str, seeds: range) -> Accuracies:
    learner, priors = PARTS[part]
    data = load_pooled(shared, name)

    def on_split(prior: Prior | None, seed: int) -> list[list[float]]:
        kernel = kernel_of(prior, data, seed) if prior else None
        return [learner(Split(shared, name, seed).task(count, data=data), kernel) for count in LABEL_COUNTS]

    return {prior: np.array([on_split(prior, seed) for seed in seeds]) for prior in [None, *priors]}


def choose(priors: list[Prior], other_sets: list[Accuracies]) -> list[Prior]:
    """For each kind of names, the weight that is best on the unlabelled images of `other_sets`."""
    ranked = sorted(priors, key=lambda prior: np.mean([other[prior][..., POOL] for other in other_sets]))
    return list({prior.names: prior for prior in ranked}.values())


def figures_of(result: Accuracies, chosen: list[Prior]) -> dict[str, np.ndarray]:
    """Each figure's value (splits,) on the test images."""
    figures = {}
    for column, count in enumerate(LABEL_COUNTS):
        without = result[None][:, column, TEST]
        figures[f"no prior, {count}"] = without
        for prior in sorted(chosen):
            figures[f"gain from {prior.names}, {count}"] = result[prior][:, column, TEST] - without
    return figures


def _trials(sets: list[dict[str, np.ndarray]], seeds: range) -> list[Trial]:
    """For each split, the mean of each figure over these sets."""
    return [
        {title: np.mean([figures[title][seed] for figures in sets]) for title in sets[0]} for seed in seeds
    ]


def main() -> None:
    parser = benchmark_parser("probe.name_prior", __doc__)
    parser.add_argument("shared", type=Path, help="the folder that holds features/")
    parser.add_argument("--parts", nargs="+", default=list(PARTS), choices=list(PARTS))
    parser.add_argument("--splits", type=int, default=SPLITS, choices=range(1, SPLITS + 1))
    options = parser.parse_args()
    recorder = Recorder(options)
    seeds = range(options.splits)
    for part in options.parts:
        results = {name: measure(part, options.shared, name, seeds) for name in EVERYDAY}
        every_set = []
        for name, result in results.items():
            chosen = choose(PARTS[part][1], [results[other] for other in results if other != name])
            every_set.append(figures_of(result, chosen))
            recorder.record(
                f"{part}: {name}", _trials(every_set[-1:], seeds), seeds=seeds, weights=dict(chosen)
            )
        recorder.record(f"{part}: mean of the sets", _trials(every_set, seeds), seeds=seeds)


if __name__ == "__main__":
    main()
