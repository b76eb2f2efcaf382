"""The speed that `fit --max-loss` gains over a release's `predict`, and the test accuracy that it costs.

    python -m benchmarks.fit.max_loss SHARED WORK RELEASE
    python -m benchmarks.fit.max_loss SHARED WORK --seeds 1 2

Each split is a real `vlssl.fit`, with 4 labels per class and without the patch model, which the release
lacks. In its cache, the float32 features of the probe's encoders stand in for their int8 ones too. The small
encoder's features are real.

With RELEASE, a checkout of the release, the saved model then classifies every test image from its file, with
no cache and no stand-in, in turn with the release's `predict`. The speed-up is the ratio of their CPU times.
With --timed-images it classifies only so many, and the others keep the answers that the stand-ins gave.
"""

import argparse
import os
import shutil
import statistics
from contextlib import ExitStack, redirect_stdout
from functools import cache
from io import StringIO
from pathlib import Path
from unittest.mock import patch

import numpy as np

import vlssl
from benchmarks.commands import VLSSL, cost_of
from benchmarks.fit.inputs import fill_cache, write_real_folder
from benchmarks.fit.predicting import Predict, predicting
from benchmarks.probe.tasks import EVERYDAY, SPECIALIST, embed, load, load_pooled, needs_details
from benchmarks.recording import ROOT, Recorder, benchmark_parser, read_entries
from vlssl.commands.fit.small import small_extractor
from vlssl.evaluation.fast_model import FastModel
from vlssl.features.encoder_choice import EncoderChoice
from vlssl.features.extractor import FeatureExtractor
from vlssl.inference.classifier import Classifier
from vlssl.options.fit import FitOptions
from vlssl.runtime.defaults import PROBE_ENCODERS

LABELS_PER_CLASS = 4
ROUNDS = 3  # in each of which the model classifies a part of the test images
RELEASE_IMAGES = 4  # that the release classifies in each round


def release_model(options: argparse.Namespace, has_details: bool) -> Path:
    """Fitted by the release on two images, since only its speed matters."""
    flag = "--details" if has_details else "--no-details"
    folder = options.work / f"release{flag}"
    if not folder.exists():
        photos = options.work / "two photos"
        for number, source in enumerate(sorted((options.shared / "data/birds/train").iterdir())[:2]):
            (photos / str(number)).mkdir(parents=True, exist_ok=True)
            shutil.copy(min(source.iterdir()), photos / str(number))
        with patch.dict(os.environ, PYTHONPATH=str(options.release), PYTHONSAFEPATH="1"):
            cost_of(*VLSSL, "fit", photos, "-o", folder, flag)
    return folder


@cache
def extractors(has_details: bool) -> tuple[FeatureExtractor, FeatureExtractor]:
    """The probe's, in float32 and in cheap arithmetic."""
    exact = EncoderChoice(PROBE_ENCODERS, details=has_details).extractor()
    return exact, FeatureExtractor.of(exact.encoders, fast=True)


def fit_on_stand_ins(options: argparse.Namespace, name: str, seed: int) -> Classifier:
    """It has a cache of its own, so that no other command takes the stand-ins for real."""
    data, has_details = load(options.shared, name), needs_details(options.shared, name)
    small, photos = small_extractor(FitOptions()), options.work / "photos"
    features = [(small.specs[0], embed(small, data.files).arrays[0])]
    for extractor in extractors(has_details):
        features += zip(extractor.specs, data.features.arrays, strict=True)
    with (
        patch.dict(os.environ, VLSSL_CACHE=str(options.work / "cache")),
        patch("vlssl.commands.fit.small.images_per_second", return_value=None),
        redirect_stdout(StringIO()),
    ):
        shutil.rmtree(photos, ignore_errors=True)
        write_real_folder(load_pooled(options.shared, name), photos, LABELS_PER_CLASS, seed)
        for spec, rows in features:
            fill_cache(spec, data.files, rows)
        return vlssl.fit(photos, max_loss=options.max_loss, details=has_details, patches=False, seed=seed)


def figures_of_fit(model: Classifier) -> dict[str, float]:
    """What `fit` itself found, on the stand-ins."""
    fast, test = FastModel.model_validate(model.info["fast"]), model.info["test"]
    of_probe = model.info.get("probe", model.info)["test"]
    reaching = 1 - np.cumsum([0, *(stage.share for stage in fast.stages[:-1])])
    return {
        "probe": 100 * of_probe["accuracy"],
        "expected loss": fast.expected_loss,
        "loss on the stand-ins": 100 * (of_probe["accuracy"] - test["accuracy"]),
        "balanced loss on the stand-ins": 100 * (of_probe["balanced_accuracy"] - test["balanced_accuracy"]),
        "estimated speed-up": 1 / np.sum(reaching / [stage.estimated_speed_up for stage in fast.stages]),
    }


