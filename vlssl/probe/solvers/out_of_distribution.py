"""Images that belong to no class: filtering them out of the pool, and a detector for new images."""

import numpy as np
import torch
from scipy import sparse

from vlssl.models.probe_head import OutlierDetector
from vlssl.probe.solvers.arrays import (
    NO_CLASS,
    Features,
    chunks,
    concatenated_units,
    evenly_spaced,
    take,
    unit,
)
from vlssl.probe.solvers.neighbours import diffuse, nearest, neighbour_graph
from vlssl.probe.solvers.space import Space

MIN_CALIBRATION_IMAGES = 8
MAX_CALIBRATION_IMAGES = 5000

# Filtering the pool.
POINT_DIFFUSION = 0.8  # how far points are smoothed over the neighbour graph
SCORE_DIFFUSION = 0.7  # and how far scores are
MAX_DEVIATIONS = 2.5  # an image goes if its affinity is this far below that of left-out labels
MIN_DEVIATION = 0.1  # a floor on the standard deviation of their affinities
MAX_RELATIVE_DISTANCE = 1.3  # it also goes if it is this many times as far from any label as labels are apart
LABEL_DISTANCE_QUANTILE = 0.9  # of the labels' distances to their nearest, which is how far apart they are
MIN_EXAMPLE_COSINE = 0.5  # to be taken for an example of no class, while some class has no label to claim it

# The detector.
TYPICAL_SHARE = 0.4  # of a class's images, those most like its labels, that place its centre
SIGNAL_WEIGHTS = np.array([1.0, 0.7, 1.0, 1.0], np.float32)  # of its four standardised signals
TEXT_WEIGHT_BESIDE_LABELS = 0.3  # what is left of the last weight once every class has a label
MAX_EXAMPLES = 512  # of "none of these" that it keeps
EXAMPLE_NEIGHBOURS = 5  # filtered images that are averaged into each example


def _class_sums(points: np.ndarray, classes: np.ndarray, n_classes: int) -> np.ndarray:
    """The sum (classes, width) of each class's points."""
    entries = np.ones(len(classes), np.float32), (classes, np.arange(len(classes)))
    return sparse.csr_array(entries, (n_classes, len(classes))) @ points


def _affinity(points: np.ndarray, class_sums: np.ndarray, member_of: np.ndarray) -> np.ndarray:
    """Each point's largest cosine with a class centre. A point is left out of the class that it helped form.

    `member_of` (images,) names that class, or is negative.
    """
    cosines = points @ unit(class_sums).T
    is_member = member_of >= 0
    without_self = unit(class_sums[member_of[is_member]] - points[is_member], 1e-3)
    cosines[is_member, member_of[is_member]] = np.einsum("ij,ij->i", points[is_member], without_self)
    return cosines.max(1)


