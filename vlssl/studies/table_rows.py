"""The rows of a study's tables and plots: means, spreads and paired differences, and the notes on them."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from statistics import mean, stdev

from vlssl.studies.columns import (
    COST,
    DIFFERENCES,
    FEATURE_SCORES,
    PERCENT,
    SCORES,
    SEVERITY,
    metric_title,
    scale_of,
)
from vlssl.studies.estimates import paired_sums, t_interval
from vlssl.studies.results import ResultRow, Results, by_seed

RunsByCell = dict[tuple[str, ...], dict[str, list[ResultRow]]]  # by the axes' values, and then by variant


@dataclass(frozen=True)
class Group:
    """One row of the table: a variant at one point of the axes.

    Attributes:
        variant: Its name.
        cell: The value of each axis.
        runs: One for each seed.
        figures: For each metric, its value in each run that has one.
    """

    variant: str
    cell: dict[str, str]
    runs: list[ResultRow]
    figures: dict[str, list[float]]

    @property
    def trained_with(self) -> str:
        return " or ".join(dict.fromkeys(run.trained_with for run in self.runs if run.trained_with))

    def mean(self, name: str) -> float | None:
        """The mean of a metric over the seeds, or None if no run has it."""
        return mean(self.figures[name]) if self.figures[name] else None

    def spread(self, name: str) -> float | None:
        """The sample standard deviation of a metric, or None with fewer than two seeds."""
        return stdev(self.figures[name]) if len(self.figures[name]) > 1 else None

    def interval(self, name: str = "difference") -> tuple[float, float] | None:
        """Student's 95% interval for the mean."""
        return t_interval(self.figures[name])


def _strong_control(results: Results) -> str | None:
    """The variant with strong augmentation of the labels alone, unless that is the baseline anyway."""
    variant = results.controls.get("labels_strong")
    return None if variant == results.baseline else variant


def clock_of(runs: Iterable[ResultRow]) -> str:
    """What the costs of `runs` are measured in."""
    return " or ".join(sorted({run.clock for run in runs if run.cost is not None})) + " seconds"


def metric_names(results: Results) -> list[str]:
    """The table's numeric columns, in order."""
    shown = ["accuracy", "difference"]
    shown += ["strong_difference"] if _strong_control(results) else []
    shown += ["axis_difference"] if results.axis_baseline else []
    shown += ["selected", "selected_accuracy", *results.metrics, results.score]
    shown += [COST] if any(run.cost is not None for run in results.runs) else []
    return list(dict.fromkeys(shown))


def _paired_differences(runs: list[ResultRow], others: list[ResultRow], score: str) -> list[float]:
    """For each seed, the `score` in `runs` minus that in `others`. They share labels and batches."""
    if others is runs:
        return []
    return list(paired_sums([(1, by_seed(runs, score)), (-1, by_seed(others, score))]).values())


def groups(results: Results, percent: bool = True) -> list[Group]:
    """The table's rows, cell by cell. With `percent`, shares are from 0 to 100.

    Each row has up to three paired differences. `difference` is from the baseline variant,
    `strong_difference` from the strong-augmentation control, and `axis_difference` from the same variant at
    `axis_baseline`.
    """
    runs_by_cell: RunsByCell = {}
    for run in results.runs:
        runs_by_cell.setdefault(tuple(run.cell.values()), {}).setdefault(run.variant, []).append(run)
    names = metric_names(results)
    table_rows = []
    for runs_by_variant in runs_by_cell.values():
        for variant, runs in runs_by_variant.items():
            values = {name: [run.figures[name] for run in runs if name in run.figures] for name in names}
            values |= _differences(results, runs, runs_by_cell)
            if COST in names:
                values[COST] = [run.cost for run in runs if run.cost is not None]
            if percent:
                values = {name: [scale_of(name) * value for value in own] for name, own in values.items()}
            table_rows.append(Group(variant, runs[0].cell, runs, values))
    return table_rows


