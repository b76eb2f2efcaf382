"""A cheap trial of the patch model, for images whose patches are not embedded as a matter of course.

Only a whole-image model that does badly on held-out labels calls for it. It needs the patches of a few dozen
images, and those of the others are embedded only if it succeeds.
"""

from typing import NamedTuple

import numpy as np

from vlssl.evaluation.folds import Fold
from vlssl.evaluation.multi_label_scores import average_precision
from vlssl.probe.solvers.arrays import Patches
from vlssl.probe.solvers.multi_label import MultiLabelSolution
from vlssl.probe.solvers.patch_blend import evidence_for_patches
from vlssl.probe.solvers.patch_detectors import taking_turns
from vlssl.probe.solvers.patch_model import fit_patches
from vlssl.probe.solvers.single_label import Solution

GOOD_SKILL = 0.7  # a whole-image model that reaches this needs no trial
TRIAL_LABELS = 48  # shared among the classes
MIN_TRIAL_LABELS = 4  # of each class, even if that is more
MAX_TRIAL_CLASSES = 24  # any others are left out, so that many classes do not make the trial dear
TRIAL_POOL = 32  # unlabelled images
MIN_EVIDENCE = 1.0  # the log Bayes factor by which the patches must help


def skill(whole: Solution | MultiLabelSolution, present: np.ndarray) -> float | None:
    """From 0 for chance to 1, by the held-out recall or average precision of each class. None without any."""
    if not whole.held_out:
        return None
    rows, logits = _held_out(whole)
    truth = present[rows]
    is_judged = truth.any(0) & ~truth.all(0)
    if not is_judged.any():
        return None
    if isinstance(whole, MultiLabelSolution):
        scores, chance = average_precision(logits, truth), truth.mean(0)
    else:
        is_right = truth[np.arange(len(rows)), logits.argmax(1)]
        scores = is_right @ (truth / np.maximum(truth.sum(0), 1))
        chance = np.full(len(scores), 1 / len(scores))
    return float(np.mean((scores - chance)[is_judged] / (1 - chance[is_judged])))


def _held_out(whole: Solution | MultiLabelSolution) -> tuple[np.ndarray, np.ndarray]:
    """The indices of the held-out images, and their logits."""
    assert whole.held_out and whole.held_out.logits is not None
    rows = whole.held_out.rows if isinstance(whole, MultiLabelSolution) else whole.held_out.indices
    return rows, whole.held_out.logits


class PatchTrial(NamedTuple):
    """The images of one trial.

    Attributes:
        whole: The whole-image solution, which must have held-out labels.
        present: (images, classes), true where a labelled image has the class.
        classes: The indices of those that take part.
        labelled: The indices of the labelled images that take part.
        pool: Those of the unlabelled ones.
    """

    whole: Solution | MultiLabelSolution
    present: np.ndarray
    classes: np.ndarray
    labelled: np.ndarray
    pool: np.ndarray

    @classmethod
    def of(
        cls,
        whole: Solution | MultiLabelSolution,
        present: np.ndarray,
        is_pool: np.ndarray,
        order: np.ndarray,
    ) -> "PatchTrial":
        """With the held-out and the unlabelled images that come first in the random `order` of all."""
        labelled = order[np.isin(order, _held_out(whole)[0])]
        commonest_first = np.argsort(-present[labelled].sum(0), kind="stable")
        classes = np.sort(commonest_first[:MAX_TRIAL_CLASSES])
        if isinstance(whole, Solution):  # an image's only class must be among them
            labelled = labelled[present[labelled][:, classes].any(1)]
        per_class = max(MIN_TRIAL_LABELS, TRIAL_LABELS // len(classes))
        labelled = labelled[taking_turns(present[labelled][:, classes]) <= per_class]
        return cls(whole, present, classes, labelled, order[is_pool[order]][:TRIAL_POOL])

    @property
    def rows(self) -> np.ndarray:
        """The images whose patches are needed."""
        return np.concatenate([self.labelled, self.pool])

    def evidence(self, patches: Patches, seed: int = 0) -> float:
        """The log Bayes factor for using the `patches`, which are those of `rows`."""
        rows, multi_label = self.rows, isinstance(self.whole, MultiLabelSolution)
        labelled, pool = np.split(np.arange(len(rows)), [len(self.labelled)])
        folds = [Fold(*(np.flatnonzero(np.isin(rows, side)) for side in fold)) for fold in self.whole.folds]
        present = self.present[rows][:, self.classes]
        fit = fit_patches(patches, present, labelled, pool, folds, multi_label=multi_label, seed=seed)
        if fit is None:
            return -np.inf
        held_out, logits = _held_out(self.whole)
        by_whole = np.zeros((len(self.present), len(self.classes)), np.float32)
        by_whole[held_out] = logits[:, self.classes]
        return evidence_for_patches(
            by_whole[self.labelled], fit.held_out_logits[labelled], present[labelled], multi_label
        )
