"""`vlssl fit` from the images, through the command line, and again after new labels.

    python benchmarks/fit_images.py first ROOT WORK steel shop    # embeds: several minutes a set
    python benchmarks/fit_images.py splits ROOT WORK steel shop   # accuracy on each split, from the cache
    python benchmarks/fit_images.py again ROOT WORK shop          # times a refit, and predict

WORK is a scratch folder, with a cache of its own.
"""

import argparse
import json
import os
from pathlib import Path

import numpy as np
from fit_common import accuracies, fill_cache, lay_out, record, reference, vlssl


def first(root, work, name):
    from vlssl.data.collection import ImageSet
    from vlssl.data.stores import Files
    from vlssl.features.embed import embed_all
    from vlssl.probe.space import unit
    from vlssl.training.probing import PROBE_ENCODERS, load_frozen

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


def again(root, work, name):
    """A table adds four labels a class to a fit with one. Its cache is filled with the stored features."""
    from vlssl import fit
    from vlssl.training.probing import PROBE_ENCODERS, load_frozen

    os.environ["VLSSL_CACHE"] = str(work / "cache-of-stored-features")
    files, model = lay_out(root, name, work / name, labels=1), work / f"{name}-again"
    stored, choices = reference(root, name)
    if not model.exists():
        for encoder, key in zip(load_frozen(PROBE_ENCODERS), ("siglip2", "dinov2"), strict=True):
            fill_cache(encoder, files, stored[key].astype(np.float32))
    fit(work / name, output=model)
    place = dict(zip(stored["paths"].tolist(), files, strict=True))
    rows = [f"{place[path]},{Path(path).parent.name}" for path in choices["4"][0]]
    (work / "labels.csv").write_text("\n".join(["path,label", *rows]))
    runs = [vlssl("fit", work / name, "--labels", work / "labels.csv", "-o", model) for _ in range(3)]
    medians = {key: float(np.median([run[key] for run in runs])) for key in runs[0]}
    return medians | {"runs": runs, "predict_one_image": vlssl("predict", model, files[0])}


if __name__ == "__main__":
    parts = {part.__name__: part for part in (first, splits, again)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("root", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("sets", nargs="+")
    given = parser.parse_args()
    os.environ["VLSSL_CACHE"] = str(given.work / "cache")
    for name in given.sets:
        record("images", f"{name}, {given.part}", parts[given.part](given.root, given.work.absolute(), name))
