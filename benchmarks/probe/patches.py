"""The accuracy of `fit --fast` on small objects, with and without patches, beside peers on the same patches.

The real sets are scored on their test images, and the made tasks on their unlabelled images. --sets may also
name any other folder SHARED/data/SET/{train,test}/CLASS/.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
from sklearn.metrics import average_precision_score, balanced_accuracy_score, f1_score

import vlssl
from benchmarks.probe import patch_peers, patch_sets
from benchmarks.probe.patch_sets import LABELS, MADE, MULTI_LABEL, SMALL_OBJECTS, PatchSet
from benchmarks.probe.tasks import embed
from benchmarks.recording import Recorder, benchmark_parser
from vlssl.data.collection import ImageSet
from vlssl.data.stores import Files
from vlssl.features.extractor import FeatureExtractor
from vlssl.features.spec import ImageFeatures
from vlssl.inference.classifier import Classifier
from vlssl.models.heads import apply_to_features
from vlssl.models.probe_head import ProbeHead
from vlssl.probe.solvers import single_label
from vlssl.probe.solvers.arrays import UNLABELLED
from vlssl.probe.solvers.single_label import Solution
from vlssl.probe.solvers.with_patches import single_label_with_patches

SEEDS = range(5)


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
    def scored(self) -> np.ndarray:
        if self.data.is_train.all():
            return self.rows[~self.is_labelled]
        return np.flatnonzero(~self.data.is_train)

    @property
    def problem(self) -> tuple:
        """The whole-image solver's first arguments."""
        arrays = self.features.arrays
        return arrays, self.labels, len(self.data.classes), [self.data.names, *[None] * (len(arrays) - 1)]

    @cached_property
    def whole(self) -> Solution:
        return single_label.solve(*self.problem, layout=self.features.layout, seed=self.seed)

    def with_patches(self) -> Solution:
        """What the solver makes of all the features."""
        arrays, patches = self.features.arrays, self.features.patches
        assert patches is not None
        return single_label_with_patches(self.whole, arrays, patches, self.labels, seed=self.seed)

    def without_details(self) -> "Draw":
        features = self.data.features
        plain = replace(features, arrays=features.arrays[:2], layout=features.layout[:2])
        return replace(self, data=replace(self.data, features=plain))

    def balanced(self, predictions: np.ndarray) -> float:
        return 100 * balanced_accuracy_score(self.data.truth[self.scored], predictions)

    def score(self, head: ProbeHead) -> float:
        return self.balanced(predict(head, self.data.features.subset(self.scored)))

    def files(self, rows: np.ndarray) -> list[Path]:
        return [self.data.files[row] for row in rows]

    def fit(self, *, multi_label: bool = False, patches: bool | None = None) -> Classifier:
        """Through the public function, from the files."""
        classes, labelled = np.array(self.data.classes), self.rows[self.is_labelled]
        names = [classes[marks].tolist() for marks in self.data.present[labelled]]
        labels = names if multi_label else [name for (name,) in names]
        return vlssl.fit(
            list(zip(self.files(labelled), labels, strict=True)),
            unlabelled=self.files(self.rows[~self.is_labelled]),
            classes=self.data.classes,
            multi_label=multi_label,
            patches=patches,
            fast=True,
            seed=self.seed,
        )


def predict(head: ProbeHead, features: ImageFeatures) -> np.ndarray:
    return apply_to_features(head, features.inputs if head.patches else features.arrays).argmax(1)


def _probabilities(model: Classifier, classes: list[str], files: list[Path]) -> np.ndarray:
    features = embed(FeatureExtractor.for_model(model, fast=True), files)
    probabilities = model.score_features(ImageSet.of(Files(files)), features).probabilities
    return probabilities[:, [model.classes.index(name) for name in classes]]


def _moved_recalls(title: str, draw: Draw, predictions: np.ndarray) -> dict[str, float]:
    """From the predictions for the moved cracked images, and then for the moved sound ones."""
    return {
        f"{title}, moved {name}": 100 * float(np.mean(of_class == draw.data.classes.index(name)))
        for name, of_class in zip(("crack", "ok"), np.split(predictions, 2), strict=True)
    }


def _peers(draw: Draw, moved: list[Path]) -> dict[str, np.ndarray]:
    """Each peer's predictions for the scored images, and then for the `moved` ones."""
    known, scored = draw.features.subset(draw.is_labelled), draw.data.features.subset(draw.scored)
    assert known.patches is not None and scored.patches is not None
    queries = scored.patches.followed_by(patch_sets.patches_of(moved)) if moved else scored.patches
    labelled, asked = patch_peers.unit_patches(known.patches), patch_peers.unit_patches(queries)
    labels = draw.labels[draw.is_labelled]
    answers = {"max-pooled regression": patch_peers.max_pooled_regression(labelled, labels, asked)}
    if len(draw.data.classes) == 2:
        (label,) = draw.data.object_classes
        for title, peer in (
            ("nearest good patch", patch_peers.nearest_good_patch),
            ("rough patch classifier", patch_peers.rough_classifier),
        ):
            answers[title] = np.where(peer(labelled, labels == label, asked), label, 1 - label)
    return answers


def single_label_trial(draw: Draw, moved: list[Path]) -> dict[str, float]:
    model, files = draw.fit(), draw.files(draw.scored) + moved
    models = {"fit": model, "fit --no-patches": draw.fit(patches=False)}
    answers = {
        title: _probabilities(each, draw.data.classes, files).argmax(1) for title, each in models.items()
    }
    figures = {"uses patches": float("patches" in model.info)}
    for title, predictions in (answers | _peers(draw, moved)).items():
        of_scored, of_moved = np.split(predictions, [len(draw.scored)])
        figures[title] = draw.balanced(of_scored)
        if moved:
            figures |= _moved_recalls(title, draw, of_moved)
    return figures


def multi_label_trial(draw: Draw) -> dict[str, float]:
    figures = {"labelled images": float(draw.is_labelled.sum())}
    classes, truth = draw.data.classes, draw.data.present[draw.scored]
    for title, patches in (("fit", None), ("fit --no-patches", False)):
        model = draw.fit(multi_label=True, patches=patches)
        probabilities = _probabilities(model, classes, draw.files(draw.scored))
        assert model.thresholds
        chosen = probabilities >= [model.thresholds[model.classes.index(name)] for name in classes]
        figures[f"{title}, mean average precision"] = 100 * average_precision_score(truth, probabilities)
        figures[f"{title}, F1"] = 100 * f1_score(truth, chosen, average="macro", zero_division=0)
    return figures


def main() -> None:
    parser = benchmark_parser("probe.patches", __doc__)
    parser.add_argument("shared", type=Path, help="the folder that holds data/")
    parser.add_argument("--sets", nargs="+", default=[*SMALL_OBJECTS, *MADE, MULTI_LABEL])
    options = parser.parse_args()
    recorder = Recorder(options)
    for name in options.sets:
        data = patch_sets.load(options.shared, name)
        moved = patch_sets.moved(options.shared) if name == "commutators" else []
        for per_class in LABELS.get(name, [4]):
            draws = [Draw(data, per_class, seed) for seed in SEEDS]
            trials = [
                multi_label_trial(draw) if name == MULTI_LABEL else single_label_trial(draw, moved)
                for draw in draws
            ]
            recorder.record(f"{name}, {per_class} labels", trials, seeds=SEEDS, scored=len(draws[0].scored))


if __name__ == "__main__":
    main()
