"""`fit --multi-label` on mosaics, beside the names alone and the labels alone with the same features.

    python benchmarks/multi_label.py WORK [--on pool]

The first run embeds 600 mosaics, and later ones find them in the cache. Defaults are chosen `--on pool`.
"""

import argparse
import time
from pathlib import Path

import numpy as np
from fit_common import record
from mosaics import CLASSES, write_mosaics
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression
from vlssl.features.embed import embed_all
from vlssl.probe.multi_label import labels_only, names_only, solve_tags
from vlssl.probe.space import unit

from vlssl.evaluation.multi_label_scores import average_precision, interval, tag_scores
from vlssl.inference.classifier import Classifier
from vlssl.probe.pipeline import embed_names, load_frozen
from vlssl.readers.reading import read_data
from vlssl.runtime.defaults import PROBE_ENCODERS, PROBE_PROMPT
from vlssl.runtime.markdown import table

BUDGETS, SEEDS = (0, 12, 40, 100), 5
COLUMNS = (
    "fit",
    "without the pool",
    "names",
    "names, softmax",
    "labels",
    "labels, logistic",
    "F1",
    "F1 at 0.5",
)


def logistic(labelled, tags, others):
    points, queries = (np.hstack([unit(x) for x in own]) for own in (labelled, others))
    return np.column_stack(
        [
            LogisticRegression(C=100).fit(points, own).decision_function(queries)
            if 0 < own.sum() < len(own)
            else np.zeros(len(queries))
            for own in tags.T
        ]
    )


def trial(data, frozen, text, train, test, count, seed, on):
    """The figures under COLUMNS, and whether the cross-validated interval held the first."""
    truth = data.train.tags
    given = np.random.default_rng(seed).permutation(len(truth)) < count
    tags, labelled = truth & given[:, None], [x[given] for x in train]
    others, present = (test, data.test.tags) if on == "test" else ([x[~given] for x in train], truth[~given])

    def fitted(rows):
        own = solve_tags([x[rows] for x in train], tags[rows], given[rows], text, rows, seed=seed)
        model = Classifier(frozen, own.head, data.classes, thresholds=own.thresholds)
        return own, model.probabilities_of(others)

    solution, scores = fitted(np.arange(len(truth)))
    named = names_only(others, text)
    rankings = [scores, fitted(np.flatnonzero(given))[1] if count else None, named, softmax(100 * named, 1)]
    rankings += [learn(labelled, tags[given], others) if count else None for learn in (labels_only, logistic)]
    figures = [np.nan if own is None else np.nanmean(average_precision(own, present)) for own in rankings]
    figures += [
        tag_scores(scores, scores >= t, present, data.classes).macro_f1 for t in (solution.thresholds, 0.5)
    ]
    if not (held := solution.held_out):
        return figures, None
    low, high = interval(held.scores, truth[held.rows], held.rows, seed)
    return figures, (low <= figures[0] <= high, high - low)


def cell(values):
    spread = f" ± {100 * np.std(values, ddof=1):.1f}" if len(values) > 1 and np.ptp(values) > 1e-9 else ""
    return "" if np.isnan(values).any() else f"{100 * np.mean(values):.1f}{spread}"


def by_seed(figures, held):
    """In percent, as the results file has them."""
    columns = dict(zip(COLUMNS, 100 * np.array(figures).T, strict=True))
    found = {key: own.round(1).tolist() for key, own in columns.items() if not np.isnan(own).any()}
    return found | {"interval held": [bool(own[0]) for own in held if own]}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path)
    parser.add_argument("--on", choices=("test", "pool"), default="test")
    options = parser.parse_args()
    frozen, rows, intervals = load_frozen(PROBE_ENCODERS, "cpu"), [], []
    for name in CLASSES:
        file = options.work / name / "labels.csv"
        data = read_data(file if file.exists() else write_mosaics(name, file.parent), multi_label=True)
        text = embed_names(data, PROBE_ENCODERS, PROBE_PROMPT)
        train, test = embed_all(frozen, data.train), embed_all(frozen, data.test)
        results = {}
        for count in BUDGETS:
            seeds = range(SEEDS if count else 1)
            figures, held = zip(
                *(trial(data, frozen, text, train, test, count, s, options.on) for s in seeds), strict=True
            )
            rows.append([name, str(count), *map(cell, np.array(figures).T)])
            intervals += filter(None, held)
            results[f"{count} labelled"] = by_seed(figures, held)
        if options.on == "test":
            record("multi_label", name, results)
    print(table(["Set", "Labelled", *COLUMNS], *rows))
    holds, widths = zip(*intervals, strict=True)
    print(f"The interval held it in {sum(holds)} of {len(holds)}, at a mean width of {np.mean(widths):.1%}.")
    print(f"CPU time: {time.process_time():.0f} s")


if __name__ == "__main__":
    main()
