"""The solver's time and memory: python benchmarks/probe_speed.py SHARED

Each case runs once, in a process of its own. The large ones use made-up features of the default widths.
"""

import argparse
import json
import resource
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
from probe_sets import RESULTS, tasks
from vlssl.probe.selection import suggest
from vlssl.probe.solver import guess, solve


def made_up(n, n_classes):
    """Overlapping Gaussian classes with 4 labels each."""
    rng = np.random.default_rng(0)
    truth = np.arange(n) % n_classes
    centres = [rng.standard_normal((n_classes, width), np.float32) for width in (768, 384)]
    features = [
        (c[truth] + 5 * rng.standard_normal((n, c.shape[1]), np.float32)).astype("f2") for c in centres
    ]
    text = centres[0] + 2 * rng.standard_normal(centres[0].shape)
    return features, np.where(np.arange(n) < 4 * n_classes, truth, -1), n_classes, [text, None]


def measure(folder, case):
    if isinstance(case, str):
        task = next(tasks(argparse.Namespace(shared=folder, develop=False, splits=1), case, 4))
        problem = task.features, task.labels, task.n_classes, task.text
    else:
        problem = made_up(*case)
    features, labels, *_ = problem
    row = {}

    def clock(function, *arguments):
        start = time.perf_counter()
        result = function(*arguments)
        row[function.__name__] = round(time.perf_counter() - start, 1)
        return result

    probabilities = clock(solve, *problem).probabilities
    clock(guess, *problem)
    clock(suggest, features, labels, probabilities, 40)
    return row | {"peak GB": round(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6, 2)}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shared", type=Path, help="the folder that holds data/ and features/")
    folder, results = parser.parse_args().shared, {}
    for case in ["food101", (10_000, 100), (100_000, 100), (10_000, 500)]:  # food101 is the largest set
        with ProcessPoolExecutor(1) as process:
            results[str(case)] = process.submit(measure, folder, case).result()
        print(case, results[str(case)], flush=True)
    (RESULTS / "probe_speed.json").write_text(json.dumps({"format": 1, "seconds": results}, indent=1) + "\n")
