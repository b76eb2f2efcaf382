"""The patch model's accuracy, beside the whole-image model and peers on the same `--fast` features.

defaults        Chooses the detectors' settings on the training images of the made tasks and of one real
                set, and measures that choice on the test images of the other. Then the other way round.
small-objects   The two real sets on their test images, and the made tasks on their unlabelled images.
others          Whether trying the patches harms the other sets that look alike, on a sample of each.
multi-label     A made task with several signs in a frame, on its unlabelled images.
"""

import csv
from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from functools import cache, cached_property
from itertools import product
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from sklearn.metrics import average_precision_score, balanced_accuracy_score, f1_score, roc_auc_score

from benchmarks.probe import patch_peers, patch_sets
from benchmarks.probe.patch_sets import MADE, SMALL_OBJECTS, WITH_STORED_FEATURES, PatchSet
from benchmarks.recording import Recorder, Trial, benchmark_parser, by_figure
from vlssl.data.patch_views import PatchLayout
from vlssl.features.spec import ImageFeatures
from vlssl.models.heads import apply_to_features
from vlssl.models.probe_head import ProbeHead
from vlssl.probe.solvers import single_label
from vlssl.probe.solvers.arrays import UNLABELLED
from vlssl.probe.solvers.multi_label import solve_multi_label
from vlssl.probe.solvers.patch_detectors import (
    DEFAULT_SETTINGS,
    DetectorLearner,
    DetectorSettings,
    fit_whitening,
    image_scores,
)
from vlssl.probe.solvers.single_label import Solution
from vlssl.probe.solvers.with_patches import multi_label_with_patches, single_label_with_patches
from vlssl.runtime.defaults import PATCH_RESOLUTION

SEEDS = range(5)
CHOOSING_SEEDS = range(100, 105)
LABELS = {"commutators": [6], "platelets": [4, 16]}  # for each class; any other set gets 4
EMPTY_CLASSES = {"ok", "no platelet", "sound steel", "no sign"}
TOPS = (1, 2, 3)
CANDIDATES = [
    replace(DEFAULT_SETTINGS, top=top, extent_penalty=penalty, pool_rounds=rounds)
    for top, penalty, rounds in product(TOPS, (0, 1, 2), (0, 1))
]
DINOV2_PATCH = 14


@dataclass(frozen=True)
class Draw:
    """One random choice of labels. It is scored on the test images, or on the unlabelled ones without any."""

    data: PatchSet
    per_class: int
    seed: int

    @cached_property
    def rows(self) -> np.ndarray:
        return self.data.draw(self.per_class, self.seed)[0]

    @cached_property
    def is_labelled(self) -> np.ndarray:
        return self.data.draw(self.per_class, self.seed)[1]

    @cached_property
    def features(self) -> ImageFeatures:
        return self.data.features.subset(self.rows)

    @property
    def labels(self) -> np.ndarray:
        return np.where(self.is_labelled, self.data.truth[self.rows], UNLABELLED)

    @property
    def known(self) -> np.ndarray:
        """(training images, classes), true where a labelled image has the class."""
        return self.data.present[self.rows] & self.is_labelled[:, None]

    @property
    def text(self) -> list[np.ndarray | None]:
        return [self.data.names, None, None]

    @property
    def scored(self) -> np.ndarray:
        return (
            self.rows[~self.is_labelled] if self.data.is_train.all() else np.flatnonzero(~self.data.is_train)
        )

    @cached_property
    def whole(self) -> Solution:
        arrays, n_classes = self.features.arrays, len(self.data.classes)
        return single_label.solve(
            arrays, self.labels, n_classes, self.text, layout=self.features.layout, seed=self.seed
        )

    def with_patches(self, settings: DetectorSettings = DEFAULT_SETTINGS) -> Solution:
        """What `fit` makes with no flag."""
        arrays, patches = self.features.arrays, self.features.patches
        assert patches is not None
        return single_label_with_patches(
            self.whole, arrays, patches, self.labels, seed=self.seed, settings=settings
        )

    def balanced(self, predictions: np.ndarray) -> float:
        return 100 * balanced_accuracy_score(self.data.truth[self.scored], predictions)

    def score(self, head: ProbeHead) -> float:
        return self.balanced(predict(head, self.data.features.subset(self.scored)))


def predict(head: ProbeHead, features: ImageFeatures) -> np.ndarray:
    return apply_to_features(head, features.inputs if head.patches else features.arrays).argmax(1)


def object_classes(data: PatchSet) -> list[int]:
    return [number for number, name in enumerate(data.classes) if name not in EMPTY_CLASSES]


