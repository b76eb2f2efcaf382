"""The data sets and splits on which the probe is measured.

The folder SHARED holds the images in `data/SET/{train,test}/CLASS/`. Anywhere under `features/` it may hold
SET.npz (the arrays paths, siglip2, dinov2, classes and text) and SET.splits.json (the labelled paths of
each split, and the long-tailed pools). Features that it lacks are computed through vlssl's cache.
"""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any, Self

import numpy as np

from benchmarks.recording import Recorder, Trial, benchmark_parser, by_figure
from vlssl.data.collection import ImageSet
from vlssl.data.stores import Files
from vlssl.features.encoder_choice import EncoderChoice, look_alike
from vlssl.features.extractor import FeatureExtractor
from vlssl.features.spec import Blocks, ImageFeatures
from vlssl.models.probe_head import ProbeHead
from vlssl.probe.solvers.arrays import UNLABELLED, take
from vlssl.probe.solvers.single_label import Solution, probabilities, solve
from vlssl.runtime.defaults import PROBE_DETAILS, PROBE_ENCODERS, PROBE_PROMPT
from vlssl.text.bank import BankSettings, build_bank

EVERYDAY = ["food101", "cifar20", "eurosat", "steel", "birds", "cars", "shop"]
SPECIALIST = ["blood_cells", "dermoscopy", "pcb_defects", "solar_cells"]
KEPT_ASIDE = ["plankton", "traffic_signs"]  # no default was chosen on these
SPLITS = 5
STORED_ENCODERS = ("siglip2", "dinov2")  # the keys of `PROBE_ENCODERS` in a set's .npz file
DEVELOPMENT_SHARE = 0.3  # of the pool, which stands in for the test set with --develop

# A set without stored features is cut down to every third class, and to this many images of each.
CLASS_STRIDE = 3
SUBSET_IMAGES = {"train": 28, "test": 10}


@dataclass(frozen=True)
class FeatureSet:
    """A data set's images as features.

    Attributes:
        folder: Holds train/ and test/.
        paths: (images,), each as `train/CLASS/FILE` or `test/CLASS/FILE`.
        classes: The names, in the order of `text`.
        features: Of all images.
        text: (classes, width), the first encoder's embeddings of the names.
        splits: The content of SET.splits.json.
    """

    folder: Path
    paths: np.ndarray
    classes: list[str]
    features: ImageFeatures
    text: np.ndarray
    splits: dict[str, Any]

    @property
    def is_train(self) -> np.ndarray:
        return np.char.startswith(self.paths, "train/")

    @property
    def truth(self) -> np.ndarray:
        return np.array([self.classes.index(path.split("/")[1]) for path in self.paths])

    @property
    def files(self) -> list[Path]:
        return [self.folder / path for path in self.paths]

    def embedded_by(self, extractor: FeatureExtractor) -> Self:
        """The same images and splits, with other features."""
        return replace(self, features=embed(extractor, self.files))


@dataclass(frozen=True)
class Task:
    """One split: the training images in a random order, and the test images.

    `labels` is what the solver is told, and `truth` is every training image's class.
    """

    features: list[np.ndarray]
    layout: list[Blocks]
    labels: np.ndarray
    truth: np.ndarray
    n_classes: int
    names: np.ndarray | None  # the first encoder's embeddings of the class names
    test_features: list[np.ndarray]
    test_labels: np.ndarray
    seed: int

    @property
    def text(self) -> list[np.ndarray | None]:
        return [self.names, *[None] * (len(self.features) - 1)]

    def solve(
        self, class_prior: np.ndarray | None = None, class_kernel: np.ndarray | None = None
    ) -> Solution:
        return solve(
            self.features,
            self.labels,
            self.n_classes,
            self.text,
            layout=self.layout,
            class_prior=class_prior,
            class_kernel=class_kernel,
            seed=self.seed,
        )

    def predict(self, head: ProbeHead | None) -> np.ndarray:
        """A head's class for each test image."""
        assert head is not None
        return probabilities(head, self.test_features).argmax(1)

    def accuracy(self, predictions: np.ndarray) -> float:
        return 100 * float(np.mean(predictions == self.test_labels))

    def balanced_accuracy(self, predictions: np.ndarray) -> float:
        recalls = [np.mean(predictions[self.test_labels == c] == c) for c in np.unique(self.test_labels)]
        return 100 * float(np.mean(recalls))

    def scores(self, title: str, predictions: np.ndarray) -> dict[str, float]:
        """Both accuracies in percent, named for a results file."""
        return {title: self.accuracy(predictions), f"{title}, balanced": self.balanced_accuracy(predictions)}

    def subset(self, rows: np.ndarray) -> Self:
        """With only these training images."""
        features = take(self.features, rows)
        return replace(self, features=features, labels=self.labels[rows], truth=self.truth[rows])

    def with_labels_at(self, rows: np.ndarray) -> Self:
        """With only these training images labelled."""
        labels = np.full(len(self.truth), UNLABELLED)
        labels[rows] = self.truth[rows]
        return replace(self, labels=labels)


