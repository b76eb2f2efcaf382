"""How `fit --tune` chooses between the tuned model and the probe, on labels that neither has seen."""

from dataclasses import dataclass, replace

import numpy as np

from vlssl.data.collection import Data, ImageSet, Skipped
from vlssl.evaluation.cross_validation import HeldOutPredictions
from vlssl.evaluation.folds import with_singleton_groups
from vlssl.evaluation.summary import Choice
from vlssl.features.changed_files import not_among
from vlssl.features.spec import ImageFeatures
from vlssl.inference.classifier import Classifier
from vlssl.probe.pipeline import Probe
from vlssl.probe.solvers.single_label import probabilities

MIN_LEAD = 2.0  # standard errors by which the tuned model must win
MIN_LABELS = 4  # no fewer can show such a lead


@dataclass(frozen=True)
class SelectionSplit:
    data: Data  # to tune on
    held_out: ImageSet  # labelled images on which to choose
    probe_predictions: np.ndarray  # for those, from a probe that never saw them
    takes_training_labels: bool  # or else they are the validation set

    def choose(self, tuned: Classifier, lost: list[Skipped]) -> Choice:
        """Keep the tuned model only if McNemar's test gives it a clear lead."""
        is_readable = not_among(self.held_out, lost)
        if is_readable.sum() < MIN_LABELS:
            return Choice(kept="probe", images=0)
        images = self.held_out.subset(is_readable)
        by_probe = self.probe_predictions[is_readable]
        by_tuned = tuned.score(images)[1].argmax(1).numpy()
        probe = HeldOutPredictions(
            indices=np.flatnonzero(is_readable),
            labels=images.labels,
            predictions=by_probe,
            names_only=None,
            labels_only=by_probe,
            groups=with_singleton_groups(images.groups),
        )
        return Choice(
            kept="tuned" if probe.lead(by_tuned) >= MIN_LEAD else "probe",
            images=len(images),
            tuned_accuracy=float(np.mean(by_tuned == images.labels)),
            probe_accuracy=probe.accuracy,
        )


def selection_split(probe: Probe, val_features: ImageFeatures) -> SelectionSplit:
    """The validation set, or the first of the probe's folds if that holds more labels.

    A fold's whole groups leave the data, so neither the student nor its teacher meets a copy of one.
    """
    data, solution = probe.problem.data, probe.single_label
    rows = predictions = np.zeros(0, int)
    if solution.held_out:
        in_first_fold = np.isin(solution.held_out.indices, solution.folds[0].held_out)
        rows = solution.held_out.indices[in_first_fold]
        predictions = solution.held_out.predictions[in_first_fold]
    if len(rows) < max(MIN_LABELS, len(data.val) + 1):
        predictions = probabilities(solution.head, val_features.inputs).argmax(1)
        return SelectionSplit(data, data.val, predictions, takes_training_labels=False)
    rest = data.train.subset(~np.isin(solution.groups, solution.groups[rows]))
    held_out = replace(data.train, groups=solution.groups).subset(rows)
    return SelectionSplit(replace(data, train=rest), held_out, predictions, takes_training_labels=True)
