"""The solver for one class an image: from features, a few labels and the class names to a head.

1. Set apart any foreign `sources`, whiten the features (`space`), and filter outliers from the pool.
2. Fit the anchor to the names and the labels, and a Gaussian mixture to the pool (`semi_supervised`).
3. Cross-validate, to blend those two and to set their temperature (`blending`).
4. Fall back to a baseline if it leads on the same folds. Then make the winner follow the class prior.
5. Fit the out-of-distribution detector, and list the labels that look wrong.
6. Add an expert for each foreign source (`adaptation`).
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np
import torch

from vlssl.evaluation.calibration import fitted_temperature
from vlssl.evaluation.cross_validation import HeldOutPredictions
from vlssl.evaluation.folds import (
    MAX_FOLD_POOL,
    MIN_HELD_OUT,
    Fold,
    joined_groups,
    stratified_folds,
    with_singleton_groups,
)
from vlssl.models.heads import apply_to_features
from vlssl.models.probe_head import ProbeHead
from vlssl.probe.solvers.adaptation import Adapted, adapt_to_sources
from vlssl.probe.solvers.anchor import ZERO_SHOT_SCALE
from vlssl.probe.solvers.arrays import NO_CLASS, UNLABELLED, Features, Layout, Patches, TextEmbeddings, take
from vlssl.probe.solvers.baselines import labels_only, names_only
from vlssl.probe.solvers.blending import OutOfFoldLogits, out_of_fold_logits, posterior_blend
from vlssl.probe.solvers.bursts import find_groups
from vlssl.probe.solvers.label_errors import LabelError, find_label_errors
from vlssl.probe.solvers.out_of_distribution import filter_pool, fit_detector
from vlssl.probe.solvers.prior_estimate import PriorEstimate, estimate_prior, rough_prior
from vlssl.probe.solvers.semi_supervised import SemiSupervisedFit, fit_semi_supervised
from vlssl.probe.solvers.sources import find_sources, members_of, source_numbers
from vlssl.probe.solvers.space import LinearModel, Space
from vlssl.probe.solvers.supervised_weight import Weights, default_weights, least_weights, stacked_weights
from vlssl.runtime.errors import VlsslError

MAX_FILTERED_SHARE = 0.05  # if more of the images are filtered out, the space is found again without them
MIN_BASELINE_LEAD = 1.3  # standard errors by which a baseline must lead, or chance would often choose it
QUICK_SAMPLE_SIZE = 1200  # pool images, and about as many labels, that `approximate_in_space` learns from

Baseline = Literal["names", "labels"]


@dataclass(frozen=True)
class Solution:
    """The head, and what became known on the way."""

    head: ProbeHead
    probabilities: np.ndarray  # (images, classes)
    prior: PriorEstimate  # the head holds its bias
    imbalance: float  # the probability of unequal classes, before any label was held out
    in_distribution: np.ndarray  # (images,): learnt from, and not filtered out as none of the classes
    groups: np.ndarray  # (images,), as given or found
    class_is_one_burst: bool  # whether some class's images are all like one burst, which no fold can part
    space: Space
    folds: list[Fold]  # empty if no label can be held out, and the temperature is then a default
    held_out: HeldOutPredictions | None  # None if too few labels can be held out for an estimate
    label_errors: list[LabelError]
    baseline: Baseline | None  # the one that beat the solver on held-out labels, and is the head
    switch: tuple[float, float] | None = None  # that baseline's accuracy and the solver's, before the prior
    sources: list[Adapted] = field(default_factory=list)  # the foreign ones, which `held_out` does not cover

    @property
    def class_prior(self) -> np.ndarray:
        """The classes' shares (classes,), as given or estimated."""
        return self.prior.shares

    @property
    def source_numbers(self) -> np.ndarray:
        """Each image's place (images,) in `sources`, or -1."""
        return source_numbers([each.source for each in self.sources], len(self.probabilities))


