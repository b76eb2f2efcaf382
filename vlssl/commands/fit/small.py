"""`fit --small`: distil the probe into one small encoder at a small size, and measure what that costs."""

from dataclasses import replace
from functools import partial

import numpy as np

from vlssl.commands.fit.measurement import cross_validated, head_scores
from vlssl.commands.fit.results import FitResult, SplitFeatures
from vlssl.commands.fit.student import as_option_error, images_per_second
from vlssl.data.conversion import WITHOUT_SCALE, Conversion
from vlssl.evaluation.cross_validation import HeldOutPredictions
from vlssl.features.changed_files import not_among, unreadable_now
from vlssl.features.encoder_choice import load_uncropped
from vlssl.features.extractor import FeatureExtractor
from vlssl.features.spec import ImageFeatures
from vlssl.inference.classifier import Classifier
from vlssl.models.encoders import Encoder
from vlssl.models.encoders.compact import compacted
from vlssl.models.frozen import EncoderSource, FrozenEncoder
from vlssl.options.fit import FitOptions
from vlssl.probe.pipeline import Probe
from vlssl.probe.solvers.distillation import distil
from vlssl.probe.solvers.single_label import probabilities
from vlssl.runtime import processes
from vlssl.runtime.errors import SettingError

DEFAULT_STUDENT = "facebook/dinov2-small"
DEFAULT_SIZE = 112
AGREEMENT_SHARE = 0.2  # of the pool, which is held out to measure agreement with the teacher
MIN_AGREEMENT_IMAGES = 10


def small_extractor(options: FitOptions, conversion: Conversion = WITHOUT_SCALE) -> FeatureExtractor:
    """The student's extractor. Call it early, since it refuses an encoder that cannot be made small."""
    if options.student:
        name, size = str(options.student), options.student_size
    else:
        name, size = DEFAULT_STUDENT, options.student_size or DEFAULT_SIZE
    settings = {"compact": size, "framing": "uncropped"}
    encoder = FrozenEncoder(EncoderSource(name, settings, partial(_compact_encoder, name, size)))
    return FeatureExtractor.of([encoder.to(processes.start(options.device))], conversion, fast=options.fast)


def _compact_encoder(name: str, size: int | None) -> Encoder:
    try:
        encoder = compacted(load_uncropped(name, size))
    except SettingError as error:
        raise as_option_error(error) from error
    if encoder is None:
        fault = f"--small takes a DINOv2 or a ViT from transformers, and {name} is neither."
        raise SettingError(fault, "--student", "Choose another {}, or leave it out.")
    return encoder


def distil_small_model(teacher: FitResult, features: SplitFeatures) -> FitResult:
    """The small model's result, from the probe's and from the student's features."""
    data, probe, solution = teacher.data, teacher.probe, teacher.probe.single_label
    train = features.train
    head = distil(
        train.arrays, train.layout, solution.probabilities, probe.problem.labels, solution.in_distribution
    )
    extractor = features.extractor
    model = Classifier(
        extractor.encoders, head.to(teacher.model.device), data.classes, conversion=extractor.conversion
    )

    summary = teacher.summary.model_copy(
        update={"probe": teacher.summary, "student": "small", "baseline": None}
    )
    summary.calibrated_on = "probe" if teacher.summary.calibrated_on else None
    summary.val = head_scores(head, features.val, data.val, data.classes)
    summary.test = head_scores(head, features.test, data.test, data.classes)
    if teacher.summary.estimate:
        summary.estimate = cross_validated(_cross_validate(probe, train), data.classes)
    summary.agreement = _agreement(probe, train)

    timed = data.train.subset(range(min(len(data.train), model.batch_size * processes.count())))
    timed = timed.subset(not_among(timed, unreadable_now(timed)))
    if len(timed):
        summary.images_per_second = images_per_second(model, timed)
        teacher.summary.images_per_second = images_per_second(teacher.model, timed)
    teacher.model.info = teacher.summary.as_json()
    model.info = summary.as_json()
    return replace(
        teacher,
        model=model,
        summary=summary,
        train=model.score_features(data.train, train),
        extra=model.score_features(teacher.extra.images, features.extra),
    )


def _cross_validate(probe: Probe, features: ImageFeatures) -> HeldOutPredictions:
    """On the probe's folds. Each fold fits a new teacher, since the probe has seen every label."""
    solution, labels = probe.single_label, probe.problem.labels
    assert solution.held_out
    predictions = np.zeros(len(labels), int)
    for train, held_out in solution.folds:
        soft_labels = probe.problem.approximate(train)
        arrays = features.subset(train).arrays
        head = distil(arrays, features.layout, soft_labels, labels[train], solution.in_distribution[train])
        predictions[held_out] = probabilities(head, features.subset(held_out).arrays).argmax(1)
    return replace(solution.held_out, predictions=predictions[solution.held_out.indices])


def _agreement(probe: Probe, features: ImageFeatures) -> float | None:
    """How often a student gives the probe's answer, on groups of pool images that it did not learn from."""
    solution, labels = probe.single_label, probe.problem.labels
    groups, is_used = solution.groups, solution.in_distribution
    unlabelled_groups = np.setdiff1d(groups[is_used], groups[labels >= 0])
    shuffled = np.random.default_rng(probe.problem.seed).permutation(unlabelled_groups)
    is_unseen = is_used & np.isin(groups, shuffled[: int(AGREEMENT_SHARE * len(shuffled))])
    if is_unseen.sum() < MIN_AGREEMENT_IMAGES:
        return None
    head = distil(features.arrays, features.layout, solution.probabilities, labels, is_used & ~is_unseen)
    answers = probabilities(head, features.subset(is_unseen).arrays).argmax(1)
    return float(np.mean(answers == solution.probabilities[is_unseen].argmax(1)))
