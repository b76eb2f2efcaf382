"""Means, spreads and paired differences, as Markdown, CSV and LaTeX."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from statistics import mean, stdev

from scipy.special import stdtrit

from vlssl.data.corruptions import THIRDS
from vlssl.runtime.markdown import plain, table
from vlssl.storage.csv_files import write_csv
from vlssl.storage.files import write_text
from vlssl.studies.results import ResultRow, Results

DIFFERENCES = ("difference", "strong_difference", "axis_difference")
COST, TRAINED_WITH = "cost", "trained with"
_UPPER_QUANTILE = 0.975  # of a two-sided 95% interval
_SCORES = ("accuracy", "balanced_accuracy", *THIRDS, *DIFFERENCES)
_PERCENT = (*_SCORES, "selected", "selected_accuracy", "selected_outside", "pseudo_label_accuracy")
_TITLES = {
    "accuracy": "accuracy %",
    "balanced_accuracy": "balanced %",
    **{third: f"{third} %" for third in THIRDS},
    "selected": "selected %",
    "selected_accuracy": "of them right %",
    "selected_outside": "selected outsiders %",
    "pseudo_label_accuracy": "pseudo-labels right %",
}
_LATEX_ESCAPES = str.maketrans(
    {
        **{character: f"\\{character}" for character in "&%$#_{}"},
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "±": r"$\pm$",
        "×": r"$\times$",
        "ρ": r"$\rho$",
        "τ": r"$\tau$",
        "λ": r"$\lambda$",
        "Π": r"$\Pi$",
        "[": "{[}",  # or it would be read as an argument of the line break before it
        "\n": " ",
    }
)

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
        values = self.figures[name]
        if len(values) < 2:
            return None
        standard_error = stdev(values) / len(values) ** 0.5
        half_width = float(stdtrit(len(values) - 1, _UPPER_QUANTILE)) * standard_error
        return mean(values) - half_width, mean(values) + half_width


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
    baseline = {run.seed: run.figures[score] for run in others if score in run.figures}
    scored = [run for run in runs if score in run.figures and run.seed in baseline]
    return [run.figures[score] - baseline[run.seed] for run in scored]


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
                values |= {
                    name: [100 * share for share in values[name]] for name in _PERCENT if name in values
                }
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


def _cell_text(group: Group, name: str) -> str:
    """A metric's mean. A score also has its standard deviation, and a difference its interval."""
    average = group.mean(name)
    spread = group.spread(name)
    if average is None:
        return ""
    if name == COST:
        return f"{average:,.0f}" if average >= 100 else f"{average:.1f}"
    if name not in _SCORES:
        return f"{average:.0f}" if name in _PERCENT else f"{average:.3g}"
    text = f"{average:+.1f}" if name in DIFFERENCES else f"{average:.1f}"
    if spread is not None:
        text += f" ± {spread:.1f}"
    interval = group.interval(name)
    if interval and name in DIFFERENCES:
        text += " ({:+.1f} to {:+.1f})".format(*interval)
    return text


def _table_cells(results: Results) -> list[list[str]]:
    """The headings, and then the text of each row."""
    table_rows = groups(results)
    names = metric_names(results)
    titles = _TITLES | {"difference": f"less {results.baseline}", COST: clock_of(results.runs)}
    titles["strong_difference"] = f"less {_strong_control(results)}"
    titles["axis_difference"] = " ".join(["less", *results.axis_baseline, *results.axis_baseline.values()])
    described = any(group.trained_with for group in table_rows)
    header = [
        *table_rows[0].cell,
        "variant",
        "seeds",
        *(titles.get(name, name.replace("_", " ")) for name in names),
    ]
    rows = [header + [TRAINED_WITH] * described]
    for group in table_rows:
        done = sum(run.status == "done" for run in group.runs)
        failed = sum(run.status == "failed" for run in group.runs)
        seeds = str(done) + (f" of {len(group.runs)}" if done < len(group.runs) else "")
        seeds += f", {failed} failed" if failed else ""
        texts = {name: _cell_text(group, name) for name in names}
        if texts.get(COST) and clock_of(group.runs) != titles[COST]:  # the table mixes both clocks
            texts[COST] += f" {clock_of(group.runs)}"
        row = [*group.cell.values(), group.variant, seeds, *texts.values()]
        rows.append(row + [group.trained_with] * described)
    return rows


def _notes(results: Results) -> list[str]:
    what = "Differences in balanced accuracy" if results.score == "balanced_accuracy" else "Differences"
    notes = [f"Mean ± standard deviation over seeds. {what} are paired by seed, with a 95% t interval."]
    if any(run.cost is not None for run in results.runs):
        notes.append(
            "Seconds are those of a run's training steps, with its supervised teacher's if it has one."
        )
    notes += [f"Scale: {scale}." for scale in dict.fromkeys(run.scale for run in results.runs if run.scale)]
    if any(run.all_labels for run in results.runs):
        notes.append("Rows with the hidden labels revealed are a ceiling, and no semi-supervised results.")
    if any(run.read_hidden_labels and not run.all_labels for run in results.runs):
        notes.append("The synthetic teacher reads hidden labels, so its rows are no semi-supervised results.")
    return notes


def markdown(results: Results) -> str:
    """The title, the table and its notes."""
    notes = " ".join(_notes(results))
    return f"### {plain(results.title)}\n\n{table(*_table_cells(results))}\n\n{plain(notes)}\n"


def latex(results: Results) -> str:
    """A `table` environment that needs no package."""
    grid = _table_cells(results)
    header, *rows = [" & ".join(cell.translate(_LATEX_ESCAPES) for cell in row) + r" \\" for row in grid]
    caption = " ".join([f"{results.title}.", *_notes(results)]).translate(_LATEX_ESCAPES)
    columns = "".join("p{5cm}" if title == TRAINED_WITH else "l" for title in grid[0])
    opening = [r"\begin{table}", rf"\caption{{{caption}}}", rf"\begin{{tabular}}{{{columns}}}", r"\hline"]
    return "\n".join([*opening, header, r"\hline", *rows, r"\hline", r"\end{tabular}", "\\end{table}\n"])


def write_tables(results: Results, folder: Path) -> None:
    """Write table.md, table.tex and table.csv into `folder`."""
    write_text(folder / "table.md", markdown(results))
    write_text(folder / "table.tex", latex(results))
    table_rows = groups(results)
    names = metric_names(results)
    header = [
        *table_rows[0].cell,
        "variant",
        "seeds",
        *(name + part for name in names for part in ("", "_std")),
    ]
    paired = [name for name in DIFFERENCES if name in names]
    header += [f"{name}_{end}" for name in paired for end in ("low", "high")]
    header += ["clock", "trained_with"]
    rows = []
    for group in table_rows:
        numbers = [statistic(name) for name in names for statistic in (group.mean, group.spread)]
        numbers += [end for name in paired for end in group.interval(name) or (None, None)]
        about = [clock_of(group.runs) if group.figures.get(COST) else "", group.trained_with]
        rows.append([*group.cell.values(), group.variant, len(group.figures["accuracy"]), *numbers, *about])
    write_csv(folder / "table.csv", header, rows)
