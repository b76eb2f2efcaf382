"""Finding a foreign source in the pool, adapting to it, and noticing one among new images.

    python -m benchmarks.probe.shift SHARED --pacs FOLDER

There are 4 labels a class, unless an entry says otherwise. "Without" is the same solver with the search for
sources turned off. Accuracy and confidence on a batch are over all of its images of known classes, whether or
not they were in the pool.

    found         How often a batch in the pool is found.
    false_alarms  How often a source is found in a pool that has one source, and what that costs.
    no_label      The same, where one class has only its name, or is not listed at all.
    gain          Accuracy on the batch and on the test set, confidence, and whether `predict` would warn.
                  With --before, also the accuracy of the solver in a checkout of an earlier commit.
    one_kind      A batch of one class, or of new classes. "Named" is as with --batch.
    new_classes   How often a batch of only new classes is found, and the confidence there.
    labels        Accuracy on the batch as it gets the labels that `suggest` asks for.

The defaults were chosen on `CHOSEN_ON`, and on none of the other sets. FOLDER holds the sample of PACS that
`pacs_sample.py` draws.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.probe.earlier_solver import earlier_probabilities
from benchmarks.probe.shifted_sets import ALTERED, NEW_CLASS, Images, ShiftedSet, load_plain, load_shifted
from benchmarks.probe.tasks import EVERYDAY, KEPT_ASIDE, SPECIALIST, SPLITS, Split, load_pooled
from benchmarks.recording import Recorder, Trial, benchmark_parser
from vlssl.inference.drift import DriftMonitor
from vlssl.models.heads import apply_to_features
from vlssl.probe.solvers.arrays import UNLABELLED
from vlssl.probe.solvers.selection import select_shifted_first
from vlssl.probe.solvers.single_label import Solution, probabilities, solve
from vlssl.probe.solvers.sources import NO_SOURCE, find_sources, members_of

CHOSEN_ON = ["waste", "office", "food21", "food101", "cifar20", "eurosat", "steel", "shop"]
CHOSEN_ON += ["blood_cells", "dermoscopy", "solar_cells"]
WITHOUT_STORED_FEATURES = ["waste", "office", "food21", "commutators", "platelets"]
LABELS_PER_CLASS = 4
BATCH_IMAGES = 45
SMALL_BATCH_IMAGES = 15
FOUND_DRAWS = 10
FIRST_SEED = 100  # the defaults were chosen on draws below this
ROUND = 3  # labels that `suggest` is asked for at a time, all of the batch
ROUNDS = 4


class Folders(NamedTuple):
    shared: Path
    pacs: Path | None
    before: Path | None


class Entry(NamedTuple):
    """One line of the results. `measure` gives a seed's figures."""

    name: str
    measure: Callable[[int], Trial]
    seeds: range = range(FIRST_SEED, FIRST_SEED + SPLITS)


@dataclass(frozen=True)
class Mixture:
    """A set's training images with random labels, and after them some images of a batch."""

    data: ShiftedSet
    features: list[np.ndarray]
    labels: np.ndarray
    truth: np.ndarray
    is_shifted: np.ndarray
    seed: int

    @classmethod
    def draw(cls, data: ShiftedSet, batch: Images, count: int | None, per_class: int, seed: int) -> "Mixture":
        rng = np.random.default_rng(seed)
        added = batch.subset(rng.permutation(len(batch.truth))[:count])
        truth = np.concatenate([data.train.truth, added.truth])
        labels = np.full(len(truth), UNLABELLED)
        for label in range(len(data.classes)):
            labels[rng.permutation(np.flatnonzero(data.train.truth == label))[:per_class]] = label
        features = data.train.features.followed_by(added.features).arrays
        return cls(data, features, labels, truth, np.arange(len(truth)) >= len(data.train.truth), seed)

    @property
    def text(self) -> list[np.ndarray | None]:
        return [self.data.names, None]

    def solve(self, *, seek: bool = True, named: bool = False) -> Solution:
        sources = np.where(self.is_shifted, 0, NO_SOURCE) if named else None
        n_classes = len(self.data.classes)
        return solve(
            self.features,
            self.labels,
            n_classes,
            self.text,
            sources=sources,
            seek_sources=seek,
            seed=self.seed,
        )


def _accuracy(solution: Solution, images: Images) -> float:
    return 100 * float(
        np.mean(probabilities(solution.head, images.features.arrays).argmax(1) == images.truth)
    )


def _confidence(solution: Solution, images: Images) -> float:
    return 100 * float(probabilities(solution.head, images.features.arrays).max(1).mean())


def _known(images: Images) -> Images:
    return images.subset(images.truth != NEW_CLASS)


