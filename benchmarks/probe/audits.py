"""Whether an audit's intervals hold the truth, and how much narrower they are than a plain sample's.

    python -m benchmarks.probe.audits SHARED

Each set gets a probe with 4 labels per class on its stored features. Its other images are the batch, which
is audited 1,000 times at the default size. Coverage is in percent, and is given for the mean over the classes
and for the worst class. The widths are the mean width of the counts' intervals, as a share of those from a
simple random sample of the same size: by the same method without a model, and by Wilson's interval.

The part "ppi-python" needs that package, and runs only if it is named.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import numpy as np

from benchmarks.probe.tasks import EVERYDAY, SPECIALIST, Split, load_pooled
from benchmarks.recording import Recorder, Trial, benchmark_parser
from vlssl.evaluation.audit_estimates import UNKNOWN, Bounds, Tally, estimate_total
from vlssl.evaluation.audit_label_sets import AnyTally, LabelSetTally, cells_of
from vlssl.evaluation.audit_planning import size_for_width
from vlssl.evaluation.audit_sample import sampling_order, sampling_weights, strata_of
from vlssl.evaluation.intervals import Z_95
from vlssl.evaluation.weighted_shares import share_interval
from vlssl.options.audit import default_size
from vlssl.probe.solvers.single_label import probabilities

SETS = EVERYDAY + SPECIALIST
LABELS_PER_CLASS = 4
SEED = 0
LARGE_BATCH_COPIES = 8
SPOILT_SHARE = 2 / 3
RARE_SHARE = 0.01
GROUP_SIZE = 8
SKIPPED_SHARE = 0.3  # of the errors
EARLY_STOP = 37  # answers
WANTED_WIDTH = 0.05
MULTI_LABEL_BATCH = 2000  # images
_PAIRS_AT_ONCE = 100_000  # of an audit's classes, which bounds the memory


@dataclass(frozen=True)
class Batch:
    """A model's `probabilities` (images, classes) of images whose classes are `truth` (images,)."""

    probabilities: np.ndarray
    truth: np.ndarray

    @property
    def guesses(self) -> np.ndarray:
        return self.probabilities.argmax(1)

    @property
    def n_classes(self) -> int:
        return self.probabilities.shape[1]

    @property
    def masks(self) -> tuple[np.ndarray, np.ndarray]:
        """The guesses and the truth, each as a mask (images, classes)."""
        classes = np.arange(self.n_classes)
        return self.guesses[:, None] == classes, self.truth[:, None] == classes

    def subset(self, rows: np.ndarray) -> "Batch":
        return Batch(self.probabilities[rows], self.truth[rows])

    def large(self) -> "Batch":
        """With copies of each image, so that the sample is a small share of the batch."""
        return self.subset(np.tile(np.arange(len(self.truth)), LARGE_BATCH_COPIES))


@cache
def classified(shared: Path, name: str) -> Batch:
    """A set's pool and test images, as its probe classifies them."""
    task = Split(shared, name, SEED).task(LABELS_PER_CLASS, data=load_pooled(shared, name))
    head, is_pool = task.solve().head, task.labels < 0
    assert head is not None
    scores = np.vstack([probabilities(head, task.features)[is_pool], probabilities(head, task.test_features)])
    truth = np.concatenate([task.truth[is_pool], task.test_labels])
    return Batch(scores, truth)


def _holds(bounds: Bounds, truth: np.ndarray) -> np.ndarray:
    """An undefined figure, such as the precision of a class that is never predicted, is NaN."""
    is_inside = (bounds.low <= truth + 1e-9) & (truth - 1e-9 <= bounds.high)
    return np.where(np.isnan(truth), np.nan, 100.0 * is_inside)


