"""The plots that are drawn from a study's results.json alone. A large study is thinned to fit them."""

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from statistics import mean, stdev
from typing import NamedTuple, get_args

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from vlssl.reports.matrix import short
from vlssl.studies.axis_scale import numbers_of, set_named_axis, set_numeric_axis
from vlssl.studies.contrast_plot import contrasts_figure
from vlssl.studies.panels import (
    AS_TEXT,
    NAME_LENGTH,
    Style,
    add_heading,
    add_legend,
    evenly_spaced,
    label_left_panels,
    most_panels,
    panel_grid,
    save,
    variant_styles,
)
from vlssl.studies.results import ResultRow, Results
from vlssl.studies.study_file import PlotFormat
from vlssl.studies.table_rows import Group, clock_of, groups

PLOTS = ("accuracy", "curves", "time", "contrasts")
PLOT_FILES = [f"{name}.{kind}" for name in PLOTS for kind in get_args(PlotFormat)]
MOST_VARIANTS = 36  # in one picture
MOST_SIDE_BY_SIDE = 4  # the most variants at each name along an axis; more get a row each
MOST_LINES = 8  # the most variants along a numeric axis
PANEL_HEIGHT, TALL_PANEL_HEIGHT, ROW_HEIGHT = 3.2, 5.0, 0.26  # inches
MARKERS_PER_CURVE = 8
DODGE_WIDTH = 0.5  # the share of the gap between two names that their variants are spread over
BAND_OPACITY = 0.15


class Curve(NamedTuple):
    """A score's mean over the seeds, in per cent, and its standard deviation, which is 0 for one seed."""

    x: Sequence[float]
    means: Sequence[float]
    spreads: Sequence[float]


def _plot_curve(axes: Axes, curve: Curve, style: Style) -> None:
    """A line in a band of one standard deviation on either side. A lone point gets a bar instead."""
    if len(curve.x) == 1:
        axes.errorbar(*curve, elinewidth=0.8, **style)
        return
    axes.plot(curve.x, curve.means, **style)
    if any(curve.spreads):
        low, high = np.subtract(curve.means, curve.spreads), np.add(curve.means, curve.spreads)
        axes.fill_between(curve.x, low, high, color=style["color"], alpha=BAND_OPACITY, linewidth=0)


def _distinct(names: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(names))


def _panel_title(group: Group, axes: Iterable[str]) -> str:
    return ", ".join(f"{axis} {group.cell[axis]}" for axis in axes)


def _by_panel(rows: list[Group], axes: Sequence[str]) -> dict[str, list[Group]]:
    rows_by_panel: dict[str, list[Group]] = {}
    for group in rows:
        rows_by_panel.setdefault(_panel_title(group, axes), []).append(group)
    return rows_by_panel


def _scored_on(rows: list[Group]) -> str:
    return " or ".join(
        sorted({run.scored_on for group in rows for run in group.runs if run.status == "done"})
    )


def _rows_to_plot(results: Results) -> tuple[list[Group], dict[str, Style], str]:
    """The rows with a score, their variants' styles, and a remark if some variants had to be left out."""
    rows = [group for group in groups(results) if group.figures[results.score]]
    scores: dict[str, list[float]] = {}
    for group in rows:
        scores.setdefault(group.variant, []).extend(group.figures[results.score])
    references = {results.baseline, *results.controls.values()}
    best = set(sorted(scores, key=lambda name: (name not in references, -mean(scores[name])))[:MOST_VARIANTS])
    remark = ""
    if len(best) < len(scores):
        remark = f" Of {len(scores):,} variants, the baseline, the controls and the best are shown."
    styles = variant_styles([variant for variant in scores if variant in best], results.controls)
    return [group for group in rows if group.variant in best], styles, remark


