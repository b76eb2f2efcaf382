"""The speed that `fit --max-loss` gains over a release's `predict`, and the test accuracy that it costs.

    python -m benchmarks.fit.max_loss SHARED WORK RELEASE --parts costs accuracy
    python -m benchmarks.fit.max_loss SHARED WORK RELEASE --parts paired --sets shop birds dermoscopy

RELEASE is a checkout of the release to compare with. There are 4 labels per class.

- `costs` times each possible stage and the release's `predict` in turn, on the same images.
- `accuracy` chooses a model for each split, scores it on the test images, and computes its speed-up from
  those costs and from the share of the test images that reaches each stage. The small student's features are
  real. The stored float32 features of SigLIP2 and DINOv2 stand in for their int8 ones. The details are in
  int8 for the probe too, except for the sets in --exact-details. For those in --no-details, neither the probe
  nor the release has details, though `fit` would add them.
- `paired` checks both of those. It runs `fit` on the first split, with the same stand-ins in its cache, and
  then the model's real `predict`, in turn with the release's.
"""

import argparse
import os
import shutil
import statistics
import time
from dataclasses import replace
from functools import cache
from pathlib import Path
from unittest.mock import patch

import numpy as np

import vlssl
from benchmarks.commands import VLSSL, cost_of
from benchmarks.fit.inputs import fill_cache, write_real_folder
from benchmarks.fit.predicting import predicting
from benchmarks.probe.tasks import EVERYDAY, SPECIALIST, FeatureSet, Split, embed, load_pooled, needs_details
from benchmarks.recording import ROOT, Recorder, Trial, benchmark_parser, read_entries
from vlssl.commands.fit.small import small_extractor
from vlssl.data.collection import ImageSet
from vlssl.data.stores import Files
from vlssl.features.encoder_choice import EncoderChoice
from vlssl.features.extractor import CacheUse, FeatureExtractor
from vlssl.features.progress import no_progress
from vlssl.features.spec import ImageFeatures
from vlssl.features.timing import operations_per_encoder, relative_cost
from vlssl.options.fit import FitOptions
from vlssl.probe.solvers.cascade import Candidate, answering_stages, choose_cascade
from vlssl.probe.solvers.distillation import (
    answers_and_confidence,
    distil,
    logit_regression,
    out_of_fold_answers,
    pool_folds,
)
from vlssl.probe.solvers.single_label import probabilities
from vlssl.runtime.defaults import PROBE_DETAILS, PROBE_ENCODERS

LABELS_PER_CLASS = 4
SMALL = "small student"
ENCODERS = ("SigLIP2", "DINOv2", "details")
TIMED_SET, TIMED_IMAGES, ROUNDS = "birds", 6, 3
PAIRED_IMAGES = 16  # in each round


def with_details(title: str, has_details: bool) -> str:
    return f"{title} with details" if has_details else title


@cache
def probe_extractor(has_details: bool, fast: bool) -> FeatureExtractor:
    """At the usual image sizes, in either arithmetic."""
    if fast:
        return FeatureExtractor.of(probe_extractor(has_details, False).encoders, fast=True)
    return EncoderChoice(PROBE_ENCODERS, details=has_details).extractor()


@cache
def stage_extractors() -> dict[str, FeatureExtractor]:
    specs = probe_extractor(True, True).specs
    stages = {SMALL: small_extractor(FitOptions())}
    stages |= {name: FeatureExtractor([spec]) for name, spec in zip(ENCODERS, specs, strict=True)}
    return stages | {"probe": FeatureExtractor(specs[:2]), "probe with details": FeatureExtractor(specs)}


@cache
def stage_operations(name: str) -> int:
    return sum(operations_per_encoder(stage_extractors()[name]))


def release_model(options: argparse.Namespace, has_details: bool) -> Path:
    """Fitted by the release on two images, since only its speed matters."""
    folder = options.work / with_details("release", has_details)
    if not folder.exists():
        photos = options.work / "two photos"
        for source in sorted((options.shared / "data" / TIMED_SET / "train").iterdir())[:2]:
            (photos / source.name).mkdir(parents=True, exist_ok=True)
            shutil.copy(min(source.iterdir()), photos / source.name)
        flag = "--details" if has_details else "--no-details"
        with patch.dict(os.environ, PYTHONPATH=str(options.release), PYTHONSAFEPATH="1"):
            cost_of(*VLSSL, "fit", photos, "-o", folder, flag)
    return folder


