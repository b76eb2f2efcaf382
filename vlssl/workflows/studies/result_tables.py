"""Means, spreads and paired differences, as Markdown, CSV and LaTeX."""

from dataclasses import dataclass
from pathlib import Path
from statistics import mean, stdev

from scipy.special import stdtrit

from vlssl.data.harder import THIRDS
from vlssl.readers.tables import write_csv
from vlssl.runtime.files import write_text
from vlssl.runtime.markdown import plain, table
from vlssl.workflows.studies.results import Results, Row

DIFFERENCES = ("difference", "axis_difference")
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
    runs: list[Row]
    figures: dict[str, list[float]]

    def mean(self, name: str) -> float | None:
        return mean(self.figures[name]) if self.figures[name] else None

    def spread(self, name: str) -> float | None:
        return stdev(self.figures[name]) if len(self.figures[name]) > 1 else None

    def interval(self, name: str = "difference") -> tuple[float, float] | None:
        """Student's 95% interval for the mean."""
        values = self.figures[name]
        if len(values) < 2:
            return None
        reach = float(stdtrit(len(values) - 1, 0.975)) * stdev(values) / len(values) ** 0.5
        return mean(values) - reach, mean(values) + reach


def figure_names(results: Results) -> list[str]:
    paired = DIFFERENCES[: 1 + len(results.axis_baseline)]
    shown = ["accuracy", *paired, "selected", "selected_accuracy", *results.metrics, results.score]
    return list(dict.fromkeys(shown))


def _paired(runs: list[Row], others: list[Row], score: str) -> list[float]:
    """Runs with the same seed have the same labels and batches."""
    base = {run.seed: run.figures[score] for run in others if score in run.figures and others is not runs}
    return [r.figures[score] - base[r.seed] for r in runs if score in r.figures and r.seed in base]


def groups(results: Results, percent: bool = True) -> list[Group]:
    """`difference` is from the baseline variant, and `axis_difference` from itself at `axis_baseline`."""
    by_key: dict[tuple[tuple[str, ...], str], list[Row]] = {}
    for run in results.runs:
        by_key.setdefault((tuple(run.cell.values()), run.variant), []).append(run)
    found, names = [], figure_names(results)
    for (cell, variant), runs in by_key.items():
        figures = {name: [r.figures[name] for r in runs if name in r.figures] for name in names}
        figures["difference"] = _paired(runs, by_key[cell, results.baseline], results.score)
        if results.axis_baseline:
            others = by_key.get((tuple((runs[0].cell | results.axis_baseline).values()), variant), [])
            figures["axis_difference"] = _paired(runs, others, results.score)
        scaled = {n: [v * (100 if percent and n in _PERCENT else 1) for v in vs] for n, vs in figures.items()}
        found.append(Group(variant, runs[0].cell, runs, scaled))
    return found


def _text(group: Group, name: str) -> str:
    average, spread = group.mean(name), group.spread(name)
    if average is None:
        return ""
    if name not in _SCORES:
        return f"{average:.0f}" if name in _PERCENT else f"{average:.3g}"
    text = f"{average:{'+' if name in DIFFERENCES else ''}.1f}" + (
        "" if spread is None else f" ± {spread:.1f}"
    )
    interval = group.interval(name) if name in DIFFERENCES else None
    return text + (" ({:+.1f} to {:+.1f})".format(*interval) if interval else "")


def _grid(results: Results) -> list[list[str]]:
    found, names = groups(results), figure_names(results)
    titles = _TITLES | {"difference": f"less {results.baseline}"}
    titles["axis_difference"] = " ".join(["less", *results.axis_baseline, *results.axis_baseline.values()])
    rows = [
        [*found[0].cell, "variant", "seeds", *(titles.get(name, name.replace("_", " ")) for name in names)]
    ]
    for group in found:
        done = sum(run.status == "done" for run in group.runs)
        failed = sum(run.status == "failed" for run in group.runs)
        seeds = str(done) + (f" of {len(group.runs)}" if done < len(group.runs) else "")
        seeds += f", {failed} failed" if failed else ""
        rows.append([*group.cell.values(), group.variant, seeds, *(_text(group, name) for name in names)])
    return rows


def _notes(results: Results) -> list[str]:
    what = "Differences in balanced accuracy" if results.score == "balanced_accuracy" else "Differences"
    notes = [f"Mean ± standard deviation over seeds. {what} are paired by seed, with a 95% t interval."]
    notes += [f"Scale: {scale}." for scale in dict.fromkeys(r.scale for r in results.runs if r.scale)]
    if any(run.read_hidden_labels for run in results.runs):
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
    header, *rows = [" & ".join(cell.translate(tex) for cell in row) + r" \\" for row in _grid(results)]
    caption = " ".join([f"{results.title}.", *_notes(results)]).translate(tex)
    columns = "l" * len(_grid(results)[0])
    opening = [r"\begin{table}", rf"\caption{{{caption}}}", rf"\begin{{tabular}}{{{columns}}}", r"\hline"]
    return "\n".join([*opening, header, r"\hline", *rows, r"\hline", r"\end{tabular}", "\\end{table}\n"])


def write_tables(results: Results, folder: Path) -> None:
    write_text(folder / "table.md", markdown(results))
    write_text(folder / "table.tex", latex(results))
    found, names = groups(results), figure_names(results)
    header = [*found[0].cell, "variant", "seeds", *(name + part for name in names for part in ("", "_std"))]
    paired = [name for name in DIFFERENCES if name in names]
    header += [f"{name}_{end}" for name in paired for end in ("low", "high")]
    rows = []
    for group in found:
        figures = [statistic(name) for name in names for statistic in (group.mean, group.spread)]
        figures += [end for name in paired for end in group.interval(name) or (None, None)]
        rows.append([*group.cell.values(), group.variant, len(group.figures["accuracy"]), *figures])
    write_csv(folder / "table.csv", header, rows)