def _differences(results: Results, runs: list[ResultRow], runs_by_cell: RunsByCell) -> dict[str, list[float]]:
    """Those of `DIFFERENCES` that the study has, for the runs of one row."""
    cell, variant = runs[0].cell, runs[0].variant
    same_cell = runs_by_cell[tuple(cell.values())]
    references = {"difference": same_cell[results.baseline]}
    strong_control = _strong_control(results)
    if strong_control:
        references["strong_difference"] = same_cell.get(strong_control, [])
    if results.axis_baseline:
        baseline_cell = tuple((cell | results.axis_baseline).values())
        references["axis_difference"] = runs_by_cell.get(baseline_cell, {}).get(variant, [])
    return {name: _paired_differences(runs, others, results.score) for name, others in references.items()}


def cell_text(group: Group, name: str) -> str:
    """A metric's mean. A score also has its standard deviation, and a difference its interval."""
    average = group.mean(name)
    spread = group.spread(name)
    if average is None:
        return ""
    if name == COST:
        return f"{average:,.0f}" if average >= 100 else f"{average:.1f}"
    if name == SEVERITY:
        return f"{average:.3f}" + ("" if spread is None else f" ± {spread:.3f}")
    if name not in SCORES:
        return f"{average:.0f}" if name in PERCENT else f"{average:.3g}"
    text = f"{average:+.1f}" if name in DIFFERENCES else f"{average:.1f}"
    if spread is not None:
        text += f" ± {spread:.1f}"
    interval = group.interval(name)
    if interval and name in DIFFERENCES:
        text += " ({:+.1f} to {:+.1f})".format(*interval)
    return text


def column_titles(results: Results) -> dict[str, str]:
    """The heading of each figure that the study's tables may show."""
    titles = {name: metric_title(name) for name in metric_names(results)}
    return titles | {
        "difference": f"less {results.baseline}",
        "strong_difference": f"less {_strong_control(results) or results.baseline}",
        "axis_difference": " ".join(["less", *results.axis_baseline, *results.axis_baseline.values()]),
        COST: clock_of(results.runs),
    }


def notes(results: Results, shown: Collection[str]) -> list[str]:
    """The sentences below a table that holds the figures `shown`."""
    sentences = ["Mean ± standard deviation over seeds."]
    if any(name in shown for name in DIFFERENCES):
        what = "Differences in balanced accuracy" if results.score == "balanced_accuracy" else "Differences"
        sentences.append(f"{what} are paired by seed, with a 95% t interval.")
    if COST in shown:
        sentences.append(
            "Seconds are those of a run's training steps, with its supervised teacher's if it has one."
        )
    scales = dict.fromkeys(run.scale for run in results.runs if run.scale)
    return [*sentences, *(f"Scale: {scale}." for scale in scales), *cautions(results, shown)]


def cautions(results: Results, shown: Collection[str]) -> list[str]:
    """What a reader must know about hidden labels, and about the figures `shown`."""
    sentences = []
    if any(run.all_labels for run in results.runs):
        sentences.append(
            "Rows with the hidden labels revealed are a ceiling, and no semi-supervised results."
        )
    if any(run.read_hidden_labels and not run.all_labels for run in results.runs):
        sentences.append(
            "A synthetic teacher and a control of the wrong pseudo-labels read hidden labels, so their rows "
            "are no semi-supervised results."
        )
    if any(name in shown for name in FEATURE_SCORES):
        on_hidden = [run.features_on_hidden_labels for run in results.runs if run.status == "done"]
        labels = "each run's labelled images"
        if any(on_hidden):
            labels = "the pool's hidden labels" + ("" if all(on_hidden) else " in some rows")
        sentences.append(f"k-NN and the linear probe classify a run's features, and are fitted on {labels}.")
    if SEVERITY in shown and results.severity_model:
        sentences.append(
            "Severity is 0 if every mistake goes to the class with the nearest name, 1 for the farthest and "
            f"0.5 by chance, as {results.severity_model} embeds the names."
        )
    return sentences
