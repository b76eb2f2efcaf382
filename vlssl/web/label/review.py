"""What the held-out predictions say of today's labels and classes. A label changed since is left out."""

from collections import defaultdict

import numpy as np

from vlssl.data.collection import counted
from vlssl.evaluation.scores import class_precisions
from vlssl.web.label.background import Guesses, Validation
from vlssl.web.label.schema import Accuracy, ClassCounts, ClassInNeed, ConfusedPair, Disagreement
from vlssl.web.label.snapshot import SessionDataset, Snapshot

FEW_LABELS = 4  # a class with fewer labels needs more
GOOD_RECALL = 0.8  # a class with this recall needs no more labels, however well the others do
PAIRS_SHOWN = 8
EXAMPLES_PER_PAIR = 8


def _cross_validated(snapshot: Snapshot, validation: Validation) -> tuple[np.ndarray, np.ndarray]:
    """The rows that were held out and still have the same label, and their predictions in today's classes."""
    held_out = validation.held_out
    if not held_out:
        return np.zeros(0, int), np.zeros(0, int)
    to_today = snapshot.class_indices(validation.snapshot.classes)
    labels_then = to_today[held_out.labels]
    is_unchanged = (labels_then >= 0) & (labels_then == snapshot.labels[held_out.indices])
    return held_out.indices[is_unchanged], to_today[held_out.predictions[is_unchanged]]


def _disagreement(dataset: SessionDataset, snapshot: Snapshot, row: int, likelier: int) -> Disagreement:
    return Disagreement(
        dataset.ids[row],
        dataset.file(row),
        snapshot.classes[snapshot.labels[row]],
        snapshot.classes[likelier],
    )


def label_errors(
    dataset: SessionDataset, snapshot: Snapshot, validation: Validation, checked: set[str]
) -> list[Disagreement]:
    """The likely label errors that nobody has corrected or confirmed since."""
    today = snapshot.class_indices(validation.snapshot.classes)
    errors = []
    for row, likelier_then, _ in validation.label_errors:
        label, likelier = snapshot.labels[row], today[likelier_then]
        is_unchanged = label >= 0 and label == today[validation.snapshot.labels[row]]
        if is_unchanged and likelier >= 0 and likelier != label and dataset.ids[row] not in checked:
            errors.append(_disagreement(dataset, snapshot, row, likelier))
    return errors


def confused_pairs(
    dataset: SessionDataset, snapshot: Snapshot, validation: Validation, left_out: set[str]
) -> list[ConfusedPair]:
    """The pairs of classes with the most cross-validation mistakes between them, the worst first.

    The images whose ids are in `left_out` count as mistakes, but are not given as examples.
    """
    mistakes = defaultdict(list)
    for row, prediction in zip(*_cross_validated(snapshot, validation), strict=True):
        label = snapshot.labels[row]
        if prediction >= 0 and prediction != label:
            mistakes[min(label, prediction), max(label, prediction)].append((row, prediction))

    pairs = []
    for first, second in sorted(mistakes, key=lambda pair: -len(mistakes[pair]))[:PAIRS_SHOWN]:
        of_pair = mistakes[first, second]
        to_check = [(row, prediction) for row, prediction in of_pair if dataset.ids[row] not in left_out]
        examples = [_disagreement(dataset, snapshot, *mistake) for mistake in to_check[:EXAMPLES_PER_PAIR]]
        pairs.append(ConfusedPair(snapshot.classes[first], snapshot.classes[second], len(of_pair), examples))
    return pairs


def _precisions(snapshot: Snapshot, validation: Validation) -> list[float | None]:
    """Each class's cross-validated precision, as it would be among all the images."""
    held_out, n_classes = validation.held_out, len(snapshot.classes)
    if not held_out or held_out.class_prior is None:
        return [None] * n_classes
    to_today = snapshot.class_indices(validation.snapshot.classes)[: len(held_out.class_prior)]
    class_prior = np.bincount(to_today[to_today >= 0], held_out.class_prior[to_today >= 0], n_classes)
    rows, predictions = _cross_validated(snapshot, validation)
    exists = predictions >= 0
    precisions = class_precisions(predictions[exists], snapshot.labels[rows[exists]], n_classes, class_prior)
    return [None if np.isnan(value) else float(value) for value in precisions]


def class_counts(snapshot: Snapshot, guesses: Guesses, validation: Validation) -> list[ClassCounts]:
    """For each class, its numbers of labels, guesses and correct held-out predictions, and its precision."""

    def per_class(class_indices: np.ndarray) -> list[int]:
        return np.bincount(class_indices[class_indices >= 0], minlength=len(snapshot.classes)).tolist()

    rows, predictions = _cross_validated(snapshot, validation)
    true_classes = snapshot.labels[rows]
    has_guess = snapshot.is_unanswered & ~snapshot.flagged(validation.outsiders)
    best_guesses = snapshot.class_indices(guesses.classes)[guesses.best[has_guess, 0]]
    columns = zip(
        snapshot.classes,
        per_class(snapshot.labels),
        per_class(best_guesses),
        per_class(true_classes),
        per_class(true_classes[true_classes == predictions]),
        _precisions(snapshot, validation),
        strict=True,
    )
    return [ClassCounts(*fields) for fields in columns]


def classes_in_need(classes: list[ClassCounts], overall: Accuracy | None) -> list[ClassInNeed]:
    """The classes with few labels, and then those whose recall is below the overall accuracy."""
    in_need = []
    for counts in sorted(classes, key=lambda counts: counts.labels):
        if counts.labels < FEW_LABELS:
            reason = f"has {counted(counts.labels, 'label')}" if counts.labels else "no labels"
            in_need.append(ClassInNeed(counts.name, reason))

    wanted_recall = min(GOOD_RECALL, overall.accuracy) if overall else 0
    measured = [counts for counts in classes if counts.labels >= FEW_LABELS and counts.cross_validated]
    for counts in sorted(measured, key=lambda counts: counts.correct / counts.cross_validated):
        if counts.correct < wanted_recall * counts.cross_validated:
            in_need.append(
                ClassInNeed(counts.name, f"{counts.correct:,} of {counts.cross_validated:,} right")
            )
    return in_need
