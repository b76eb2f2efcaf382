"""The test accuracy of four other methods, on the same features and labels as the probe.

    python -m benchmarks.probe.peers SHARED

Each peer takes a `Task`, and returns a class for every test image. CLAP and GDA are written from their
papers. The number in a figure's name is the labels per class.
"""

from functools import partial

import numpy as np
import torch
import torch.nn.functional as F
from sklearn.linear_model import LogisticRegression
from sklearn.semi_supervised import LabelSpreading

from benchmarks.probe.tasks import EVERYDAY, SPECIALIST, Split, Task, run_parts
from benchmarks.recording import Trial
from vlssl.probe.solvers.arrays import split_into_blocks, take, unit

LOGIT_SCALE = 100.0  # CLIP's
CLAP_STEPS = 300
CLAP_PROTOTYPE_LENGTH = 10.0
GDA_WEIGHTS = 10.0 ** np.arange(-5, 3)  # the candidates for the weight of the Gaussians' logits


def _unit_blocks(task: Task, features: list[np.ndarray]) -> list[np.ndarray]:
    return [unit(block) for block in split_into_blocks(features, task.layout)]


def _joined(task: Task, *, centred: bool) -> tuple[np.ndarray, np.ndarray]:
    """The training and the test features, with each block at the same length and each row at length 1."""
    train_blocks, test_blocks = [], []
    pairs = zip(_unit_blocks(task, task.features), _unit_blocks(task, task.test_features), strict=True)
    for train, test in pairs:
        centre = train.mean(0) if centred else 0
        train_blocks.append(unit(train - centre))
        test_blocks.append(unit(test - centre))
    return unit(np.hstack(train_blocks)), unit(np.hstack(test_blocks))


def logistic_regression(task: Task) -> np.ndarray:
    train, test = _joined(task, centred=True)
    is_labelled = task.labels >= 0
    model = LogisticRegression(C=30, class_weight="balanced", max_iter=300)
    return model.fit(train[is_labelled], task.labels[is_labelled]).predict(test)


def label_spreading(task: Task) -> np.ndarray:
    """Zhou et al., 2004, over the pool. A test image takes the vote of its neighbours there."""
    train, test = _joined(task, centred=True)
    model = LabelSpreading("knn", n_neighbors=10, alpha=0.8, max_iter=200)
    with np.errstate(invalid="ignore"):  # no label reaches some images
        return model.fit(train, task.labels).predict(test)


def clap(task: Task) -> np.ndarray:
    """Silva-Rodríguez et al., 2024: prototypes start at the names, and a penalty holds each there.

    A class's penalty is the probability that the names give it on its labelled images. The names have no
    part in the blocks after the first, so there the prototypes start at zero.
    """
    assert task.names is not None
    is_labelled = task.labels >= 0
    train = torch.from_numpy(np.hstack(_unit_blocks(task, take(task.features, is_labelled))))
    test = torch.from_numpy(np.hstack(_unit_blocks(task, task.test_features)))
    labels = torch.from_numpy(task.labels[is_labelled])
    names = torch.from_numpy(unit(task.names))
    start = CLAP_PROTOTYPE_LENGTH * F.pad(names, (0, train.shape[1] - names.shape[1]))

    def logits(images: torch.Tensor, prototypes: torch.Tensor) -> torch.Tensor:
        return LOGIT_SCALE * images @ F.normalize(prototypes, dim=1).T

    one_hot = F.one_hot(labels, task.n_classes).float()
    penalty_weights = (logits(train, start).softmax(1) * one_hot).sum(0) / one_hot.sum(0)
    prototypes = start.clone().requires_grad_()
    optimiser = torch.optim.SGD([prototypes], lr=0.1, momentum=0.9)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, CLAP_STEPS)
    for _ in range(CLAP_STEPS):
        optimiser.zero_grad()
        penalty = (penalty_weights * (prototypes - start).square().sum(1)).mean()
        (F.cross_entropy(logits(train, prototypes), labels) + penalty).backward()
        optimiser.step()
        schedule.step()
    return logits(test, prototypes).argmax(1).numpy()


def gda(task: Task) -> np.ndarray:
    """Wang et al., 2024: Gaussian classes with one shrunken covariance, added to the names' logits.

    As in the paper, their weight is chosen on as many labels again, which no other method gets. With one
    label per class there is no spread within a class, so that of all labelled images stands in.
    """
    assert task.names is not None
    names = unit(task.names)
    train, test = _joined(task, centred=False)
    is_labelled = task.labels >= 0
    points, labels = train[is_labelled], task.labels[is_labelled]
    means = np.stack([points[labels == c].mean(0) for c in range(task.n_classes)])
    spread = points - (means[labels] if len(points) > task.n_classes else points.mean(0))
    # width · (SᵀS + ridge)⁻¹, by Woodbury's identity, since the images are fewer than the features.
    ridge = np.vdot(spread, spread) / (len(points) - 1)
    inner = np.linalg.solve(spread @ spread.T + ridge * np.eye(len(points)), spread @ means.T)
    weight = train.shape[1] * (means.T - spread.T @ inner) / ridge
    bias = -np.einsum("cd,dc->c", means, weight) / 2

    def predict(joined: np.ndarray, first_encoder: np.ndarray, gaussian_weight: float) -> np.ndarray:
        zero_shot = LOGIT_SCALE * unit(first_encoder) @ names.T
        return (zero_shot + gaussian_weight * (joined @ weight + bias)).argmax(1)

    validation = np.concatenate(
        [np.flatnonzero(~is_labelled & (task.truth == c))[:n] for c, n in enumerate(np.bincount(labels))]
    )

    def validation_accuracy(gaussian_weight: float) -> float:
        predictions = predict(train[validation], task.features[0][validation], gaussian_weight)
        return float(np.mean(predictions == task.truth[validation]))

    return predict(test, task.test_features[0], max(GDA_WEIGHTS, key=validation_accuracy))


PEERS = {
    "logistic regression": logistic_regression,
    "label spreading": label_spreading,
    "CLAP": clap,
    "GDA": gda,
}


def measure(peer: str, split: Split) -> Trial:
    figures: dict[str, float] = {}
    for count in split.label_counts:
        task = split.task(count)
        figures |= task.scores(f"{peer}, {count}", PEERS[peer](task))
    return figures


if __name__ == "__main__":
    run_parts("probe.peers", __doc__, {peer: partial(measure, peer) for peer in PEERS}, EVERYDAY + SPECIALIST)
