"""`vlssl fit` from the images, through the command line.

    python benchmarks/fit_images.py first ROOT WORK steel shop    # embeds: several minutes a set
    python benchmarks/fit_images.py splits ROOT WORK steel shop   # accuracy on each split, from the cache

WORK is a scratch folder, with a cache of its own.
"""

import argparse
import json
import os
from pathlib import Path

import numpy as np
from fit_common import accuracies, lay_out, record, reference, vlssl


def first(root, work, name):
    from vlssl.features.embed import embed_all
    from vlssl.probe.space import unit

    from vlssl.data.collection import ImageSet
    from vlssl.data.stores import Files
    from vlssl.probe.pipeline import PROBE_ENCODERS, load_frozen

    files = lay_out(root, name, work / name)
    cost = vlssl("fit", work / name, "-o", work / f"{name}-model")
    ours, stored = embed_all(load_frozen(PROBE_ENCODERS), ImageSet.of(Files(files))), reference(root, name)[0]
    cosines = {
        key: round(float((unit(x) * unit(stored[key])).sum(1).min()), 5)
        for key, x in zip(("siglip2", "dinov2"), ours, strict=True)
    }
    threads = int(os.environ.get("OMP_NUM_THREADS", os.cpu_count()))
    del cost["seconds"]
    return {"images": len(files), "threads": threads, **cost, "least_cosine_to_stored": cosines}


def splits(root, work, name):
    from vlssl.cli import app

    rows = []
    for split in range(5):
        lay_out(root, name, work / name, split=split)
        app(["fit", str(work / name), "-o", str(work / f"{name}-model")], standalone_mode=False)
        rows.append(accuracies(json.loads((work / f"{name}-model" / "summary.json").read_text())))
    means = {key: round(float(np.mean([row[key] for row in rows])), 2) for key in rows[0]}
    return {"labels_a_class": 4, "mean": means, "splits": rows}


if __name__ == "__main__":
    parts = {part.__name__: part for part in (first, splits)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("root", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("sets", nargs="+")
    given = parser.parse_args()
    os.environ["VLSSL_CACHE"] = str(given.work / "cache")
    for name in given.sets:
        record("images", f"{name}, {given.part}", parts[given.part](given.root, given.work.absolute(), name))
