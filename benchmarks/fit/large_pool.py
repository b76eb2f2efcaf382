"""A whole `vlssl fit --fast` that learns from a sample of 5,472 real images, beside one that learns from all.

    python -m benchmarks.fit.large_pool SHARED WORK
    python -m benchmarks.fit.large_pool SHARED WORK --seeds 0 --fits sampled --empty-cache

The images are those of five shared sets, in classes of 375 images down to 10. Each class has 4 labels, and
the accuracy is that of pool.csv. Without --empty-cache, the times leave out whatever the cache already holds.
"""

import csv
import shutil
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np

from benchmarks.commands import run_vlssl, use_cache
from benchmarks.recording import Recorder, benchmark_parser
from vlssl.project.pool import choose_pool
from vlssl.project.saved_model import open_saved_model, recorded_data

SETS = ("food21", "waste", "office", "commutators", "platelets")
ONE_CLASS = {"commutators": "commutator", "platelets": "blood smear"}  # their own need other features
LABELS_PER_CLASS = 4
RARE = 20  # a class with fewer images is rare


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
        trials, chosen = [], []
        for seed in options.seeds:
            photos, project = options.work / f"photos-{seed}", options.work / f"{kind}-{seed}"
            truth = write_folder(options.shared, photos, seed)
            shutil.rmtree(project, ignore_errors=True)
            size = options.sample if kind == "sampled" else None
            flags = ["--fast", "--seed", seed, "--max-pool", size or len(truth)]
            cost = run_vlssl("fit", photos, "-o", project, *flags)
            trials.append(cost | scores(project, truth, size))
            fast = open_saved_model(project).summary.fast
            chosen.append(fast and fast.sentences()[0])
        title = f"{kind}, from an empty cache" if options.empty_cache else kind
        recorder.record(title, trials, seeds=options.seeds, unlabelled=len(truth), chosen=chosen)


if __name__ == "__main__":
    main()
