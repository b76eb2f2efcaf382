"""The solver for several labels an image: a score for each class on its own, and a threshold on it.

Least squares corrects the names' scores by the labels, and then by the pool's own likeliest labels. Labels
that were held out turn the result into probabilities, and place the thresholds.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.linalg import solve
from scipy.special import expit

from vlssl.models.probe_head import ProbeHead
from vlssl.probe.space import Features, Linear, Names, Space, name_directions, unit
from vlssl.probe.thresholds import calibrate, mean_share, place_thresholds
from vlssl.runtime.errors import VlsslError

FOLDS = 5
FOLD_POOL = 2500  # a fold learns from at most this many pool images, which bounds the cost
FEWEST_HELD_OUT = 8
NAME_RIDGE = 0.2  # the larger, the more of what the names share is left in each
NAME_WEIGHT, NAME_DOUBT = (
    0.5,
    20.0,
)  # how well a name usually tells its class, and the cells that this is worth
INTERCEPT = 0.3  # the constant feature, beside points of length 1
LABEL_RIDGE, POOL_RIDGE = 1.0, 1.0
LABEL_WEIGHT = 3.0  # beside a pool image
SHARPNESS = 5.0  # of the curve that makes a pool image's score its target
PLAIN_RIDGE = 0.1  # the best for the labels alone, on features that are not whitened


@dataclass(frozen=True)
class HeldOutTags:
    """For the labelled images at `rows`: scores and decisions, each made without the image's group."""

    rows: np.ndarray
    scores: np.ndarray
    chosen: np.ndarray
    labels_only: np.ndarray


@dataclass(frozen=True)
class TagSolution:
    """The sigmoids of the head's logits are the probabilities, and a class is present from its threshold."""

    head: ProbeHead
    thresholds: np.ndarray
    held_out: HeldOutTags | None


