"""The README's plot, from the results of probe_accuracy.py: python benchmarks/probe_plot.py"""

import json
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

HERE = Path(__file__).parent


def main():
    splits = json.loads((HERE / "results" / "probe_accuracy.json").read_text())["splits"]
    sets = list(splits["1 label"])
    figure = Figure((9, 3.4), layout="constrained")
    for axes, title in zip(figure.subplots(1, 2, sharey=True), ("1 label", "4 labels"), strict=True):
        rows = {"names only": "names only", "labels only": f"labels only, {title[0]}", "vlssl fit": title}
        for place, (name, colour) in enumerate(zip(rows, ("#c9c9c9", "#8a97a6", "#1769c2"), strict=True)):
            values = np.array([splits[rows[name]][each] for each in sets])
            across = np.arange(len(sets)) + 0.27 * (place - 1)
            axes.bar(across, values.mean(1), 0.27, yerr=values.std(1, ddof=1), color=colour, label=name)
        axes.set_xticks(range(len(sets)), sets, fontsize=9)
        axes.set_title(f"{title} a class", loc="left", fontsize=11)
        axes.spines[["top", "right"]].set_visible(False)
    figure.axes[0].set(ylabel="test accuracy (%)", ylim=(0, 102))
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False)
    figure.savefig(HERE.parent / "assets" / "plots" / "fit_accuracy.png", dpi=120)


if __name__ == "__main__":
    main()
