"""How well the probe estimates a rare class's share, and how many images it gives that class.

    python -m benchmarks.probe.prior SHARED

In commutators the rare class is the cracks. In each other set, a draw picks one class, thins it to between
3 and 12% of the images, and merges all the others into a second class. Neither then has a name. The features
are the stored ones, or else those of --fast. An entry is named by its set and labels per class, and every
share is in percent.
"""

from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks.probe import patch_sets
from benchmarks.probe.patches import Draw, predict
from benchmarks.probe.peers import PEERS
from benchmarks.probe.tasks import FeatureSet, Split, Task, embed, embed_names, load_pooled
from benchmarks.recording import Recorder, benchmark_parser
from vlssl.features.encoder_choice import EncoderChoice
from vlssl.models.heads import apply_to_features
from vlssl.models.probe_head import OUTSIDER_THRESHOLD
from vlssl.probe.solvers.arrays import take
from vlssl.probe.solvers.single_label import Solution
from vlssl.runtime.defaults import PROBE_ENCODERS

WITH_PATCHES = "commutators_with_patches"  # the other entries are of the whole-image model
STORED = ["cifar20", "eurosat", "blood_cells"]
LABEL_COUNTS = {WITH_PATCHES: [6], "commutators": [1, 6, 16]} | {
    name: [6] for name in (*STORED, "office", "waste")
}
PEERS_WITHOUT_NAMES = ["logistic regression", "label spreading"]
DRAWS = 8
RARE_SHARES = (0.03, 0.12)
MAX_COMMON = 600  # training images of the merged class
MIN_HIDDEN = 6  # images of the rare class that stay unlabelled
RARE = 0  # the class's number, which is also that of the cracks


def load_fast(shared: Path, name: str) -> FeatureSet:
    folder = shared / "data" / name
    files = sorted([*folder.glob("train/*/*"), *folder.glob("test/*/*")])
    classes = sorted({file.parent.name for file in files})
    extractor = EncoderChoice(PROBE_ENCODERS, details=name == "commutators", fast=True).extractor()
    paths = np.array([file.relative_to(folder).as_posix() for file in files])
    return FeatureSet(folder, paths, classes, embed(extractor, files), embed_names(classes), {"labelled": {}})


def one_against_the_rest(task: Task, per_class: int) -> Task:
    """A task of two classes, from one whose training images are in a random order."""
    rng = np.random.default_rng(task.seed)
    chosen, share = rng.integers(task.n_classes), rng.uniform(*RARE_SHARES)
    common = np.flatnonzero(task.truth != chosen)[:MAX_COMMON]
    n_rare = max(round(len(common) * share / (1 - share)), per_class + MIN_HIDDEN)
    rare = np.flatnonzero(task.truth == chosen)[:n_rare]
    test_common = rng.permutation(np.flatnonzero(task.test_labels != chosen))
    odds = len(rare) / len(common)  # which the test images keep
    test_rare = np.flatnonzero(task.test_labels == chosen)[: round(len(test_common) * odds)]
    test_rows = np.r_[test_rare, test_common[: round(len(test_rare) / odds)]]
    binary = replace(
        task,
        truth=(task.truth != chosen).astype(int),
        n_classes=2,
        names=None,
        test_features=take(task.test_features, test_rows),
        test_labels=(task.test_labels[test_rows] != chosen).astype(int),
    )
    return binary.with_labels_at(np.r_[rare[:per_class], common[:per_class]]).subset(
        np.sort(np.r_[rare, common])
    )


def measure(task: Task) -> dict[str, float]:
    solution = task.solve()
    figures = rare_class_figures(solution, task.truth, task.predict(solution.head), task.test_labels)
    flagged = apply_to_features(solution.head.outsider_scores, task.test_features) > OUTSIDER_THRESHOLD
    figures["rare images flagged as outsiders"] = 100 * flagged[task.test_labels == RARE].mean()
    return figures | peer_figures(task)


def peer_figures(task: Task) -> dict[str, float]:
    figures: dict[str, float] = {}
    for peer in PEERS_WITHOUT_NAMES if task.names is None else PEERS:
        figures |= task.scores(peer, PEERS[peer](task))
    return figures


def measure_with_patches(draw: Draw) -> dict[str, float]:
    """The peers cannot use patches, so they get the whole-image features."""
    test_features = draw.data.features.subset(draw.scored)
    task = Task(
        features=draw.features.arrays,
        layout=draw.features.layout,
        labels=draw.labels,
        truth=draw.data.truth[draw.rows],
        n_classes=len(draw.data.classes),
        names=draw.data.names,
        test_features=test_features.arrays,
        test_labels=draw.data.truth[draw.scored],
        seed=draw.seed,
    )
    solution = draw.with_patches()
    predictions = predict(solution.head, test_features)
    return rare_class_figures(solution, task.truth, predictions, task.test_labels) | peer_figures(task)


def rare_class_figures(
    solution: Solution, truth: np.ndarray, predictions: np.ndarray, test_labels: np.ndarray
) -> dict[str, float]:
    """`truth` is of the training images, and `predictions` of the test images."""
    share = np.mean(truth == RARE)
    is_listed, is_rare = predictions == RARE, test_labels == RARE
    figures = {
        "true share": 100 * share,
        "estimated share": 100 * solution.class_prior[RARE],
        "rare test images": is_rare.sum(),
        "listed as rare": is_listed.sum(),
        "recall": 100 * is_listed[is_rare].mean(),
        "precision": 100 * (is_listed & is_rare).sum() / max(is_listed.sum(), 1),
        "accuracy": 100 * np.mean(is_listed == is_rare),
        "accuracy, balanced": 50 * (is_listed[is_rare].mean() + 1 - is_listed[~is_rare].mean()),
    }
    if solution.prior.ranges is not None:
        low, high = solution.prior.ranges[RARE]
        figures |= {"range holds": low <= share <= high, "range low": 100 * low, "range high": 100 * high}
    if solution.held_out:
        low, high = 100 * np.array(solution.held_out.interval)
        figures |= {"interval holds": low <= figures["accuracy"] <= high, "interval width": high - low}
    return figures


def trials(shared: Path, name: str, per_class: int) -> list[dict[str, float]]:
    if name == WITH_PATCHES:
        with_patches = patch_sets.load(shared, "commutators")
        return [measure_with_patches(Draw(with_patches, per_class, seed)) for seed in range(DRAWS)]
    data = load_pooled(shared, name) if name in STORED else load_fast(shared, name)
    tasks = [Split(shared, name, seed).task(per_class, data=data) for seed in range(DRAWS)]
    if name != "commutators":
        tasks = [one_against_the_rest(task, per_class) for task in tasks]
    return [measure(task) for task in tasks]


def main() -> None:
    parser = benchmark_parser("probe.prior", __doc__)
    parser.add_argument("shared", type=Path, help="the folder that holds data/")
    parser.add_argument("--sets", nargs="+", default=list(LABEL_COUNTS), choices=list(LABEL_COUNTS))
    options = parser.parse_args()
    recorder = Recorder(options)
    for name in options.sets:
        for count in LABEL_COUNTS[name]:
            recorder.record(f"{name}, {count}", trials(options.shared, name, count), seeds=range(DRAWS))


if __name__ == "__main__":
    main()