def solve_tags(
    features: Features, tags: np.ndarray, given: np.ndarray, text: Names, groups: np.ndarray, *, seed: int = 0
) -> TagSolution:
    """`tags` is images × classes, and counts where `given` is true. `groups` numbers every image's group."""
    if all(t is None for t in text) and not tags[given].any():
        raise VlsslError("There is nothing to learn from. Label some images, or give meaningful class names.")
    space = Space(features, tags.shape[1], [None if t is None else _apart(t) for t in text])
    share, parts = mean_share(tags[given]), list(folds(given, groups, seed))
    model = _learn(space, np.arange(len(tags)), tags, given, share)
    pool = np.flatnonzero(~given)[:FOLD_POOL]
    unlabelled = model(space.points[pool], space.scores[pool])

    rows = np.concatenate([pool[:0], *(own for _, own in parts)])
    learnt = (_learn(space, k, tags, given, share)(space.points[own], space.scores[own]) for k, own in parts)
    unseen, present = np.vstack([unlabelled[:0], *learnt]), tags[rows]

    def decide(witnesses: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        slope, shifts = calibrate(unseen[witnesses], present[witnesses], share)
        known, others = (expit(slope * own + shifts) for own in (unseen[witnesses], unlabelled))
        return slope, shifts, place_thresholds(known, present[witnesses], others)

    held_out = None
    if len(rows) >= FEWEST_HELD_OUT and present.any():
        chosen, plain = np.zeros_like(present), np.zeros_like(unseen)
        for kept, own in parts:  # an image has no say in its own thresholds either
            is_own, kept = np.isin(rows, own), kept[given[kept]]
            slope, shifts, thresholds = decide(~is_own)
            chosen[is_own] = expit(slope * unseen[is_own] + shifts) >= thresholds
            plain[is_own] = labels_only([x[kept] for x in features], tags[kept], [x[own] for x in features])
        held_out = HeldOutTags(rows, unseen, chosen, plain)
    slope, shifts, thresholds = decide(np.ones(len(rows), bool))
    model = model * slope + Linear(0, np.zeros_like(model.weight), shifts.astype(np.float32))
    return TagSolution(space.head(model), thresholds, held_out)


def _learn(space: Space, rows: np.ndarray, tags: np.ndarray, given: np.ndarray, share: float) -> Linear:
    """From the images at `rows`. It predicts each tag less the mean `share`, in units of their spread."""
    points = np.pad(space.points[rows], [(0, 0), (0, 1)], constant_values=INTERCEPT)
    known, spread = given[rows], (share * (1 - share)) ** 0.5
    targets = ((tags[rows] - share) / spread).astype(np.float32)

    centre, scale = space.scores[rows].mean(0), max(float(space.scores[rows].std(0).mean()), 1e-6)
    named = (space.scores[rows] - centre) / scale
    # The names earn their weight by what they tell beyond the labelled points: the two are fitted as one.
    news = named[known] - points[known] @ _ridge(points[known], named[known], LABEL_RIDGE)
    agreement = np.vdot(news, targets[known]) + NAME_WEIGHT * NAME_DOUBT
    trust = max(0.0, float(agreement / (np.vdot(news, named[known]) + NAME_DOUBT)))
    named *= trust
    weight = _ridge(points[known], (targets - named)[known], LABEL_RIDGE)

    if not known.all():
        guesses = (named + points @ weight)[~known]
        shares = np.clip(share + spread * guesses.mean(0), share / 4, 0.95)
        cuts = [np.quantile(own, 1 - part) for own, part in zip(guesses.T, shares, strict=True)]
        likely = expit(SHARPNESS * (guesses - cuts) / max(float(guesses.std(0).mean()), 1e-6))
        targets[~known] = (likely - share) / spread
        root = np.where(known, LABEL_WEIGHT**0.5, 1).astype(np.float32)[:, None]
        weight = _ridge(points * root, (targets - named) * root, POOL_RIDGE)
    return Linear(trust / scale, weight[:-1], INTERCEPT * weight[-1] - trust / scale * centre)


def _apart(names: np.ndarray) -> np.ndarray:
    """Directions that each answer to one name and not to the others, as no softmax will see to that."""
    return _ridge(unit(names), np.eye(len(names), dtype=np.float32), NAME_RIDGE).T


def _ridge(points: np.ndarray, targets: np.ndarray, penalty: float) -> np.ndarray:
    """Penalised least squares, by whichever of its two systems is the smaller."""
    ridge = penalty * np.eye(min(points.shape), dtype=np.float32)
    if len(points) < points.shape[1]:
        return points.T @ solve(points @ points.T + ridge, targets, assume_a="pos")
    return solve(points.T @ points + ridge, points.T @ targets, assume_a="pos")


def folds(given: np.ndarray, groups: np.ndarray, seed: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The images to learn from and the labelled ones to hold out. A held-out group leaves the pool too."""
    rng = np.random.default_rng(seed)
    own, sizes = np.unique(groups[given], return_counts=True)
    if len(own) < 2:
        return
    fold, loads = np.full(groups.max() + 1, -1), np.zeros(min(FOLDS, len(own)), np.int64)
    shuffled = rng.permutation(len(own))
    for index in shuffled[np.argsort(-sizes[shuffled], kind="stable")]:  # the largest into the emptiest
        fold[own[index]] = loads.argmin()
        loads[loads.argmin()] += sizes[index]
    learnable = given.copy()
    learnable[rng.permutation(np.flatnonzero(~given))[:FOLD_POOL]] = True
    for k in range(len(loads)):
        yield np.flatnonzero(learnable & (fold[groups] != k)), np.flatnonzero(given & (fold[groups] == k))


def names_only(features: Features, text: Names) -> np.ndarray | None:
    """Each image's cosine with each name, or None without names."""
    if not (names := [t for t in text if t is not None]):
        return None
    return np.hstack([unit(x) for x in features]) @ name_directions(features, text, len(names[0]))


def labels_only(labelled: Features, tags: np.ndarray, others: Features) -> np.ndarray:
    """The scores of `others` by least squares on the labelled images' unit features."""
    points, queries = (np.hstack([unit(x) for x in own]) for own in (labelled, others))
    centre, shares = points.mean(0), tags.mean(0, dtype=np.float32)
    return (queries - centre) @ _ridge(points - centre, tags - shares, PLAIN_RIDGE) + shares