def embed(extractor: FeatureExtractor, files: Iterable[Path]) -> ImageFeatures:
    return extractor.extract(ImageSet.of(Files(files))).complete()


def embed_names(classes: Sequence[str]) -> np.ndarray:
    """The class names as `fit` embeds them by default."""
    return build_bank(classes, None, BankSettings(PROBE_ENCODERS[0], (PROBE_PROMPT,))).vectors.numpy()


def _embed_subset(folder: Path) -> FeatureSet:
    classes = sorted(path.name for path in (folder / "train").iterdir())[::CLASS_STRIDE]
    paths = []
    for side, count in SUBSET_IMAGES.items():
        for name in classes:
            files = sorted(path.name for path in (folder / side / name).iterdir())
            evenly_spaced = np.unique(np.linspace(0, len(files) - 1, count).round().astype(int))
            paths += [f"{side}/{name}/{files[index]}" for index in evenly_spaced]
    features = embed(EncoderChoice(PROBE_ENCODERS).extractor(), [folder / path for path in paths])
    return FeatureSet(folder, np.array(paths), classes, features, embed_names(classes), {"labelled": {}})


@cache
def load_pooled(shared: Path, name: str) -> FeatureSet:
    """A set with the features of the two default encoders."""
    folder = shared / "data" / name
    file = next((shared / "features").rglob(f"{name}.npz"), None)
    if file is None:
        return _embed_subset(folder)
    stored = np.load(file)
    arrays = [stored[key].astype(np.float32) for key in STORED_ENCODERS]
    return FeatureSet(
        folder=folder,
        paths=stored["paths"],
        classes=stored["classes"].tolist(),
        features=ImageFeatures(arrays, [[("pooled", array.shape[1])] for array in arrays]),
        text=stored["text"].astype(np.float32),
        splits=json.loads(file.with_suffix(".splits.json").read_text()),
    )


@cache
def needs_details(shared: Path, name: str) -> bool:
    """Whether a set's images look so alike that `fit` would add the encoder of details."""
    data = load_pooled(shared, name)
    sample_order = np.random.default_rng(0).permutation(data.is_train.sum())
    return look_alike(data.features.subset(data.is_train).arrays, sample_order)


@cache
def load(shared: Path, name: str) -> FeatureSet:
    """A set with the features that `fit` would give it."""
    data = load_pooled(shared, name)
    if not needs_details(shared, name):
        return data
    pooled = data.features
    details = embed(EncoderChoice([PROBE_DETAILS]).extractor(), data.files)
    features = ImageFeatures(pooled.arrays + details.arrays, pooled.layout + details.layout)
    return replace(data, features=features)


def _labelled_mask(data: FeatureSet, per_class: int, seed: int) -> np.ndarray:
    """The stored choice of labels, or else a random one."""
    if str(per_class) in data.splits["labelled"]:
        return np.isin(data.paths, data.splits["labelled"][str(per_class)][seed])
    order = np.random.default_rng([seed, per_class]).permutation(np.flatnonzero(data.is_train))
    classes = data.truth[order]
    mask = np.zeros(len(data.paths), bool)
    for label in range(len(data.classes)):
        mask[order[classes == label][:per_class]] = True
    return mask


