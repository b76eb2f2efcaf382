"""The multi-label solver on mosaics, beside the names alone and the labels alone with the same features.

    python -m benchmarks.probe.multi_label SHARED

The first run embeds 300 mosaics of each set, and later ones find them in the cache. A figure is the mean
average precision in percent, unless it is named otherwise. A seed chooses the labelled mosaics.
"""

from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks.probe.mosaics import write_mosaics
from benchmarks.probe.tasks import embed, embed_names
from benchmarks.recording import Recorder, Trial, benchmark_parser
from vlssl.evaluation.intervals import mean_average_precision_interval
from vlssl.evaluation.multi_label_scores import average_precision, multi_label_scores
from vlssl.features.encoder_choice import EncoderChoice
from vlssl.models.heads import apply_to_features
from vlssl.probe.solvers.arrays import take
from vlssl.probe.solvers.multi_label import MultiLabelSolution, labels_only, names_only, solve_multi_label
from vlssl.runtime.defaults import PROBE_ENCODERS

LABELLED_CLASSES = {"food21": 12, "eurosat": 8}


@dataclass(frozen=True)
class MosaicSet:
    """The features of the mosaics, and which classes each one shows."""

    classes: list[str]
    text: list[np.ndarray | None]
    train: list[np.ndarray]
    train_present: np.ndarray
    test: list[np.ndarray]
    test_present: np.ndarray


def load(source: Path, n_classes: int, sizes: dict[str, int]) -> MosaicSet:
    extractor = EncoderChoice(PROBE_ENCODERS).extractor()
    with TemporaryDirectory() as folder:
        classes, sides = write_mosaics(source, Path(folder), n_classes, sizes)
        train, test = (embed(extractor, sides[side].files).arrays for side in ("train", "test"))
    text = [embed_names(classes), None]
    return MosaicSet(classes, text, train, sides["train"].present, test, sides["test"].present)


def measure(data: MosaicSet, n_labelled: int, seed: int, develop: bool) -> Trial:
    is_labelled = np.random.default_rng(seed).permutation(len(data.train_present)) < n_labelled
    given = data.train_present & is_labelled[:, None]
    queries, truth = data.test, data.test_present
    if develop:
        queries, truth = take(data.train, ~is_labelled), data.train_present[~is_labelled]

    def solve(rows: np.ndarray) -> tuple[MultiLabelSolution, np.ndarray]:
        """The solution from the training mosaics at `rows`, and its probabilities for the queries."""
        features = take(data.train, rows)
        solution = solve_multi_label(features, given[rows], is_labelled[rows], data.text, rows, seed=seed)
        return solution, apply_to_features(lambda batch: solution.head(batch).sigmoid(), queries)

    def mean_precision(scores: np.ndarray | None) -> float:
        assert scores is not None
        return 100 * float(np.nanmean(average_precision(scores, truth)))

    solution, scores = solve(np.arange(len(given)))
    figures = {
        "fit": mean_precision(scores),
        "names": mean_precision(names_only(queries, data.text)),
        "F1": 100 * multi_label_scores(scores, scores >= solution.thresholds, truth, data.classes).macro_f1,
    }
    if n_labelled:
        figures["without the pool"] = mean_precision(solve(np.flatnonzero(is_labelled))[1])
        supervised = labels_only(take(data.train, is_labelled), given[is_labelled], queries)
        figures["labels"] = mean_precision(supervised)
    if held_out := solution.held_out:
        present = data.train_present[held_out.rows]
        interval = mean_average_precision_interval(held_out.scores, present, held_out.rows, seed)
        low, high = 100 * np.array(interval)
        figures["interval held"] = low <= figures["fit"] <= high
        figures["interval width"] = high - low
    return figures


def main() -> None:
    parser = benchmark_parser("probe.multi_label", __doc__)
    parser.add_argument("shared", type=Path, help="the folder that holds data/")
    parser.add_argument("--sets", nargs="+", default=list(LABELLED_CLASSES), choices=LABELLED_CLASSES)
    parser.add_argument("--train", type=int, default=200, help="the number of training mosaics")
    parser.add_argument("--test", type=int, default=100, help="the number of test mosaics")
    parser.add_argument("--labelled", type=int, nargs="+", default=[0, 12, 40, 100])
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--develop", action="store_true", help="score on the unlabelled training mosaics")
    options = parser.parse_args()
    recorder = Recorder(options)
    sizes = {"train": options.train, "test": options.test}
    for name in options.sets:
        data = load(options.shared / "data" / name, LABELLED_CLASSES[name], sizes)
        for n_labelled in options.labelled:
            seeds = range(options.seeds if n_labelled else 1)
            trials = [measure(data, n_labelled, seed, options.develop) for seed in seeds]
            entry = f"{name}, {n_labelled} labelled" + (", on the pool" if options.develop else "")
            recorder.record(entry, trials, seeds=seeds, mosaics=sizes)


if __name__ == "__main__":
    main()
