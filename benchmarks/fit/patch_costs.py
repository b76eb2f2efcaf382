"""What the patch model costs.

    python -m benchmarks.fit.patch_costs SHARED WORK

  embedding   The CPU time of each group of encoders, from files to features, and the bytes that it caches.
  memory      A fit of 10,000 generated images, whose features are in the cache, with and without patches.
  everyday    How often a set of everyday photos does so badly that it is given the trial of the patches.

WORK is an empty scratch folder.
"""

import argparse
import time
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.commands import run_vlssl, use_cache
from benchmarks.fit.inputs import fill_cache, write_generated_folder
from benchmarks.probe import patch_sets
from benchmarks.probe.prior import load_fast
from benchmarks.probe.tasks import SPLITS, Split, load_pooled
from benchmarks.recording import Recorder, benchmark_parser
from vlssl.data.collection import ImageSet
from vlssl.data.conversion import WITHOUT_SCALE
from vlssl.data.stores import Files
from vlssl.features.encoder_choice import MIN_SCENE, load_frozen, typical_side
from vlssl.features.extractor import CacheUse, FeatureExtractor
from vlssl.features.progress import no_progress
from vlssl.probe.solvers.patch_trial import GOOD_SKILL, skill
from vlssl.runtime.defaults import (
    FAST_LARGE_FRAME_RESOLUTION,
    LARGE_FRAME_RESOLUTION,
    PATCH_RESOLUTION,
    PATCHES_ENCODER,
    PROBE_DETAILS,
    PROBE_ENCODERS,
    SMALL_FRAME_RESOLUTION,
)

RESOLUTIONS = (SMALL_FRAME_RESOLUTION, PATCH_RESOLUTION, FAST_LARGE_FRAME_RESOLUTION, LARGE_FRAME_RESOLUTION)
TIMED_IMAGES, ROUNDS = 2, 3
MANY_IMAGES = 10_000
WITH_STORED_FEATURES = ["food101", "cifar20", "birds", "cars", "shop"]
EVERYDAY = [*WITH_STORED_FEATURES, "waste", "office", "food21"]


def _extractor(names: list[str], fast: bool) -> FeatureExtractor:
    return FeatureExtractor.of([load_frozen(name, fast=fast) for name in names], fast=fast)


def embedding(options: argparse.Namespace, recorder: Recorder) -> None:
    images = ImageSet.of(Files(sorted(options.shared.glob("data/commutators/train/*/*"))[:TIMED_IMAGES]))
    groups = {"default encoders": list(PROBE_ENCODERS), "details": [PROBE_DETAILS]}
    groups |= {f"patches at {each}": [f"patches:{each}:{PATCHES_ENCODER}"] for each in RESOLUTIONS}
    for fast in (False, True):
        extractors = {title: _extractor(names, fast) for title, names in groups.items()}
        trials: list[dict[str, float]] = []
        for _ in range(1 + ROUNDS):
            trials.append({})
            for title, extractor in extractors.items():
                start = time.process_time()
                extractor.extract(images, cache=CacheUse.NONE, progress=no_progress)
                trials[-1][f"{title}, ms"] = 1000 * (time.process_time() - start) / len(images)
        sizes = {
            title: sum(spec.encoder.width * np.dtype(spec.dtype).itemsize for spec in extractor.specs)
            for title, extractor in extractors.items()
        }
        recorder.record("embedding" + ", --fast" * fast, trials[1:], cached_bytes=sizes)  # the first warms up


def memory(options: argparse.Namespace, recorder: Recorder) -> None:
    """The patches are those of `platelets`, over and over."""
    patches = patch_sets.load(options.shared, "platelets").features.inputs[-1][:]
    use_cache(options.work / "cache")
    folder = options.work / "many"
    write_generated_folder(folder, MANY_IMAGES, n_classes=2, width=32)
    files = sorted(folder.glob("*/*"))
    spec = _extractor([*PROBE_ENCODERS, f"patches:{PATCH_RESOLUTION}:{PATCHES_ENCODER}"], fast=False).specs[
        -1
    ]
    for start in range(0, len(files), len(patches)):
        part = files[start : start + len(patches)]
        fill_cache(spec, part, patches[: len(part)])
    fit = partial(run_vlssl, "fit", folder, "--max-pool", MANY_IMAGES, "--no-details")
    for title, flags in (("with", ["--patch-resolution", PATCH_RESOLUTION]), ("without", ["--no-patches"])):
        cost = fit(*flags, "-o", options.work / title)
        recorder.record(f"memory, {title} patches", [cost], images=MANY_IMAGES)


def everyday(options: argparse.Namespace, recorder: Recorder) -> None:
    """With four labels a class. Frames under `MIN_SCENE` are never given the trial."""
    for name in options.sets:
        data = (load_pooled if name in WITH_STORED_FEATURES else load_fast)(options.shared, name)
        images = ImageSet.of(Files(data.files[:: len(data.files) // 20]))
        side = typical_side(images, WITHOUT_SCALE)
        trials: list[dict[str, float]] = []
        for seed in range(SPLITS):
            trials.append({"is tried": 0.0})
            if side >= MIN_SCENE:
                task = Split(options.shared, name, seed).task(4, data=data)
                found = skill(task.solve(), task.labels[:, None] == np.arange(task.n_classes))
                assert found is not None
                trials[-1] = {"is tried": found < GOOD_SKILL, "skill": found}
        recorder.record(f"everyday: {name}", trials, seeds=range(SPLITS), side=round(side))


PARTS = {"embedding": embedding, "everyday": everyday, "memory": memory}


def main() -> None:
    parser = benchmark_parser("fit.patch_costs", __doc__)
    parser.add_argument("shared", type=Path, help="the folder that holds data/ and features/")
    parser.add_argument("work", type=Path)
    parser.add_argument("--parts", nargs="+", default=list(PARTS), choices=list(PARTS))
    parser.add_argument("--sets", nargs="+", default=EVERYDAY)
    options = parser.parse_args()
    recorder = Recorder(options)
    for name, part in PARTS.items():  # in this order, since the last changes the cache
        if name in options.parts:
            part(options, recorder)


if __name__ == "__main__":
    main()
