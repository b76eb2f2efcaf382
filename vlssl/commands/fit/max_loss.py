"""`fit --max-loss`: the fastest model that is expected to stay within so many points of the probe.

The candidates are students on the small encoder and on each of the probe's, and the probe itself, all in
cheap arithmetic. `probe/solvers/cascade.py` chooses one of them, or chains two or three.
"""

from copy import copy
from dataclasses import dataclass, replace

import numpy as np

from vlssl.commands.fit.lessons import Student, Teacher
from vlssl.commands.fit.plan import Plan
from vlssl.commands.fit.results import EmbeddedData, FitResult, SplitFeatures
from vlssl.commands.fit.small import student_result
from vlssl.data.collection import Data, ImageSet
from vlssl.evaluation.fast_model import FastModel, JudgedModel, Stage
from vlssl.features.changed_files import warn_of_lost
from vlssl.features.extractor import FeatureExtractor
from vlssl.features.spec import ImageFeatures
from vlssl.features.timing import operations_per_encoder, relative_cost
from vlssl.inference.classifier import Classifier
from vlssl.models.network import Fallback
from vlssl.probe.solvers.cascade import Candidate, Cascade, choose_cascade, expected_loss
from vlssl.runtime.console import say


@dataclass(frozen=True)
class _Option:
    """A possible stage: how it did on the judged images, and what to build it from."""

    candidate: Candidate
    features: SplitFeatures
    student: Student | None  # or else it is the probe


class _Judge:
    """Collects the candidates' answers for pool images that they did not learn from."""

    def __init__(self, teacher: Teacher, max_loss: float) -> None:
        """`max_loss` is in points."""
        self._teacher = teacher
        self._max_loss = max_loss
        self._can_hold_out = bool((teacher.fold_of >= 0).any())
        # The probe in other arithmetic learns nothing, so any image can judge it.
        self._rows = np.flatnonzero((teacher.fold_of >= 0) | (not self._can_hold_out))
        self._probabilities = teacher.result.train.probabilities[self._rows]
        self.options: list[_Option] = []

    def add_student(self, student: Student) -> None:
        if self._can_hold_out:
            candidate = Candidate(_cost(student.features), *self._teacher.held_out_answers(student))
            self.options.append(_Option(candidate, student.features, student))

    def add_probe(self, features: SplitFeatures) -> None:
        result = self._teacher.result
        images, of_images = result.data.train.subset(self._rows), features.train.subset(self._rows)
        probabilities = result.model.score_features(images, of_images).probabilities
        candidate = Candidate(
            _cost(features), probabilities.argmax(1), probabilities.max(1), is_student=False
        )
        self.options.append(_Option(candidate, features, None))

    def choose(self) -> Cascade:
        candidates = [each.candidate for each in self.options]
        groups = self._teacher.neighbourhoods[self._rows]
        return choose_cascade(candidates, self._probabilities, groups, self._max_loss / 100)

    def describe(self, cascade: Cascade) -> FastModel:
        probe_cost = relative_cost(_operations(self.options[0].features), is_cheap=False)  # as it is saved
        judged = [
            JudgedModel(
                encoders=[encoder.name for encoder in option.features.extractor.encoders],
                image_sizes=[encoder.preprocess.size for encoder in option.features.extractor.encoders],
                arithmetic=_arithmetic(option.features) or "float32",
                is_probe=option.student is None,
                is_aligned=bool(option.student and option.student.is_aligned),
                estimated_speed_up=round(probe_cost / option.candidate.cost, 1),
                expected_loss=round(100 * expected_loss(option.candidate, self._probabilities), 2),
            )
            for option in self.options
        ]
        return FastModel(
            max_loss=self._max_loss,
            stages=[
                Stage(**judged[number].as_json(), share=round(share, 4))
                for number, share in zip(cascade.stages, cascade.shares, strict=True)
            ],
            expected_loss=round(100 * cascade.loss, 2),
            judged_images=len(self._rows),
            candidates=sorted(judged, key=lambda each: -each.estimated_speed_up),
        )


def fastest_model(result: FitResult, embedded: EmbeddedData, plan: Plan) -> FitResult:
    """From the probe's `result`, that of the fastest model within the plan's loss. It may be the probe."""
    assert plan.max_loss
    say("\nLooking for a faster model that gives nearly the probe's answers.")
    teacher = Teacher(result)
    judge = _Judge(teacher, plan.max_loss)
    _judge_candidates(judge, teacher, embedded, plan)
    cascade = judge.choose()
    chosen = [judge.options[number] for number in cascade.stages]
    if not chosen[0].student and not _arithmetic(chosen[0].features):
        summary = result.summary.model_copy(update={"fast": judge.describe(cascade)})
        result.model.info = summary.as_json()
        return replace(result, summary=summary)

    stages = [_stage(teacher, option, is_last=option is chosen[-1]) for option in chosen]
    for stage, following, threshold in zip(stages, stages[1:], cascade.thresholds, strict=False):
        stage.fallback = Fallback(following, threshold)
    students = [option.student for option in chosen if option.student]
    result = student_result(
        teacher, "fast", stages[0], chosen[0].features, students, cascade.agreement, cascade.shares
    )
    result.summary.fast = judge.describe(cascade)
    result.model.info = result.summary.as_json()
    return result


