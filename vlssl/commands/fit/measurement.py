"""Measure a probe beside its two baselines: the class names alone, and the labels alone."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from vlssl.commands.fit.diagnostics import leakage_warnings
from vlssl.commands.fit.results import SplitFeatures
from vlssl.data.collection import ImageSet
from vlssl.data.overlap import OverlapCounts
from vlssl.evaluation.cross_validation import HeldOutPredictions
from vlssl.evaluation.intervals import mean_average_precision_interval
from vlssl.evaluation.multi_label_scores import RankingScores, multi_label_scores, ranking_scores
from vlssl.evaluation.scores import Scores, scores, scores_of_probabilities
from vlssl.evaluation.shift import Shift, ShiftedSource
from vlssl.evaluation.summary import CrossValidated, FitSummary, MultiLabelResults, PatchUse, Switch
from vlssl.features.spec import ImageFeatures
from vlssl.inference.classifier import Classifier
from vlssl.models.probe_head import ProbeHead
from vlssl.probe.pipeline import Probe, Problem
from vlssl.probe.solvers import baselines, multi_label
from vlssl.probe.solvers.arrays import UNLABELLED
from vlssl.probe.solvers.multi_label import MultiLabelSolution
from vlssl.probe.solvers.single_label import Solution, probabilities
from vlssl.probe.solvers.sources import NO_SOURCE, Source
from vlssl.storage.run_folder import FORMAT

CALIBRATED_ON = "held-out labels"


def summarise(probe: Probe, model: Classifier, features: SplitFeatures) -> FitSummary:
    """The figures on the validation and test images or, without test images, by cross-validation."""
    data = probe.problem.data
    summary = FitSummary(
        format=FORMAT,
        kind="fit",
        task=probe.task.kind,
        classes=len(data.classes),
        labelled=int((data.train.labels >= 0).sum()),
        unlabelled=int((data.train.labels < 0).sum()),
    )
    if isinstance(probe.solution, MultiLabelSolution):
        _add_multi_label_figures(summary, probe.problem, probe.solution, model, features)
    else:
        _add_single_label_figures(summary, probe.problem, probe.solution, features)
    summary.shift = _shift(probe, model, features.test)
    if patches := probe.solution.head.patches:
        resolution = model.encoders[-1].preprocess.size
        summary.patches = PatchUse(
            resolution=resolution, whole_image_weight=round(float(patches.whole_weight), 2)
        )
    if none_of_these := int(data.others(data.train).sum()):
        summary.none_of_these = none_of_these
    if overlap := OverlapCounts.of(data):
        summary.overlap = overlap
    if cautions := leakage_warnings(probe, features, with_examples=False):
        summary.cautions = cautions
    return summary


def _shifted_source(
    problem: Problem, source: Source, centred: bool = False, expected_accuracy: float | None = None
) -> ShiftedSource:
    return ShiftedSource(
        name=None if source.number == NO_SOURCE else problem.batches[source.number].name,
        images=int(source.members.sum()),
        labelled=int((problem.labels[source.members] >= 0).sum()),
        centred=centred,
        expected_accuracy=expected_accuracy,
    )


def _shift(probe: Probe, model: Classifier, test: ImageFeatures) -> Shift | None:
    problem, solution = probe.problem, probe.solution
    if not solution.sources:
        return None
    if isinstance(solution, MultiLabelSolution):
        sources = [_shifted_source(problem, source) for source in solution.sources]
    else:
        sources = [
            _shifted_source(problem, each.source, each.is_centred, round(each.expected_accuracy, 4))
            for each in solution.sources
        ]
    images = sum(source.images for source in sources)
    tested = int(model.is_shifted(test).sum()) if len(test) else 0
    return Shift(images=images, share=round(images / len(problem.labels), 4), tested=tested, sources=sources)


def head_scores(
    head: ProbeHead | None, features: ImageFeatures, images: ImageSet, classes: Sequence[str]
) -> Scores | None:
    """The accuracy of a single-label head, or None without a head or without images."""
    if head is None or not len(images):
        return None
    return scores_of_probabilities(probabilities(head, features.inputs), images.labels, classes)


def cross_validated(held_out: HeldOutPredictions, classes: Sequence[str]) -> CrossValidated:
    scored = partial(scores, labels=held_out.labels, classes=classes, class_prior=held_out.class_prior)
    return CrossValidated(
        **scored(held_out.predictions).model_dump(exclude_unset=True),
        interval=held_out.interval,
        names_only=None if held_out.names_only is None else scored(held_out.names_only),
        labels_only=scored(held_out.labels_only),
    )


def _add_single_label_figures(
    summary: FitSummary, problem: Problem, solution: Solution, features: SplitFeatures
) -> None:
    data, train = problem.data, problem.features
    summary.calibrated_on = CALIBRATED_ON if solution.folds else None
    summary.val = head_scores(solution.head, features.val, data.val, data.classes)
    summary.test = head_scores(solution.head, features.test, data.test, data.classes)
    summary.names_only = summary.labels_only = summary.estimate = None
    if len(data.test):
        zero_shot = baselines.names_only(train.arrays, problem.text, train.layout)
        supervised = baselines.labels_only(train.arrays, data.train.labels, len(data.classes), train.layout)
        summary.names_only = head_scores(zero_shot, features.test, data.test, data.classes)
        summary.labels_only = head_scores(supervised, features.test, data.test, data.classes)
    elif solution.held_out:
        summary.estimate = cross_validated(solution.held_out, data.classes)
    summary.baseline = solution.baseline
    if solution.held_out and solution.switch:
        winning_accuracy, beaten_accuracy = solution.switch
        summary.switch = Switch(
            images=len(solution.held_out.labels),
            baseline_accuracy=winning_accuracy,
            semi_supervised_accuracy=beaten_accuracy,
        )
    shares = [round(float(share), 4) for share in solution.class_prior]
    summary.shares = dict(zip(data.classes, shares, strict=True))
    if problem.class_prior is None and (problem.labels == UNLABELLED).any():
        summary.shares_are_estimated = True
        if solution.prior.ranges is not None:
            ranges = [(low, high) for low, high in solution.prior.ranges.round(4).tolist()]
            summary.share_ranges = dict(zip(data.classes, ranges, strict=True))


def _add_multi_label_figures(
    summary: FitSummary,
    problem: Problem,
    solution: MultiLabelSolution,
    model: Classifier,
    features: SplitFeatures,
) -> None:
    data, classes = problem.data, problem.data.classes
    is_labelled = data.train.labels >= 0
    train_present = data.train.present(len(classes))

    def ranked(baseline: np.ndarray | None, present: np.ndarray) -> RankingScores | None:
        return None if baseline is None else ranking_scores(baseline, present, classes)

    results = {}
    for key, images, of_images in (("val", data.val, features.val), ("test", data.test, features.test)):
        present = images.present(len(classes))
        if not present.any():
            continue
        predicted = model.score_features(images, of_images).probabilities
        supervised = None
        if train_present.any():
            labelled = problem.features.subset(is_labelled).arrays
            supervised = multi_label.labels_only(labelled, train_present[is_labelled], of_images.arrays)
        results[key] = MultiLabelResults(
            model=multi_label_scores(predicted, model.task.choose(predicted), present, classes),
            names_only=ranked(multi_label.names_only(of_images.arrays, problem.text), present),
            labels_only=ranked(supervised, present),
        )

    held_out = solution.held_out
    if held_out and "test" not in results:
        present, groups = train_present[held_out.rows], solution.groups[held_out.rows]
        zero_shot = multi_label.names_only(problem.features.subset(held_out.rows).arrays, problem.text)
        results["estimate"] = MultiLabelResults(
            model=multi_label_scores(held_out.scores, held_out.chosen, present, classes),
            names_only=ranked(zero_shot, present),
            labels_only=ranked(held_out.labels_only, present),
            interval=mean_average_precision_interval(held_out.scores, present, groups, problem.seed),
        )
    summary.calibrated_on = CALIBRATED_ON if held_out else None
    summary.multi_label = results