def detector_areas(draw: Draw) -> list[float]:
    """For each of `CANDIDATES`, its detectors' mean area under the ROC curve, on the unlabelled images."""
    patches, everything = draw.features.patches, np.arange(len(draw.rows))
    assert patches is not None
    labelled, pool = everything[draw.is_labelled], everything[~draw.is_labelled]
    whitening = fit_whitening(patches, everything, DEFAULT_SETTINGS.shrinkage)
    learner = DetectorLearner(patches, whitening, draw.known, labelled, pool)
    classes = object_classes(draw.data)
    truth = draw.data.present[draw.rows[pool]][:, classes]
    areas = []
    for top in TOPS:
        detectors = [
            learner.learn([everything], each)[:, 0, classes] for each in CANDIDATES if each.top == top
        ]
        scores = image_scores(patches, pool, whitening, torch.cat(detectors, 1), top)
        for of_candidate in np.split(scores, len(detectors), 1):
            areas.append(100 * np.mean(list(map(roc_auc_score, truth.T, of_candidate.T))))
    return areas


def defaults(shared: Path, _: list[str] | None) -> Iterator[tuple[str, list[Trial], dict]]:
    areas = {}
    for name in MADE + SMALL_OBJECTS:
        draws = [
            Draw(patch_sets.load(shared, name), LABELS.get(name, [4])[0], seed) for seed in CHOOSING_SEEDS
        ]
        areas[name] = np.mean([detector_areas(draw) for draw in draws], 0)
        print(name, areas[name].round(1).tolist(), flush=True)
    for name in SMALL_OBJECTS:
        chosen = CANDIDATES[np.mean([area for other, area in areas.items() if other != name], 0).argmax()]
        for per_class in LABELS[name]:
            draws = [Draw(patch_sets.load(shared, name), per_class, seed) for seed in SEEDS]
            trials: list[Trial] = []
            for draw in draws:
                head = draw.with_patches(chosen).head
                trials.append({"balanced": draw.score(head)} | _moved_recall(shared, name, {"fit": head}))
            yield f"{name} left out, {per_class} labels", trials, {"chosen": asdict(chosen)}


@cache
def _moved(shared: Path) -> tuple[ImageFeatures, ImageFeatures]:
    """The cracked test images of `commutators` off their centre, and as many sound ones, as a control."""
    folder = shared / "data/commutators/test"
    cracked, sound = (sorted((folder / name).iterdir()) for name in ("crack", "ok"))
    files = patch_sets.moved(cracked, "cracked") + patch_sets.moved(sound[: len(cracked)], "sound")
    of_cracked, of_sound = patch_sets.features_of(files).split([len(cracked)] * 2)
    return of_cracked, of_sound


def _moved_recall(shared: Path, name: str, heads: dict[str, ProbeHead]) -> dict[str, float]:
    if name != "commutators":
        return {}
    figures = {}
    for title, head in heads.items():
        for label, (kind, features) in enumerate(zip(("cracks", "sound parts"), _moved(shared), strict=True)):
            figures[f"{title}, recall of moved {kind}"] = 100 * float(
                np.mean(predict(head, features) == label)
            )
    return figures


def _peaks_in_boxes(shared: Path, name: str, draw: Draw, head: ProbeHead) -> float:
    """The share of the positive test images whose best patch has its centre in a box. 0 without patches."""
    if head.patches is None:
        return 0
    folder, (label,) = shared / "data" / name, object_classes(draw.data)
    with (folder / "boxes.csv").open() as file:
        boxes = [(folder / row.pop("path"), list(map(float, row.values()))) for row in csv.DictReader(file)]
    hits = []
    for row in draw.scored[draw.data.present[draw.scored, label]]:
        path, codes = draw.data.files[row], draw.data.features.inputs[-1][row : row + 1]
        evidence = head.patches.evidence(torch.from_numpy(codes))[0, :, label].numpy()
        grid = PatchLayout(PATCH_RESOLUTION, DINOV2_PATCH).unpack(evidence, *Image.open(path).size)
        y, x = (np.array(np.unravel_index(grid.argmax(), grid.shape)) + 0.5) / grid.shape
        hits.append(any(x0 <= x <= x1 and y0 <= y <= y1 for of, (x0, y0, x1, y1) in boxes if of == path))
    return 100 * float(np.mean(hits))


