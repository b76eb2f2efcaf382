"""The cost of `vlssl fit --tune` with its default student, and its test accuracy beside the probe's.

    python -m benchmarks.fit.tune SHARED cifar20

There are 4 labels per class. The probe's features come from the cache, so the time is that of tuning.
"""

import json
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.commands import run_vlssl, use_cache
from benchmarks.fit.inputs import write_real_folder
from benchmarks.probe.tasks import SPLITS, FeatureSet, load_pooled
from benchmarks.recording import Recorder, Trial, benchmark_parser

LABELS_PER_CLASS = 4


def tune(data: FeatureSet, split: int, steps: int | None, scratch: Path) -> Trial:
    use_cache(scratch / "cache")
    photos, project = scratch / "photos", scratch / "project"
    write_real_folder(data, photos, LABELS_PER_CLASS, split)
    length = ["--steps", steps] if steps else []
    cost = run_vlssl("fit", photos, "-o", project, "--tune", "--seed", split, *length)
    summary = json.loads((project / "summary.json").read_text())
    was_kept = summary["choice"]["kept"] == "tuned"
    tuned = summary["test"] if was_kept else summary["choice"]["tuned_test"]
    return {
        "probe": 100 * summary["probe"]["test"]["accuracy"],
        "tuned": 100 * tuned["accuracy"],
        "the tuned model was kept": was_kept,
        **cost,
    }


def main() -> None:
    parser = benchmark_parser("fit.tune", __doc__)
    parser.add_argument("shared", type=Path, help="the folder that holds data/ and features/")
    parser.add_argument("sets", nargs="+", help="sets with stored features")
    parser.add_argument("--splits", type=int, default=1, choices=range(1, SPLITS + 1))
    parser.add_argument("--steps", type=int, help="in place of the default of --tune")
    options = parser.parse_args()
    recorder = Recorder(options)
    for name in options.sets:
        data = load_pooled(options.shared, name)
        trials = []
        for split in range(options.splits):
            with TemporaryDirectory() as scratch:
                trials.append(tune(data, split, options.steps, Path(scratch)))
            recorder.record(name, trials, seeds=range(split + 1))


if __name__ == "__main__":
    main()
