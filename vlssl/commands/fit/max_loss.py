"""`fit --max-loss`: the fastest model that is expected to stay within so many points of the probe.

The candidates are the small student, a student on each of the probe's encoders, and the probe itself, all in
cheap arithmetic. `probe/solvers/cascade.py` chooses one of them, or chains two or three.
"""

from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass, replace

import numpy as np

from vlssl.commands.fit.results import FitResult, SplitFeatures
from vlssl.commands.fit.small import agreement_folds, held_out_answers, student_model, student_result
from vlssl.data.collection import ImageSet
from vlssl.evaluation.fast_model import FastModel, Stage
from vlssl.features.extractor import FeatureExtractor
from vlssl.features.spec import ImageFeatures
from vlssl.features.timing import operations_per_encoder, relative_cost
from vlssl.inference.classifier import Classifier
from vlssl.models.network import Fallback
from vlssl.probe.solvers.cascade import Candidate, Cascade, choose_cascade
from vlssl.probe.solvers.distillation import logit_regression
from vlssl.runtime.console import say


@dataclass(frozen=True)
class _Option:
    """A possible stage: how it did on the judged images, and the features on which to build it."""

    candidate: Candidate
    features: SplitFeatures


class _Judge:
    """Collects the candidates' answers for pool images that they did not learn from."""

    def __init__(self, teacher: FitResult) -> None:
        self._teacher = teacher
        self._fold_of = agreement_folds(teacher)
        self._can_hold_out = bool((self._fold_of >= 0).any())
        # The probe in other arithmetic learns nothing, so any image can judge it.
        self.rows = np.flatnonzero((self._fold_of >= 0) | (not self._can_hold_out))
        self.options: list[_Option] = []

    def add_student(self, features: SplitFeatures, operations: float) -> None:
        if self._can_hold_out:
            answers = held_out_answers(self._teacher, features.train, self._fold_of, logit_regression)
            self.options.append(_Option(Candidate(_cost(features, operations), *answers), features))

    def add_probe(self, features: SplitFeatures, operations: float) -> None:
        images, of_images = self._teacher.data.train.subset(self.rows), features.train.subset(self.rows)
        probabilities = self._teacher.model.score_features(images, of_images).probabilities
        cost = _cost(features, operations)
        candidate = Candidate(cost, probabilities.argmax(1), probabilities.max(1), is_student=False)
        self.options.append(_Option(candidate, features))

    def choose(self, max_loss: float) -> Cascade:
        """`max_loss` is in points."""
        probabilities = self._teacher.train.probabilities[self.rows]
        groups = self._teacher.probe.single_label.groups[self.rows]
        return choose_cascade(
            [each.candidate for each in self.options], probabilities, groups, max_loss / 100
        )


def fastest_model(
    teacher: FitResult, features: SplitFeatures, small: SplitFeatures | None, max_loss: float
) -> FitResult:
    """The result with the fastest model within `max_loss` points, which may be the probe as it is.

    Args:
        teacher: The probe's result.
        features: The probe's.
        small: The small student's, unless the probe is too cheap to need one.
    """
    say("\nLooking for a faster model that gives nearly the probe's answers.")
    operations = operations_per_encoder(features.extractor)
    judge = _Judge(teacher)
    judge.add_probe(features, sum(operations))
    is_settled = False
    if small:
        (small_operations,) = operations_per_encoder(small.extractor)
        judge.add_student(small, small_operations)
        is_settled = small_operations < min(operations) and judge.choose(max_loss).stages == (1,)
    if not is_settled:  # otherwise nothing can be faster, which saves embedding the images again
        cheap = _in_cheap_arithmetic(teacher, features)
        if cheap is not features:
            judge.add_probe(cheap, sum(operations))
        for number in range(len(cheap.train.arrays)) if len(operations) > 1 else ():
            judge.add_student(_of_one_encoder(cheap, number), operations[number])

    cascade = judge.choose(max_loss)
    chosen = [judge.options[number] for number in cascade.stages]
    stages = [_stage(teacher, option) for option in chosen]
    description = _description(chosen, cascade, max_loss, len(judge.rows))
    if not chosen[0].candidate.is_student and not stages[0].fast:
        summary = teacher.summary.model_copy(update={"fast": description})
        teacher.model.info = summary.as_json()
        return replace(teacher, summary=summary)

    for stage, following, threshold in zip(stages, stages[1:], cascade.thresholds, strict=False):
        stage.fallback = Fallback(following, threshold)
    result = student_result(
        teacher,
        "fast",
        stages[0],
        [option.features for option in chosen],
        logit_regression,
        cascade.agreement,
        ends_in_teacher=not chosen[-1].candidate.is_student,
    )
    result.summary.fast = description
    result.model.info = result.summary.as_json()
    return result


def _arithmetic(features: SplitFeatures) -> str | None:
    return next((spec.arithmetic for spec in features.extractor.specs if spec.arithmetic), None)


def _cost(features: SplitFeatures, operations: float) -> float:
    return relative_cost(operations, is_cheap=_arithmetic(features) is not None)


def _in_cheap_arithmetic(teacher: FitResult, features: SplitFeatures) -> SplitFeatures:
    """The probe's `features` as `--fast` would compute them. An image that has vanished keeps its own."""
    extractor = FeatureExtractor.for_model(teacher.model, fast=True)
    if _arithmetic(features) or not any(spec.arithmetic for spec in extractor.specs):
        return features
    splits = [teacher.data.train, teacher.data.val, teacher.data.test]
    extraction = extractor.extract(ImageSet.join(splits))
    if extraction.failures:
        exact = features.train.followed_by(features.val).followed_by(features.test)
        for array, exact_array in zip(extraction.features.arrays, exact.arrays, strict=True):
            array[~extraction.readable] = exact_array[~extraction.readable]
    return SplitFeatures(extractor, *extraction.features.split([len(images) for images in splits]))


def _of_one_encoder(features: SplitFeatures, number: int) -> SplitFeatures:
    extractor = FeatureExtractor([features.extractor.specs[number]], features.extractor.conversion)
    splits = features.train, features.val, features.test
    return SplitFeatures(
        extractor, *(ImageFeatures([each.arrays[number]], [each.layout[number]]) for each in splits)
    )


def _stage(teacher: FitResult, option: _Option) -> Classifier:
    if option.candidate.is_student:
        model = student_model(teacher, option.features, logit_regression)
    else:
        model = copy(teacher.model)
        model.info, model.learnt_images = {}, None  # which the first stage holds
    model.fast = _arithmetic(option.features) is not None
    return model


def _description(chosen: Sequence[_Option], cascade: Cascade, max_loss: float, images: int) -> FastModel:
    stages = [
        Stage(
            encoders=[encoder.name for encoder in option.features.extractor.encoders],
            image_sizes=[encoder.preprocess.size for encoder in option.features.extractor.encoders],
            arithmetic=_arithmetic(option.features) or "float32",
            is_probe=not option.candidate.is_student,
            share=round(share, 4),
        )
        for option, share in zip(chosen, cascade.shares, strict=True)
    ]
    return FastModel(
        max_loss=max_loss, stages=stages, expected_loss=round(100 * cascade.loss, 2), judged_images=images
    )