def solve(
    features: Features,
    labels: np.ndarray,
    n_classes: int,
    text: TextEmbeddings,
    *,
    layout: Layout | None = None,
    groups: np.ndarray | None = None,
    copies: np.ndarray | None = None,
    class_prior: np.ndarray | None = None,
    class_kernel: np.ndarray | None = None,
    sources: np.ndarray | None = None,
    seek_sources: bool = True,
    seed: int = 0,
) -> Solution:
    """Fit a head. The package's docstring describes the first arguments.

    Args:
        groups: (images,), with -1 for none. No fold parts a group. Without any, bursts are sought.
        copies: (pairs, 2), the indices of images that are one picture. No fold parts those either.
        class_prior: (classes,), if the user knows it.
        class_kernel: (classes, classes), a prior on how alike the classes are. See `name_prior`.
        sources: (images,), the number of each image's source if the user names it, or -1.
        seek_sources: Whether to look for foreign sources that are not named.
        seed: For the folds and the samples.
    """
    rng = np.random.default_rng(seed)
    foreign = find_sources(features, labels, text, layout, sources, seed, search=seek_sources)
    is_foreign = members_of(foreign, len(labels))
    all_labels, labels = labels, np.where(is_foreign, np.minimum(labels, UNLABELLED), labels)
    space, in_distribution, affinity = _filtered_space(
        features, labels, n_classes, text, layout, class_kernel, rng, is_foreign
    )
    fit = fit_semi_supervised(space, np.flatnonzero(in_distribution), labels, class_prior, rng)

    if groups is None or (groups < 0).all():
        groups, class_is_one_burst = find_groups(features, space.points, labels)
    else:
        groups, class_is_one_burst = with_singleton_groups(groups), False
    if copies is not None:
        groups = joined_groups(groups, copies)
    folds = list(stratified_folds(np.where(in_distribution, labels, NO_CLASS), seed, groups))
    out_of_fold = out_of_fold_logits(space, labels, folds, class_prior, seed)

    model, weights = fit.default_blend(), default_weights(fit, labels)
    if out_of_fold:
        sample = out_of_fold.sample(seed)
        log_likelihoods = sample.log_likelihoods(labels)
        anchor_weight, pool_weight = posterior_blend(log_likelihoods.sum(0)).tolist()
        model = fit.anchor * anchor_weight + fit.with_pool * pool_weight
        weights = least_weights(fit)

    held_out, baseline, switch = None, None, None
    if out_of_fold and _can_estimate_accuracy(labels[out_of_fold.rows], n_classes):
        rivals = _baseline_logits(features, labels, n_classes, text, layout, folds, sample.rows)
        held_out, weights = _held_out_predictions(sample, log_likelihoods, labels, rivals, groups, fit)
        some_class_has_only_a_name = space.has_text and len(np.unique(labels[labels >= 0])) < n_classes
        baseline = _winning_baseline(held_out, rivals, some_class_has_only_a_name)
    if held_out and baseline:
        beaten_accuracy = held_out.accuracy
        winner = baseline_head(baseline, features, labels, n_classes, text, layout)
        assert winner is not None
        head, held_out = _tempered_baseline(space, winner, rivals[baseline], held_out)
        switch = held_out.accuracy, beaten_accuracy
    else:
        head = _build_head(space, model, weights, features, labels)

    familiar = np.flatnonzero(in_distribution)
    prior = _follow_prior(head, features, labels, familiar, fit, class_prior, held_out)
    if held_out:
        assert held_out.logits is not None
        predictions = (held_out.logits + prior.held_out_bias).argmax(1)
        held_out = replace(held_out, predictions=predictions, class_prior=prior.shares)

    logits = apply_to_features(head, features)
    text_trust = fit.anchor.text_scale / ZERO_SHOT_SCALE
    head.guard = fit_detector(space, features, labels, in_distribution, affinity, logits, text_trust)
    accuracy = held_out.accuracy if held_out else None
    adapted = adapt_to_sources(
        head, space, features, all_labels, in_distribution, foreign, fit.anchor.text_scale, accuracy, seed
    )
    if adapted:
        logits = apply_to_features(head, features)
        is_centred = members_of([each.source for each in adapted if each.is_centred], len(labels))
        in_distribution = in_distribution | (all_labels >= 0) | (is_centred & (labels != NO_CLASS))
    return Solution(
        head=head,
        probabilities=torch.from_numpy(logits).softmax(1).numpy(),
        prior=prior,
        imbalance=fit.imbalance,
        in_distribution=in_distribution,
        groups=groups,
        class_is_one_burst=class_is_one_burst,
        space=space,
        folds=folds,
        held_out=held_out,
        label_errors=find_label_errors(out_of_fold, labels, seed) if out_of_fold and n_classes > 1 else [],
        baseline=baseline,
        switch=switch,
        sources=adapted,
    )


def baseline_head(
    baseline: Baseline,
    features: Features,
    labels: np.ndarray,
    n_classes: int,
    text: TextEmbeddings,
    layout: Layout | None,
) -> ProbeHead | None:
    """A baseline, with no temperature. None if there are no names, or no labels, to make it from."""
    if baseline == "names":
        return names_only(features, text, layout)
    return labels_only(features, labels, n_classes, layout)