def _plot_along_axis(axes: Axes, rows: list[Group], axis: str, score: str, styles: dict[str, Style]) -> None:
    """Plot the score against the study's `axis`. `rows` has one for each variant and value of that axis."""
    values = _distinct(group.cell[axis] for group in rows)
    numbers = numbers_of(values)
    for number, (variant, style) in enumerate(styles.items()):
        points = [group for group in rows if group.variant == variant]
        if numbers:
            points.sort(key=lambda group: numbers[group.cell[axis]])
        means = [mean(group.figures[score]) for group in points]
        spreads = [group.spread(score) or 0 for group in points]
        if numbers:
            _plot_curve(axes, Curve([numbers[group.cell[axis]] for group in points], means, spreads), style)
        else:  # only numbers are joined by lines
            shift = DODGE_WIDTH * ((number + 0.5) / len(styles) - 0.5)
            x = [values.index(group.cell[axis]) + shift for group in points]
            unjoined: Style = style | {"linestyle": "none"}
            axes.errorbar(x, means, spreads, elinewidth=0.8, **unjoined)
    remark = ""
    if numbers:
        remark = set_numeric_axis(axes, numbers)
    else:
        set_named_axis(axes, values)
    axes.set_xlabel(short(axis, NAME_LENGTH) + remark, **AS_TEXT)


def _plot_variants_as_rows(axes: Axes, rows: list[Group], score: str, styles: dict[str, Style]) -> None:
    """Plot each variant on its own line, with its score along the x axis."""
    variants = list(styles)
    for group in rows:
        style: Style = styles[group.variant] | {"linestyle": "none", "markersize": 6}
        axes.errorbar(
            mean(group.figures[score]), variants.index(group.variant), xerr=group.spread(score), **style
        )
    axes.set_yticks(range(len(variants)), [short(name, NAME_LENGTH) for name in variants], **AS_TEXT)
    axes.set_ylim(len(variants) - 0.5, -0.5)


def _averaged_over_other_axes(rows: list[Group], axis: str, score: str) -> list[Group]:
    """A row for each variant and value of `axis`, with its mean over the seeds and the other axes."""
    means: dict[tuple[str, str], list[float]] = {}
    for group in rows:
        means.setdefault((group.variant, group.cell[axis]), []).append(mean(group.figures[score]))
    return [
        Group(variant, {axis: value}, [], {score: [mean(scores)]})
        for (variant, value), scores in means.items()
    ]


def accuracy_figure(results: Results) -> Figure:
    """The final scores, in one of three layouts.

    A few variants are plotted along the study's last axis. Many variants each get a line of their own. If
    either would take too many panels, each axis gets one panel, with the mean over the other axes.
    """
    rows, styles, remark = _rows_to_plot(results)
    score = results.score
    score_name = score.replace("_", " ")
    study_axes = list(rows[0].cell)
    variants_as_rows = not study_axes or len(styles) > _most_variants_along(rows, study_axes[-1])
    rows_by_panel = _by_panel(rows, study_axes if variants_as_rows else study_axes[:-1])
    height = 1 + ROW_HEIGHT * len(styles) if variants_as_rows else PANEL_HEIGHT

    subject = f"Final {_scored_on(rows)} {score_name}"
    caption = f"{subject}: mean ± standard deviation over seeds."
    if len(rows_by_panel) > most_panels(height):
        caption = f"{subject} along each axis: the mean over seeds and the other axes."
        shown_axes = study_axes[-most_panels(PANEL_HEIGHT) :]
        contents = {axis: (_averaged_over_other_axes(rows, axis, score), axis) for axis in shown_axes}
        figure = _figure_along_axes(contents, score, styles)
    elif variants_as_rows:
        figure, panels = panel_grid(list(rows_by_panel), height, share_x=True)
        for title, axes in panels.items():
            _plot_variants_as_rows(axes, rows_by_panel[title], score, styles)
            axes.set_xlabel(f"{score_name} (%)")
    else:
        contents = {title: (panel_rows, study_axes[-1]) for title, panel_rows in rows_by_panel.items()}
        figure = _figure_along_axes(contents, score, styles)
    add_heading(figure, results.title, caption + remark)
    return figure


def _most_variants_along(rows: list[Group], axis: str) -> int:
    is_numeric = numbers_of(_distinct(group.cell[axis] for group in rows))
    return MOST_LINES if is_numeric else MOST_SIDE_BY_SIDE


def _figure_along_axes(
    contents: dict[str, tuple[list[Group], str]], score: str, styles: dict[str, Style]
) -> Figure:
    """`contents` has, by each panel's title, its rows and the study's axis to plot them along."""
    figure, panels = panel_grid(list(contents), PANEL_HEIGHT)
    for title, (rows, axis) in contents.items():
        _plot_along_axis(panels[title], rows, axis, score, styles)
    label_left_panels(figure, f"{score.replace('_', ' ')} (%)")
    add_legend(figure, styles)
    return figure