def _warns(solution: Solution, features: list[np.ndarray]) -> bool:
    """Whether `predict` would say that these images differ."""
    scores = apply_to_features(solution.head.outsider_scores, features).tolist()
    shifted = apply_to_features(solution.head.is_shifted, features).tolist()
    monitor = DriftMonitor()
    for score, is_shifted in zip(scores, shifted, strict=True):
        monitor.add(score, is_shifted)
    return bool(monitor.result().differs)


def _batches(folders: Folders) -> Iterator[tuple[str, Callable[[], ShiftedSet]]]:
    data = folders.shared / "data"
    for name in ("waste", "office"):
        yield name, partial(load_shifted, data / name, "shifted")
    for name in ALTERED:
        yield f"{name}, altered", partial(load_shifted, data / name, "altered")
    for style in ("cartoon", "painting", "sketch") if folders.pacs else ():
        yield f"pacs, {style}", partial(load_shifted, folders.pacs, f"shifted_{style}")


def _found(load: Callable[[], ShiftedSet], count: int | None, per_class: int, seed: int) -> Trial:
    mixture = Mixture.draw(load(), load().shifted, count, per_class, seed)
    sources = find_sources(mixture.features, mixture.labels, mixture.text, seed=seed)
    members = members_of(sources, len(mixture.labels))
    recall = members[mixture.is_shifted].mean()
    return {"found": recall > 0.5, "recall": recall, "others taken": members[~mixture.is_shifted].sum()}


def found(folders: Folders) -> Iterator[Entry]:
    for name, load in _batches(folders):
        cases: list[tuple[int | None, int, int]] = [(BATCH_IMAGES, LABELS_PER_CLASS, FOUND_DRAWS)]
        if name == "waste":
            cases = [(BATCH_IMAGES, LABELS_PER_CLASS, 2 * FOUND_DRAWS), (None, LABELS_PER_CLASS, FOUND_DRAWS)]
            cases += [(BATCH_IMAGES, 1, FOUND_DRAWS), (BATCH_IMAGES, 16, FOUND_DRAWS), (25, 4, FOUND_DRAWS)]
        cases.append((SMALL_BATCH_IMAGES, LABELS_PER_CLASS, FOUND_DRAWS))
        for count, per_class, draws in cases:
            title = f"{name}, {count or 'all'} in the pool, {per_class} a class"
            yield Entry(title, partial(_found, load, count, per_class), range(FIRST_SEED, FIRST_SEED + draws))


def _alarm(title: str, images: Mixture, test: Images) -> Trial:
    """Without an alarm the two solvers are one, so the loss is 0."""
    if not find_sources(images.features, images.labels, images.text, seed=images.seed):
        return {f"alarm, {title}": 0, f"loss, {title}": 0}
    loss = _accuracy(images.solve(seek=False), test) - _accuracy(images.solve(), test)
    return {f"alarm, {title}": 1, f"loss, {title}": loss}


def _false_alarms(folder: Path, load: Callable[[], ShiftedSet], seed: int) -> Trial:
    data = load()
    figures: dict[str, float] = {}
    for per_class in (1, 4) if folder.name in EVERYDAY else (1, 4, 16):
        mixture = Mixture.draw(data, data.test, 0, per_class, seed)
        figures.update(_alarm(f"{per_class} a class", mixture, data.test))
    if folder.name in EVERYDAY:
        shared, split = folder.parents[1], seed % SPLITS
        task = Split(shared, folder.name, split).task(
            4, long_tail=True, data=load_pooled(shared, folder.name)
        )
        tailed = Mixture(data, task.features, task.labels, task.truth, task.truth < 0, seed)
        figures.update(_alarm("long tail", tailed, data.test))
    return figures


def _stored(shared: Path, name: str) -> ShiftedSet:
    data = load_pooled(shared, name)
    images = Images(data.features, data.truth, data.paths)
    test = images.subset(~data.is_train)
    return ShiftedSet(
        data.classes, data.text, images.subset(data.is_train), test, test.subset(test.truth < 0)
    )


def false_alarms(folders: Folders) -> Iterator[Entry]:
    data = folders.shared / "data"
    for name in EVERYDAY + SPECIALIST + KEPT_ASIDE:
        yield Entry(name, partial(_false_alarms, data / name, partial(_stored, folders.shared, name)))
    for folder in [*(data / name for name in WITHOUT_STORED_FEATURES), *filter(None, [folders.pacs])]:
        yield Entry(folder.name, partial(_false_alarms, folder, partial(load_plain, folder)))