def approximate(
    features: Features,
    labels: np.ndarray,
    n_classes: int,
    text: TextEmbeddings,
    *,
    layout: Layout | None = None,
    class_prior: np.ndarray | None = None,
    class_kernel: np.ndarray | None = None,
    sources: np.ndarray | None = None,
    seed: int = 0,
) -> np.ndarray:
    """Nearly `solve`'s probabilities, in a bounded time: from a sample of the pool, and with no folds.

    It adapts to the `sources` that it is given, and seeks no others.
    """
    rng = np.random.default_rng(seed)
    foreign = find_sources(features, labels, text, layout, sources, seed, search=False)
    is_foreign = members_of(foreign, len(labels))
    order = rng.permutation(len(labels))
    is_pool = labels[order] == UNLABELLED
    rows = np.concatenate([order[~is_pool], order[is_pool][:MAX_FOLD_POOL]])
    space, in_distribution, _ = _filtered_space(
        take(features, rows), labels[rows], n_classes, text, layout, class_kernel, rng, is_foreign[rows]
    )
    fit = fit_semi_supervised(space, np.flatnonzero(in_distribution), labels[rows], class_prior, rng)
    head = _build_head(space, fit.default_blend(), default_weights(fit, labels), features, labels)
    _follow_prior(head, features, labels, rows[in_distribution], fit, class_prior)
    is_familiar = np.isin(np.arange(len(labels)), rows[in_distribution])
    adapt_to_sources(head, space, features, labels, is_familiar, foreign, fit.anchor.text_scale, None, seed)
    return probabilities(head, features)


