"""A whole `vlssl fit --fast` that learns from a sample of 5,472 real images, beside one that learns from all.

    python -m benchmarks.fit.large_pool SHARED WORK
    python -m benchmarks.fit.large_pool SHARED WORK --seeds 0 --fits sampled --empty-cache

The images are those of five shared sets, in classes of 375 images down to 10. Each class has 4 labels, and
the accuracy is that of pool.csv. Without --empty-cache, the times leave out whatever the cache already holds.
The embedding that it spares is computed: each encoder's images, times its CPU time for an image in this run.
"""

import csv
import re
import shutil
import time
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np

from benchmarks.commands import VLSSL, cost_of, use_cache
from benchmarks.recording import Recorder, benchmark_parser
from vlssl.commands.fit.small import small_extractor
from vlssl.data.collection import ImageSet
from vlssl.features.extractor import CacheUse, FeatureExtractor
from vlssl.features.progress import no_progress
from vlssl.options.fit import FitOptions
from vlssl.project.pool import choose_pool
from vlssl.project.saved_model import open_saved_model, recorded_data

SETS = ("food21", "waste", "office", "commutators", "platelets")
ONE_CLASS = {"commutators": "commutator", "platelets": "blood smear"}  # their own need other features
LABELS_PER_CLASS = 4
RARE = 20  # a class with fewer images is rare
TIMED_IMAGES = 24


def write_folder(shared: Path, folder: Path, seed: int) -> dict[str, str]:
    """Returns the class of each unlabelled file, by its name, which does not tell it."""
    by_class = defaultdict(list)
    for name in SETS:
        for file in sorted((shared / "data" / name).glob("*/*/*")):
            by_class[ONE_CLASS.get(name, file.parent.name)].append(file)
    rng = np.random.default_rng(seed)
    numbers = iter(rng.permutation(sum(map(len, by_class.values()))).tolist())
    truth = {}
    for label, files in by_class.items():
        for rank, row in enumerate(rng.permutation(len(files)).tolist()):
            is_labelled = rank < LABELS_PER_CLASS
            copy = folder / (label if is_labelled else "unlabelled") / f"{next(numbers)}{files[row].suffix}"
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(files[row], copy)
            if not is_labelled:
                truth[copy.name] = label
    return truth


def scores(project: Path, truth: dict[str, str], sample_size: int | None) -> dict[str, float]:
    with (project / "pool.csv").open(encoding="utf-8-sig", newline="") as file:
        answers = {Path(row["path"]).name: row["label"] for row in csv.DictReader(file)}
    sizes, answered = Counter(truth.values()), Counter(answers.values())
    right = Counter(label for name, label in truth.items() if answers.get(name) == label)
    rare = [label for label, size in sizes.items() if size + LABELS_PER_CLASS < RARE]
    figures = {
        "accuracy": 100 * right.total() / len(truth),
        "balanced accuracy": 100 * np.mean([right[label] / sizes[label] for label in sizes]),
        "recall of rare classes": 100 * np.mean([right[label] / sizes[label] for label in rare]),
        "precision of rare classes": 100
        * np.mean([right[label] / max(answered[label], 1) for label in rare]),
    }
    if sample_size is None:
        return figures
    saved = open_saved_model(project)
    whole = recorded_data(saved, whole_pool=True)
    at_random = whole.train.subset(choose_pool(whole, sample_size, saved.seed))
    for title, images in (("sample", recorded_data(saved).train), ("random sample", at_random)):
        kept = Counter(truth.get(Path(images.name(row)).name) for row in range(len(images)))
        figures[f"rare images in the {title}, %"] = 100 * np.mean([kept[each] / sizes[each] for each in rare])
        figures[f"fewest of a class in the {title}"] = min(kept[label] for label in sizes)
    assert saved.summary.fast
    return figures | {"expected loss": saved.summary.fast.expected_loss}


def _seconds_per_image(extractor: FeatureExtractor, images: ImageSet) -> float:
    rows = np.random.default_rng(0).permutation(len(images))
    extractor.extract(images.subset(rows[-2:]), progress=no_progress, cache=CacheUse.NONE)
    start = time.process_time()
    extractor.extract(images.subset(rows[:TIMED_IMAGES]), progress=no_progress, cache=CacheUse.NONE)
    return (time.process_time() - start) / TIMED_IMAGES


def embedding_costs(project: Path) -> dict[str, float]:
    """In CPU seconds from an empty cache, for the sampled fit in `project` and for the full one."""
    saved = open_saved_model(project)
    whole = recorded_data(saved, whole_pool=True).train
    is_learnt = np.isin(whole.digests, recorded_data(saved).train.digests)
    small, probe = small_extractor(FitOptions()), saved.probe().extractor
    seconds = {
        spec.cache_name: _seconds_per_image(FeatureExtractor([spec]), whole)
        for spec in [*small.specs, *probe.specs]
    }
    is_embedded = dict.fromkeys(seconds, is_learnt) | {small.specs[0].cache_name: np.ones(len(whole), bool)}
    stage_of = saved.score_all(whole).stage
    for number, stage in enumerate(saved.model.stages):
        for spec in FeatureExtractor.for_model(stage).specs:
            is_embedded[spec.cache_name] = is_embedded[spec.cache_name] | (stage_of >= number)
    return {
        "the rest that the first stage answered, %": 100 * np.mean(stage_of[~is_learnt] == 0),
        "embedding, computed": sum(seconds[name] * is_embedded[name].sum() for name in seconds),
        "the full fit's embedding, computed": len(whole)
        * sum(seconds[each.cache_name] for each in probe.specs),
    }


def main() -> None:
    parser = benchmark_parser("fit.large_pool", __doc__)
    parser.add_argument("shared", type=Path, help="the folder that holds data/")
    parser.add_argument("work", type=Path, help="a folder for copies of the images, and the projects")
    parser.add_argument("--sample", type=int, default=1000)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--fits", nargs="+", default=["sampled", "full"], choices=["sampled", "full"])
    parser.add_argument("--empty-cache", action="store_true", help="embed everything, into WORK/cache")
    options = parser.parse_args()
    recorder = Recorder(options)
    if options.empty_cache:
        shutil.rmtree(options.work / "cache", ignore_errors=True)
        use_cache(options.work / "cache")
    for kind in options.fits:
        trials, chosen, estimates = [], [], []
        for seed in options.seeds:
            photos, project = options.work / f"photos-{seed}", options.work / f"{kind}-{seed}"
            truth = write_folder(options.shared, photos, seed)
            shutil.rmtree(project, ignore_errors=True)
            size = options.sample if kind == "sampled" else None
            flags = ["--fast", "--seed", seed, "--max-pool", size or len(truth)]
            log = project.with_suffix(".log")
            cost = cost_of("sh", "-c", '"$@" > "$0"', log, *VLSSL, "fit", photos, "-o", project, *flags)
            trials.append(cost | scores(project, truth, size) | (embedding_costs(project) if size else {}))
            estimates += re.findall("In all, embedding takes [^.]*", log.read_text(encoding="utf-8"))
            fast = open_saved_model(project).summary.fast
            chosen.append(fast and fast.sentences()[0])
        title = f"{kind}, from an empty cache" if options.empty_cache else kind
        recorder.record(
            title, trials, seeds=options.seeds, unlabelled=len(truth), chosen=chosen, estimates=estimates
        )


if __name__ == "__main__":
    main()