def paired(model: Path, release: Predict, files: list[Path]) -> tuple[int, dict[str, float]]:
    """How many of the `files` the model gets right, and both speeds."""
    parts = [files[number::ROUNDS] for number in range(ROUNDS)]
    seconds, release_seconds, right = 0.0, 0.0, 0
    with predicting(ROOT, model) as predict:
        for part in parts:
            release_seconds += release(part[:RELEASE_IMAGES])[0]
            part_seconds, labels = predict(part)
            seconds += part_seconds
            right += sum(label == file.parent.name for label, file in zip(labels, part, strict=True))
    speed, release_speed = len(files) / seconds, ROUNDS * RELEASE_IMAGES / release_seconds
    speeds = {"images a CPU second": speed, "the release's": release_speed, "speed-up": speed / release_speed}
    return right, speeds


def figures_of_files(
    options: argparse.Namespace, model: Classifier, release: Predict, stand_in_loss: float
) -> dict[str, float]:
    """The speeds, and the loss once the timed images have their real answers."""
    files = sorted(options.work.glob("photos/test/*/*"))
    assert len(files) == model.info["test"]["images"], "fit left out some test images"
    timed = [files[row] for row in np.random.default_rng(0).permutation(len(files))[: options.timed_images]]
    with patch.dict(os.environ, VLSSL_CACHE=str(options.work / "cache")):
        answers = zip(model.predict(timed), timed, strict=True)
        right_on_stand_ins = sum(answer.label == file.parent.name for answer, file in answers)
    model.save(options.work / "model")
    right, speeds = paired(options.work / "model", release, timed)
    loss = stand_in_loss + 100 * (right_on_stand_ins - right) / len(files)
    return speeds | {"loss": loss, "timed images": len(timed)}


def measure_set(options: argparse.Namespace, name: str, release: Predict | None, recorder: Recorder) -> None:
    trials, chosen = [], []
    for seed in options.seeds:
        model = fit_on_stand_ins(options, name, seed)
        figures = figures_of_fit(model)
        fast = FastModel.model_validate(model.info["fast"])
        chosen.append(fast.sentences()[0])
        test_images = model.info["test"]["images"]
        if release:
            figures |= figures_of_files(options, model, release, figures["loss on the stand-ins"])
        trials.append(figures | {f"alone: {each.describe()}": each.expected_loss for each in fast.candidates})
    recorder.record(title(options, name), trials, seeds=options.seeds, chosen=chosen, test_images=test_images)


def title(options: argparse.Namespace, name: str) -> str:
    return f"{name}, within {options.max_loss:g}, {'paired' if options.release else 'on the stand-ins'}"


def print_means(options: argparse.Namespace) -> None:
    entries = read_entries(options.output)
    titles = [title(options, name) for name in EVERYDAY + SPECIALIST]
    done = [entries[each]["figures"] for each in titles if each in entries]
    speed, loss = ("speed-up", "loss") if options.release else ("estimated speed-up", "loss on the stand-ins")
    speed_up = statistics.geometric_mean(value for each in done for value in each[speed]["values"])
    mean_loss = statistics.mean(each[loss]["mean"] for each in done)
    print(f"Over {len(done)} sets: {speed} {speed_up:.2f}, {loss} {mean_loss:.2f}.")


def main() -> None:
    parser = benchmark_parser("fit.max_loss", __doc__)
    parser.add_argument("shared", type=Path, help="the folder that holds data/ and features/")
    parser.add_argument("work", type=Path, help="a folder for models and copies of images")
    parser.add_argument("release", type=Path, nargs="?", help="a checkout of the release")
    parser.add_argument("--sets", nargs="+", default=EVERYDAY + SPECIALIST)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0], choices=range(5))
    parser.add_argument("--timed-images", type=int, help="of a set's test images; all by default")
    parser.add_argument("--max-loss", type=float, default=1.0)
    options = parser.parse_args()
    recorder = Recorder(options)
    for has_details in (False, True):
        names = [name for name in options.sets if needs_details(options.shared, name) == has_details]
        with ExitStack() as stack:
            release = None
            if names and options.release:
                release = stack.enter_context(
                    predicting(options.release, release_model(options, has_details))
                )
            for name in names:
                measure_set(options, name, release, recorder)
    print_means(options)


if __name__ == "__main__":
    main()
