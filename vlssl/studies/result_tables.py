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


@dataclass(frozen=True)
class Group:
    """One variant at one point of the axes. Each figure has a value for each seed that has it."""

    variant: str
    cell: dict[str, str]
    runs: list[ResultRow]
    figures: dict[str, list[float]]

    @property
    def trained_with(self) -> str:
        return " or ".join(dict.fromkeys(run.trained_with for run in self.runs if run.trained_with))

    def mean(self, name: str) -> float | None:
        return mean(self.figures[name]) if self.figures[name] else None

    def spread(self, name: str) -> float | None:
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


def figure_names(results: Results) -> list[str]:
    shown = ["accuracy", "difference"]
    shown += ["strong_difference"] if _strong_control(results) else []
    shown += ["axis_difference"] if results.axis_baseline else []
    shown += ["selected", "selected_accuracy", *results.metrics, results.score]
    shown += [COST] if any(run.cost is not None for run in results.runs) else []
    return list(dict.fromkeys(shown))


def _paired(runs: list[ResultRow], others: list[ResultRow], score: str) -> list[float]:
    """Each run's `score` less that of the one in `others` with its seed, and so its labels and batches."""
    if others is runs:
        return []
    baseline = {run.seed: run.figures[score] for run in others if score in run.figures}
    scored = [run for run in runs if score in run.figures and run.seed in baseline]
    return [run.figures[score] - baseline[run.seed] for run in scored]


def groups(results: Results, percent: bool = True) -> list[Group]:
    """Cell by cell, with each row's differences.

    `difference` is from the baseline variant, `strong_difference` from the strong-augmentation control, and
    `axis_difference` from the variant itself at `axis_baseline`.
    """
    by_key: dict[tuple[tuple[str, ...], str], list[ResultRow]] = {}
    for run in results.runs:
        by_key.setdefault((tuple(run.cell.values()), run.variant), []).append(run)
    found = []
    names = figure_names(results)
    cell_order = {cell: place for place, cell in enumerate(dict.fromkeys(cell for cell, _ in by_key))}
    for (cell, variant), runs in sorted(by_key.items(), key=lambda item: cell_order[item[0][0]]):
        figures = {name: [run.figures[name] for run in runs if name in run.figures] for name in names}
        figures["difference"] = _paired(runs, by_key[cell, results.baseline], results.score)
        strong = _strong_control(results)
        if strong:
            figures["strong_difference"] = _paired(runs, by_key.get((cell, strong), []), results.score)
        if COST in names:
            figures[COST] = [run.cost for run in runs if run.cost is not None]
        if results.axis_baseline:
            others = by_key.get((tuple((runs[0].cell | results.axis_baseline).values()), variant), [])
            figures["axis_difference"] = _paired(runs, others, results.score)
        for name in figures:
            if percent and name in _PERCENT:
                figures[name] = [100 * value for value in figures[name]]
        found.append(Group(variant, runs[0].cell, runs, figures))
    return found


def _text(group: Group, name: str) -> str:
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


def _grid(results: Results) -> list[list[str]]:
    found = groups(results)
    names = figure_names(results)
    titles = _TITLES | {"difference": f"less {results.baseline}", COST: clock_of(results.runs)}
    titles["strong_difference"] = f"less {_strong_control(results)}"
    titles["axis_difference"] = " ".join(["less", *results.axis_baseline, *results.axis_baseline.values()])
    described = any(group.trained_with for group in found)
    header = [
        *found[0].cell,
        "variant",
        "seeds",
        *(titles.get(name, name.replace("_", " ")) for name in names),
    ]
    rows = [header + [TRAINED_WITH] * described]
    for group in found:
        done = sum(run.status == "done" for run in group.runs)
        failed = sum(run.status == "failed" for run in group.runs)
        seeds = str(done) + (f" of {len(group.runs)}" if done < len(group.runs) else "")
        seeds += f", {failed} failed" if failed else ""
        texts = {name: _text(group, name) for name in names}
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
    notes += [f"Scale: {scale}." for scale in dict.fromkeys(r.scale for r in results.runs if r.scale)]
    if any(run.all_labels for run in results.runs):
        notes.append("Rows with the hidden labels revealed are a ceiling, and no semi-supervised results.")
    if any(run.read_hidden_labels and not run.all_labels for run in results.runs):
        notes.append("The synthetic teacher reads hidden labels, so its rows are no semi-supervised results.")
    return notes


def markdown(results: Results) -> str:
    return f"### {plain(results.title)}\n\n{table(*_grid(results))}\n\n{plain(' '.join(_notes(results)))}\n"


def latex(results: Results) -> str:
    words = {
        "\\": "textbackslash",
        "~": "textasciitilde",
        "^": "textasciicircum",
        "<": "textless",
        ">": "textgreater",
    }
    maths = {"±": "pm", "×": "times", "ρ": "rho", "τ": "tau", "λ": "lambda", "Π": "Pi"}
    escapes = {c: f"\\{c}" for c in "&%$#_{}"} | {c: f"\\{word}{{}}" for c, word in words.items()}
    tex = str.maketrans(escapes | {c: f"$\\{word}$" for c, word in maths.items()} | {"[": "{[}", "\n": " "})
    grid = _grid(results)
    header, *rows = [" & ".join(cell.translate(tex) for cell in row) + r" \\" for row in grid]
    caption = " ".join([f"{results.title}.", *_notes(results)]).translate(tex)
    columns = "".join("p{5cm}" if title == TRAINED_WITH else "l" for title in grid[0])
    opening = [r"\begin{table}", rf"\caption{{{caption}}}", rf"\begin{{tabular}}{{{columns}}}", r"\hline"]
    return "\n".join([*opening, header, r"\hline", *rows, r"\hline", r"\end{tabular}", "\\end{table}\n"])


def write_tables(results: Results, folder: Path) -> None:
    write_text(folder / "table.md", markdown(results))
    write_text(folder / "table.tex", latex(results))
    found = groups(results)
    names = figure_names(results)
    header = [*found[0].cell, "variant", "seeds", *(name + part for name in names for part in ("", "_std"))]
    paired = [name for name in DIFFERENCES if name in names]
    header += [f"{name}_{end}" for name in paired for end in ("low", "high")]
    header += ["clock", "trained_with"]
    rows = []
    for group in found:
        figures = [statistic(name) for name in names for statistic in (group.mean, group.spread)]
        figures += [end for name in paired for end in group.interval(name) or (None, None)]
        about = [clock_of(group.runs) if group.figures.get(COST) else "", group.trained_with]
        rows.append([*group.cell.values(), group.variant, len(group.figures["accuracy"]), *figures, *about])
    write_csv(folder / "table.csv", header, rows)
