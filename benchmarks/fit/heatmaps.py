"""Whether heat maps point at the right place. Every model is from `fit --fast`, with five draws of labels.

    python -m benchmarks.fit.heatmaps SHARED

The figure is the share of the positive test images whose map of the positive class has its peak inside a
true box, with no tolerance. An image that the model misses counts too. Beside the patch model and the
whole-image model stand the frame's centre, and the point that lies in the most training images' boxes.
"""

import csv
from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import redirect_stdout
from io import StringIO
from itertools import product
from pathlib import Path

import numpy as np

import vlssl
from benchmarks.recording import Recorder, benchmark_parser
from vlssl import Classifier
from vlssl.data.views import Box
from vlssl.inference.heatmaps.heat_map import HeatMap, TracedImage

SEEDS = range(5)
# Each set's positive class, and the numbers of labels a class.
SETS = {"commutators": ("crack", [6]), "platelets": ("platelet", [4, 16])}
MODELS = {"patch model": True, "whole-image model": False}  # and their option `patches`
FIXED_POINTS = 50  # along each side, among which the best fixed position is sought
MAP_SIDE = 400


def is_inside(point: tuple[float, float] | None, boxes: Sequence[Box]) -> bool:
    return point is not None and any(
        x0 <= point[0] <= x1 and y0 <= point[1] <= y1 for x0, y0, x1, y1 in boxes
    )


def maps_of(models: Sequence[Classifier], file: Path, label: str) -> list[HeatMap]:
    """Each model's map, from one pass through the encoders of the first. The others may lack its patches."""
    traced = TracedImage(models[0], file, MAP_SIDE)
    return [traced.heat_maps(model, [label])[0] for model in models]


def save_picture(heat_map: HeatMap, folder: Path | None, name: str) -> None:
    if folder:
        folder.mkdir(parents=True, exist_ok=True)
        heat_map.picture().save(folder / f"{name}.jpg")


def read_boxes(folder: Path, split: str) -> dict[Path, list[Box]]:
    boxes = defaultdict(list)
    with (folder / "boxes.csv").open(encoding="utf-8", newline="") as file:
        for path, x0, y0, x1, y1 in csv.reader(file):
            if path.startswith(f"{split}/"):
                boxes[folder / path].append((float(x0), float(y0), float(x1), float(y1)))
    return dict(sorted(boxes.items()))


def best_fixed_point(boxes: dict[Path, list[Box]]) -> tuple[float, float]:
    places = ((np.arange(FIXED_POINTS) + 0.5) / FIXED_POINTS).tolist()
    points = [(x, y) for x in places for y in places]
    return max(points, key=lambda point: sum(is_inside(point, each) for each in boxes.values()))


def draw_and_fit(folder: Path, per_class: int, seed: int, patches: bool) -> Classifier:
    """A model from `per_class` random labels, with the other training images as the pool."""
    rng = np.random.default_rng(seed)
    labelled, pool = {}, []
    for of_class in sorted((folder / "train").iterdir()):
        files = sorted(of_class.iterdir())
        files = [files[index] for index in rng.permutation(len(files))]
        labelled[of_class.name] = files[:per_class]
        pool += files[per_class:]
    pool.sort(key=lambda file: file.name)  # so that the order does not tell the class
    with redirect_stdout(StringIO()):
        return vlssl.fit(labelled, unlabelled=pool, patches=patches, seed=seed, fast=True, device="cpu")


def pointing(folder: Path, label_counts: list[int], recorder: Recorder, pictures: Path | None) -> None:
    """Record one set's figures."""
    positive, _ = SETS[folder.name]
    runs = list(product(label_counts, SEEDS, MODELS))
    models = [draw_and_fit(folder, count, seed, MODELS[kind]) for count, seed, kind in runs]
    tests = read_boxes(folder, "test")
    hits: Counter[tuple[int, int, str]] = Counter()
    for file, boxes in tests.items():
        for (count, seed, kind), heat_map in zip(runs, maps_of(models, file, positive), strict=True):
            hits[count, seed, kind] += is_inside(heat_map.peak, boxes)
            if seed == 0:
                save_picture(heat_map, pictures, f"{folder.name}-{count}-{kind}-{file.stem}")
    fixed = {"centre": (0.5, 0.5), "best fixed position": best_fixed_point(read_boxes(folder, "train"))}
    baselines = {
        name: 100 * float(np.mean([is_inside(point, boxes) for boxes in tests.values()]))
        for name, point in fixed.items()
    }
    for count in label_counts:
        trials = [
            {kind: 100 * hits[count, seed, kind] / len(tests) for kind in MODELS} | baselines
            for seed in SEEDS
        ]
        recorder.record(f"{folder.name}, {count} labels", trials, seeds=SEEDS, images=len(tests))


def main() -> None:
    parser = benchmark_parser("fit.heatmaps", __doc__)
    parser.add_argument("shared", type=Path, help="the folder that holds data/")
    parser.add_argument("--parts", nargs="+", choices=list(SETS), default=list(SETS))
    parser.add_argument("--labels", nargs="+", type=int, help="for each class, in place of a set's own")
    parser.add_argument("--pictures", type=Path, help="a folder for the first draw's maps")
    options = parser.parse_args()
    recorder = Recorder(options)
    for name in options.parts:
        pointing(options.shared / "data" / name, options.labels or SETS[name][1], recorder, options.pictures)


if __name__ == "__main__":
    main()
