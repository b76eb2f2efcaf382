"""`fit --small`: distil the probe into one small encoder at a small size, and measure what that costs.

`--max-loss` measures the model that it chooses with the same function.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from vlssl.commands.fit.lessons import Student, Teacher
from vlssl.commands.fit.measurement import cross_validated
from vlssl.commands.fit.results import FitResult, SplitFeatures
from vlssl.commands.fit.student import as_option_error, images_per_second
from vlssl.data.collection import ImageSet
from vlssl.data.conversion import WITHOUT_SCALE, Conversion
from vlssl.evaluation.scores import Scores, scores_of_probabilities
from vlssl.features.encoder_choice import load_uncropped
from vlssl.features.extractor import FeatureExtractor
from vlssl.features.spec import ImageFeatures
from vlssl.inference.classifier import Classifier
from vlssl.models.encoders import Encoder
from vlssl.models.encoders.compact import compacted
from vlssl.models.frozen import EncoderSource, FrozenEncoder
from vlssl.options.fit import FitOptions
from vlssl.probe.solvers.distillation import class_means
from vlssl.runtime import processes
from vlssl.runtime.errors import SettingError

DEFAULT_STUDENT = "facebook/dinov2-small"
DEFAULT_SIZE = 112
SMALLER_SIZE = 70  # which --max-loss tries too, if the default is enough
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


def smaller_extractor(options: FitOptions, conversion: Conversion) -> FeatureExtractor:
    """That of the default student, on still smaller images."""
    return small_extractor(options.model_copy(update={"student_size": SMALLER_SIZE}), conversion)


def _compact_encoder(name: str, size: int | None) -> Encoder:
    try:
        encoder = compacted(load_uncropped(name, size))
    except SettingError as error:
        raise as_option_error(error) from error
    if encoder is None:
        fault = f"A small model takes a DINOv2 or a ViT from transformers, and {name} is neither."
        raise SettingError(fault, "--student", "Choose another {}, or leave it out.")
    return encoder


def distil_small_model(result: FitResult, features: SplitFeatures) -> FitResult:
    """The small model's result, from the probe's and from the student's features."""
    teacher, student = Teacher(result), Student(features, class_means)
    model = teacher.model(student)
    agreement = None
    is_judged = teacher.fold_of >= 0
    if is_judged.sum() >= MIN_AGREEMENT_IMAGES:
        answers, _ = teacher.held_out_answers(student)
        agreement = float(np.mean(answers == result.train.probabilities[is_judged].argmax(1)))
    return student_result(teacher, "small", model, features, [student], agreement)


def student_result(
    teacher: Teacher,
    kind: str,
    model: Classifier,
    features: SplitFeatures,
    students: list[Student],
    agreement: float | None,
    shares: Sequence[float] = (1,),
) -> FitResult:
    """Measure a model that the probe has taught, beside the probe.

    Args:
        teacher: Of the students.
        kind: The summary's `student`.
        model: A student, or a cascade.
        features: Those of its first stage.
        students: Its stages, but for a last one that is the probe.
        agreement: With the probe, on images that it did not learn from.
        shares: Of those images, that each stage answered.
    """
    probe, data = teacher.result, teacher.result.data
    changes = {"probe": probe.summary, "student": kind, "baseline": None, "agreement": agreement}
    summary = probe.summary.model_copy(update=changes)
    summary.calibrated_on = "probe" if probe.summary.calibrated_on else None
    if summary.patches and not any(stage.head.patches for stage in model.stages):
        summary.patches = None
    summary.val = _scores(model, data.val, features.val)
    summary.test = _scores(model, data.test, features.test)
    if probe.summary.estimate:
        held_out = teacher.cross_validate(students, model.stage_thresholds)
        summary.estimate = cross_validated(held_out, data.classes)

    train = model.score_features(data.train, features.train)
    summary.images_per_second = images_per_second(model, data.train, shares)
    probe.summary.images_per_second = images_per_second(probe.model, data.train)
    probe.model.info = probe.summary.as_json()
    model.info = summary.as_json()
    return replace(probe, model=model, summary=summary, train=train)


def _scores(model: Classifier, images: ImageSet, features: ImageFeatures) -> Scores | None:
    if not len(images):
        return None
    probabilities = model.score_features(images, features).probabilities
    return scores_of_probabilities(probabilities, images.labels, model.classes)
