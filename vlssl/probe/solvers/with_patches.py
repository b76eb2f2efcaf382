"""Adding the patch model to a solution, if the held-out labels speak for it or the user insists.

Both models are cross-validated on the same folds. Each held-out group is answered by the blend that the other
groups choose, so that the estimate does not profit from the choice.
"""

from copy import deepcopy
from dataclasses import replace

import numpy as np
import torch
from scipy.special import expit, softmax

from vlssl.evaluation.calibration import f1_thresholds
from vlssl.evaluation.folds import MAX_FOLD_POOL
from vlssl.models.heads import apply_to_features
from vlssl.models.patch_head import PatchHead
from vlssl.models.probe_head import ProbeHead
from vlssl.probe.solvers.adaptation import Adapted
from vlssl.probe.solvers.arrays import UNLABELLED, Features, Patches, take
from vlssl.probe.solvers.blending import OutOfFoldLogits
from vlssl.probe.solvers.label_errors import find_label_errors
from vlssl.probe.solvers.multi_label import MultiLabelSolution
from vlssl.probe.solvers.patch_blend import DEFAULT_PRIOR, BlendPrior, choose_blends
from vlssl.probe.solvers.patch_detectors import DEFAULT_SETTINGS, DetectorSettings
from vlssl.probe.solvers.patch_model import PatchFit, fit_patches, fold_numbers, patch_logits
from vlssl.probe.solvers.prior_estimate import estimate_prior
from vlssl.probe.solvers.single_label import Solution

SHIFTED_SCALES = np.geomspace(1, 0.001, 61)


def single_label_with_patches(
    whole: Solution,
    features: Features,
    patches: Patches,
    labels: np.ndarray,
    *,
    is_forced: bool = False,
    class_prior: np.ndarray | None = None,
    seed: int = 0,
) -> Solution:
    """The solution with the patch model in its head, or else `whole`, that of the whole-image `features`."""
    fit = fit_beside(whole, patches, labels, seed) if whole.held_out or is_forced else None
    if fit is None:
        return whole
    return blended(whole, fit, features, labels, is_forced=is_forced, class_prior=class_prior, seed=seed)


def fit_beside(
    whole: Solution,
    patches: Patches,
    labels: np.ndarray,
    seed: int = 0,
    settings: DetectorSettings = DEFAULT_SETTINGS,
) -> PatchFit | None:
    """The patch model, with the pool and the folds of `whole`."""
    present = labels[:, None] == np.arange(whole.head.n_classes)
    labelled = np.flatnonzero(labels >= 0)
    return fit_patches(
        patches, present, labelled, _pool(whole, labels), whole.folds, seed=seed, settings=settings
    )


def _pool(whole: Solution, labels: np.ndarray) -> np.ndarray:
    return np.flatnonzero(whole.in_distribution & (labels == UNLABELLED))


