"""Other ways to classify frozen features, written from their papers.

Each takes a `Task`, sees all the blocks of features that `fit` does, and gives a class for every test image.
"""

import numpy as np
import torch
import torch.nn.functional as F
from sklearn.linear_model import LogisticRegression
from sklearn.semi_supervised import LabelSpreading
from vlssl.probe.space import in_blocks, unit

LOGIT_SCALE = 100.0


def _units(task, features):
    return [unit(x) for x in in_blocks(features, task.parts)]


def _joined(task, centred):
    """The training and the test images, with each block at the same length and all together at length 1."""
    sides = []
    for train, test in zip(_units(task, task.features), _units(task, task.test_features), strict=True):
        centre = train.mean(0) if centred else 0
        sides.append((unit(train - centre), unit(test - centre)))
    return [unit(np.hstack(side)) for side in zip(*sides, strict=True)]


def logistic_regression(task):
    train, test = _joined(task, centred=True)
    given = task.labels >= 0
    model = LogisticRegression(C=30, class_weight="balanced", max_iter=300)
    return model.fit(train[given], task.labels[given]).predict(test)


def label_spreading(task):
    """Zhou et al., 2004, over the pool. A test image takes the vote of its neighbours there."""
    train, test = _joined(task, centred=True)
    with np.errstate(invalid="ignore"):  # no label reaches some images
        return (
            LabelSpreading("knn", n_neighbors=10, alpha=0.8, max_iter=200)
            .fit(train, task.labels)
            .predict(test)
        )


def clap(task):
    """Silva-Rodríguez et al., 2024: prototypes start at the names, and a penalty holds each there.

    A class's penalty is the probability that the names give it on its own labelled images. The names have
    no part in the blocks after the first, so there the prototypes start at zero.
    """
    given = task.labels >= 0
    train, test = (
        torch.from_numpy(np.hstack(_units(task, side)))
        for side in ([x[given] for x in task.features], task.test_features)
    )
    labels, names = torch.from_numpy(task.labels[given]), torch.from_numpy(unit(task.text[0]))
    start = 10 * F.pad(names, (0, train.shape[1] - names.shape[1]))

    def logits(images, prototypes):
        return LOGIT_SCALE * images @ F.normalize(prototypes, dim=1).T

    own = F.one_hot(labels, task.n_classes).float()
    penalty = (logits(train, start).softmax(1) * own).sum(0) / own.sum(0)
    prototypes = start.clone().requires_grad_()
    optimiser = torch.optim.SGD([prototypes], lr=0.1, momentum=0.9)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, 300)
    for _ in range(300):
        optimiser.zero_grad()
        held = (penalty * (prototypes - start).square().sum(1)).mean()
        (F.cross_entropy(logits(train, prototypes), labels) + held).backward()
        optimiser.step()
        schedule.step()
    return logits(test, prototypes).argmax(1).numpy()


def gda(task):
    """Wang et al., 2024: Gaussian classes with one shrunken covariance, added to the names' logits.

    As in the paper, their weight is chosen on as many labels again, which no other method gets. With one
    label a class there is no spread within a class, so that of all labelled images stands in.
    """
    train, test = _joined(task, centred=False)
    given = task.labels >= 0
    points, labels = train[given], task.labels[given]
    means = np.stack([points[labels == c].mean(0) for c in range(task.n_classes)])
    spread = points - (means[labels] if len(points) > task.n_classes else points.mean(0))
    # width · (SᵀS + ridge)⁻¹, by Woodbury's identity, since the images are fewer than the features.
    ridge = np.vdot(spread, spread) / (len(points) - 1)
    inner = np.linalg.solve(spread @ spread.T + ridge * np.eye(len(points)), spread @ means.T)
    weight = train.shape[1] * (means.T - spread.T @ inner) / ridge
    bias = -np.einsum("cd,dc->c", means, weight) / 2

    def classes(joined, first, share):
        return (LOGIT_SCALE * unit(first) @ unit(task.text[0]).T + share * (joined @ weight + bias)).argmax(1)

    counts = np.bincount(labels)
    more = np.concatenate([np.flatnonzero(~given & (task.hidden == c))[:n] for c, n in enumerate(counts)])
    share = max(
        10.0 ** np.arange(-5, 3),
        key=lambda share: np.mean(classes(train[more], task.features[0][more], share) == task.hidden[more]),
    )
    return classes(test, task.test_features[0], share)


PEERS = {"logistic regression": logistic_regression, "label spreading": label_spreading}
PEERS |= {"CLAP": clap, "GDA": gda}
