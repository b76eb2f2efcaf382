"""Draws the probe's accuracy on each set, beside the names alone and the best peer, from the stored results.

python -m benchmarks.probe.plot
"""

import json
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from benchmarks.probe.peers import PEERS
from benchmarks.probe.tasks import EVERYDAY, KEPT_ASIDE, SPECIALIST
from benchmarks.recording import RESULTS, ROOT, argument_parser, read_entries, results_file

SETS = EVERYDAY + SPECIALIST + KEPT_ASIDE
COLOURS = {"names alone": "#c9c9c9", "the best of four peers": "#8a97a6", "vlssl fit": "#1769c2"}
LABEL_COUNTS = {1: "1 label per class", 4: "4 labels per class"}
BAR_WIDTH = 0.27

Figures = dict[str, dict[str, list[float]]]  # each split's value, by figure and then by set


def stored_figures() -> Figures:
    """The latest results for each set, and the earlier ones for a set that has not been measured again."""
    figures: Figures = {}
    for name in ("accuracy", "peers"):
        figures |= json.loads((RESULTS / "earlier" / f"probe_{name}.json").read_text())["splits"]
        for entry in read_entries(results_file(f"probe.{name}")).values():
            if not entry["develop"]:
                for title, figure in entry["figures"].items():
                    figures.setdefault(title, {})[entry["set"]] = figure["values"]
    return figures


def bars(figures: Figures, name: str, count: int) -> list[list[float]]:
    """The balanced accuracies of one set's splits, for each of `COLOURS`."""
    best_peer = max((figures[f"{peer}, {count}, balanced"][name] for peer in PEERS), key=np.mean)
    return [figures["names only, balanced"][name], best_peer, figures[f"fit, {count}, balanced"][name]]


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("--output", type=Path, default=ROOT / "assets" / "plots" / "fit_accuracy.png")
    options = parser.parse_args()
    figures = stored_figures()
    plot = Figure((9, 5), layout="constrained")
    for axes, (count, title) in zip(plot.subplots(2, sharex=True), LABEL_COUNTS.items(), strict=True):
        values = np.array([bars(figures, name, count) for name in SETS])  # (sets, methods, splits)
        for method, (label, colour) in enumerate(COLOURS.items()):
            positions = np.arange(len(SETS)) + BAR_WIDTH * (method - 1)
            means, deviations = values[:, method].mean(1), values[:, method].std(1, ddof=1)
            axes.bar(positions, means, BAR_WIDTH, yerr=deviations, color=colour, label=label)
        axes.set_xticks(range(len(SETS)), [name.replace("_", "\n") for name in SETS], fontsize=8)
        axes.set_title(title, loc="left", fontsize=11)
        axes.set(ylabel="balanced accuracy (%)", ylim=(0, 102))
        axes.spines[["top", "right"]].set_visible(False)
    plot.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False)
    plot.savefig(options.output, dpi=120)


if __name__ == "__main__":
    main()