def _without_class(images: Images, label: int) -> Images:
    """The same images, for a list of classes that lacks `label`."""
    return replace(
        images, truth=np.where(images.truth == label, NEW_CLASS, images.truth - (images.truth > label))
    )


def _unlisted(data: ShiftedSet, label: int) -> ShiftedSet:
    """The set without this class in its list or its test images. Its other images become `NEW_CLASS`."""
    return ShiftedSet(
        classes=data.classes[:label] + data.classes[label + 1 :],
        names=np.delete(data.names, label, 0),
        train=_without_class(data.train, label),
        test=_known(_without_class(data.test, label)),
        shifted=_without_class(data.shifted, label),
    )


def _no_label(load: Callable[[], ShiftedSet], seed: int) -> Trial:
    data = load()
    label = int(np.random.default_rng(seed).integers(len(data.classes)))
    named = Mixture.draw(data, data.test, 0, LABELS_PER_CLASS, seed)
    named.labels[named.labels == label] = UNLABELLED
    others = _unlisted(data, label)
    unlisted = Mixture.draw(others, others.test, 0, LABELS_PER_CLASS, seed)
    return {**_alarm("only a name", named, data.test), **_alarm("not listed", unlisted, others.test)}


def no_label(folders: Folders) -> Iterator[Entry]:
    for name in ("eurosat", "steel", "birds", "cars"):
        yield Entry(name, partial(_no_label, partial(_stored, folders.shared, name)))
    data = folders.shared / "data"
    for folder in [data / "waste", data / "office", *filter(None, [folders.pacs])]:
        yield Entry(folder.name, partial(_no_label, partial(load_plain, folder)))


def _gain(load: Callable[[], ShiftedSet], count: int | None, before: Path | None, seed: int) -> Trial:
    data = load()
    mixture = Mixture.draw(data, data.shifted, count, LABELS_PER_CLASS, seed)
    known = _known(data.shifted)
    adapted = mixture.solve()
    plain = mixture.solve(seek=False) if adapted.sources else adapted
    by_name = (
        known.features.arrays[0] @ (data.names / np.linalg.norm(data.names, axis=1)[:, None]).T
    ).argmax(1)
    figures = {"found": bool(adapted.sources), "batch, names alone": 100 * np.mean(by_name == known.truth)}
    for suffix, solution in ((", without", plain), ("", adapted)):
        figures[f"batch{suffix}"] = _accuracy(solution, known)
        figures[f"confidence{suffix}"] = _confidence(solution, known)
        figures[f"test{suffix}"] = _accuracy(solution, data.test)
    if before:
        problem = mixture.features, mixture.labels, len(data.classes), mixture.text
        queries = [known.features.arrays, data.test.features.arrays]
        of_batch, of_test = earlier_probabilities(before, problem, seed, queries)
        figures["batch, before"] = 100 * np.mean(of_batch.argmax(1) == known.truth)
        figures["confidence, before"] = 100 * of_batch.max(1).mean()
        figures["test, before"] = 100 * np.mean(of_test.argmax(1) == data.test.truth)
    if len(known.truth) < len(data.shifted.truth):
        figures["batch with its new classes"] = _accuracy(adapted, data.shifted)
        figures["confidence with its new classes"] = _confidence(adapted, data.shifted)
    if count:
        unaware = Mixture.draw(data, data.shifted, 0, LABELS_PER_CLASS, seed).solve(seek=False)
        rows = np.random.default_rng(seed).permutation(len(data.shifted.truth))[:count]
        figures["warns of the batch, if not in the pool"] = _warns(
            unaware, data.shifted.subset(rows).features.arrays
        )
        figures["warns of a few of its images"] = _warns(
            unaware, data.shifted.subset(rows[:SMALL_BATCH_IMAGES]).features.arrays
        )
        figures["warns of the test set"] = _warns(unaware, data.test.features.arrays)
    return figures


def gain(folders: Folders) -> Iterator[Entry]:
    for name, load in _batches(folders):
        draws = FOUND_DRAWS if name == "waste" else SPLITS
        for count in (BATCH_IMAGES, None) if name == "waste" else (BATCH_IMAGES,):
            title = f"{name}, {count or 'all'} in the pool"
            yield Entry(
                title, partial(_gain, load, count, folders.before), range(FIRST_SEED, FIRST_SEED + draws)
            )


