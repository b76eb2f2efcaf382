"""What the single-label solver noticed about the data, in words."""

import numpy as np

from vlssl.commands.fit.results import FitResult, SplitFeatures
from vlssl.data.collection import counted, some
from vlssl.evaluation.folds import MIN_HELD_OUT
from vlssl.models.probe_head import OUTSIDER_THRESHOLD
from vlssl.probe.pipeline import Probe
from vlssl.probe.solvers.bursts import similar_pairs
from vlssl.probe.solvers.single_label import Solution
from vlssl.probe.solvers.sources import MIN_IMAGES, Source
from vlssl.project.pool import is_unanswered

SMALL_WEIGHT = 0.25  # of the whole-image logits beside the patches'
LEAK_COSINE = 0.9  # a held-out image that is this close to a training image is worth a warning


def notes(probe: Probe) -> list[str]:
    """On bursts and on named batches."""
    data, solution = probe.problem.data, probe.solution
    lines = [] if probe.problem.features.patches is None else [_patch_note(probe)]
    if not isinstance(solution, Solution):
        return [*lines, *_batch_notes(probe, solution.sources)]
    group_sizes = np.unique(solution.groups[data.train.labels >= 0], return_counts=True)[1]
    bursts = group_sizes[group_sizes > 1]
    if len(bursts) and not data.group_names:
        lines.append(
            f"Among the labelled images, {int(bursts.sum()):,} are near copies of others. "
            f"They count as {counted(len(bursts), 'group')}, each held out as one."
        )
    return [*lines, *_batch_notes(probe, [each.source for each in solution.sources])]


def _batch_notes(probe: Probe, sources: list[Source]) -> list[str]:
    treated = [source.number for source in sources]
    ordinary = [batch.name for number, batch in enumerate(probe.problem.batches) if number not in treated]
    if not ordinary:
        return []
    return [
        f"The --batch {some(ordinary)} is treated like any other images. It has enough labels, has most "
        f"of some class's, has fewer than {MIN_IMAGES} images, or looks like the rest."
    ]


def _patch_note(probe: Probe) -> str:
    """Whether the patch model, which was tried, is part of the model."""
    patches, is_forced = probe.solution.head.patches, probe.problem.forces_patches
    if patches:
        why = "as you asked" if is_forced else "which probably helps, going by held-out labels"
        share = "little" if patches.whole_weight < SMALL_WEIGHT else "too"
        return f"The model scores every patch of the frame, {why}. The image as a whole counts {share}."
    if is_forced:
        return "The model does not use patches yet, because that needs labels in at least two classes."
    if not probe.solution.held_out:
        return (
            f"The model does not use patches, because judging them needs {MIN_HELD_OUT} held-out labels. "
            "If a small part of the frame decides the class, label more images or give --patches."
        )
    return "The model does not use patches, which did no better on held-out labels. See --no-patches."


def flagged_note(result: FitResult) -> str | None:
    """How much of the pool is out of distribution. A tuned model cannot tell, so its probe is asked."""
    who, train = "The model", result.train
    if not result.model.flags_outsiders:
        problem = result.probe.problem
        who, train = "The probe", result.probe_model.score_features(problem.data.train, problem.features)
    scores = train.outsider_scores[is_unanswered(result.data, train.images)]
    flagged = int((scores > OUTSIDER_THRESHOLD).sum())
    if not flagged:
        return None
    return (
        f"{who} flags {flagged:,} of the {counted(len(scores), 'unlabelled image')} as none of the classes."
    )


def leakage_warnings(probe: Probe, features: SplitFeatures, *, with_examples: bool = True) -> list[str]:
    """Reasons why an accuracy may be too high, although copies and known groups are on one side only.

    Features cannot tell the next frame of a burst from a distinct picture that looks alike, so no image is
    dropped on their word. Without examples, the sentences hold no path, and can go with the model.
    """
    data, solution = probe.problem.data, probe.solution
    if not isinstance(solution, Solution) or (solution.class_is_one_burst and len(data.test)):
        return []
    if solution.class_is_one_burst:
        return [
            "All the images of some class are near copies of each other, so the estimate cannot show how the "
            "model does on other pictures of it. Add some, or name the groups with --group-column."
        ]
    lines = []
    for kind, images, held_out in (
        ("validation", data.val, features.val),
        ("test", data.test, features.test),
    ):
        if not len(images):
            continue
        points, _ = solution.space.transform(held_out.arrays)
        pairs = similar_pairs(
            held_out.arrays, points, features.train.arrays, solution.space.points, LEAK_COSINE
        )
        leaked = [images.name(index) for index in np.flatnonzero(np.diff(pairs.indptr)).tolist()]
        if leaked:
            examples = f": {some(leaked, 3)}" if with_examples else ""
            lines.append(
                f"Some training images look very like {len(leaked):,} of the "
                f"{counted(len(images), f'{kind} image')}{examples}. If they are crops, or frames of one "
                "burst, that accuracy is too high, so name the groups with --group-column or --group-level."
            )
    return lines
