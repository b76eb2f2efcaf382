"""The README's plot, from the results of probe_accuracy.py and probe_peers.py.

python benchmarks/probe_plot.py
"""

import numpy as np
from matplotlib.figure import Figure
from peers import PEERS
from probe_sets import ASIDE, EVERYDAY, RESULTS, SPECIALIST, stored

COLOURS = {"names alone": "#c9c9c9", "the best of four peers": "#8a97a6", "vlssl fit": "#1769c2"}


def bars(splits, name, count):
    """The balanced accuracy of each split, for each of `COLOURS`."""
    peer = max((splits[f"{title}, {count}, balanced"][name] for title in PEERS), key=np.mean)
    return splits["names only, balanced"][name], peer, splits[f"fit, {count}, balanced"][name]


def main():
    splits, sets = stored("probe_accuracy") | stored("probe_peers"), EVERYDAY + SPECIALIST + ASIDE
    figure = Figure((9, 5), layout="constrained")
    for axes, count in zip(figure.subplots(2, sharex=True), (1, 4), strict=True):
        values = np.array([bars(splits, name, count) for name in sets]).swapaxes(0, 1)
        for place, (own, (title, colour)) in enumerate(zip(values, COLOURS.items(), strict=True)):
            across = np.arange(len(sets)) + 0.27 * (place - 1)
            axes.bar(across, own.mean(1), 0.27, yerr=own.std(1, ddof=1), color=colour, label=title)
        axes.set_xticks(range(len(sets)), [name.replace("_", "\n") for name in sets], fontsize=8)
        axes.set_title(f"{count} label{'s' * (count > 1)} a class", loc="left", fontsize=11)
        axes.set(ylabel="balanced accuracy (%)", ylim=(0, 102))
        axes.spines[["top", "right"]].set_visible(False)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False)
    figure.savefig(RESULTS.parents[1] / "assets" / "plots" / "fit_accuracy.png", dpi=120)


if __name__ == "__main__":
    main()