def _mean_curve(runs: list[ResultRow], x_values: Callable[[ResultRow], Sequence[float]]) -> Curve:
    """The mean curve of `runs`, at the steps where all of them were evaluated."""
    curves = []
    for run in runs:
        pairs = zip(run.curve, x_values(run), strict=True)
        curves.append({step: (x, 100 * accuracy) for (step, accuracy), x in pairs})
    steps = sorted(set.intersection(*map(set, curves))) if curves else []
    return _over_seeds([[curve[step] for curve in curves] for step in steps])


def _over_seeds(points: list[list[tuple[float, float]]]) -> Curve:
    """`points` has, for each point of the curve, each seed's x and score."""
    scores = [[score for _, score in seeds] for seeds in points]
    return Curve(
        x=[mean(x for x, _ in seeds) for seeds in points],
        means=[mean(own) for own in scores],
        spreads=[stdev(own) if len(own) > 1 else 0 for own in scores],
    )


def _by_step(group: Group) -> Curve:
    return _mean_curve([run for run in group.runs if run.curve], lambda run: [step for step, _ in run.curve])


def _by_time(group: Group) -> Curve:
    """Runs that were not evaluated on the way give one point, at their end."""
    timed = [run for run in group.runs if run.curve and len(run.curve_costs) == len(run.curve)]
    if timed:
        return _mean_curve(timed, lambda run: run.curve_costs)
    ends = [(run.cost, run.figures.get("accuracy")) for run in group.runs]
    known = [(cost, 100 * share) for cost, share in ends if cost is not None and share is not None]
    return _over_seeds([known] if known else [])


def _curves_figure(
    results: Results, curve_of: Callable[[Group], Curve], x_label: str, caption: str
) -> Figure | None:
    """One panel for each cell, with one curve for each variant. None if there are no curves."""
    rows, styles, remark = _rows_to_plot(results)
    rows = [group for group in rows if curve_of(group).x]
    if not rows:
        return None
    variants = {group.variant for group in rows}
    styles = {variant: style for variant, style in styles.items() if variant in variants}
    if all(len(curve_of(group).x) == 1 for group in rows):  # the legend must not show lines for points
        styles = {variant: style | {"linestyle": "none"} for variant, style in styles.items()}
    rows_by_panel = _by_panel(rows, list(rows[0].cell))
    height = TALL_PANEL_HEIGHT if len(rows_by_panel) == 1 or len(styles) > MOST_LINES else PANEL_HEIGHT
    figure, panels = panel_grid(evenly_spaced(list(rows_by_panel), most_panels(height)), height)
    for title, axes in panels.items():
        for number, group in enumerate(rows_by_panel[title]):
            curve = curve_of(group)
            stride = max(1, len(curve.x) // MARKERS_PER_CURVE)  # each curve's markers start elsewhere
            _plot_curve(axes, curve, styles[group.variant] | {"markevery": (number % stride, stride)})
        axes.set_xlabel(x_label)
        axes.set_xlim(left=0)
        axes.locator_params("x", nbins=6)
    if len(panels) < len(rows_by_panel):
        remark += (
            f" These are {len(panels)} of the {len(rows_by_panel):,} cells; results.json has all of them."
        )
    label_left_panels(figure, f"{_scored_on(rows)} accuracy (%)")
    add_legend(figure, styles)
    add_heading(figure, results.title, caption + remark)
    return figure


def curves_figure(results: Results) -> Figure | None:
    """Accuracy against steps, or None if no run was evaluated on the way."""
    caption = "Accuracy against training steps: mean ± standard deviation over seeds."
    return _curves_figure(results, _by_step, "step", caption)


def time_figure(results: Results) -> Figure | None:
    """Accuracy against training time, or None if no run has a time."""
    caption = (
        "Accuracy against the time in training steps, any supervised teacher's included: "
        "mean ± standard deviation over seeds."
    )
    return _curves_figure(results, _by_time, clock_of(results.runs), caption)


def draw_results(results: Results, folder: Path) -> None:
    """Write those of `PLOTS` that the results have data for into `folder`."""
    if not any(results.score in run.figures for run in results.runs):
        return
    for name, draw in zip(
        PLOTS, (accuracy_figure, curves_figure, time_figure, contrasts_figure), strict=True
    ):
        figure = draw(results)
        if figure:
            save(figure, folder, name, results.plot_formats)
