"""The solver behind `vlssl fit`: from features, a few labels and the class names to a calibrated head."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import torch

from vlssl.evaluation.estimate import CLEARLY, Estimate
from vlssl.models.heads import fitted_temperature
from vlssl.models.probe_head import ProbeHead
from vlssl.probe.anchor import TEXT_SCALE
from vlssl.probe.baselines import labels_only, names_only
from vlssl.probe.clusters import Learnt, learn
from vlssl.probe.cross_validation import FOLD_POOL, Fold, HeldOut, best_mix, folds, hold_out
from vlssl.probe.groups import find_groups, numbered
from vlssl.probe.label_errors import Suspect, suspect_labels
from vlssl.probe.out_of_distribution import OTHER, fit_guard, sift
from vlssl.probe.space import Features, Linear, Names, Parts, Space, blocks
from vlssl.runtime.errors import VlsslError

FEWEST_HELD_OUT = 8
QUICK_SAMPLE = 1200  # pool images, and at most about as many labels, that `guess_in` learns from
PLAIN = 0.3
NEW_AXES = 0.05  # when more of the images than this are sifted out, the space is found again without them

Baseline = Literal["names", "labels"]


@dataclass(frozen=True)
class Solution:
    """The head, and what became known on the way. Each array but `shares` has a row for every image."""

    head: ProbeHead
    probabilities: np.ndarray
    shares: np.ndarray
    inside: np.ndarray  # whether it was learnt from, and not sifted out as none of the classes
    groups: np.ndarray
    alike: bool  # whether some class's images are all near copies, which no fold can then keep apart
    space: Space
    calibrated: bool
    estimate: Estimate | None
    suspects: list[Suspect]
    baseline: Baseline | None  # that beat the solver on held-out labels, and is the head


def solve(
    features: Features,
    labels: np.ndarray,
    n_classes: int,
    text: Names,
    *,
    parts: Parts | None = None,
    groups: np.ndarray | None = None,
    shares: np.ndarray | None = None,
    seed: int = 0,
) -> Solution:
    """Fit a head. `labels` is -1 for the pool and `OTHER` for none of the classes; `groups` is -1 for none.

    Without groups, near copies are sought. `shares` are those of the classes, if the user knows them.
    """
    rng = np.random.default_rng(seed)
    space, inside, likeness = _sifted(features, labels, n_classes, text, parts, rng)
    learnt = learn(space, np.flatnonzero(inside), labels, shares, rng)
    if groups is None or (groups < 0).all():
        groups, alike = find_groups(features, space.points, labels)
    else:
        groups, alike = numbered(groups), False
    dealt = list(folds(np.where(inside, labels, OTHER), seed, groups))

    model, estimate, baseline = learnt.pooled, None, None
    if held := hold_out(space, labels, dealt, shares, seed):
        witnesses = held.sample(seed)
        evidence = witnesses.evidence(labels)
        mix = best_mix(evidence.sum(0))
        model = learnt.anchor * float(mix[0]) + learnt.pooled * float(mix[1])
    head = _head(space, model, learnt, features, labels)
    if held and _are_enough(labels[held.rows], n_classes):
        rivals = _rivals(features, labels, n_classes, text, parts, dealt, witnesses)
        estimate = _estimate(witnesses, evidence, labels, rivals, groups, learnt)
        leads = {name: estimate.lead(logits.argmax(1)) for name, logits in rivals.items()}
        if space.named and len(np.unique(labels[labels >= 0])) < n_classes:
            leads["labels"] = 0  # it gives up the classes with no label, which costs it nothing on the folds
        if leads[best := max(leads, key=leads.__getitem__)] > CLEARLY:
            baseline, estimate = best, replace(estimate, predictions=rivals[best].argmax(1))
            plain = names_only(features, text, parts) if best == "names" else None
            plain = plain or labels_only(features, labels, n_classes, parts)
            assert plain is not None
            heat = fitted_temperature(torch.from_numpy(rivals[best]), torch.from_numpy(estimate.labels))
            blank = Linear(0, np.zeros_like(model.weight), plain.bias.numpy() / heat)
            head = space.head(blank, plain.direct.numpy() / heat)

    logits = apply(head, features)
    head.guard = fit_guard(space, features, labels, inside, likeness, logits, learnt.anchor.text / TEXT_SCALE)
    suspects = suspect_labels(held, labels, seed) if held and n_classes > 1 else []
    chances = torch.from_numpy(logits).softmax(1).numpy()
    return Solution(
        head, chances, learnt.shares, inside, groups, alike, space, bool(held), estimate, suspects, baseline
    )


def guess(
    features: Features,
    labels: np.ndarray,
    n_classes: int,
    text: Names,
    *,
    parts: Parts | None = None,
    shares: np.ndarray | None = None,
    seed: int = 0,
) -> np.ndarray:
    """Nearly `solve`'s probabilities, in a bounded time: from a sample of the pool, and with no folds."""
    rng = np.random.default_rng(seed)
    order = rng.permutation(len(labels))
    rows = np.concatenate([order[labels[order] != -1], order[labels[order] == -1][:FOLD_POOL]])
    space, inside, _ = _sifted([x[rows] for x in features], labels[rows], n_classes, text, parts, rng)
    learnt = learn(space, np.flatnonzero(inside), labels[rows], shares, rng)
    return probabilities(_head(space, learnt.pooled, learnt, features, labels), features)