def _judge_candidates(judge: _Judge, teacher: Teacher, embedded: EmbeddedData, plan: Plan) -> None:
    """The cheapest first. If the small encoder is enough, nothing dearer is embedded."""
    features, small = embedded.features, embedded.student_features
    judge.add_probe(features)
    if small:
        judge.add_student(Student(small))
        if teacher.tower is not None:
            judge.add_student(Student(small, is_aligned=True))
        is_cheapest = _operations(small) < min(operations_per_encoder(features.extractor))
        if is_cheapest and all(judge.options[number].student for number in judge.choose().stages):
            if plan.smaller_student and (smaller := _embedded(plan.smaller_student(), embedded.data)):
                judge.add_student(Student(smaller))
            return

    cheap = _in_cheap_arithmetic(teacher.result, features)
    if cheap is not features:
        judge.add_probe(cheap)
    if len(cheap.extractor.specs) > 1:
        for number in range(len(cheap.train.arrays)):
            judge.add_student(Student(_of_one_encoder(cheap, number)))
    if small and cheap.train.patches is not None:
        judge.add_student(Student(_with_patches_of(small, cheap)))


def _arithmetic(features: SplitFeatures) -> str | None:
    return next((spec.arithmetic for spec in features.extractor.specs if spec.arithmetic), None)


def _operations(features: SplitFeatures) -> int:
    return sum(operations_per_encoder(features.extractor))


def _cost(features: SplitFeatures) -> float:
    return relative_cost(_operations(features), is_cheap=_arithmetic(features) is not None)


def _embedded(extractor: FeatureExtractor, data: Data) -> SplitFeatures | None:
    """None if an image has vanished since the probe saw it."""
    splits = [data.train, data.val, data.test]
    extraction = extractor.extract(ImageSet.join(splits))
    if extraction.failures:
        warn_of_lost(extraction.lost)
        return None
    return SplitFeatures(extractor, *extraction.features.split([len(images) for images in splits]))


def _in_cheap_arithmetic(teacher: FitResult, features: SplitFeatures) -> SplitFeatures:
    """The probe's `features` as `--fast` would compute them. An image that has vanished keeps its own."""
    extractor = FeatureExtractor.for_model(teacher.model, fast=True)
    if _arithmetic(features) or not any(spec.arithmetic for spec in extractor.specs):
        return features
    splits = [teacher.data.train, teacher.data.val, teacher.data.test]
    extraction = extractor.extract(ImageSet.join(splits))
    cheap = extraction.features
    if extraction.failures:
        exact = features.train.followed_by(features.val).followed_by(features.test)
        rows = np.arange(len(cheap))
        cheap = cheap.followed_by(exact).subset(np.where(extraction.readable, rows, len(cheap) + rows))
    return SplitFeatures(extractor, *cheap.split([len(images) for images in splits]))


def _of_one_encoder(features: SplitFeatures, number: int) -> SplitFeatures:
    extractor = FeatureExtractor([features.extractor.specs[number]], features.extractor.conversion)
    splits = features.train, features.val, features.test
    return SplitFeatures(
        extractor, *(ImageFeatures([each.arrays[number]], [each.layout[number]]) for each in splits)
    )


def _with_patches_of(features: SplitFeatures, probe: SplitFeatures) -> SplitFeatures:
    specs = [*features.extractor.specs, probe.extractor.specs[-1]]
    return SplitFeatures(
        FeatureExtractor(specs, features.extractor.conversion),
        replace(features.train, patches=probe.train.patches),
        replace(features.val, patches=probe.val.patches),
        replace(features.test, patches=probe.test.patches),
    )


def _stage(teacher: Teacher, option: _Option, is_last: bool) -> Classifier:
    """A last stage that has the image-text encoder can still be asked by name."""
    probe = teacher.result.model
    if option.student:
        model = teacher.model(option.student)
        side = probe.text_side
        if is_last and side and side.tower is not None and model.encoders[0] is probe.encoders[side.tower]:
            model.text_side = side.model_copy(update={"tower": 0})
    else:
        model = copy(probe)
        model.info, model.learnt_images = {}, None  # which the first stage holds
    model.fast = _arithmetic(option.features) is not None
    return model