def filter_pool(
    space: Space, features: Features, labels: np.ndarray, n_classes: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Find the unlabelled images that are out of distribution, so that EM does not learn from them.

    Confidence is no guide, since outliers form clusters that a class then takes over. Distance from the
    labels is, and the labels themselves show how far an image of a known class may lie.

    Returns:
        A mask of the images to learn from, and each image's affinity: how like some class's labels its
        neighbourhood is.
    """
    is_labelled = labels >= 0
    is_example = labels == NO_CLASS
    if not is_labelled.any():
        return ~is_example, np.zeros(len(labels))
    graph = neighbour_graph(space.points, rng)
    smoothed = unit(diffuse(graph, space.points, POINT_DIFFUSION))
    affinity = _affinity(smoothed, _class_sums(smoothed[is_labelled], labels[is_labelled], n_classes), labels)
    counts = np.bincount(labels[is_labelled], minlength=n_classes)
    left_out_affinity = affinity[is_labelled][counts[labels[is_labelled]] > 1]
    affinity[is_labelled] = affinity.max()
    affinity = diffuse(graph, affinity, SCORE_DIFFUSION)

    is_outlier = is_example.copy()
    if is_example.any():
        to_example = nearest(smoothed, smoothed[is_example], 1)[0][:, 0]
        to_label = nearest(smoothed, smoothed[is_labelled], 1)[0][:, 0]
        is_outlier |= to_example > np.maximum(to_label, 0 if counts.all() else MIN_EXAMPLE_COSINE)
    if counts.all() and is_labelled.sum() > 1:  # a class without labels would look like outliers
        is_outlier |= _far_from_labels(features, is_labelled, graph)
        if len(left_out_affinity) >= MIN_CALIBRATION_IMAGES:
            deviation = max(float(left_out_affinity.std()), MIN_DEVIATION)
            is_outlier |= affinity < np.median(left_out_affinity) - MAX_DEVIATIONS * deviation
    return is_labelled | ~is_outlier, affinity


def _far_from_labels(features: Features, is_labelled: np.ndarray, graph: sparse.csr_array) -> np.ndarray:
    """A mask of the images much farther from every label, in the raw features, than labels are apart."""

    def units(rows: np.ndarray | slice) -> np.ndarray:
        return concatenated_units(take(features, rows)) / len(features) ** 0.5

    labelled = units(np.flatnonzero(is_labelled)[:MAX_CALIBRATION_IMAGES])
    label_cosines, _ = nearest(labelled, labelled, 1, skip_self=True)
    usual = np.quantile(1 - label_cosines, LABEL_DISTANCE_QUANTILE)
    distances = np.concatenate([1 - (units(rows) @ labelled.T).max(1) for rows in chunks(len(is_labelled))])
    return diffuse(graph, distances, SCORE_DIFFUSION) > MAX_RELATIVE_DISTANCE * usual


def fit_detector(
    space: Space,
    features: Features,
    labels: np.ndarray,
    in_distribution: np.ndarray,
    affinity: np.ndarray,
    logits: np.ndarray,
    text_trust: float,
) -> OutlierDetector | None:
    """Fit the detector, scaled so that typical images score 0 ± 1. None if they are too few to tell.

    Args:
        in_distribution: (images,), a mask of those that the head learnt from.
        affinity: (images,), higher for an image that is more surely of its class.
        logits: (images, classes), the head's.
        text_trust: How far the labels confirm the class names, where 1 is fully.
    """
    n_classes = logits.shape[1]
    rows = evenly_spaced(np.flatnonzero(in_distribution), MAX_CALIBRATION_IMAGES)
    classes = np.where(labels >= 0, labels, logits.argmax(1))[rows]
    is_typical = _typical_images(space, labels, affinity, rows, classes)
    can_be_left_out = np.bincount(classes[is_typical])[classes] > 1
    if can_be_left_out.sum() < MIN_CALIBRATION_IMAGES:
        return None

    points = space.points[rows]
    units = space.unit_features(take(features, rows))
    point_sums = _class_sums(points[is_typical], classes[is_typical], n_classes)
    unit_sums = _class_sums(units[is_typical], classes[is_typical], n_classes)
    member_of = np.where(is_typical, classes, -1)
    centred_text = space.text_directions - space.text_directions.mean(1, keepdims=True)
    signals = np.column_stack(
        [
            _affinity(points, point_sums, member_of),
            _affinity(units, unit_sums, member_of),
            logits[rows].max(1),
            (units @ centred_text).max(1),
        ]
    )[can_be_left_out]
    if len(np.unique(labels[labels >= 0])) == n_classes:
        text_trust *= TEXT_WEIGHT_BESIDE_LABELS
    weights = SIGNAL_WEIGHTS * np.array([1, 1, 1, text_trust], np.float32) / np.maximum(signals.std(0), 1e-4)
    weights /= max(float((signals @ weights).std()), 1e-4)

    examples = _smoothed_examples(space, labels, in_distribution)
    state = {
        "projected": space.to_head_weights(unit(point_sums).T),
        "direct": unit(unit_sums).T,
        "named": space.text_directions,
        "examples": space.to_head_weights(unit(examples).T),
        "weights": weights,
        "usual": np.median(signals @ weights),
    }
    detector = OutlierDetector(units.shape[1], len(state["projected"]), n_classes, len(examples))
    detector.load_state_dict({name: torch.as_tensor(value) for name, value in state.items()})
    return detector


def _typical_images(
    space: Space, labels: np.ndarray, affinity: np.ndarray, rows: np.ndarray, classes: np.ndarray
) -> np.ndarray:
    """A mask of `rows`: the labelled images, and each class's most like its labels or else its name."""
    is_typical = labels[rows] >= 0
    text_leads = space.text_scores[rows] - space.text_scores[rows].mean(1, keepdims=True)
    for c in np.unique(classes):
        typicality = (affinity[rows] if (labels == c).any() else text_leads[:, c])[classes == c]
        count = max(min(2, len(typicality)), round(TYPICAL_SHARE * len(typicality)))
        is_typical[classes == c] |= typicality >= np.sort(typicality)[-count]
    return is_typical


def _smoothed_examples(space: Space, labels: np.ndarray, in_distribution: np.ndarray) -> np.ndarray:
    """The examples of "none of these", each averaged with the filtered images near it so as to generalise."""
    examples = space.points[labels == NO_CLASS][:MAX_EXAMPLES]
    filtered = space.points[~in_distribution & (labels != NO_CLASS)]
    if not len(examples) or not len(filtered):
        return examples
    cosines, indices = nearest(examples, filtered, min(EXAMPLE_NEIGHBOURS, len(filtered)))
    return examples + np.einsum("ik,ikj->ij", np.maximum(cosines, 0), filtered[indices])