@dataclass(frozen=True)
class Split:
    """One of a set's random splits. With `develop`, part of the pool stands in for the test images."""

    shared: Path
    name: str
    seed: int
    develop: bool = False

    @property
    def data(self) -> FeatureSet:
        return load(self.shared, self.name)

    @property
    def label_counts(self) -> list[int]:
        """The labels per class at which this set is measured."""
        return [1, 4] if self.name in EVERYDAY else [1, 4, 16]

    def task(self, per_class: int, *, long_tail: bool = False, data: FeatureSet | None = None) -> Task:
        """The task with `per_class` labels. `data` may give other features of the same images."""
        data = data or self.data
        rng = np.random.default_rng(self.seed)
        is_labelled = _labelled_mask(data, per_class, self.seed)
        is_pool = data.is_train & ~is_labelled
        is_test = ~data.is_train
        if self.develop:
            is_test = is_pool & (rng.random(len(data.paths)) < DEVELOPMENT_SHARE)
        if long_tail:
            tailed_pool = data.splits["long_tail_pool"][str(per_class)][self.seed]
            is_pool &= np.isin(np.arange(len(data.paths)), tailed_pool)
        rows = rng.permutation(np.flatnonzero((is_pool | is_labelled) & ~is_test))
        truth = data.truth
        return Task(
            features=take(data.features.arrays, rows),
            layout=data.features.layout,
            labels=np.where(is_labelled, truth, UNLABELLED)[rows],
            truth=truth[rows],
            n_classes=len(data.classes),
            names=data.text,
            test_features=take(data.features.arrays, is_test),
            test_labels=truth[is_test],
            seed=self.seed,
        )


# One part of a benchmark gives a split's figures, or none if it does not apply to that set.
Part = Callable[[Split], Trial]


def run_parts(name: str, description: str | None, parts: Mapping[str, Part], sets: list[str]) -> None:
    """The command line of a benchmark over sets and splits. It records each set, and prints tables."""
    parser = benchmark_parser(name, description)
    parser.add_argument("shared", type=Path, help="the folder that holds data/ and features/")
    parser.add_argument("--sets", nargs="+", default=sets)
    parser.add_argument("--parts", nargs="+", default=list(parts), choices=list(parts))
    parser.add_argument("--splits", type=int, default=SPLITS, choices=range(1, SPLITS + 1))
    parser.add_argument("--develop", action="store_true", help="score on held-out training images")
    options = parser.parse_args()
    recorder = Recorder(options)
    seeds = range(options.splits)
    for part in options.parts:
        figures = {}
        for set_name in options.sets:
            trials = [parts[part](Split(options.shared, set_name, seed, options.develop)) for seed in seeds]
            if any(trials):
                entry = f"{part}: {set_name}" + (", on held-out training images" if options.develop else "")
                recorder.record(entry, trials, seeds=seeds, set=set_name, develop=options.develop)
                figures[set_name] = by_figure(trials)
        print("\n".join(_table(figures)))


def _table(figures: dict[str, dict[str, list[float]]]) -> Iterator[str]:
    """Markdown lines with each set's mean, and the mean of the sets with its deviation over the splits."""
    yield f"| | {' | '.join(figures)} | mean |"
    yield "|---" * (len(figures) + 2) + "|"
    for name in dict.fromkeys(name for of_set in figures.values() for name in of_set):
        cells = [f"{np.mean(of_set[name]):.2f}" if name in of_set else "" for of_set in figures.values()]
        rows = [of_set[name] for of_set in figures.values() if name in of_set]
        split_means = [np.mean(of_split) for of_split in zip(*rows, strict=False)]
        spread = f" ± {np.std(split_means, ddof=1):.2f}" if len(split_means) > 1 else ""
        yield f"| {name} | {' | '.join(cells)} | {np.mean(split_means):.2f}{spread} |"
