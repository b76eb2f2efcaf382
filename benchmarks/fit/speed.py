"""The time and memory of `vlssl fit` with the default encoders, and of the models that it saves.

    python -m benchmarks.fit.speed SHARED WORK

  embedding   The images per second of the exact encoders and of --fast, in interleaved rounds.
  first       The whole command on a few photos, with an empty cache.
  refit       The whole command on a set whose features are in the cache, each round with new labels.
  small       The size and speed of the model from --small, beside those of its probe.

WORK is an empty scratch folder. The models stay in it.
"""

import argparse
import shutil
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import vlssl
from benchmarks.commands import cost_of, run_vlssl, use_cache
from benchmarks.fit.inputs import write_real_folder
from benchmarks.probe.tasks import SPLITS, FeatureSet, load_pooled
from benchmarks.recording import Recorder, benchmark_parser
from vlssl.data.collection import ImageSet
from vlssl.data.stores import Files
from vlssl.features.encoder_choice import EncoderChoice
from vlssl.features.extractor import CacheUse
from vlssl.runtime.defaults import PROBE_ENCODERS

FIRST_FIT_CLASSES = 4
FIRST_FIT_LABELS = 2  # per class
WARM_UP_IMAGES = 2
OPEN_MODEL = "import sys, vlssl; vlssl.load(sys.argv[1], 'cpu')"


def _rates(title: str, work: Callable[[], object], n_images: int) -> dict[str, float]:
    wall, cpu = time.perf_counter(), time.process_time()
    work()
    return {
        f"{title}: images per second": n_images / (time.perf_counter() - wall),
        f"{title}: images per CPU second": n_images / (time.process_time() - cpu),
    }


def _interleaved(runs: dict[str, Callable[[], object]], n_images: int, rounds: int) -> list[dict[str, float]]:
    """Time two runs in turn. Each round also has the second's speed over the first's, in CPU time."""
    trials = []
    for _ in range(rounds):
        figures: dict[str, float] = {}
        for title, work in runs.items():
            figures |= _rates(title, work, n_images)
        first, second = (figures[f"{title}: images per CPU second"] for title in runs)
        trials.append(figures | {"speed-up": second / first})
    return trials


def embedding(data: FeatureSet, options: argparse.Namespace, recorder: Recorder) -> None:
    """From files to features, without loading the encoders."""
    images = ImageSet.of(Files(data.files[: options.images]))
    runs: dict[str, Callable[[], object]] = {}
    for title, fast in (("exact", False), ("fast", True)):
        extractor = EncoderChoice(PROBE_ENCODERS, fast=fast).extractor()
        extractor.extract(images.subset(range(WARM_UP_IMAGES)), cache=CacheUse.NONE)
        runs[title] = partial(extractor.extract, images, cache=CacheUse.NONE)
    recorder.start_timing()
    recorder.record("embedding", _interleaved(runs, len(images), options.rounds), images=len(images))


def first(data: FeatureSet, options: argparse.Namespace, recorder: Recorder) -> None:
    photos = options.work / "first" / "photos"
    per_class = max(FIRST_FIT_LABELS, options.first_images // FIRST_FIT_CLASSES)
    for name in data.classes[:FIRST_FIT_CLASSES]:
        for number, file in enumerate(sorted((data.folder / "train" / name).iterdir())[:per_class]):
            folder = photos / (name if number < FIRST_FIT_LABELS else "unlabelled")
            folder.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, folder / f"{name}-{file.name}")
    trials = []
    for number in range(options.rounds):
        use_cache(options.work / "first" / f"cache-{number}")
        trials.append(run_vlssl("fit", photos, "-o", options.work / "first" / f"model-{number}"))
    recorder.record("first fit", trials, seeds=[0], images=len(list(photos.glob("*/*"))))


def refit(data: FeatureSet, options: argparse.Namespace, recorder: Recorder) -> None:
    """The first fit has one label per class, and each round adds another split's four."""
    photos, project = options.work / "refit" / "photos", options.work / "refit" / "project"
    copies = write_real_folder(data, photos, per_class=1, split=0)
    run_vlssl("fit", photos, "-o", project)
    recorder.start_timing()
    trials = []
    for split in range(options.rounds):
        table = options.work / "refit" / f"labels-{split}.csv"
        rows = [f"{copies[path]},{Path(path).parent.name}" for path in data.splits["labelled"]["4"][split]]
        table.write_text("\n".join(["path,label", *rows]))
        trials.append(run_vlssl("fit", project, "--labels", table))
    recorder.record("refit", trials, seeds=[0], images=len(copies), classes=len(data.classes))


def small(data: FeatureSet, options: argparse.Namespace, recorder: Recorder) -> None:
    photos, project = options.work / "small" / "photos", options.work / "small" / "project"
    write_real_folder(data, photos, per_class=4, split=0)
    run_vlssl("fit", photos, "-o", project, "--small")
    use_cache(options.work / "small" / "empty-cache")  # so that every prediction embeds its image
    files = data.files[: options.images]
    runs: dict[str, Callable[[], object]] = {}
    opening: dict[str, float] = {}
    megabytes = {}
    for title, folder in (("probe", project / "probe"), ("small", project / "model")):
        model = vlssl.load(folder, "cpu")
        model.predict(files[:WARM_UP_IMAGES])
        runs[title] = partial(model.predict, files)
        megabytes[title] = round(sum(file.stat().st_size for file in folder.rglob("*.*")) / 1e6)
        cost = cost_of(sys.executable, "-c", OPEN_MODEL, folder)
        opening |= {f"{title}: {name}": value for name, value in cost.items()}
    recorder.record("small model, opening in a new process", [opening], megabytes=megabytes)
    trials = _interleaved(runs, len(files), options.rounds)
    recorder.record("small model, predicting", trials, images=len(files))


PARTS = {part.__name__: part for part in (embedding, first, refit, small)}


def main() -> None:
    parser = benchmark_parser("fit.speed", __doc__)
    parser.add_argument("shared", type=Path, help="the folder that holds data/ and features/")
    parser.add_argument("work", type=Path)
    parser.add_argument("--set", default="shop", help="a set with stored features")
    parser.add_argument("--parts", nargs="+", default=list(PARTS), choices=PARTS)
    parser.add_argument("--rounds", type=int, default=3, choices=range(1, SPLITS + 1))
    parser.add_argument("--images", type=int, default=12, help="in a round of embedding or predicting")
    parser.add_argument("--first-images", type=int, default=40, help="in the first fit")
    options = parser.parse_args()
    recorder = Recorder(options)
    options.work = options.work.absolute()
    data = load_pooled(options.shared, options.set)
    for part in options.parts:
        use_cache(options.work / "cache")
        recorder.start_timing()
        PARTS[part](data, options, recorder)


if __name__ == "__main__":
    main()
