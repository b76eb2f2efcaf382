"""A refit from the cache after new labels, through the command line, beside another checkout's.

    python benchmarks/fit_again.py prepare ROOT WORK shop blood_cells [--release FOLDER]
    python benchmarks/fit_again.py measure ROOT WORK shop blood_cells [--release FOLDER]

`prepare` fills a cache with the stored features, and fits one label a class, which embeds whatever else the
model needs. Each timed run adds another split's four labels a class. The checkouts take turns.
"""

import argparse
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
from fit_common import lay_out, record, reference, vlssl

ROUNDS = 3
# Run among a checkout's own benchmarks, which know where it keeps its encoders and its cache.
FILL = """
import sys, numpy as np
from fit_common import fill_cache
from fit_fast import PROBE_ENCODERS, load_frozen
stored = np.load(sys.argv[1])
for encoder, key in zip(load_frozen(PROBE_ENCODERS), ("siglip2", "dinov2")):
    fill_cache(encoder, stored["files"].tolist(), stored[key].astype(np.float32))
"""


def use(work, key, checkout):
    """Point the processes that follow at a checkout and at its own cache."""
    os.environ.update(PYTHONPATH=str(checkout), VLSSL_CACHE=str(work / f"cache-{key}"))
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed program is compiled


def prepare(root, work, name, checkouts):
    files, (stored, splits) = lay_out(root, name, work / name, labels=1), reference(root, name)
    np.savez(features := work / f"{name}.npz", files=list(map(str, files)), **stored)
    place = dict(zip(stored["paths"].tolist(), files, strict=True))
    for number, chosen in enumerate(splits["4"]):
        rows = [f"{place[path]},{Path(path).parent.name}" for path in chosen]
        (work / f"{name}-{number}.csv").write_text("\n".join(["path,label", *rows]))
    for key, checkout in checkouts.items():
        use(work, key, checkout)
        subprocess.run([sys.executable, "-c", FILL, features], cwd=checkout / "benchmarks", check=True)
        vlssl("fit", name, "-o", f"{name}-{key}")


def measure(root, work, name, checkouts):
    runs = {key: [] for key in checkouts}
    for number in range(ROUNDS):
        for key, checkout in checkouts.items():
            use(work, key, checkout)
            runs[key].append(vlssl("fit", name, "--labels", f"{name}-{number}.csv", "-o", f"{name}-{key}"))
    results = {"images": len(reference(root, name)[0]["paths"])}
    for key, own in runs.items():
        results[key] = {"encoders": len(list((work / f"{name}-{key}" / "model").glob("encoder_*")))}
        results[key] |= {figure: [run[figure] for run in own] for figure in own[0]}
    record("again", name, results)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (prepare, measure)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("root", type=lambda path: Path(path).absolute())
    parser.add_argument("work", type=lambda path: Path(path).absolute())
    parser.add_argument("sets", nargs="+")
    parser.add_argument("--release", type=lambda path: Path(path).absolute())
    given = parser.parse_args()
    checkouts = {"now": Path(__file__).parents[1]} | ({"release": given.release} if given.release else {})
    given.work.mkdir(parents=True, exist_ok=True)
    os.chdir(given.work)  # `-m vlssl` would find a checkout in the working folder first
    for name in given.sets:
        parts[given.part](given.root, given.work, name, checkouts)
