"""`fit --small`: one small encoder at a small size, taught by the probe, and what that costs on this data."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from vlssl.commands.fit.speed import images_per_second
from vlssl.commands.fit.verdict import cross_validated
from vlssl.data.collection import Data
from vlssl.evaluation.estimate import Estimate
from vlssl.evaluation.scores import scores
from vlssl.evaluation.summary import FitSummary
from vlssl.features.changed_files import unreadable_now, without
from vlssl.inference.classifier import Classifier
from vlssl.models.deferred import deferred
from vlssl.models.encoders import Encoder, load_encoder
from vlssl.models.encoders.compact import compacted
from vlssl.models.encoders.details import parts_of
from vlssl.probe.cross_validation import folds
from vlssl.probe.distillation import teach
from vlssl.probe.out_of_distribution import OTHER
from vlssl.probe.pipeline import Probe, solver_labels
from vlssl.probe.solver import guess, probabilities
from vlssl.probe.space import Features
from vlssl.runtime import processes
from vlssl.runtime.console import say
from vlssl.runtime.defaults import DEVICE
from vlssl.runtime.errors import SettingError

STUDENT, SIZE = "facebook/dinov2-small", 112
UNSEEN, FEWEST_UNSEEN = 0.2, 10  # the share of the pool on which agreement is measured, and its least size


def small_encoder(
    name: str | None = None, size: int | None = None, device: str = DEVICE, fast: bool = False
) -> Encoder:
    """Like the probe's encoders, it is built only when an image goes through it."""
    origin, side = (str(name), size) if name else (STUDENT, size or SIZE)

    def build() -> Encoder:
        try:
            encoder = compacted(load_encoder(origin, image_size=side))
        except SettingError as error:
            option = "--student-size" if error.setting == "encoder.image_size" else "--student"
            raise SettingError(error.fault, option, error.cure) from error
        if encoder is None:
            fault = f"--small takes a DINOv2 or a ViT from transformers, and {origin} is neither."
            raise SettingError(fault, "--student", "Choose another {}, or leave it out.")
        return encoder

    encoder = deferred(origin, {"compact": side}, build)
    encoder.to(processes.start(device)).fast = fast
    return encoder


def shrink(
    encoder: Encoder,
    features: Sequence[Features],
    data: Data,
    probe: Probe,
    taught: FitSummary,
    stated: np.ndarray | None,
    seed: int,
) -> tuple[Classifier, FitSummary]:
    """The small model, and its summary with the probe's inside. `features` are of train, val and test."""
    train, val, test = features
    labels, solution = solver_labels(data), probe.solution
    head = teach(train, [parts_of(encoder)], probe.probabilities, labels, solution.inside)
    model = Classifier([encoder], head.to(encoder.mean.device), data.classes)

    summary = taught.model_copy(update={"probe": taught, "student": "small", "baseline": None})
    summary.calibrated_on = taught.calibrated_on and "probe"
    summary.val, summary.test = (
        scores(model.probabilities_of(own).argmax(1), images.labels, data.classes) if len(images) else None
        for own, images in ((val, data.val), (test, data.test))
    )
    if taught.estimate:
        summary.estimate = cross_validated(_estimate(encoder, train, labels, probe, stated, seed), data)
    summary.agreement = _agreement(encoder, train, labels, probe, seed)
    timed = data.train.subset(range(min(len(data.train), model.batch_size * processes.count())))
    if len(timed := timed.subset(without(timed, unreadable_now(timed)))):
        summary.images_per_second = images_per_second(model, timed)
        taught.images_per_second = images_per_second(probe.model, timed)
    probe.model.info, model.info = taught.as_json(), summary.as_json()
    return model, summary


def _estimate(
    encoder: Encoder,
    features: Features,
    labels: np.ndarray,
    probe: Probe,
    stated: np.ndarray | None,
    seed: int,
) -> Estimate:
    """On the probe's own folds. Each has a teacher of its own, since the probe has seen every label."""
    solution, predictions = probe.solution, np.zeros(len(labels), int)
    assert solution.estimate
    parts, count = [parts_of(own) for own in probe.model.encoders], len(probe.model.classes)
    for kept, held in folds(np.where(solution.inside, labels, OTHER), seed, solution.groups):
        theirs = [x[kept] for x in probe.features]
        taught = guess(theirs, labels[kept], count, probe.text, parts=parts, shares=stated, seed=seed)
        own = [x[kept] for x in features]
        head = teach(own, [parts_of(encoder)], taught, labels[kept], solution.inside[kept])
        predictions[held] = probabilities(head, [x[held] for x in features]).argmax(1)
    return replace(solution.estimate, predictions=predictions[solution.estimate.indices])


def _agreement(
    encoder: Encoder, features: Features, labels: np.ndarray, probe: Probe, seed: int
) -> float | None:
    """How often it gives the probe's answer, for groups of pool images that it was not taught on."""
    groups, inside = probe.solution.groups, probe.solution.inside
    free = np.random.default_rng(seed).permutation(np.setdiff1d(groups[inside], groups[labels >= 0]))
    unseen = inside & np.isin(groups, free[: int(UNSEEN * len(free))])
    if unseen.sum() < FEWEST_UNSEEN:
        return None
    head = teach(features, [parts_of(encoder)], probe.probabilities, labels, inside & ~unseen)
    answers = probabilities(head, [x[unseen] for x in features]).argmax(1)
    return float(np.mean(answers == probe.probabilities[unseen].argmax(1)))


def announce_cost(summary: FitSummary) -> None:
    """Print what the small model gains and loses beside its probe."""
    assert summary.probe
    if summary.images_per_second and summary.probe.images_per_second:
        say(
            f"Here the small model classifies {summary.images_per_second:.1f} images a second, "
            f"and the probe {summary.probe.images_per_second:.1f}."
        )
    key = next((key for key in ("test", "val", "estimate") if getattr(summary, key)), None)
    if key:
        own, theirs = getattr(summary, key), getattr(summary.probe, key)
        points = 100 * (own.accuracy - theirs.accuracy)
        change = (
            f"{'gains' if points > 0 else 'loses'} {abs(points):.1f} points of" if points else "keeps the"
        )
        images = {"test": "test", "val": "validation", "estimate": "held-out labelled"}[key]
        say(f"Beside the probe, it {change} accuracy on the {own.images:,} {images} images.")
    if summary.agreement is not None and key != "test":
        say(
            f"On pool images that it was not taught on, it differs from the probe for "
            f"{1 - summary.agreement:.0%}. Photos from another day or place may cost more. See --test."
        )
    elif not key:
        say("The images are too few to tell how much accuracy it loses beside the probe. Give --test.")


def announce_size(folder: Path) -> None:
    size = sum(file.stat().st_size for file in folder.rglob("*.safetensors"))
    say(f"To deploy it, copy only {folder}. Its weights take {size / 1e6:.1f} MB.")
