"""What a student on frozen features learns from the probe, and how it answers images that it has not seen."""

from copy import deepcopy
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from vlssl.commands.fit.results import FitResult, SplitFeatures
from vlssl.evaluation.cross_validation import HeldOutPredictions
from vlssl.inference.classifier import Classifier
from vlssl.models.heads import apply_to_features
from vlssl.models.patch_head import PatchHead
from vlssl.models.probe_head import ProbeHead
from vlssl.probe.solvers.adaptation import temper_on_sources
from vlssl.probe.solvers.cascade import answering_stages
from vlssl.probe.solvers.distillation import (
    Learner,
    aligned_probabilities,
    answers_and_confidence,
    distil,
    logit_regression,
    neighbourhoods,
    out_of_fold_answers,
    pool_folds,
)
from vlssl.probe.solvers.sources import find_sources


@dataclass(frozen=True)
class Student:
    """A head that is yet to be learnt.

    Attributes:
        features: Its own. If they hold patches, it takes over the probe's detectors for those.
        learner: Fits its whole-image logits.
        is_aligned: Whether it learns the image-text encoder's embedding, and not the probe's logits.
    """

    features: SplitFeatures
    learner: Learner = logit_regression
    is_aligned: bool = False


class _Lesson(NamedTuple):
    probabilities: np.ndarray  # (images, classes), for the student's whole-image logits to match
    patches: PatchHead | None = None


class Teacher:
    """Teaches students from the probe's `result`, and tests them."""

    def __init__(self, result: FitResult) -> None:
        self.result = result
        self._problem = result.probe.problem
        self._solution = result.probe.single_label

    @cached_property
    def neighbourhoods(self) -> np.ndarray:
        """(images,), of the training images. Those of one are held out together."""
        solution = self._solution
        return neighbourhoods(solution.space.points, solution.groups, solution.head.n_classes)

    @cached_property
    def fold_of(self) -> np.ndarray:
        """See `pool_folds`."""
        problem, solution = self._problem, self._solution
        return pool_folds(
            problem.labels, solution.groups, solution.in_distribution, problem.seed, self.neighbourhoods
        )

    @property
    def tower(self) -> int | None:
        """The probe's encoder in whose space the class names are embedded, if they are."""
        return next((number for number, text in enumerate(self._problem.text) if text is not None), None)

    def model(self, student: Student) -> Classifier:
        """The student, learnt from all of the training images."""
        train, extractor = student.features.train, student.features.extractor
        lesson = self._lesson(student, self.result.train.probabilities, self._solution.head)
        head = self._head(student, lesson)
        labels, numbers = self._problem.labels, self._solution.source_numbers
        sources = find_sources(train.arrays, labels, [], train.layout, numbers, search=False)
        temper_on_sources(head, train.arrays, sources, lesson.probabilities)
        head.patches = lesson.patches
        model = Classifier(
            extractor.encoders,
            head.to(self.result.model.device),
            self.result.data.classes,
            conversion=extractor.conversion,
        )
        model.least_decode_side = extractor.specs[0].decode_side  # as for the features that it learnt from
        return model

    def held_out_answers(self, student: Student) -> tuple[np.ndarray, np.ndarray]:
        """See `out_of_fold_answers`."""
        train = student.features.train
        lesson = self._lesson(student, self.result.train.probabilities, self._solution.head)

        def learn(rows: np.ndarray) -> ProbeHead:
            head = self._head(student, lesson._replace(probabilities=lesson.probabilities[rows]), rows)
            head.patches = lesson.patches and deepcopy(lesson.patches).cpu()
            return head

        return out_of_fold_answers(learn, train.inputs, self._solution.in_distribution, self.fold_of)

    def cross_validate(self, students: list[Student], thresholds: list[float]) -> HeldOutPredictions:
        """A cascade, on the probe's folds. Each fits a new teacher, since the probe has seen every label.

        An image that the last of the `students` passes on keeps the probe's own held-out answer.
        """
        solution = self._solution
        assert solution.held_out
        indices = solution.held_out.indices
        answers = np.zeros((len(students) + 1, len(self._problem.labels)), int)
        confidences = np.zeros(answers.shape, np.float32)
        answers[-1, indices] = solution.held_out.predictions
        for train, held_out in solution.folds if students else ():
            relearnt = self._relearnt(train)
            for number, student in enumerate(students):
                lesson = self._lesson(student, *relearnt, train)
                head = self._head(student, lesson, train)
                head.patches = lesson.patches
                inputs = student.features.train.subset(held_out).inputs
                answers[number, held_out], confidences[number, held_out] = answers_and_confidence(
                    head, inputs
                )
        stages = answering_stages(list(confidences), thresholds)
        return replace(solution.held_out, predictions=answers[stages[indices], indices])

    def _relearnt(self, rows: np.ndarray) -> tuple[np.ndarray, ProbeHead | None]:
        """A like probe's probabilities for the images at `rows`, from those alone, and any patches' head."""
        problem = self._problem
        if self._solution.head.patches is None:
            return problem.approximate(rows), None
        data = replace(problem.data, train=problem.data.train.subset(rows))
        part = replace(problem, data=data, features=problem.features.subset(rows), forces_patches=True)
        solution = part.solve_single_label()
        return solution.probabilities, solution.head

    def _lesson(
        self,
        student: Student,
        probabilities: np.ndarray,
        head: ProbeHead | None,
        rows: np.ndarray | slice = slice(None),
    ) -> _Lesson:
        """From a probe's `head`, and its `probabilities` for the training images at `rows`."""
        arrays = self._problem.features.subset(rows).arrays
        if student.is_aligned:
            assert self.tower is not None
            names = self._problem.text[self.tower]
            assert names is not None
            return _Lesson(aligned_probabilities(arrays[self.tower], names, probabilities))
        if student.features.train.patches is not None and head and head.patches:
            logits = apply_to_features(head.whole_image_logits, arrays, head.bias.device)
            return _Lesson(softmax(logits, 1), head.patches)
        return _Lesson(probabilities)

    def _head(self, student: Student, lesson: _Lesson, rows: np.ndarray | slice = slice(None)) -> ProbeHead:
        """Its whole-image part, from the training images at `rows`, which the `lesson` is about."""
        features = student.features.train.subset(rows)
        labels, is_used = self._problem.labels[rows], self._solution.in_distribution[rows]
        return distil(
            features.arrays, features.layout, lesson.probabilities, labels, is_used, student.learner
        )
