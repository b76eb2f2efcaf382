"""The pictures that a study's results file is enough to draw. Their size is bounded, whatever the study's."""

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from statistics import mean

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from vlssl.reports.matrix import short
from vlssl.studies.axis_scale import numbers_of, set_named_axis, set_numeric_axis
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
from vlssl.studies.result_tables import Group, clock_of, groups
from vlssl.studies.results import ResultRow, Results

PLOTS = ACCURACY, CURVES, TIME = "accuracy.png", "curves.png", "time.png"
MOST_VARIANTS = 36  # in one picture
SIDE_BY_SIDE = 4  # the most variants at each name along an axis; more get a row each
LINES = 8  # the same along a numeric axis
PANEL_HEIGHT, TALL_PANEL_HEIGHT, ROW_HEIGHT = 3.2, 5.0, 0.26  # inches
MARKERS_A_CURVE = 8
DODGE_WIDTH = 0.5  # the share of the gap between two names that their variants are spread over
Curve = tuple[Sequence[float], Sequence[float]]  # x, and the accuracy in per cent


def _distinct(names: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(names))


def _place(group: Group, axes: Iterable[str]) -> str:
    return ", ".join(f"{axis} {group.cell[axis]}" for axis in axes)


def _by_place(found: list[Group], axes: Sequence[str]) -> dict[str, list[Group]]:
    places: dict[str, list[Group]] = {}
    for group in found:
        places.setdefault(_place(group, axes), []).append(group)
    return places


def _scored_on(found: list[Group]) -> str:
    return " or ".join(
        sorted({run.scored_on for group in found for run in group.runs if run.status == "done"})
    )


def _shown(results: Results) -> tuple[list[Group], dict[str, Style], str]:
    """The rows with a score, their variants' styles, and a remark if some variants had to be left out."""
    found = [group for group in groups(results) if group.figures[results.score]]
    scores: dict[str, list[float]] = {}
    for group in found:
        scores.setdefault(group.variant, []).extend(group.figures[results.score])
    references = {results.baseline, *results.controls.values()}
    best = set(sorted(scores, key=lambda name: (name not in references, -mean(scores[name])))[:MOST_VARIANTS])
    remark = ""
    if len(best) < len(scores):
        remark = f" Of {len(scores):,} variants, the baseline, the controls and the best are shown."
    styles = variant_styles([variant for variant in scores if variant in best], results.controls)
    return [group for group in found if group.variant in best], styles, remark


def _along(axes: Axes, found: list[Group], axis: str, score: str, styles: dict[str, Style]) -> None:
    """Each variant's score at each value of `axis`, where `found` has one row for each."""
    values = _distinct(group.cell[axis] for group in found)
    numbers = numbers_of(values)
    for number, (variant, style) in enumerate(styles.items()):
        points = [group for group in found if group.variant == variant]
        if numbers:
            points.sort(key=lambda group: numbers[group.cell[axis]])
            x = [numbers[group.cell[axis]] for group in points]
        else:  # only numbers are joined by lines
            shift = DODGE_WIDTH * ((number + 0.5) / len(styles) - 0.5)
            x = [values.index(group.cell[axis]) + shift for group in points]
            style = style | {"linestyle": "none"}
        means = [mean(group.figures[score]) for group in points]
        spreads = [group.spread(score) or 0 for group in points]
        axes.errorbar(x, means, spreads, elinewidth=0.8, **style)
    remark = ""
    if numbers:
        remark = set_numeric_axis(axes, numbers)
    else:
        set_named_axis(axes, values)
    axes.set_xlabel(short(axis, NAME_LENGTH) + remark, **AS_TEXT)


def _rows(axes: Axes, found: list[Group], score: str, styles: dict[str, Style]) -> None:
    """A row a variant."""
    variants = list(styles)
    for group in found:
        style: Style = styles[group.variant] | {"linestyle": "none", "markersize": 6}
        axes.errorbar(
            mean(group.figures[score]), variants.index(group.variant), xerr=group.spread(score), **style
        )
    axes.set_yticks(range(len(variants)), [short(name, NAME_LENGTH) for name in variants], **AS_TEXT)
    axes.set_ylim(len(variants) - 0.5, -0.5)


def _averaged(found: list[Group], axis: str, score: str) -> list[Group]:
    """A row for each variant and value of `axis`, with its mean over the seeds and the other axes."""
    means: dict[tuple[str, str], list[float]] = {}
    for group in found:
        means.setdefault((group.variant, group.cell[axis]), []).append(mean(group.figures[score]))
    return [
        Group(variant, {axis: value}, [], {score: [mean(scores)]})
        for (variant, value), scores in means.items()
    ]


