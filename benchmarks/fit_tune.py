"""`vlssl fit --tune` with its default small student, beside the probe, at four labels a class.

    python benchmarks/fit_tune.py ROOT WORK eurosat cifar20 [--split 0] [--speed]

The cache is filled from the stored features, which spares embedding with the probe's encoders.
`--speed` only times the two models that an earlier run left in WORK.
"""

import argparse
import json
import os
import time
from pathlib import Path

import numpy as np
from fit_common import accuracies, fill_cache, lay_out, record, reference, vlssl


def tune(root, work, name, split):
    from vlssl.probe.pipeline import PROBE_ENCODERS, load_frozen

    files, stored = lay_out(root, name, work / name, split=split), reference(root, name)[0]
    for encoder, key in zip(load_frozen(PROBE_ENCODERS), ("siglip2", "dinov2"), strict=True):
        fill_cache(encoder, files, stored[key])
    cost = vlssl("fit", work / name, "-o", work / f"{name}-model", "--tune", "--seed", split)
    summary = json.loads((work / f"{name}-model" / "summary.json").read_text())
    figures = accuracies(summary["probe"])
    return {
        "kept": summary["choice"]["kept"],
        "tuned": round(100 * (summary["choice"].get("tuned_test") or summary["test"])["accuracy"], 2),
        "probe": figures.pop("test"),
        **figures,
        "steps": json.loads((work / f"{name}-model/tuning/summary.json").read_text())["steps"],
        "cpu_seconds": cost["cpu_seconds"],
    }


def speed(work, name):
    """Images a second from files to predictions: the median of three turns."""
    import vlssl

    files, rates = sorted((work / name / "test").glob("*/*")), {}
    tuned = "tuning" if (work / f"{name}-model/tuning/model").exists() else "model"
    for title, folder, count in (("tuned", tuned, 64), ("probe", "probe", 16)):
        model, turns = vlssl.load(work / f"{name}-model" / folder), []
        for _ in range(3):
            start = time.perf_counter()
            model.predict(files[:count])
            turns.append(count / (time.perf_counter() - start))
        rates[title] = round(float(np.median(turns)), 1)
    return rates


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("sets", nargs="+")
    parser.add_argument("--split", type=int, default=0)
    parser.add_argument("--speed", action="store_true")
    given = parser.parse_args()
    os.environ["VLSSL_CACHE"] = str(given.work / "cache")
    for name in given.sets:
        if given.speed:
            record("tune", f"{name}, images a second", speed(given.work, name))
        else:
            record("tune", f"{name}, split {given.split}", tune(given.root, given.work, name, given.split))
