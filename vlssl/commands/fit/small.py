"""`fit --small`: distil the probe into one small encoder at a small size, and measure what that costs.

`--max-loss` makes its students, and measures the model that it chooses, with the same functions.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from vlssl.commands.fit.measurement import cross_validated
from vlssl.commands.fit.results import FitResult, SplitFeatures
from vlssl.commands.fit.student import as_option_error, images_per_second
from vlssl.data.collection import ImageSet
from vlssl.data.conversion import WITHOUT_SCALE, Conversion
from vlssl.evaluation.cross_validation import HeldOutPredictions
from vlssl.evaluation.scores import Scores, scores_of_probabilities
from vlssl.features.encoder_choice import load_uncropped
from vlssl.features.extractor import FeatureExtractor
from vlssl.features.spec import ImageFeatures
from vlssl.inference.classifier import Classifier
from vlssl.models.encoders import Encoder
from vlssl.models.encoders.compact import compacted
from vlssl.models.frozen import EncoderSource, FrozenEncoder
from vlssl.options.fit import FitOptions
from vlssl.probe.pipeline import Probe
from vlssl.probe.solvers.adaptation import temper_on_sources
from vlssl.probe.solvers.cascade import answering_stages
from vlssl.probe.solvers.distillation import (
    Learner,
    answers_and_confidence,
    class_means,
    distil,
    out_of_fold_answers,
    pool_folds,
)
from vlssl.probe.solvers.sources import find_sources
from vlssl.runtime import processes
from vlssl.runtime.errors import SettingError

DEFAULT_STUDENT = "facebook/dinov2-small"
DEFAULT_SIZE = 112
MIN_AGREEMENT_IMAGES = 10


def small_extractor(options: FitOptions, conversion: Conversion = WITHOUT_SCALE) -> FeatureExtractor:
    """The student's extractor. Call it early, since it refuses an encoder that cannot be made small."""
    if options.student:
        name, size = str(options.student), options.student_size
    else:
        name, size = DEFAULT_STUDENT, options.student_size or DEFAULT_SIZE
    settings = {"compact": size, "framing": "uncropped"}
    encoder = FrozenEncoder(EncoderSource(name, settings, partial(_compact_encoder, name, size)))
    fast = options.fast or not options.small  # the model of --small predicts in float32
    return FeatureExtractor.of([encoder.to(processes.start(options.device))], conversion, fast=fast)


def _compact_encoder(name: str, size: int | None) -> Encoder:
    try:
        encoder = compacted(load_uncropped(name, size))
    except SettingError as error:
        raise as_option_error(error) from error
    if encoder is None:
        fault = f"A small model takes a DINOv2 or a ViT from transformers, and {name} is neither."
        raise SettingError(fault, "--student", "Choose another {}, or leave it out.")
    return encoder


def distil_small_model(teacher: FitResult, features: SplitFeatures) -> FitResult:
    """The small model's result, from the probe's and from the student's features."""
    model = student_model(teacher, features, class_means)
    agreement = None
    fold_of = agreement_folds(teacher)
    if (fold_of >= 0).sum() >= MIN_AGREEMENT_IMAGES:
        answers, _ = held_out_answers(teacher, features.train, fold_of, class_means)
        agreement = float(np.mean(answers == teacher.train.probabilities[fold_of >= 0].argmax(1)))
    return student_result(teacher, "small", model, [features], class_means, agreement)


def student_model(teacher: FitResult, features: SplitFeatures, learner: Learner) -> Classifier:
    """A head on the encoders of `features`, learnt from the teacher's probabilities."""
    probe, train, extractor = teacher.probe, features.train, features.extractor
    is_used = probe.single_label.in_distribution
    head = distil(
        train.arrays, train.layout, teacher.train.probabilities, probe.problem.labels, is_used, learner
    )
    numbers = probe.single_label.source_numbers
    sources = find_sources(train.arrays, probe.problem.labels, [], train.layout, numbers, search=False)
    temper_on_sources(head, train.arrays, sources, teacher.train.probabilities)
    model = Classifier(
        extractor.encoders,
        head.to(teacher.model.device),
        teacher.data.classes,
        conversion=extractor.conversion,
    )
    model.least_decode_side = extractor.specs[0].decode_side  # as for the features that it learnt from
    return model