def _coverage(
    guesses: np.ndarray, truth: np.ndarray, tallies: Sequence[AnyTally]
) -> tuple[dict[str, float], np.ndarray]:
    """Every figure's coverage and each count's mean width, from masks (images, classes) of the batch."""
    counts, predicted, right = truth.sum(0), guesses.sum(0), (guesses & truth).sum(0)
    accuracy, n_classes = (guesses == truth).all(1).mean(), truth.shape[1]
    with np.errstate(invalid="ignore"):
        truths = {"count": counts, "precision": right / predicted, "recall": right / counts}
    hits: dict[str, list[np.ndarray]] = {name: [] for name in ("accuracy", *truths)}
    widths, step = [], max(1, _PAIRS_AT_ONCE // n_classes**2)
    for start in range(0, len(tallies), step):
        arrays = zip(*(vars(tally).values() for tally in tallies[start : start + step]), strict=True)
        audits = type(tallies[0])(*map(np.stack, arrays))
        bounds = {"count": audits.counts(), "precision": audits.precision(), "recall": audits.recall()}
        hits["accuracy"].append(_holds(audits.accuracy(), accuracy))
        for name, value in truths.items():
            hits[name].append(_holds(bounds[name], value))
        widths.append(bounds["count"].width)
    figures = {"accuracy": 100 * accuracy}
    figures["coverage of accuracy"] = np.concatenate(hits["accuracy"]).mean()
    for name in truths:
        by_class = np.concatenate(hits[name]).mean(0)
        figures[f"coverage of {name}"] = np.nanmean(by_class)
        figures[f"coverage of {name}, worst class"] = np.nanmin(by_class)
    width = np.concatenate(widths).mean(0)
    return figures | {"width of count": width.mean()}, width


def _against_the_sample_alone(
    width: np.ndarray, counts: np.ndarray, total: int, size: int, audits: int
) -> dict[str, float]:
    """Each count's `width`, beside that from as many labels on a simple random sample and with no model."""
    found = np.random.default_rng(SEED).hypergeometric(counts, total - counts, size, (audits, len(counts)))
    alone = estimate_total(np.array([total]), np.array([size]), found[..., None], np.zeros(1), np.zeros(1))
    width_alone, share = (alone.high - alone.low).mean(0), found / size
    wilson = 2 * Z_95 * np.sqrt(share * (1 - share) / size + (Z_95 / size / 2) ** 2) / (1 + Z_95**2 / size)
    return {
        "width against the sample alone": width.mean() / width_alone.mean(),
        "width against the sample alone, worst class": (width / width_alone).max(),
        "width against Wilson's interval": width.mean() / (total * wilson.mean()),
    }


def audited(batch: Batch, audits: int, size: int | None = None, answers: np.ndarray | None = None) -> Trial:
    rng, guesses = np.random.default_rng(SEED), batch.guesses
    size = size or default_size(batch.n_classes)
    answers = batch.truth if answers is None else answers
    orders = (sampling_order(guesses, rng) for _ in range(audits))
    tallies = [Tally.of(guesses[order], answers[order[:size]], batch.n_classes) for order in orders]
    figures, width = _coverage(*batch.masks, tallies)
    return figures | _against_the_sample_alone(width, batch.masks[1].sum(0), len(guesses), size, audits)


def large_batch(batch: Batch, audits: int) -> Trial:
    return audited(batch.large(), audits)


def bad_model(batch: Batch, audits: int) -> Trial:
    """Two thirds of the images get the probabilities of another image, so the model is confidently wrong."""
    rng, rows = np.random.default_rng(SEED), np.arange(len(batch.truth))
    rows = np.where(rng.random(len(rows)) < SPOILT_SHARE, rng.permutation(rows), rows)
    return audited(replace(batch, probabilities=batch.probabilities[rows]), audits)


def rare_class(batch: Batch, audits: int) -> Trial:
    """The class with the lowest recall is cut down to 1% of a large batch."""
    recalls = [np.mean(batch.guesses[batch.truth == label] == label) for label in range(batch.n_classes)]
    batch = batch.large()
    rows = np.random.default_rng(SEED).permutation(np.flatnonzero(batch.truth == np.argmin(recalls)))
    surplus = rows[round(RARE_SHARE * (len(batch.truth) - len(rows))) :]
    return audited(batch.subset(np.delete(np.arange(len(batch.truth)), surplus)), audits)


def groups(batch: Batch, audits: int) -> Trial:
    """The batch has at least 60 groups, each of 8 copies of one image: the strongest dependence.

    For the accuracy on new groups, every audit has other groups, and the truth is that of the whole set.
    """
    rng, n_groups = np.random.default_rng(SEED), max(60, 2 * batch.n_classes)
    guesses, size = batch.guesses, default_size(batch.n_classes)
    is_right, is_unknown = guesses == batch.truth, np.zeros(size, bool)
    hits = np.zeros((audits, 2))
    for audit in range(audits):
        rows = np.repeat(rng.integers(len(guesses), size=n_groups), GROUP_SIZE)
        order = sampling_order(guesses[rows], rng)
        weights, sample = sampling_weights(guesses[rows[order]], size), order[:size]
        for column, units in enumerate([sample // GROUP_SIZE, sample]):
            low, high = share_interval(is_right[rows[sample]], is_unknown, weights, units)
            hits[audit, column] = 100 * (low <= is_right.mean() <= high)
    names = ["coverage of accuracy on new groups", "the same if groups were ignored"]
    return {**audited(batch.subset(rows), audits), **dict(zip(names, hits.mean(0), strict=True))}


def skipped_errors(batch: Batch, audits: int) -> Trial:
    """The person skips 30% of the images that the model gets wrong, and no others."""
    is_hard = np.random.default_rng(SEED).random(len(batch.truth)) < SKIPPED_SHARE
    answers = np.where(is_hard & (batch.guesses != batch.truth), UNKNOWN, batch.truth)
    return audited(batch, audits, answers=answers)


def stopped_early(batch: Batch, audits: int) -> Trial:
    return audited(batch, audits, size=EARLY_STOP)


def enlarged(batch: Batch, audits: int) -> Trial:
    """Each audit is enlarged once, by as many labels as it says that a 5-point interval of accuracy needs."""
    rng, guesses, tallies = np.random.default_rng(SEED), batch.guesses, []
    for _ in range(audits):
        order = sampling_order(guesses, rng)
        first = Tally.of(guesses[order], batch.truth[order[: default_size(batch.n_classes)]], batch.n_classes)
        size = size_for_width(
            first,
            guesses[order],
            first.answered.sum(),
            lambda tally: float(tally.accuracy().width),
            WANTED_WIDTH,
        )
        tallies.append(Tally.of(guesses[order], batch.truth[order[:size]], batch.n_classes))
    widths = [float(tally.accuracy().width) for tally in tallies]
    return _coverage(*batch.masks, tallies)[0] | {
        "width reached, against the wanted": np.mean(widths) / WANTED_WIDTH
    }


def several_labels(batch: Batch, audits: int) -> Trial:
    """A multi-label batch: an image has the classes and guesses of two. Classes fall off as 1/rank."""
    rng, size = np.random.default_rng(SEED), default_size(batch.n_classes)
    odds = 1 / (1 + batch.truth)
    pairs = rng.choice(len(odds), (MULTI_LABEL_BATCH, 2), p=odds / odds.sum())
    guesses, truth = (mask[pairs].max(1) for mask in batch.masks)
    strata = strata_of(guesses)
    cells, orders = cells_of(guesses, strata), (sampling_order(strata, rng) for _ in range(audits))
    tallies = [LabelSetTally.of(cells[order], truth[order[:size]].astype(int)) for order in orders]
    figures, width = _coverage(guesses, truth, tallies)
    return figures | _against_the_sample_alone(width, truth.sum(0), len(truth), size, audits)


def ppi_python(batch: Batch, audits: int) -> Trial:
    """Its counts and their intervals, from the same samples of a large batch with the sampling weights."""
    from ppi_py import ppi_mean_ci

    batch = batch.large()
    rng, size, total = np.random.default_rng(SEED), default_size(batch.n_classes), len(batch.truth)
    strata, (guesses, truth) = batch.guesses, (mask.astype(float) for mask in batch.masks)
    theirs, ours = [], []
    for _ in range(audits):
        order = sampling_order(strata, rng)
        sample, weights = order[:size], sampling_weights(strata[order], size)
        theirs.append(ppi_mean_ci(truth[sample], guesses[sample], guesses, alpha=0.05, lam=1, w=weights))
        ours.append(Tally.of(strata[order], batch.truth[sample], batch.n_classes).counts())
    (low, high), counts = total * np.swapaxes(theirs, 0, 1), Bounds(*np.swapaxes(ours, 0, 1))
    figures = {"largest difference of a count": np.abs((low + high) / 2 - counts.value).max()}
    for name, bounds in {"ppi-python": Bounds(counts.value, low, high), "vlssl": counts}.items():
        coverage = _holds(bounds, truth.sum(0)).mean(0)
        figures |= {f"{name}: coverage": coverage.mean(), f"{name}: worst class": coverage.min()}
    return figures | {"width against ppi-python": counts.width.mean() / (high - low).mean()}


Part = Callable[[Batch, int], Trial]  # from a batch and the number of repeats
PARTS: dict[str, Part] = {
    "as fitted": audited,
    "large batch": large_batch,
    "bad model": bad_model,
    "rare class": rare_class,
    "groups": groups,
    "skipped errors": skipped_errors,
    "stopped early": stopped_early,
    "enlarged": enlarged,
    "several labels": several_labels,
    "ppi-python": ppi_python,
}


def run(name: str, description: str | None, parts: dict[str, Part], sets: list[str]) -> None:
    """Record each part as one entry, whose trials are the sets."""
    parser = benchmark_parser(name, description)
    parser.add_argument("shared", type=Path, help="the folder that holds features/")
    parser.add_argument("--sets", nargs="+", default=sets)
    usual_parts = [part for part in parts if part != "ppi-python"]
    parser.add_argument("--parts", nargs="+", default=usual_parts, choices=list(parts))
    parser.add_argument("--repeats", type=int, default=1000, help="simulated samples for each set")
    options = parser.parse_args()
    recorder = Recorder(options)
    for part in options.parts:
        trials = [parts[part](classified(options.shared, name), options.repeats) for name in options.sets]
        recorder.record(part, trials, seeds=[SEED], sets=options.sets, repeats=options.repeats)


if __name__ == "__main__":
    run("probe.audits", __doc__, PARTS, SETS)
