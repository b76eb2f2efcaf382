"""Made-up encoder features for the solver's tests."""

import numpy as np
import torch


def blobs(sizes, *, widths=(48, 32), noise=1.0):
    """Shuffled features of Gaussian classes, their classes, and names for the first encoder."""
    rng = np.random.default_rng(0)
    truth = rng.permutation(np.repeat(np.arange(len(sizes)), sizes))
    centres = [rng.normal(size=(len(sizes), width)) for width in widths]
    features = [(c[truth] + noise * rng.normal(size=(len(truth), c.shape[1])) + 1) for c in centres]
    text = 0.1 * centres[0] + np.resize([1, -1], widths[0])  # real names, too, are much alike
    return [x.astype(np.float32) for x in features], truth, [text, *[None] * (len(widths) - 1)]


def first(truth, counts):
    """Labels for the first `counts` images of each class, and -1 for the rest."""
    labels = np.full(len(truth), -1)
    for c, count in enumerate(np.broadcast_to(counts, truth.max() + 1)):
        labels[np.flatnonzero(truth == c)[:count]] = c
    return labels


def predict(head, features):
    return head(torch.from_numpy(np.hstack(features))).argmax(1).numpy()