def costs(options: argparse.Namespace, recorder: Recorder) -> None:
    """CPU seconds for an image."""
    files = load_pooled(options.shared, TIMED_SET).files
    order = np.random.default_rng(0).permutation(len(files))
    trials = []
    with (
        predicting(options.release, release_model(options, False)) as plain,
        predicting(options.release, release_model(options, True)) as detailed,
    ):
        for number in range(ROUNDS + 1):  # the first warms up
            timed = [files[row] for row in order[number :: ROUNDS + 1][: TIMED_IMAGES if number else 2]]
            seconds = {"release": plain(timed)[0], "release with details": detailed(timed)[0]}
            for name, extractor in stage_extractors().items():
                start = time.process_time()
                extractor.extract(ImageSet.of(Files(timed)), progress=no_progress, cache=CacheUse.NONE)
                seconds[name] = time.process_time() - start
            trials.append({name: value / len(timed) for name, value in seconds.items()})
    operations = {name: stage_operations(name) for name in stage_extractors()}
    recorder.record("costs", trials[1:], seeds=[0], operations=operations)


@cache
def _features(
    shared: Path, name: str, has_details: bool, exact_details: bool
) -> tuple[FeatureSet, FeatureSet]:
    data = load_pooled(shared, name)
    student = data.embedded_by(stage_extractors()[SMALL])
    if not has_details:
        return data, student
    details = embed(EncoderChoice([PROBE_DETAILS], fast=not exact_details).extractor(), data.files)
    both = ImageFeatures(data.features.arrays + details.arrays, data.features.layout + details.layout)
    return replace(data, features=both), student


def uses_details(options: argparse.Namespace, name: str) -> bool:
    return name not in options.no_details and needs_details(options.shared, name)


def features_of(options: argparse.Namespace, name: str) -> tuple[FeatureSet, FeatureSet]:
    """The probe's features, and the small student's."""
    return _features(options.shared, name, uses_details(options, name), name in options.exact_details)


def accuracy(split: Split, options: argparse.Namespace, seconds: dict[str, float]) -> tuple[Trial, str]:
    """The figures of one split, and the stages that were chosen."""
    data, student_data = features_of(options, split.name)
    task, small = split.task(LABELS_PER_CLASS, data=data), split.task(LABELS_PER_CLASS, data=student_data)
    has_details = len(task.features) > len(PROBE_ENCODERS)
    solution = task.solve()
    fold_of = pool_folds(task.labels, solution.groups, solution.in_distribution, split.seed)
    judged, on_test = solution.probabilities[fold_of >= 0], probabilities(solution.head, task.test_features)

    students = {SMALL: (small.features, small.layout, small.test_features)}
    for number, name in enumerate(ENCODERS[: len(task.features)]):
        students[name] = [task.features[number]], [task.layout[number]], [task.test_features[number]]
    names = [*students, with_details("probe", has_details)]
    cost = {name: relative_cost(stage_operations(name), is_cheap=True) for name in names}
    taught = solution.probabilities, task.labels, solution.in_distribution
    candidates = [
        Candidate(cost[name], *out_of_fold_answers(features, layout, *taught, fold_of, logit_regression))
        for name, (features, layout, _) in students.items()
    ]
    candidates.append(Candidate(cost[names[-1]], judged.argmax(1), judged.max(1), is_student=False))
    cascade = choose_cascade(candidates, judged, solution.groups[fold_of >= 0], options.max_loss / 100)

    def test_answers(name: str) -> tuple[np.ndarray, np.ndarray]:
        if name not in students:
            return on_test.argmax(1), on_test.max(1)
        features, layout, test_features = students[name]
        return answers_and_confidence(distil(features, layout, *taught, logit_regression), test_features)

    chosen = [names[number] for number in cascade.stages]
    answers, confidences = zip(*map(test_answers, chosen), strict=True)
    stage_of = answering_stages(confidences, cascade.thresholds)
    final, by_probe = np.choose(stage_of, answers), on_test.argmax(1)
    mean_seconds = np.cumsum([seconds[name] for name in chosen])[stage_of].mean()
    figures = {
        "probe": task.accuracy(by_probe),
        "loss": task.accuracy(by_probe) - task.accuracy(final),
        "balanced loss": task.balanced_accuracy(by_probe) - task.balanced_accuracy(final),
        "expected loss": 100 * cascade.loss,
        "disagreement": 100 * (1 - cascade.agreement),
        "answered by the first stage": 100 * np.mean(stage_of == 0),
        "speed-up": seconds[with_details("release", has_details)] / mean_seconds,
    }
    return figures, ", then ".join(chosen)


def measured_costs(options: argparse.Namespace) -> dict[str, float]:
    figures = read_entries(options.output)["costs"]["figures"]
    return {name: figure["median"] for name, figure in figures.items()}


def accuracies(options: argparse.Namespace, recorder: Recorder) -> None:
    seeds, seconds = range(options.splits), measured_costs(options)
    for name in options.sets:
        results = [accuracy(Split(options.shared, name, seed), options, seconds) for seed in seeds]
        trials, stages = zip(*results, strict=True)
        recorder.record(f"{name}, within {options.max_loss:g}", trials, seeds=seeds, stages=stages)

    entries = read_entries(options.output)
    titles = [f"{name}, within {options.max_loss:g}" for name in EVERYDAY + SPECIALIST]
    done = [entries[title]["figures"] for title in titles if title in entries]
    speed_up = statistics.geometric_mean(value for each in done for value in each["speed-up"]["values"])
    loss = statistics.mean(each["loss"]["mean"] for each in done)
    print(f"Over {len(done)} sets: {speed_up:.2f} times as fast, for {loss:.2f} points.")


