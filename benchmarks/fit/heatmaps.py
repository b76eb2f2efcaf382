"""Whether heat maps point at the right place. Every model is from `fit --fast`, with five draws of labels.

python -m benchmarks.fit.heatmaps SHARED
python -m benchmarks.fit.heatmaps SHARED --parts shortcut --pictures FOLDER

commutators, platelets: the share of the positive test images whose map of the positive class has its peak
    inside a true box, with no tolerance. An image that the model misses counts too. Beside the patch model
    and the whole-image model stand the frame's centre, and the point in most training images' boxes.
shortcut: a glare spot is planted in every training image of one of two look-alike classes of dermoscopy, and
    then in test images of the other class. The control learns from the same images without the spots.
cost: the CPU time of a map and its picture, over that of classifying a new image with the default probe.
"""

import csv
import time
from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import redirect_stdout
from io import StringIO
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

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
COST_ROUNDS = 5

GLARE_RADIUS = 0.05  # of the image's side
GLARE_LABELS, GLARE_CANDIDATES, GLARE_TESTS = 8, 12, 10  # images of a class
GLARE_CLASSES = ("melanoma", "melanocytic_nevus")  # with glare in training, and without


def fit(labelled: dict[str, list[Path]], seed: int, **options: Any) -> Classifier:
    with redirect_stdout(StringIO()):
        return vlssl.fit(labelled, seed=seed, fast=True, device="cpu", **options)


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
    return fit(labelled, seed, unlabelled=sorted(pool, key=lambda file: file.name), patches=patches)


def pointing(folder: Path, recorder: Recorder, pictures: Path | None) -> None:
    """Record one set's figures."""
    positive, label_counts = SETS[folder.name]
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


def with_glare(file: Path, folder: Path, rng: np.random.Generator) -> tuple[Path, Box]:
    """A copy with a white spot at a random place, and the box around the spot."""
    image = Image.open(file).convert("RGB")
    x, y = rng.uniform(2 * GLARE_RADIUS, 1 - 2 * GLARE_RADIUS, 2).tolist()
    box = (x - GLARE_RADIUS, y - GLARE_RADIUS, x + GLARE_RADIUS, y + GLARE_RADIUS)
    mask = Image.new("L", image.size)
    ImageDraw.Draw(mask).ellipse(np.multiply(box, 2 * image.size).tolist(), 255)
    image.paste("white", mask=mask.filter(ImageFilter.GaussianBlur(1)))
    image.save(copy := folder / f"{file.stem}.png")
    return copy, box


def shortcut(folder: Path, recorder: Recorder, pictures: Path | None) -> None:
    marked, other = GLARE_CLASSES
    files = {name: sorted((folder / "train" / name).iterdir())[:GLARE_CANDIDATES] for name in GLARE_CLASSES}
    rng = np.random.default_rng(0)
    with TemporaryDirectory() as scratch:
        glaring = [with_glare(file, Path(scratch), rng)[0] for file in files[marked]]
        clean_tests = sorted((folder / "test" / other).iterdir())[:GLARE_TESTS]
        tests = [with_glare(file, Path(scratch), rng) for file in clean_tests]
        models = []
        for of_marked in (glaring, files[marked]):
            for seed in SEEDS:
                drawn = np.random.default_rng(seed).permutation(GLARE_CANDIDATES)[:GLARE_LABELS]
                labelled = {marked: [of_marked[i] for i in drawn], other: [files[other][i] for i in drawn]}
                models.append(fit(labelled, seed, patches=False, details=True))
        figures = []  # (images, models, figures)
        for file, box in tests:
            maps = maps_of(models, file, marked)
            figures.append(
                [(each.probability > 0.5, is_inside(each.peak, [box]), each.values.max()) for each in maps]
            )
            save_picture(maps[0], pictures, f"shortcut-{file.stem}")
    names = ("fooled by the spot", "peak in the spot", "heat at the peak")
    for entry, of_models in zip(("shortcut", "control"), np.split(100 * np.mean(figures, 0), 2), strict=True):
        trials = [dict(zip(names, row, strict=True)) for row in of_models.tolist()]
        recorder.record(entry, trials, seeds=SEEDS, images=GLARE_TESTS, labels_a_class=GLARE_LABELS)


def cost(folder: Path, recorder: Recorder) -> None:
    labelled = {each.name: sorted(each.iterdir())[:2] for each in sorted((folder / "train").iterdir())[:2]}
    model = vlssl.fit(labelled, device="cpu")
    trials = []
    for file in sorted(folder.glob("test/*/*"))[: COST_ROUNDS + 1]:
        image = Image.open(file)  # in memory, so that no feature comes from the cache
        start = time.process_time()
        model.predict(image)
        middle = time.process_time()
        model.heatmap(image).picture()
        seconds = time.process_time() - middle
        trials.append({"seconds a map": seconds, "map over prediction": seconds / (middle - start)})
    recorder.record("cost", trials[1:])  # the first round warms up


def main() -> None:
    parts = [*SETS, "shortcut", "cost"]
    parser = benchmark_parser("fit.heatmaps", __doc__)
    parser.add_argument("shared", type=Path)
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    parser.add_argument("--pictures", type=Path, help="a folder for the first draw's maps")
    options = parser.parse_args()
    recorder = Recorder(options)
    data = options.shared / "data"
    for part in options.parts:
        if part == "shortcut":
            shortcut(data / "dermoscopy", recorder, options.pictures)
        elif part == "cost":
            cost(data / "waste", recorder)
        else:
            pointing(data / part, recorder, options.pictures)


if __name__ == "__main__":
    main()
