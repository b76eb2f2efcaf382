"""A study's pictures: those that its results file can redraw, and those that need its runs."""

import math
import re
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from vlssl.models.classifier import load
from vlssl.runtime.atomic import replacing
from vlssl.workflows.report.figures import confusion_figure, similarity_figure, token_maps
from vlssl.workflows.report.history import text_vectors
from vlssl.workflows.studies.plan import Study
from vlssl.workflows.studies.result_tables import Group, groups
from vlssl.workflows.studies.results import Results
from vlssl.workflows.studies.running import data_of, finished, summary_of

TOKEN_IMAGES = 6
PLOTS = ACCURACY, CURVES = "accuracy.png", "curves.png"
_TEXT: dict[str, Any] = {"parse_math": False}


def _save(figure: Figure, path: Path) -> None:
    with replacing(path) as draft:
        figure.savefig(draft, format="png", dpi=130)


def _panels(title: str, names: list[str], height: float = 3.2) -> tuple[Figure, dict[str, Any]]:
    columns = min(3, len(names))
    rows = math.ceil(len(names) / columns)
    figure = Figure((max(6.5, 3.6 * columns), height * rows + 0.8), layout="constrained")
    figure.suptitle(title, x=0.01, ha="left", fontsize=11, wrap=True, **_TEXT)
    panels: dict[str, Any] = {}
    for number, name in enumerate(names, 1):
        axes = panels[name] = figure.add_subplot(rows, columns, number, sharey=panels.get(names[0]))
        axes.tick_params(labelleft=(number - 1) % columns == 0)
        axes.set_title(name, loc="left", fontsize=9, **_TEXT)
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(alpha=0.25)
    return figure, panels


def _legend(figure: Figure) -> None:
    entries = {
        label: line
        for axes in figure.axes
        for line, label in zip(*axes.get_legend_handles_labels(), strict=True)
    }
    legend = figure.legend(
        entries.values(), entries, loc="outside lower center", ncols=3, frameon=False, fontsize=8
    )
    for text in legend.get_texts():
        text.set_parse_math(False)


def _place(group: Group, axes: list[str]) -> str:
    return ", ".join(f"{axis} {group.cell[axis]}" for axis in axes)


def accuracy_figure(title: str, found: list[Group], score: str = "accuracy") -> Figure:
    """Mean ± standard deviation: along the last axis for a few variants, or else a row a variant."""
    variants, axes_names = list(dict.fromkeys(g.variant for g in found)), list(found[0].cell)
    label = f"{score.replace('_', ' ')} (%)"
    if not axes_names or len(variants) > 4:
        cells = list(dict.fromkeys(_place(g, axes_names) for g in found))
        figure, panels = _panels(title, cells, 0.6 + 0.3 * len(variants))
        for group in found:
            axes, row = panels[_place(group, axes_names)], variants.index(group.variant)
            axes.errorbar(group.mean(score), row, xerr=group.spread(score), fmt="o", color="C0")
            axes.set_yticks(range(len(variants)), variants, **_TEXT)
            axes.set(xlabel=label, ylim=(len(variants) - 0.5, -0.5))
        return figure
    *outer, last = axes_names
    values = list(dict.fromkeys(g.cell[last] for g in found))
    figure, panels = _panels(title, list(dict.fromkeys(_place(g, outer) for g in found)))
    numeric = all(re.fullmatch(r"[\d.,%e-]+", value) for value in values)  # only numbers are joined by lines
    for name, axes in panels.items():
        for number, variant in enumerate(variants):
            own = [g for g in found if g.variant == variant and _place(g, outer) == name]
            places = [values.index(g.cell[last]) + 0.05 * (number - (len(variants) - 1) / 2) for g in own]
            means, spreads = [g.mean(score) for g in own], [g.spread(score) or 0 for g in own]
            axes.errorbar(places, means, spreads, fmt="o-" if numeric else "o", markersize=4, label=variant)
        axes.set_xticks(range(len(values)), values, **_TEXT)
        axes.set_xlabel(last, **_TEXT)
        axes.set_ylabel(label)
    _legend(figure)
    return figure


def curves_figure(title: str, found: list[Group]) -> Figure:
    """Test accuracy during training, as the mean over seeds."""
    variants = list(dict.fromkeys(g.variant for g in found))
    figure, panels = _panels(title, list(dict.fromkeys(_place(g, list(g.cell)) for g in found)))
    for group in found:
        curves = [run.curve for run in group.runs if run.curve]
        steps = sorted(set.intersection(*({step for step, _ in curve} for curve in curves)))
        accuracy = 100 * np.mean([[dict(curve)[step] for step in steps] for curve in curves], axis=0)
        axes, number = panels[_place(group, list(group.cell))], variants.index(group.variant)
        axes.plot(steps, accuracy, "-" if number < 10 else "--", color=f"C{number % 10}", label=group.variant)
        axes.set(xlabel="step", ylabel="test accuracy (%)")
    _legend(figure)
    return figure


def draw_results(results: Results, folder: Path) -> None:
    found = [group for group in groups(results) if group.figures[results.score]]
    if found:
        _save(accuracy_figure(results.title, found, results.score), folder / ACCURACY)
    if with_curves := [group for group in found if any(run.curve for run in group.runs)]:
        _save(curves_figure(results.title, with_curves), folder / CURVES)


def draw_runs(study: Study, into: Path) -> None:
    """The `figures` of the study file, from its first seed."""
    wanted = study.file.figures
    banks: dict[str, Any] = {}
    for run in study.runs:
        recipe, folder = run.recipe, Path(run.recipe.output)
        if not wanted or recipe.seed != study.file.seeds[0] or not finished(recipe):
            continue
        data = data_of(recipe)
        slug = re.sub(r"\W+", "-", " ".join([run.variant, *run.cell.values()])).strip("-")
        if "confusion" in wanted and (test := summary_of(recipe).test):
            _save(confusion_figure(test, data.classes), into / f"confusion-{slug}.png")
        if "tokens" in wanted and recipe.token_edits and len(data.test) and (folder / "model").exists():
            images = data.test.subset(np.linspace(0, len(data.test) - 1, TOKEN_IMAGES).round())
            maps = token_maps(
                load(folder), images, share=recipe.token_edits.mask_share, stage=recipe.token_edits.stage
            )
            _save(maps, into / f"tokens-{slug}.png")
        if "similarity" in wanted and recipe.guidance and run.cell == study.runs[0].cell:
            banks.update(zip(("text bank", f"projected, {run.variant}"), text_vectors(folder), strict=False))
            classes = data.classes
    if banks:
        _save(similarity_figure(banks, classes), into / "similarity.png")