def approximate_in_space(
    space: Space,
    features: Features,
    labels: np.ndarray,
    class_prior: np.ndarray | None = None,
    seed: int = 0,
    sources: np.ndarray | None = None,
) -> np.ndarray:
    """Quicker still: in a `space` of these images that is at hand, and with no filtering but by `labels`."""
    rng = np.random.default_rng(seed)
    foreign = find_sources(features, labels, [], space.layout, sources, seed, search=False)
    order = rng.permutation(np.flatnonzero(~members_of(foreign, len(labels))))
    classes = np.unique(labels[labels >= 0])
    labelled = [order[labels[order] == c][: max(2, QUICK_SAMPLE_SIZE // len(classes))] for c in classes]
    rows = np.concatenate([*labelled, order[labels[order] == UNLABELLED][:QUICK_SAMPLE_SIZE]])
    fit = fit_semi_supervised(space, rows, labels, class_prior, rng)
    weights = default_weights(fit, labels[rows])
    head = _build_head(space, fit.default_blend(), weights, take(features, rows), labels[rows])
    _follow_prior(head, features, labels, rows, fit, class_prior)
    is_familiar = np.isin(np.arange(len(labels)), rows)
    adapt_to_sources(head, space, features, labels, is_familiar, foreign, fit.anchor.text_scale, None, seed)
    return probabilities(head, features)


def probabilities(head: ProbeHead, features: Sequence[np.ndarray | Patches]) -> np.ndarray:
    """The softmax (images, classes) of a head, on whichever device it lies."""
    return apply_to_features(lambda rows: head(rows).softmax(1), features, head.bias.device)


def _filtered_space(
    features: Features,
    labels: np.ndarray,
    n_classes: int,
    text: TextEmbeddings,
    layout: Layout | None,
    class_kernel: np.ndarray | None,
    rng: np.random.Generator,
    is_foreign: np.ndarray,
) -> tuple[Space, np.ndarray, np.ndarray]:
    """The space, and the two results of `filter_pool`, which also leaves out the foreign images."""
    if (labels == NO_CLASS).all() or (all(t is None for t in text) and not (labels >= 0).any()):
        raise VlsslError("There is nothing to learn from. Label some images, or give meaningful class names.")
    space = Space(features, n_classes, text, layout, class_kernel=class_kernel)
    in_distribution, affinity = filter_pool(space, features, labels, n_classes, rng)
    in_distribution &= ~is_foreign
    if 1 - in_distribution.mean() > MAX_FILTERED_SHARE:
        space = Space(features, n_classes, text, layout, in_distribution, class_kernel)
    return space, in_distribution, affinity


def _build_head(
    space: Space, model: LinearModel, weights: Weights, features: Features, labels: np.ndarray
) -> ProbeHead:
    """`model` with its share of the supervised baseline. The head assumes equal classes."""
    supervised = labels_only(features, labels, len(model.bias), space.layout) if weights.supervised else None
    if not supervised:
        return space.head(model)
    model = model * weights.semi_supervised
    bias = model.bias + weights.supervised * supervised.bias.numpy()
    return space.head(replace(model, bias=bias), weights.supervised * supervised.direct.numpy())


def _follow_prior(
    head: ProbeHead,
    features: Features,
    labels: np.ndarray,
    rows: np.ndarray,
    fit: SemiSupervisedFit,
    stated: np.ndarray | None,
    held_out: HeldOutPredictions | None = None,
) -> PriorEstimate:
    """Estimate the prior of the images at `rows`, and add its bias to a `head` that assumes equal classes."""
    labels = labels[rows]
    pool_logits = apply_to_features(head, features)[rows[labels == UNLABELLED]]
    label_counts = np.bincount(labels[labels >= 0], minlength=head.n_classes)
    if held_out and (label_counts.all() or stated is not None):
        assert held_out.logits is not None and held_out.folds is not None
        prior = estimate_prior(
            held_out.logits,
            held_out.labels,
            pool_logits,
            label_counts,
            folds=held_out.folds,
            imbalance=fit.imbalance,
            stated=stated,
        )
    else:
        prior = rough_prior(pool_logits, label_counts, fit.imbalance, stated)
    head.bias.add_(torch.from_numpy(prior.bias))
    return prior


def _can_estimate_accuracy(held_out_labels: np.ndarray, n_classes: int) -> bool:
    return len(held_out_labels) >= MIN_HELD_OUT and len(np.unique(held_out_labels)) >= max(2, n_classes / 2)


def _baseline_logits(
    features: Features,
    labels: np.ndarray,
    n_classes: int,
    text: TextEmbeddings,
    layout: Layout | None,
    folds: list[Fold],
    rows: np.ndarray,
) -> dict[Baseline, np.ndarray]:
    """Each baseline's out-of-fold logits for the images at `rows`."""
    queries = take(features, rows)
    logits: dict[Baseline, np.ndarray] = {"labels": np.zeros((len(rows), n_classes), np.float32)}
    for fold in folds:
        train = fold.train[labels[fold.train] >= 0]
        supervised = labels_only(take(features, train), labels[train], n_classes, layout)
        assert supervised is not None
        in_fold = np.isin(rows, fold.held_out)
        logits["labels"][in_fold] = apply_to_features(supervised, take(queries, in_fold))
    if zero_shot := names_only(features, text, layout):
        logits["names"] = apply_to_features(zero_shot, queries)
    return logits


def _held_out_predictions(
    out_of_fold: OutOfFoldLogits,
    log_likelihoods: np.ndarray,
    labels: np.ndarray,
    rivals: dict[Baseline, np.ndarray],
    groups: np.ndarray,
    fit: SemiSupervisedFit,
) -> tuple[HeldOutPredictions, Weights]:
    """The solver's answers for the held-out images, and the weights for the head.

    Each group's blend and weights are chosen by the other groups.
    """
    group_of = np.unique(groups[out_of_fold.rows], return_inverse=True)[1]
    by_group = np.zeros((group_of.max() + 1, log_likelihoods.shape[1]))
    np.add.at(by_group, group_of, log_likelihoods)
    blends = posterior_blend(log_likelihoods.sum(0) - by_group[group_of])
    blended = np.einsum("icm,im->ic", out_of_fold.logits, blends)
    weights, logits = stacked_weights(fit, blended, rivals["labels"], labels, out_of_fold.rows, group_of)
    held_out = HeldOutPredictions(
        indices=out_of_fold.rows,
        labels=labels[out_of_fold.rows],
        predictions=logits.argmax(1),
        names_only=rivals["names"].argmax(1) if "names" in rivals else None,
        labels_only=rivals["labels"].argmax(1),
        groups=group_of,
        logits=logits.astype(np.float32),
        folds=out_of_fold.folds,
    )
    return held_out, weights


def _winning_baseline(
    held_out: HeldOutPredictions, rivals: dict[Baseline, np.ndarray], some_class_has_only_a_name: bool
) -> Baseline | None:
    leads = {name: held_out.lead(logits.argmax(1)) for name, logits in rivals.items()}
    if some_class_has_only_a_name:
        leads["labels"] = 0  # it gives up such a class, which costs it nothing on the folds
    best = max(leads, key=leads.__getitem__)
    return best if leads[best] > MIN_BASELINE_LEAD else None


def _tempered_baseline(
    space: Space, baseline: ProbeHead, held_out_logits: np.ndarray, held_out: HeldOutPredictions
) -> tuple[ProbeHead, HeldOutPredictions]:
    """`baseline` at its best temperature, in a head with the detector's whitening, and its predictions."""
    temperature = fitted_temperature(torch.from_numpy(held_out_logits), torch.from_numpy(held_out.labels))
    held_out = replace(held_out, predictions=held_out_logits.argmax(1), logits=held_out_logits / temperature)
    no_weight = np.zeros((space.points.shape[1], baseline.n_classes), np.float32)
    bias_only = LinearModel(0, no_weight, baseline.bias.numpy() / temperature)
    return space.head(bias_only, baseline.direct.numpy() / temperature), held_out
