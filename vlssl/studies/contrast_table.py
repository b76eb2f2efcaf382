"""The table of a study's contrasts, each with its paired interval in the score and in the other metrics."""

from typing import Any

from vlssl.studies.columns import PERCENT, metric_title
from vlssl.studies.contrasts import VARIANT
from vlssl.studies.estimates import Estimate
from vlssl.studies.results import Results
from vlssl.studies.table_formats import Table
from vlssl.studies.table_rows import cautions

_HOW_TO_READ = (
    "A contrast is computed within each seed. The table gives its mean over the seeds and a 95% t interval, "
    "in points where the metric is a percentage. The intervals are not corrected for their number."
)


def _left_out_factors(results: Results) -> list[str]:
    left_out = {factor for contrast in results.contrasts for factor in contrast.at}
    return [factor for factor in [*results.runs[0].cell, VARIANT] if factor in left_out]


def _text(estimate: Estimate | None, metric: str, seeds: int) -> str:
    """`seeds` is the number that the row states."""
    if estimate is None:
        return ""
    style = "+.2f" if metric in PERCENT else "+.3g"
    text = f"{estimate.mean:{style}}"
    if estimate.interval:
        low, high = estimate.interval
        text += f" ({low:{style}} to {high:{style}})"
    return text if len(estimate.seeds) == seeds else f"{text}, seeds: {len(estimate.seeds)}"


def contrast_table(results: Results) -> Table:
    factors = _left_out_factors(results)
    metrics = results.contrasted_metrics
    planned = len({run.seed for run in results.runs})
    rows = []
    for contrast, estimates in results.estimates(percent=True):
        seeds = len(estimates[results.score].seeds) if results.score in estimates else 0
        rows.append(
            [
                contrast.name,
                *(contrast.at.get(factor, "") for factor in factors),
                str(seeds) if seeds == planned else f"{seeds} of {planned}",
                *(_text(estimates.get(metric), metric, seeds) for metric in metrics),
            ]
        )
    formulas = dict.fromkeys(f"The contrast '{own.name}' is {own.formula}." for own in results.contrasts)
    titles = ["contrast", *factors, "seeds", *map(metric_title, metrics)]
    return Table(
        title=f"{results.title}: contrasts",
        headings=[(title,) for title in titles],
        rows=rows,
        notes=[_HOW_TO_READ, *formulas, *cautions(results, metrics)],
        alignment="l" * len(titles),
    )


def contrast_csv(results: Results) -> tuple[list[str], list[list[Any]]]:
    """The header, and a row for each contrast and metric."""
    factors = _left_out_factors(results)
    rows = []
    for contrast, estimates in results.estimates(percent=True):
        place = [contrast.name, *(contrast.at.get(factor, "") for factor in factors)]
        for metric, estimate in estimates.items():
            interval = estimate.interval or (None, None)
            rows.append([*place, metric, len(estimate.seeds), estimate.mean, estimate.std, *interval])
    return ["contrast", *factors, "metric", "seeds", "mean", "std", "low", "high"], rows
