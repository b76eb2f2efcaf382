"""The table of all methods in docs/results.md, from the stored results of the study cpu/all_methods.

python benchmarks/all_methods_table.py [RESULTS.json]
"""

import sys
from pathlib import Path

import numpy as np

from vlssl.workflows.studies.result_tables import Group, groups
from vlssl.workflows.studies.results import FORMAT, Results

STORED = Path(__file__).parent / "results" / "studies" / "all_methods.json"
SCORE = "balanced_accuracy"
PAIRED = {"without": "difference", "with": "axis_difference"}  # from the labels alone, and from no text


def cell(group):
    """The mean score, and its paired difference, in bold where the interval leaves out zero."""
    score, name = f"{group.mean(SCORE):.1f}", PAIRED[group.cell["text"]]
    if not group.figures[name]:
        return score
    low, high = group.interval(name)
    text = f"{group.mean(name):+.1f} ±{(high - low) / 2:.1f}".replace("-", "−")
    return f"{score} (**{text}**)" if low * high > 0 else f"{score} ({text})"


def pooled(column):
    """The methods share a seed's labels, so they are averaged within a seed before the interval is taken."""
    names = SCORE, PAIRED[column[0].cell["text"]]
    figures = {name: np.mean([group.figures[name] for group in column], axis=0).tolist() for name in names}
    return Group(f"Mean of the {len(column)}", column[0].cell, [], figures)


def wide_table(path=STORED):
    results = Results.read(path, FORMAT)
    if left := sum(run.status != "done" for run in results.runs):
        sys.exit(f"{left} runs of {path} are not done. Run the study again.")
    rows = {}
    for group in groups(results):
        rows.setdefault(group.variant, []).append(group)
    methods = [row for variant, row in rows.items() if variant != results.baseline]
    table = [*rows.values(), [pooled(column) for column in zip(*methods, strict=True)]]
    titles = [g.cell["task"].capitalize() if g.cell["text"] == "without" else "with text" for g in table[0]]
    lines = [["Method", *titles], ["---"] * (1 + len(titles))]
    lines += [[row[0].variant, *map(cell, row)] for row in table]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


if __name__ == "__main__":
    print(wide_table(*map(Path, sys.argv[1:])))
