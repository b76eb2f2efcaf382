"""The size, the time to open and the time an image of a small model and of its probe.

python benchmarks/fit_small_speed.py FOLDER IMAGES    # the folder of a `fit --small`
"""

import argparse
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
from fit_common import record

import vlssl

COUNTS = {"model": 64, "probe": 8}  # images a round
ROUNDS = 5


def seconds(work, *arguments):
    start = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - start


def opening(folder):
    """In a new process, from its start: Python, the imports and the weights."""
    code = "import sys, vlssl; vlssl.load(sys.argv[1], 'cpu')"
    return round(seconds(subprocess.check_call, [sys.executable, "-c", code, folder]), 1)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("images", type=Path)
    given = parser.parse_args()
    files = sorted(path for path in given.images.rglob("*") if path.is_file())
    results = {
        name: {
            "megabytes": round(sum(f.stat().st_size for f in (given.folder / name).rglob("*.*")) / 1e6, 1),
            "seconds_to_open": [opening(given.folder / name) for _ in range(2)],
            "ms_an_image": [],
        }
        for name in COUNTS
    }
    models = {name: vlssl.load(given.folder / name, "cpu") for name in COUNTS}
    for _ in range(ROUNDS):
        for name, count in COUNTS.items():
            results[name]["ms_an_image"].append(
                round(1000 * seconds(models[name].predict, files[:count]) / count)
            )
    ratio = np.median(np.divide(*(results[name]["ms_an_image"] for name in ("probe", "model"))))
    record("small_speed", given.folder.name, results | {"median_ratio": round(float(ratio), 1)})