def agreement_folds(teacher: FitResult) -> np.ndarray:
    """See `pool_folds`."""
    problem, solution = teacher.probe.problem, teacher.probe.single_label
    return pool_folds(problem.labels, solution.groups, solution.in_distribution, problem.seed)


def held_out_answers(
    teacher: FitResult, features: ImageFeatures, fold_of: np.ndarray, learner: Learner
) -> tuple[np.ndarray, np.ndarray]:
    """See `out_of_fold_answers`. `features` are the student's, of the training images."""
    labels, is_used = teacher.probe.problem.labels, teacher.probe.single_label.in_distribution
    return out_of_fold_answers(
        features.arrays, features.layout, teacher.train.probabilities, labels, is_used, fold_of, learner
    )


def student_result(
    teacher: FitResult,
    kind: str,
    model: Classifier,
    features: Sequence[SplitFeatures],
    learner: Learner,
    agreement: float | None,
    *,
    ends_in_teacher: bool = False,
) -> FitResult:
    """Measure a model that the probe has taught, beside the probe.

    Args:
        teacher: The probe's result.
        kind: The summary's `student`.
        model: A student, or a cascade.
        features: Those of each of its stages.
        learner: By which its students were fitted.
        agreement: With the probe, on images that it did not learn from.
        ends_in_teacher: Whether its last stage is the probe, in any arithmetic.
    """
    data, first = teacher.data, features[0]
    changes = {"probe": teacher.summary, "student": kind, "baseline": None, "agreement": agreement}
    summary = teacher.summary.model_copy(update=changes)
    summary.calibrated_on = "probe" if teacher.summary.calibrated_on else None
    summary.val = _scores(model, data.val, first.val)
    summary.test = _scores(model, data.test, first.test)
    if teacher.summary.estimate:
        students = [each.train for each in (features[:-1] if ends_in_teacher else features)]
        held_out = _cross_validate(teacher.probe, students, model.stage_thresholds, learner)
        summary.estimate = cross_validated(held_out, data.classes)

    train = model.score_features(data.train, first.train)
    shares = np.bincount(train.stage, minlength=len(model.stages)) / len(data.train)
    summary.images_per_second = images_per_second(model, data.train, shares.tolist())
    teacher.summary.images_per_second = images_per_second(teacher.model, data.train)
    teacher.model.info = teacher.summary.as_json()
    model.info = summary.as_json()
    return replace(teacher, model=model, summary=summary, train=train)


def _scores(model: Classifier, images: ImageSet, features: ImageFeatures) -> Scores | None:
    if not len(images):
        return None
    probabilities = model.score_features(images, features).probabilities
    return scores_of_probabilities(probabilities, images.labels, model.classes)


def _cross_validate(
    probe: Probe, students: Sequence[ImageFeatures], thresholds: Sequence[float], learner: Learner
) -> HeldOutPredictions:
    """On the probe's folds. Each fold fits a new teacher, since the probe has seen every label.

    An image that the last of the `students` passes on keeps the probe's own held-out answer.
    """
    solution, labels = probe.single_label, probe.problem.labels
    assert solution.held_out
    indices = solution.held_out.indices
    answers = np.zeros((len(students) + 1, len(labels)), int)
    confidences = np.zeros(answers.shape, np.float32)
    answers[-1, indices] = solution.held_out.predictions
    for train, held_out in solution.folds if students else ():
        soft_labels = probe.relearnt(train)
        is_used = solution.in_distribution[train]
        for number, features in enumerate(students):
            arrays = features.subset(train).arrays
            head = distil(arrays, features.layout, soft_labels, labels[train], is_used, learner)
            answered = answers_and_confidence(head, features.subset(held_out).arrays)
            answers[number, held_out], confidences[number, held_out] = answered
    stages = answering_stages(list(confidences), thresholds)
    return replace(solution.held_out, predictions=answers[stages[indices], indices])