def accuracy_figure(results: Results) -> Figure:
    """Along the last axis for a few variants, or else a row a variant. Many cells get a panel an axis."""
    found, styles, remark = _shown(results)
    score = results.score
    names = list(found[0].cell)
    words = score.replace("_", " ")
    shows = f"Final {_scored_on(found)} {words}: mean ± standard deviation over seeds."
    numeric = names and numbers_of(_distinct(group.cell[names[-1]] for group in found))
    in_rows = not names or len(styles) > (LINES if numeric else SIDE_BY_SIDE)
    places = _by_place(found, names if in_rows else names[:-1])
    height = 1 + ROW_HEIGHT * len(styles) if in_rows else PANEL_HEIGHT
    too_many = len(places) > most_panels(height)
    if in_rows and not too_many:
        figure, panels = panel_grid(list(places), height, share_x=True)
        for place, axes in panels.items():
            _rows(axes, places[place], score, styles)
            axes.set_xlabel(f"{words} (%)")
    else:
        if too_many:
            shows = (
                f"Final {_scored_on(found)} {words} along each axis: the mean over seeds and the other axes."
            )
            places = {axis: _averaged(found, axis, score) for axis in names[-most_panels(PANEL_HEIGHT) :]}
        figure, panels = panel_grid(list(places), PANEL_HEIGHT)
        for place, axes in panels.items():
            _along(axes, places[place], place if too_many else names[-1], score, styles)
        label_left_panels(figure, f"{words} (%)")
        add_legend(figure, styles)
    add_heading(figure, results.title, shows + remark)
    return figure


def _mean_curve(runs: list[ResultRow], x_values: Callable[[ResultRow], Sequence[float]]) -> Curve:
    """Over the seeds, at the steps where all of them were evaluated."""
    curves = []
    for run in runs:
        pairs = zip(run.curve, x_values(run), strict=True)
        curves.append({step: (x, 100 * accuracy) for (step, accuracy), x in pairs})
    steps = sorted(set.intersection(*map(set, curves))) if curves else []
    means = [np.mean([curve[step] for curve in curves], axis=0) for step in steps]
    return [x for x, _ in means], [accuracy for _, accuracy in means]


def _by_step(group: Group) -> Curve:
    return _mean_curve([run for run in group.runs if run.curve], lambda run: [step for step, _ in run.curve])


def _by_time(group: Group) -> Curve:
    """Runs that were not evaluated on the way give one point, at their end."""
    timed = [run for run in group.runs if run.curve and len(run.curve_costs) == len(run.curve)]
    if timed:
        return _mean_curve(timed, lambda run: run.curve_costs)
    ends = [(run.cost, run.figures.get("accuracy")) for run in group.runs]
    known = [(cost, 100 * share) for cost, share in ends if cost is not None and share is not None]
    if not known:
        return [], []
    return [mean(cost for cost, _ in known)], [mean(accuracy for _, accuracy in known)]


def _curves_figure(
    results: Results, curve_of: Callable[[Group], Curve], x_label: str, shows: str
) -> Figure | None:
    """A panel a cell, and in it a curve a variant. None if there are no curves."""
    found, styles, remark = _shown(results)
    found = [group for group in found if curve_of(group)[0]]
    if not found:
        return None
    variants = {group.variant for group in found}
    styles = {variant: style for variant, style in styles.items() if variant in variants}
    places = _by_place(found, list(found[0].cell))
    height = TALL_PANEL_HEIGHT if len(places) == 1 or len(styles) > LINES else PANEL_HEIGHT
    figure, panels = panel_grid(evenly_spaced(list(places), most_panels(height)), height)
    for place, axes in panels.items():
        for number, group in enumerate(places[place]):
            x, accuracy = curve_of(group)
            stride = max(1, len(x) // MARKERS_A_CURVE)  # each curve's markers start elsewhere
            axes.plot(x, accuracy, markevery=(number % stride, stride), **styles[group.variant])
        axes.set_xlabel(x_label)
        axes.set_xlim(left=0)
        axes.locator_params("x", nbins=6)
    if len(panels) < len(places):
        remark += f" These are {len(panels)} of the {len(places):,} cells; results.json has all of them."
    label_left_panels(figure, f"{_scored_on(found)} accuracy (%)")
    add_legend(figure, styles)
    add_heading(figure, results.title, shows + remark)
    return figure


def curves_figure(results: Results) -> Figure | None:
    return _curves_figure(results, _by_step, "step", "Accuracy against training steps: the mean over seeds.")


def time_figure(results: Results) -> Figure | None:
    shows = (
        "Accuracy against the time in training steps, any supervised teacher's included: the mean over seeds."
    )
    return _curves_figure(results, _by_time, clock_of(results.runs), shows)


def draw_results(results: Results, folder: Path) -> None:
    if not any(results.score in run.figures for run in results.runs):
        return
    for name, draw in ((ACCURACY, accuracy_figure), (CURVES, curves_figure), (TIME, time_figure)):
        figure = draw(results)
        if figure:
            save(figure, folder / name)
