"""How good a set of predictions is."""

from collections.abc import Sequence
from typing import Any

import numpy as np


def scores(predicted: np.ndarray, labels: np.ndarray, classes: Sequence[str]) -> dict[str, Any]:
    """JSON values: the counts, accuracy, balanced accuracy, each present class's recall, and the mistakes.

    `confusions` lists [true class, predicted class, images], the commonest first.
    """
    right = predicted == labels
    recall = {classes[c]: float(right[labels == c].mean()) for c in np.unique(labels)}
    pairs, counts = np.unique(np.stack([labels, predicted], axis=1)[~right], axis=0, return_counts=True)
    order = np.argsort(-counts, kind="stable")
    return {
        "images": len(labels),
        "accuracy": float(right.mean()),
        "balanced_accuracy": float(np.mean(list(recall.values()))),
        "recall": recall,
        "counts": {classes[c]: int(n) for c, n in zip(*np.unique(labels, return_counts=True), strict=True)},
        "confusions": [[classes[pairs[i, 0]], classes[pairs[i, 1]], int(counts[i])] for i in order],
    }


def describe(result: dict[str, Any]) -> str:
    return (
        f"accuracy {result['accuracy']:.1%}, balanced accuracy {result['balanced_accuracy']:.1%}, "
        f"on {result['images']:,} images"
    )