def _peers(shared: Path, name: str, draw: Draw) -> dict[str, float]:
    queries = draw.data.features.subset(draw.scored)
    if name == "commutators":
        queries = queries.followed_by(_moved(shared)[0])
    known = draw.features.subset(draw.is_labelled)
    assert known.patches is not None and queries.patches is not None
    labelled, asked = patch_peers.unit_patches(known.patches), patch_peers.unit_patches(queries.patches)
    labels = draw.labels[draw.is_labelled]
    answers = {"max-pooled regression": patch_peers.max_pooled_regression(labelled, labels, asked)}
    if len(draw.data.classes) == 2:
        (label,) = object_classes(draw.data)
        for title, peer in (
            ("nearest good patch", patch_peers.nearest_good_patch),
            ("rough patch classifier", patch_peers.rough_classifier),
        ):
            answers[title] = np.where(peer(labelled, labels == label, asked), label, 1 - label)
    figures = {}
    for title, predictions in answers.items():
        of_scored, of_moved = np.split(predictions, [len(draw.scored)])
        figures[title] = draw.balanced(of_scored)
        if len(of_moved):
            figures[f"{title}, recall of moved cracks"] = 100 * float(np.mean(of_moved == 0))
    return figures


def _both_models(draw: Draw, solution: Solution) -> dict[str, float]:
    return {
        "whole image": draw.score(draw.whole.head),
        "fit": draw.score(solution.head),
        "uses patches": float(solution.head.patches is not None),
    }


def small_objects(shared: Path, sets: list[str] | None) -> Iterator[tuple[str, list[Trial], dict]]:
    for name in sets or SMALL_OBJECTS + MADE:
        for per_class in LABELS.get(name, [4]):
            trials: list[Trial] = []
            for seed in SEEDS:
                draw = Draw(patch_sets.load(shared, name), per_class, seed)
                solution = draw.with_patches()
                trial = _both_models(draw, solution) | _peers(shared, name, draw)
                trial |= _moved_recall(shared, name, {"whole image": draw.whole.head, "fit": solution.head})
                if name in SMALL_OBJECTS:
                    (label,) = object_classes(draw.data)
                    assert solution.held_out
                    trial["best patch in a box"] = _peaks_in_boxes(shared, name, draw, solution.head)
                    trial["estimated share"] = 100 * float(solution.class_prior[label])
                    trial["true share"] = 100 * float(draw.data.present[draw.rows, label].mean())
                    trial["held-out accuracy"] = 100 * solution.held_out.accuracy
                trials.append(trial)
            yield f"{name}, {per_class} labels", trials, {}


def others(shared: Path, sets: list[str] | None) -> Iterator[tuple[str, list[Trial], dict]]:
    for name in sets or WITH_STORED_FEATURES:
        data = patch_sets.load(shared, name)
        draws = [Draw(data, 4, seed) for seed in SEEDS]
        sizes = {"train": int(data.is_train.sum()), "test": int((~data.is_train).sum())}
        yield f"{name}, 4 labels", [_both_models(draw, draw.with_patches()) for draw in draws], sizes


def multi_label(shared: Path, _: list[str] | None) -> Iterator[tuple[str, list[Trial], dict]]:
    data = patch_sets.load(shared, "several_signs")
    trials: list[Trial] = []
    for seed in SEEDS:
        draw = Draw(data, 6, seed)
        arrays, patches, groups = draw.features.arrays, draw.features.patches, np.arange(len(draw.rows))
        assert patches is not None
        # `fit` gives a multi-label model no details.
        whole = solve_multi_label(arrays[:2], draw.known, draw.is_labelled, draw.text[:2], groups, seed=seed)
        both = multi_label_with_patches(whole, arrays[:2], patches, draw.known, draw.is_labelled, seed=seed)
        queries, truth = data.features.subset(draw.scored), data.present[draw.scored]
        trial = {"labelled images": float(draw.is_labelled.sum())}
        for title, solution in (("whole image", whole), ("fit", both)):
            logits = apply_to_features(solution.head, [*queries.arrays[:2], queries.patches])
            chosen = torch.from_numpy(logits).sigmoid().numpy() >= solution.thresholds
            trial[f"{title}, mean average precision"] = 100 * average_precision_score(truth, logits)
            trial[f"{title}, F1"] = 100 * f1_score(truth, chosen, average="macro", zero_division=0)
        trials.append(trial)
    yield "several_signs, at least 6 labels", trials, {}


PARTS = {"small-objects": small_objects, "others": others, "multi-label": multi_label, "defaults": defaults}


def main() -> None:
    parser = benchmark_parser("probe.patches", __doc__)
    parser.add_argument("shared", type=Path, help="the folder that holds data/ and features/")
    parser.add_argument("--parts", nargs="+", default=list(PARTS), choices=list(PARTS))
    parser.add_argument("--sets", nargs="+", help="in place of those of small-objects or others")
    options = parser.parse_args()
    recorder = Recorder(options)
    for part in options.parts:
        for title, trials, facts in PARTS[part](options.shared, options.sets):
            recorder.record(f"{part}: {title}", trials, seeds=SEEDS, **facts)
            print(title, facts)
            for figure, values in by_figure(trials).items():
                print(f"  {figure}: {np.mean(values):.1f} {np.round(values).tolist()}", flush=True)


if __name__ == "__main__":
    main()