def _fit_on_stand_ins(options: argparse.Namespace, name: str) -> Path:
    """A real project, from a cache of its own that holds the features of `accuracy`."""
    data, student = features_of(options, name)
    has_details = len(data.features.arrays) > len(PROBE_ENCODERS)
    folder = options.work / name
    with patch.dict(os.environ, VLSSL_CACHE=str(folder / "cache")):
        write_real_folder(load_pooled(options.shared, name), folder / "photos", LABELS_PER_CLASS, 0)
        for fast in (False, True):
            for spec, rows in zip(
                probe_extractor(has_details, fast).specs, data.features.arrays, strict=True
            ):
                fill_cache(spec, data.files, rows)
        fill_cache(stage_extractors()[SMALL].specs[0], data.files, student.features.arrays[0])
        vlssl.fit(
            folder / "photos", output=folder / "project", max_loss=options.max_loss, details=has_details
        )
    return folder / "project"


def paired(options: argparse.Namespace, recorder: Recorder) -> None:
    seconds = measured_costs(options)
    for name in options.sets:
        project = _fit_on_stand_ins(options, name)
        info = vlssl.load(project).info
        has_details = uses_details(options, name)
        files = sorted((options.work / name / "photos" / "test").glob("*/*"))
        files = [files[row] for row in np.random.default_rng(0).permutation(len(files))]
        with (
            predicting(options.release, release_model(options, has_details)) as release,
            predicting(ROOT, project) as fast,
        ):
            others = sorted((options.work / name / "photos" / "train" / "unlabelled").iterdir())
            release(others[:2])
            fast(others[:PAIRED_IMAGES])  # enough to warm up the later stages too
            starts = range(0, len(files), PAIRED_IMAGES)
            release_seconds: list[float] = []
            results = []
            for start in starts:
                batch = files[start : start + PAIRED_IMAGES]
                results.append(fast(batch))
                if len(release_seconds) < ROUNDS:
                    release_seconds.append(release(batch)[0])
        fast_seconds, labels = zip(*results, strict=True)
        is_right = np.concatenate(labels) == [file.parent.name for file in files]
        per_image = sum(release_seconds) / (ROUNDS * PAIRED_IMAGES)
        figures = {
            "speed-up on the paired images": sum(release_seconds) / sum(fast_seconds[:ROUNDS]),
            "speed-up on all test images": per_image * len(files) / sum(fast_seconds),
            "speed-up as computed": _computed_speed_up(info, seconds, has_details),
            "probe": 100 * info["probe"]["test"]["accuracy"],
            "accuracy on the stand-ins": 100 * info["test"]["accuracy"],
            "accuracy in int8": 100 * is_right.mean(),
        }
        recorder.record(f"paired: {name}", [figures], seeds=[0], chosen=info["fast"], test_images=len(files))


def _computed_speed_up(info: dict, seconds: dict[str, float], has_details: bool) -> float:
    """From `costs`, and the share of the held-out pool images that each stage answered."""
    names = {
        (spec.encoder.name, spec.encoder.preprocess.size): name
        for name in (SMALL, *ENCODERS)
        for spec in stage_extractors()[name].specs
    }
    total, reaching = 0.0, 1.0
    for stage in info["fast"]["stages"]:
        alone = names[stage["encoders"][0], stage["image_sizes"][0]]
        total += reaching * seconds[with_details("probe", has_details) if stage["is_probe"] else alone]
        reaching -= stage["share"]
    return seconds[with_details("release", has_details)] / total


PARTS = {"costs": costs, "accuracy": accuracies, "paired": paired}


def main() -> None:
    parser = benchmark_parser("fit.max_loss", __doc__)
    parser.add_argument("shared", type=Path, help="the folder that holds data/ and features/")
    parser.add_argument("work", type=Path, help="a folder for models and copies of images")
    parser.add_argument("release", type=Path, help="a checkout of the release")
    parser.add_argument("--parts", nargs="+", default=["costs", "accuracy"], choices=list(PARTS))
    parser.add_argument("--sets", nargs="+", default=EVERYDAY + SPECIALIST)
    parser.add_argument("--exact-details", nargs="+", default=[], metavar="SET")
    parser.add_argument("--no-details", nargs="+", default=[], metavar="SET")
    parser.add_argument("--splits", type=int, default=3)
    parser.add_argument("--max-loss", type=float, default=1.0)
    options = parser.parse_args()
    recorder = Recorder(options)
    for part in options.parts:
        PARTS[part](options, recorder)


if __name__ == "__main__":
    main()
