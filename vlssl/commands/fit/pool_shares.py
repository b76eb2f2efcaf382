"""The classes' shares of a large pool. Those of its sample will not do, since that favours rare classes."""

from dataclasses import replace

import numpy as np

from vlssl.commands.fit.results import FitResult
from vlssl.inference.predictions import Prediction
from vlssl.probe.pipeline import Probe
from vlssl.probe.solvers.prior_estimate import moved_ranges
from vlssl.probe.solvers.sampling import class_sizes
from vlssl.runtime.console import say


def weighted_as_pool(probe: Probe, drawn: np.ndarray | None, stated: np.ndarray | None) -> Probe:
    """`probe`, with its held-out labels weighted to the pool's shares, on which a class's precision depends.

    Unless those are `stated`, they come from the images that were `drawn` at random. See `random_part`.
    """
    if drawn is None:
        return probe
    solution = probe.single_label
    is_random = np.isin(probe.problem.data.train.digests, drawn) & solution.in_distribution
    if not solution.held_out or not is_random.any():
        return probe
    shares = stated
    if shares is None:
        of_sample = solution.probabilities[solution.in_distribution]
        sizes = class_sizes(solution.probabilities[is_random], of_sample, solution.class_prior)
        shares = sizes / sizes.sum()
    held_out = replace(solution.held_out, class_prior=shares)
    return replace(probe, solution=replace(solution, held_out=held_out))


def set_shares_of_pool(result: FitResult, of_rest: list[Prediction], stated: np.ndarray | None) -> None:
    """Make the summary's shares those of all the images, given the predictions beyond the sample."""
    summary, classes, solution = result.summary, result.data.classes, result.probe.single_label
    in_sample = solution.class_prior.astype(float)
    of_sample = result.train.probabilities[solution.in_distribution]
    rows = [prediction.probabilities for prediction in of_rest if not prediction.outsider]
    sizes = len(of_sample) * in_sample
    if rows:
        sizes += class_sizes(np.array(rows), of_sample, in_sample)
    shares = sizes / sizes.sum() if stated is None else stated.astype(float)
    summary.shares = dict(zip(classes, shares.round(4).tolist(), strict=True))
    if summary.share_ranges:
        ranges = moved_ranges(np.array([summary.share_ranges[name] for name in classes]), in_sample, shares)
        summary.share_ranges = dict(zip(classes, map(tuple, ranges.round(4).tolist()), strict=True))
    result.model.info = summary.as_json()
    if remark := summary.shares_remark():
        say(remark)