def guess_in(
    space: Space, features: Features, labels: np.ndarray, shares: np.ndarray | None = None, seed: int = 0
) -> np.ndarray:
    """Quicker still: in a `space` of these images that is at hand, and with no sifting but by `labels`."""
    rng = np.random.default_rng(seed)
    order = rng.permutation(len(labels))
    given = [order[labels[order] == c] for c in np.unique(labels[labels >= 0])]
    taken = [own[: max(2, QUICK_SAMPLE // len(given))] for own in given]
    rows = np.concatenate([*taken, order[labels[order] == -1][:QUICK_SAMPLE]])
    learnt = learn(space, rows, labels, shares, rng)
    return probabilities(
        _head(space, learnt.pooled, learnt, [x[rows] for x in features], labels[rows]), features
    )


def _plain_share(learnt: Learnt) -> float:
    """The say of plain regression, which beats the whitened space where classes form no clusters."""
    return PLAIN * (1 - learnt.trust) * (learnt.trust < 0.9)


def _head(space: Space, model: Linear, learnt: Learnt, features: Features, labels: np.ndarray) -> ProbeHead:
    share, bias, direct = _plain_share(learnt), learnt.lean, np.zeros_like(space.names)
    if share and (plain := labels_only(features, labels, len(bias), space.parts)):
        model, bias, direct = model * (1 - share), bias + share * plain.bias.numpy(), plain.direct.numpy()
    return space.head(replace(model, bias=model.bias + bias), share * direct)


def _sifted(
    features: Features,
    labels: np.ndarray,
    n_classes: int,
    text: Names,
    parts: Parts | None,
    rng: np.random.Generator,
) -> tuple[Space, np.ndarray, np.ndarray]:
    if (labels == OTHER).all() or (all(t is None for t in text) and not (labels >= 0).any()):
        raise VlsslError("There is nothing to learn from. Label some images, or give meaningful class names.")
    space = Space(features, n_classes, text, parts)
    inside, likeness = sift(space, features, labels, n_classes, rng)
    if 1 - inside.mean() > NEW_AXES:
        space = Space(features, n_classes, text, parts, inside)
    return space, inside, likeness


def _are_enough(held: np.ndarray, n_classes: int) -> bool:
    return len(held) >= FEWEST_HELD_OUT and len(np.unique(held)) >= max(2, n_classes / 2)


def _rivals(
    features: Features,
    labels: np.ndarray,
    n_classes: int,
    text: Names,
    parts: Parts | None,
    dealt: list[Fold],
    held: HeldOut,
) -> dict[Baseline, np.ndarray]:
    """Each baseline's logits for the held-out images."""
    theirs = [x[held.rows] for x in features]
    rivals: dict[Baseline, np.ndarray] = {"labels": np.zeros((len(held.rows), n_classes), np.float32)}
    for kept, rows in dealt:
        kept, own = kept[labels[kept] >= 0], np.isin(held.rows, rows)
        head = labels_only([x[kept] for x in features], labels[kept], n_classes, parts)
        assert head is not None
        rivals["labels"][own] = apply(head, [x[own] for x in theirs])
    if head := names_only(features, text, parts):
        rivals["names"] = apply(head, theirs)
    return rivals


def _estimate(
    held: HeldOut,
    evidence: np.ndarray,
    labels: np.ndarray,
    rivals: dict[Baseline, np.ndarray],
    groups: np.ndarray,
    learnt: Learnt,
) -> Estimate:
    own = np.unique(groups[held.rows], return_inverse=True)[1]
    by_group = np.zeros((own.max() + 1, evidence.shape[1]))
    np.add.at(by_group, own, evidence)
    mixes = best_mix(evidence.sum(0) - by_group[own])  # a group has no say in its own mix either
    share, plain = _plain_share(learnt), rivals["labels"]
    logits = (1 - share) * np.einsum("icm,im->ic", held.logits, mixes) + share * plain + held.leans
    named = rivals["names"].argmax(1) if "names" in rivals else None
    return Estimate(
        held.rows, labels[held.rows], logits.argmax(1), named, plain.argmax(1), own, learnt.shares
    )


@torch.no_grad()
def apply(
    function: Callable[[torch.Tensor], torch.Tensor], features: Features, device: torch.device | str = "cpu"
) -> np.ndarray:
    """What `function`, which lies on `device`, makes of each encoder's raw features."""
    parts = (np.hstack([x[rows] for x in features]) for rows in blocks(max(1, len(features[0]))))
    return torch.cat([function(torch.from_numpy(part).to(device)).cpu() for part in parts]).numpy()


def probabilities(
    head: Callable[[torch.Tensor], torch.Tensor], features: Features, device: torch.device | str = "cpu"
) -> np.ndarray:
    return apply(lambda rows: head(rows).softmax(1), features, device)
