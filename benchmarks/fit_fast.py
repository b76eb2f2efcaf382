"""What `fit --fast` gains and costs.

    python benchmarks/fit_fast.py speed ROOT WORK      # images a second, exact and fast in turn
    python benchmarks/fit_fast.py accuracy ROOT WORK   # embeds four sets, to compare with the stored features
    python benchmarks/fit_fast.py saved ROOT WORK      # int8 features against the saved model's float32

For a processor without AVX-512, run `speed` with ONEDNN_MAX_CPU_ISA=AVX2 ATEN_CPU_CAPABILITY=avx2.
"""

import argparse
import os
import time
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch
from fit_common import record, reference
from vlssl.probe.solver import probabilities, solve

from vlssl.data.collection import ImageSet
from vlssl.data.stores import Files
from vlssl.features import embed as embedding
from vlssl.inference.classifier import Classifier
from vlssl.probe.pipeline import PROBE_ENCODERS, load_frozen

SETS = ("birds", "cars", "shop", "eurosat")


def images_of(root, name):
    return ImageSet.of(Files(root / "data" / name / path for path in reference(root, name)[0]["paths"]))


def speed(root, rounds=5, count=32):
    """The loop of `embed_all`, from files to features, without the second that rounding the weights takes."""
    images = images_of(root, "birds").subset(range(count))
    modes = {"exact": load_frozen(PROBE_ENCODERS), "fast": load_frozen(PROBE_ENCODERS, fast=True)}
    rates = {mode: [] for mode in modes}
    networks = {own: embedding.approximated(own) for encoders in modes.values() for own in encoders}
    for _ in range(rounds):
        for mode, encoders in modes.items():
            with patch.object(embedding, "approximated", networks.get):
                start = time.perf_counter()
                list(embedding._rounds(encoders, images, np.arange(count), np.zeros((2, count), bool)))
                rates[mode].append(round(count / (time.perf_counter() - start), 2))
    ratio = float(np.median(np.divide(rates["fast"], rates["exact"])))
    key = f"speed, {torch.backends.cpu.get_cpu_capability()}"
    record("fast", key, {"threads": torch.get_num_threads(), **rates, "median_ratio": round(ratio, 2)})


def solved(stored, features, chosen):
    """The head for one split, with the rows of the test images and their labels."""
    paths, classes = stored["paths"], stored["classes"].tolist()
    truth = np.array([classes.index(path.split("/")[1]) for path in paths])
    test, labels = np.char.startswith(paths, "test/"), np.where(np.isin(paths, chosen), truth, -1)
    text = [stored["text"].astype(np.float32), None]
    return solve([x[~test] for x in features], labels[~test], len(classes), text).head, test, truth[test]


def accuracy(root):
    encoders, cells = load_frozen(PROBE_ENCODERS, fast=True), {}
    for name in SETS:
        stored, splits = reference(root, name)
        modes = {"exact": [stored[key].astype(np.float32) for key in ("siglip2", "dinov2")]}
        modes["fast"] = embedding.embed_all(encoders, images_of(root, name))
        for labels, choices in splits.items():
            cell = cells[f"{name}, {labels} a class"] = {mode: [] for mode in modes}
            for mode, features in modes.items():
                for chosen in choices:
                    head, test, truth = solved(stored, features, chosen)
                    right = probabilities(head, [x[test] for x in features]).argmax(1) == truth
                    cell[mode].append(round(100 * float(right.mean()), 2))
    means = {mode: round(float(np.mean([cell[mode] for cell in cells.values()])), 2) for mode in modes}
    record("fast", "accuracy", {"mean": means, "splits": cells})


def saved(root, count=25):
    """How often the float32 model that is saved gives a test image the label that `fit` saw."""
    encoders, same, gaps = load_frozen(PROBE_ENCODERS, fast=True), [], []
    for name in SETS:
        (stored, splits), images = reference(root, name), images_of(root, name)
        features = embedding.embed_all(encoders, images)
        head, test, _ = solved(stored, features, splits["4"][0])
        rows = np.random.default_rng(0).permutation(np.flatnonzero(test))[:count]
        seen = probabilities(head, [x[rows] for x in features])
        given = Classifier(encoders, head, stored["classes"]).score(images.subset(rows))[1].softmax(1).numpy()
        same += (seen.argmax(1) == given.argmax(1)).tolist()
        gaps += np.abs(seen - given).max(1).tolist()
    record("fast", "saved", {"images": len(same), "same": sum(same), "mean_gap": round(np.mean(gaps), 4)})


if __name__ == "__main__":
    parts = {part.__name__: part for part in (speed, accuracy, saved)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("root", type=Path)
    parser.add_argument("work", type=Path)
    given = parser.parse_args()
    os.environ["VLSSL_CACHE"] = str(given.work / "cache")
    parts[given.part](given.root)
