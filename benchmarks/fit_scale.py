"""The time and memory of a whole `vlssl fit` when 10,000 or 100,000 images in 100 classes are in the cache.

    python benchmarks/fit_scale.py prepare WORK 10000 100000
    python benchmarks/fit_scale.py fit WORK 10000 100000

The images are tiny generated files, and their features are noisy clusters put straight into the cache, under
the real encoders' identities. There are four labels a class and no test set, so `fit` also cross-validates.
"""

import argparse
import csv
import os
from pathlib import Path

import numpy as np
from fit_common import fill_with_clusters, record, vlssl
from PIL import Image

CLASSES, LABELS = 100, 4


def prepare(work, count):
    from vlssl.readers.class_lists import read_classes
    from vlssl.readers.reading import read_data

    rng, classes, files = np.random.default_rng(count), sorted(read_classes("cifar100")[0]), []
    for number in range(count):
        name = classes[number % CLASSES]
        folder = work / "photos" / (name if number < CLASSES * LABELS else "unlabelled")
        folder.mkdir(parents=True, exist_ok=True)
        files.append(folder / f"{name}-{number}.png")
        Image.fromarray(rng.integers(256, size=(4, 4, 3), dtype=np.uint8)).save(files[-1])
    read_data(work / "photos")  # as after any earlier fit, the files are known to be sound
    fill_with_clusters(files, classes, rng)


def fit(work, count):
    cost = vlssl("fit", work / "photos", "-o", work / "model")
    with (work / "model" / "pool.csv").open() as file:
        right = [Path(row["path"]).name.startswith(row["label"] + "-") for row in csv.DictReader(file)]
    record("scale", str(count), cost | {"rows": len(right), "pool_accuracy": round(np.mean(right), 4)})


if __name__ == "__main__":
    parts = {part.__name__: part for part in (prepare, fit)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("work", type=Path)
    parser.add_argument("counts", type=int, nargs="+")
    given = parser.parse_args()
    for count in given.counts:
        os.environ["VLSSL_CACHE"] = str(given.work / str(count) / "cache")
        parts[given.part](given.work / str(count), count)
