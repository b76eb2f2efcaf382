"""Images that belong to no class: sifting them out of the pool, and a guard that flags them one at a time."""

import numpy as np
import torch
from scipy import sparse

from vlssl.models.probe_head import Guard
from vlssl.probe.space import Features, Space, blocks, nearest, neighbour_graph, spread, unit

OTHER = -2  # the label of an example of "none of these"
SIFT = 2.5  # a pool image goes when it is this many deviations less like a class than held-out labels are
FLOOR = 0.1  # the least such deviation
FAR = 1.3  # or when it is this many times as far from all labels as labels are from each other
TYPICAL = 0.4  # the share of a class, most like its labels, that places its centre
WEIGHTS = np.array([1.0, 0.7, 1.0, 1.0], np.float32)  # of the guard's four signs
BESIDE_LABELS = 0.3  # what is left of the last once every class has a label
FEWEST_TO_CALIBRATE, MOST_TO_CALIBRATE = 8, 5000
MOST_EXAMPLES = 512  # of "none of these", that a guard keeps


def _sums(points: np.ndarray, classes: np.ndarray, n_classes: int) -> np.ndarray:
    members = np.ones(len(classes), np.float32), (classes, np.arange(len(classes)))
    return sparse.csr_array(members, (n_classes, len(classes))) @ points


def _likeness(points: np.ndarray, sums: np.ndarray, own: np.ndarray) -> np.ndarray:
    """Each point's largest cosine with a class's centre. Unless -1, its `own` class's leaves it out."""
    cosines, inside = points @ unit(sums).T, own >= 0
    rest = unit(sums[own[inside]] - points[inside], 1e-3)
    cosines[inside, own[inside]] = np.einsum("ij,ij->i", points[inside], rest)
    return cosines.max(1)


def sift(
    space: Space, features: Features, labels: np.ndarray, n_classes: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """A mask of the images to learn from, and how like some class's labels each one's neighbourhood is.

    Confidence is no guide, since outsiders form clusters that a class then takes over. Distance from the
    labels is, and the labels themselves show how far an insider may lie.
    """
    given, other = labels >= 0, labels == OTHER
    if not given.any():
        return ~other, np.zeros(len(labels))
    graph = neighbour_graph(space.points, rng)
    around = unit(spread(graph, space.points, 0.8))
    likeness = _likeness(around, _sums(around[given], labels[given], n_classes), np.maximum(labels, -1))
    counts = np.bincount(labels[given], minlength=n_classes)
    witnesses = likeness[given][counts[labels[given]] > 1]
    likeness[given] = likeness.max()
    likeness = spread(graph, likeness, 0.7)
    gone = np.zeros(len(labels), bool)
    if other.any():
        theirs, ours = (nearest(around, around[own], 1)[0][:, 0] for own in (other, given))
        gone |= theirs > np.maximum(ours, 0 if counts.all() else 0.5)
    if counts.all() and given.sum() > 1:  # a class without labels would look like outsiders
        gone |= _far(features, given, graph)
        if len(witnesses) >= FEWEST_TO_CALIBRATE:
            gone |= likeness < np.median(witnesses) - SIFT * max(float(witnesses.std()), FLOOR)
    return given | ~(gone | other), likeness


def _far(features: Features, given: np.ndarray, graph: sparse.csr_array) -> np.ndarray:
    """Images much farther from every label, in the raw features, than any labels are from each other."""

    def units(rows: np.ndarray | slice) -> np.ndarray:
        return np.hstack([unit(x[rows]) for x in features]) / len(features) ** 0.5

    labelled = units(np.flatnonzero(given)[:MOST_TO_CALIBRATE])
    reach = np.quantile(1 - nearest(labelled, labelled, 1, skip_self=True)[0], 0.9)
    distances = np.concatenate([1 - (units(rows) @ labelled.T).max(1) for rows in blocks(len(given))])
    return spread(graph, distances, 0.7) > FAR * reach


def fit_guard(
    space: Space,
    features: Features,
    labels: np.ndarray,
    inside: np.ndarray,
    likeness: np.ndarray,
    logits: np.ndarray,
    name_trust: float,
) -> Guard | None:
    """Its scores are in standard deviations of the images `inside`. None if those are too few to tell.

    The signs are the cosines with the nearest class's typical images, in the space and in the raw features,
    the largest logit, and the best name's lead over the others, as far as the labels trust the names.
    """
    rows = np.flatnonzero(inside)
    rows = rows[:: -(-len(rows) // MOST_TO_CALIBRATE)]
    classes = np.where(labels >= 0, labels, logits.argmax(1))[rows]
    typical, leads = labels[rows] >= 0, space.scores[rows] - space.scores[rows].mean(1, keepdims=True)
    for c in np.unique(classes):
        own = (likeness[rows] if (labels == c).any() else leads[:, c])[classes == c]
        typical[classes == c] |= own >= np.sort(own)[-max(min(2, len(own)), round(TYPICAL * len(own)))]
    calm = np.bincount(classes[typical])[classes] > 1
    if calm.sum() < FEWEST_TO_CALIBRATE:
        return None
    points, units = space.points[rows], space.units([x[rows] for x in features])
    sums = [_sums(x[typical], classes[typical], logits.shape[1]) for x in (points, units)]
    whose = np.where(typical, classes, -1)
    name_trust *= BESIDE_LABELS if len(np.unique(labels[labels >= 0])) == logits.shape[1] else 1
    names = space.names - space.names.mean(1, keepdims=True)
    near = [_likeness(x, own, whose) for x, own in zip((points, units), sums, strict=True)]
    signs = np.column_stack([*near, logits[rows].max(1), (units @ names).max(1)])[calm]
    weights = WEIGHTS * np.array([1, 1, 1, name_trust], np.float32) / np.maximum(signs.std(0), 1e-4)
    weights /= max(float((signs @ weights).std()), 1e-4)

    examples = space.points[labels == OTHER][:MOST_EXAMPLES]
    if len(examples) and (sifted := ~inside & (labels != OTHER)).any():  # which make each less of a one-off
        cosines, places = nearest(examples, space.points[sifted], min(5, int(sifted.sum())))
        examples = examples + np.einsum("ik,ikj->ij", np.maximum(cosines, 0), space.points[sifted][places])
    state = {
        "projected": space.lift(unit(sums[0]).T),
        "direct": unit(sums[1]).T,
        "named": space.names,
        "examples": space.lift(unit(examples).T),
        "weights": weights,
        "usual": np.median(signs @ weights),
    }
    guard = Guard(units.shape[1], len(state["projected"]), logits.shape[1], len(examples))
    guard.load_state_dict({name: torch.as_tensor(value) for name, value in state.items()})
    return guard
