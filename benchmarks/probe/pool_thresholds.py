"""Whether a threshold that was chosen on the model's own pool holds on new images.

    python -m benchmarks.probe.pool_thresholds SHARED

Each set has 4 labels per class. Its other images, from both splits, are dealt into three equal parts: the
pool, a new sample, and the images on which thresholds are judged. Every class asks for 75% recall with 95%
confidence, which few images can show. The threshold is chosen on the new sample, which is the reference; on
the pool as the model scores it, which is --for-pool; and on the pool with refits, which is the default.
"Short" is the percentage of thresholds under the target. The judging images are few, so it overstates.
"""

from dataclasses import replace

import numpy as np
from scipy.special import softmax

from benchmarks.probe.audits import LABELS_PER_CLASS, SETS
from benchmarks.probe.tasks import Split, load_pooled, run_parts
from benchmarks.recording import Trial
from vlssl.commands.threshold.cross_fitting import assign_folds, on_scale_of
from vlssl.evaluation.thresholds import Sample, Search
from vlssl.models.heads import apply_to_features
from vlssl.probe.solvers.arrays import UNLABELLED

RECALL, CONFIDENCE = 0.75, 0.95
POOL, NEW, JUDGED = range(3)


def recall(split: Split) -> Trial:
    task = split.task(LABELS_PER_CLASS, data=load_pooled(split.shared, split.name))
    task = replace(
        task,
        features=[np.vstack(pair) for pair in zip(task.features, task.test_features, strict=True)],
        labels=np.append(task.labels, np.full(len(task.test_labels), UNLABELLED)),
        truth=np.append(task.truth, task.test_labels),
    )
    rng, is_labelled = np.random.default_rng(split.seed), task.labels >= 0
    part = np.where(is_labelled, -1, rng.permutation(len(task.labels)) % 3)
    learnt = rng.permutation(np.flatnonzero(is_labelled | (part == POOL)))
    own = apply_to_features(task.subset(learnt).solve().head, task.features)
    cross_fitted, folds = own.copy(), assign_folds(learnt, ~is_labelled[learnt], split.seed)
    for fold in range(folds.max() + 1):
        kept, left_out = learnt[folds != fold], learnt[folds == fold]
        refitted = apply_to_features(task.subset(kept).solve().head, task.features)
        cross_fitted[left_out] = on_scale_of(own, refitted, kept)[left_out]

    def threshold(logits: np.ndarray, of_part: int, label: int) -> float:
        rows = np.flatnonzero(part == of_part)
        sample = Sample(softmax(logits[rows], 1), task.truth[rows], np.ones(len(rows)), rows)
        value = Search(sample, label, "recall", CONFIDENCE).threshold(RECALL)
        return np.nan if value is None else value

    recalls = []
    for label in range(task.n_classes):
        as_scored = threshold(own, POOL, label)
        values = [threshold(own, NEW, label), as_scored, min(as_scored, threshold(cross_fitted, POOL, label))]
        scores = softmax(own[(part == JUDGED) & (task.truth == label)], 1)[:, label]
        if len(scores) and not np.isnan(values).any():
            recalls.append((scores[:, None] >= values).mean(0))
    figures: dict[str, float] = {"classes": len(recalls)}
    for name, found in zip(
        ("new sample", "pool as scored", "pool with refits"), np.transpose(recalls), strict=True
    ):
        figures |= {f"{name}: recall": 100 * found.mean(), f"{name}: short": 100 * (found < RECALL).mean()}
    return figures


if __name__ == "__main__":
    run_parts(
        "probe.pool_thresholds", __doc__, {"recall": recall}, [name for name in SETS if name != "food101"]
    )