def blended(
    whole: Solution,
    fit: PatchFit,
    features: Features,
    labels: np.ndarray,
    *,
    is_forced: bool = False,
    class_prior: np.ndarray | None = None,
    seed: int = 0,
    blend_prior: BlendPrior = DEFAULT_PRIOR,
) -> Solution:
    """Both models in one solution, under the weights and the class prior that the held-out labels choose."""
    held_out, n_classes = whole.held_out, whole.head.n_classes
    present = labels[:, None] == np.arange(n_classes)
    rows, by_whole = np.zeros(0, int), np.zeros((0, n_classes))
    if held_out and held_out.logits is not None:
        rows, by_whole = held_out.indices, held_out.logits
    blend, held_out_logits = choose_blends(
        by_whole,
        fit.held_out_logits[rows],
        present[rows],
        whole.groups[rows],
        is_forced=is_forced,
        needs_whole=not fit.knows_every_class,
        prior=blend_prior,
    )
    if not blend.patches:
        return whole

    logits = blend.whole * (apply_to_features(whole.head, features) - whole.prior.bias)
    logits += blend.patches * fit.logits
    fold_of = fold_numbers(whole.folds, len(labels))[rows]
    prior = estimate_prior(
        held_out_logits,
        labels[rows],
        logits[_pool(whole, labels)],
        present.sum(0),
        folds=fold_of,
        imbalance=whole.imbalance,
        stated=class_prior,
    )
    bias = prior.bias - blend.whole * whole.prior.bias
    weighted = fit.head.weighted(*blend, torch.from_numpy(bias))
    head = _combined(whole.head, weighted)
    logits += prior.bias
    if whole.sources:
        gates = apply_to_features(whole.head.shift_gate, features)
        scale = _shifted_scale(logits, gates, whole.sources)
        weighted.shifted_scale.fill_(scale)
        logits *= scale**gates
    solution = replace(
        whole,
        head=head,
        probabilities=softmax(logits, 1).astype(np.float32),
        prior=prior,
        label_errors=[],
        baseline=None,
        switch=None,
    )
    if not held_out:
        return solution
    predictions = (held_out_logits + prior.held_out_bias).argmax(1)
    as_both_models = OutOfFoldLogits(rows, np.dstack([held_out_logits] * 2), fold_of)
    return replace(
        solution,
        held_out=replace(held_out, predictions=predictions, logits=held_out_logits, class_prior=prior.shares),
        label_errors=find_label_errors(as_both_models, labels, seed),
    )


def multi_label_with_patches(
    whole: MultiLabelSolution,
    features: Features,
    patches: Patches,
    present: np.ndarray,
    is_labelled: np.ndarray,
    *,
    is_forced: bool = False,
    seed: int = 0,
) -> MultiLabelSolution:
    """Likewise, for several labels an image. The thresholds are placed anew."""
    held_out = whole.held_out
    if not held_out and not is_forced:
        return whole
    labelled, pool = np.flatnonzero(is_labelled), np.flatnonzero(~is_labelled)
    fit = fit_patches(patches, present, labelled, pool, whole.folds, multi_label=True, seed=seed)
    if fit is None:
        return whole
    rows = held_out.rows if held_out else labelled[:0]
    blend, held_out_logits = choose_blends(
        held_out.logits if held_out else np.zeros((0, present.shape[1])),
        fit.held_out_logits[rows],
        present[rows],
        whole.groups[rows],
        multi_label=True,
        is_forced=is_forced,
        needs_whole=not fit.knows_every_class,
    )
    if not blend.patches:
        return whole

    pool = pool[:MAX_FOLD_POOL]
    pool_logits = blend.whole * apply_to_features(whole.head, take(features, pool))
    pool_logits += blend.patches * patch_logits(fit.head, patches, pool)

    def thresholds(used: np.ndarray) -> np.ndarray:
        return f1_thresholds(expit(held_out_logits[used]), present[rows[used]], expit(pool_logits))

    fold_of = fold_numbers(whole.folds, len(present))[rows]
    if held_out:
        chosen = np.zeros_like(held_out.chosen)
        for fold in np.unique(fold_of):  # no image helps to place its own thresholds
            chosen[fold_of == fold] = expit(held_out_logits[fold_of == fold]) >= thresholds(fold_of != fold)
        held_out = replace(held_out, scores=held_out_logits, logits=held_out_logits, chosen=chosen)
    head = _combined(whole.head, fit.head.weighted(*blend))
    return replace(whole, head=head, thresholds=thresholds(fold_of >= 0), held_out=held_out)


def _shifted_scale(logits: np.ndarray, gates: np.ndarray, sources: list[Adapted]) -> float:
    """The factor, at most 1, that keeps the confidence on foreign images at what their experts expect."""
    members = [np.flatnonzero(each.source.members) for each in sources]
    expected = np.average([each.expected_accuracy for each in sources], weights=list(map(len, members)))
    rows = np.concatenate(members)
    confidences = [softmax(scale ** gates[rows] * logits[rows], 1).max(1).mean() for scale in SHIFTED_SCALES]
    return float(SHIFTED_SCALES[np.abs(confidences - expected).argmin()])


def _combined(whole: ProbeHead, patches: PatchHead) -> ProbeHead:
    head = deepcopy(whole)
    head.patches = patches
    return head
