"""The labels on which `fit --tune` chooses between the tuned model and the probe, and the choice."""

from dataclasses import dataclass, replace

import numpy as np

from vlssl.data.collection import Data, ImageSet, Skipped
from vlssl.evaluation.estimate import Estimate
from vlssl.evaluation.summary import Choice
from vlssl.features.changed_files import without
from vlssl.inference.classifier import Classifier
from vlssl.probe.cross_validation import folds
from vlssl.probe.groups import numbered
from vlssl.probe.out_of_distribution import OTHER
from vlssl.probe.pipeline import Probe
from vlssl.probe.space import Features

CLEARLY = 2.0  # standard errors by which the tuned model must lead
FEWEST = 4  # labels, since no fewer can show such a lead


@dataclass(frozen=True)
class Trial:
    """Labelled `witnesses`, the `answers` of a probe that never saw them, and the `data` to tune on."""

    data: Data
    witnesses: ImageSet
    answers: np.ndarray
    withheld: bool  # whether they were taken from the training labels

    def judge(self, tuned: Classifier, lost: list[Skipped]) -> Choice:
        present = without(self.witnesses, lost)
        if present.sum() < FEWEST:
            return Choice(kept="probe", images=0)
        images, theirs = self.witnesses.subset(present), self.answers[present]
        answers, labels = tuned.score(images)[1].argmax(1).numpy(), images.labels
        probe = Estimate(np.flatnonzero(present), labels, theirs, None, theirs, numbered(images.groups))
        return Choice(
            kept="tuned" if probe.lead(answers) >= CLEARLY else "probe",
            images=len(images),
            tuned_accuracy=float(np.mean(answers == labels)),
            probe_accuracy=probe.accuracy,
        )


def plan_trial(data: Data, probe: Probe, val: Features, seed: int) -> Trial:
    """The validation set, or the first of the probe's folds if that holds more labels.

    A fold's whole groups leave the data, so neither the student nor its teacher meets a near copy of them.
    """
    solution, rows, answers = probe.solution, np.zeros(0, int), np.zeros(0, int)
    if estimate := solution.estimate:
        _, held = next(folds(np.where(solution.inside, data.train.labels, OTHER), seed, solution.groups))
        first = np.isin(estimate.indices, held)
        rows, answers = estimate.indices[first], estimate.predictions[first]
    if len(rows) < max(FEWEST, len(data.val) + 1):
        return Trial(data, data.val, probe.model.probabilities_of(val).argmax(1), False)
    rest = data.train.subset(~np.isin(solution.groups, solution.groups[rows]))
    witnesses = replace(data.train, groups=solution.groups).subset(rows)
    return Trial(replace(data, train=rest), witnesses, answers, True)
