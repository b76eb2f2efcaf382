"""The time and memory of a whole `vlssl fit` on many images whose features are in the cache.

    python -m benchmarks.fit.scale 10000 50000
    python -m benchmarks.fit.scale 4000 --classes 200 400 800

The images are tiny generated files, and their features are noisy clusters. There is no test set, so `fit`
also cross-validates, unless each class has only one label. Of a large pool it learns from a sample.
"""

import csv
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks.commands import run_vlssl, use_cache
from benchmarks.fit.inputs import LABELS_PER_CLASS, write_generated_folder
from benchmarks.recording import Recorder, benchmark_parser
from vlssl.commands.fit.plan import LARGE_POOL_RATIO, MIN_SAMPLE

IMAGE_WIDTH = 16


def pool_accuracy(table: Path) -> float:
    """In percent. It shows that the fit did its work, since a file's name begins with its class."""
    with table.open(encoding="utf-8-sig", newline="") as file:
        is_right = [Path(row["path"]).name.startswith(f"{row['label']}-") for row in csv.DictReader(file)]
    return 100 * float(np.mean(is_right))


def main() -> None:
    parser = benchmark_parser("fit.scale", __doc__)
    parser.add_argument("images", type=int, nargs="+", help="the sizes to measure")
    parser.add_argument("--classes", type=int, nargs="+", default=[100])
    parser.add_argument("--labels", type=int, default=LABELS_PER_CLASS, help="for each class")
    parser.add_argument("--rounds", type=int, default=1)
    options = parser.parse_args()
    recorder = Recorder(options)
    for n_images, n_classes in product(options.images, options.classes):
        with TemporaryDirectory() as scratch:
            use_cache(Path(scratch, "cache"))
            photos = Path(scratch, "photos")
            is_large = n_images > LARGE_POOL_RATIO * MIN_SAMPLE
            write_generated_folder(
                photos, n_images, n_classes, IMAGE_WIDTH, options.labels, for_fast_model=is_large
            )
            recorder.start_timing()
            trials = []
            for number in range(options.rounds):
                project = Path(scratch, f"project-{number}")
                cost = run_vlssl("fit", photos, "-o", project)
                trials.append(cost | {"pool accuracy": pool_accuracy(project / "pool.csv")})
            recorder.record(
                f"{n_images} images, {n_classes} classes", trials, seeds=[0], labels_per_class=options.labels
            )


if __name__ == "__main__":
    main()