def _one_kind(load: Callable[[], ShiftedSet], folder_names: list[str], seed: int) -> Trial:
    data = load()
    batch = data.shifted.subset(np.isin(data.shifted.folders, folder_names))
    mixture = Mixture.draw(data, batch, None, LABELS_PER_CLASS, seed)
    default = mixture.solve()
    plain = mixture.solve(seek=False) if default.sources else default
    figures = {}
    for suffix, solution in ((", without", plain), ("", default), (", named", mixture.solve(named=True))):
        answers = probabilities(solution.head, batch.features.arrays).argmax(1)
        figures[f"in the largest class{suffix}"] = 100 * np.bincount(answers).max() / len(answers)
        figures[f"right{suffix}"] = _accuracy(solution, batch)
        figures[f"confidence{suffix}"] = _confidence(solution, batch)
    return figures


def one_kind(folders: Folders) -> Iterator[Entry]:
    loaders = dict(_batches(folders))
    cases = [("waste", ["plastic"]), ("waste", ["food", "textile", "vegetation"]), ("office", ["mug"])]
    cases += [("pacs, sketch", ["dog"]), ("pacs, cartoon", ["horse"]), ("pacs, sketch", ["dog", "house"])]
    for name, classes in cases:
        if name in loaders:
            measure = partial(_one_kind, loaders[name], classes)
            yield Entry(f"{name}: {', '.join(classes)}", measure, range(FIRST_SEED, FIRST_SEED + 3))


def _new_classes(load: Callable[[], ShiftedSet], seed: int) -> Trial:
    """If the batch has no new class, two random classes are taken from the list and the training images."""
    data, rng = load(), np.random.default_rng(seed)
    if (data.shifted.truth != NEW_CLASS).all():
        for _ in range(2):
            data = _unlisted(data, int(rng.integers(len(data.classes))))
    data = replace(data, train=_known(data.train))
    batch = data.shifted.subset(data.shifted.truth == NEW_CLASS)
    mixture = Mixture.draw(data, batch, None, LABELS_PER_CLASS, seed)
    default = mixture.solve()
    plain = mixture.solve(seek=False) if default.sources else default
    figures = {"found": np.mean(default.source_numbers[mixture.is_shifted] != NO_SOURCE) > 0.5}
    for suffix, solution in ((", without", plain), ("", default)):
        answers = solution.probabilities[mixture.is_shifted].argmax(1)
        figures[f"classes given{suffix}"] = len(np.unique(answers))
        figures[f"confidence{suffix}"] = _confidence(solution, batch)
    return figures


def new_classes(folders: Folders) -> Iterator[Entry]:
    for name, load in _batches(folders):
        if "altered" not in name:
            yield Entry(name, partial(_new_classes, load))


def _with_labels(load: Callable[[], ShiftedSet], seed: int) -> Trial:
    """Scored on the images of the batch that are not in the pool, so that no label is among them."""
    known = _known(load().shifted)
    in_pool = np.random.default_rng(seed).random(len(known.truth)) < 0.55
    mixture = Mixture.draw(load(), known.subset(in_pool), None, LABELS_PER_CLASS, seed)
    figures = {}
    for labelled in range(0, ROUND * ROUNDS + 1, ROUND):
        solution = mixture.solve()
        figures[f"{labelled} labels"] = _accuracy(solution, known.subset(~in_pool))
        figures[f"{labelled} labels, found"] = bool(solution.sources)
        picks = select_shifted_first(
            mixture.features, mixture.labels, solution.probabilities, 2 * ROUND, mixture.is_shifted, seed=seed
        )[:ROUND]
        mixture.labels[picks] = mixture.truth[picks]
    return figures


def labels(folders: Folders) -> Iterator[Entry]:
    loaders = dict(_batches(folders))
    for name in ("waste", "steel, altered"):
        yield Entry(name, partial(_with_labels, loaders[name]), range(FIRST_SEED, FIRST_SEED + 3))


PARTS = {part.__name__: part for part in (found, gain, one_kind, new_classes, labels, false_alarms, no_label)}


def main() -> None:
    parser = benchmark_parser("probe.shift", __doc__)
    parser.add_argument("shared", type=Path, help="the folder that holds data/ and features/")
    parser.add_argument("--pacs", type=Path, help="the folder of the sample of PACS")
    parser.add_argument("--before", type=Path, help="a checkout of an earlier commit")
    parser.add_argument("--skip", nargs="+", default=[], help="data sets to leave out")
    parser.add_argument("--parts", nargs="+", default=list(PARTS), choices=list(PARTS))
    options = parser.parse_args()
    recorder = Recorder(options)
    for part in options.parts:
        for name, measure, seeds in PARTS[part](Folders(options.shared, options.pacs, options.before)):
            data_set = name.replace(":", ",").split(",")[0]
            if data_set in options.skip:
                continue
            trials = [measure(seed) for seed in seeds]
            recorder.record(f"{part}: {name}", trials, seeds=seeds, left_out=data_set not in CHOSEN_ON)


if __name__ == "__main__":
    main()
