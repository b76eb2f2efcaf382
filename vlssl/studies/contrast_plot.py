"""The forest plot of a study's contrasts."""

import textwrap

from matplotlib.figure import Figure

from vlssl.studies.columns import metric_title
from vlssl.studies.contrasts import VARIANT, Contrast
from vlssl.studies.panels import AS_TEXT, add_heading, most_panels, panel_grid
from vlssl.studies.results import Results

MOST_CONTRASTS = 36  # in one picture
ROW_HEIGHT = 0.36  # inches, for a label of two lines
LABEL_LENGTH = 40  # characters in a line


def _label(contrast: Contrast) -> str:
    place = [value if factor == VARIANT else f"{factor} {value}" for factor, value in contrast.at.items()]
    return textwrap.fill(", ".join([contrast.name, *place]), LABEL_LENGTH, max_lines=2, placeholder="…")


def contrasts_figure(results: Results) -> Figure | None:
    """A panel for each metric, and in it a line for each contrast. None if no contrast has an estimate."""
    estimated = [(contrast, own) for contrast, own in results.estimates(percent=True) if own]
    shown = estimated[:MOST_CONTRASTS]
    if not shown:
        return None
    height = 1 + ROW_HEIGHT * len(shown)
    metrics = [name for name in results.contrasted_metrics if any(name in own for _, own in shown)]
    titles = {metric_title(metric): metric for metric in metrics[: most_panels(height)]}
    figure, panels = panel_grid(list(titles), height)
    for title, axes in panels.items():
        axes.axvline(0, color="black", linewidth=0.8)
        for row, (_, estimates) in enumerate(shown):
            estimate = estimates.get(titles[title])
            if estimate is None:
                continue
            axes.plot(estimate.values, [row] * len(estimate.values), "|", color="0.5", markersize=7)
            half_width = estimate.interval[1] - estimate.mean if estimate.interval else None
            axes.errorbar(estimate.mean, row, xerr=half_width, color="C0", marker="o", markersize=5)
        axes.set_yticks(range(len(shown)), [_label(contrast) for contrast, _ in shown], **AS_TEXT)
        axes.set_ylim(len(shown) - 0.5, -0.5)
        axes.locator_params("x", nbins=5)
    caption = "Each contrast's mean and 95% t interval. A grey mark is its value with one seed."
    if len(shown) < len(estimated) or len(titles) < len(metrics):
        caption += " Only the first contrasts and metrics are shown; the table has all of them."
    add_heading(figure, results.title, caption)
    return figure
