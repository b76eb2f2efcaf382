"""How many images a user must look at to find four examples of a class that is 1% of the pool.

    python -m benchmarks.probe.search SHARED

Each trial thins one class of a set to 1%, and starts with the names of the classes and no label. The
simulated user looks at the images in the order given, and always recognises the class.

    text         Search for the class's name, and go down the results.
    text, image  The same until the first find. Then search by all the finds so far, after each one.
    Next         Label every image that Next offers. The model learns again after each round.
    Next, image  Next until the first find, and then search by the finds.
    random       The expected number in a random order.
    random, image  A random order until the first find, and then search by the finds.

With --beyond-sample, the full encoders have seen only a sample, as in a large pool: half of the images, and
none of the class. The small encoder has seen them all. It ranks the others for a text by an estimate, which
is never refined here, and it serves the searches by image.
"""

from pathlib import Path

import numpy as np

from benchmarks.probe.tasks import EVERYDAY, SPECIALIST, FeatureSet, embed, load_pooled
from benchmarks.recording import Recorder, Trial, benchmark_parser
from vlssl.commands.fit.small import small_extractor
from vlssl.features.spec import ImageFeatures
from vlssl.options.fit import FitOptions
from vlssl.probe.solvers.arrays import UNLABELLED
from vlssl.probe.solvers.search import SearchIndex, most_similar
from vlssl.probe.solvers.selection import select_for_labelling
from vlssl.probe.solvers.single_label import approximate

WANTED = 4
RARE_SHARE = 0.01
MAX_POOL = 1000  # a larger set is sampled down, so that the sets compare
FIRST_ROUND = 10  # images of Next
ROUND_GROWTH = 0.5  # a later round has this share of the labels so far, which keeps the benchmark short


def index_of(features: ImageFeatures) -> SearchIndex:
    index = SearchIndex(len(features), features.arrays, features.layout, text_tower=0)
    index.add(np.arange(len(features)), features.arrays)
    return index


class RarePool:
    """A set's images in a random order, with the class `rare` thinned to `RARE_SHARE` of them."""

    def __init__(self, data: FeatureSet, rare: int, seed: int) -> None:
        rng = np.random.default_rng([seed, rare])
        truth = data.truth
        others = rng.permutation(np.flatnonzero(truth != rare))[: round(MAX_POOL * (1 - RARE_SHARE))]
        n_rare = round(len(others) * RARE_SHARE / (1 - RARE_SHARE))
        rows = rng.permutation([*others, *rng.permutation(np.flatnonzero(truth == rare))[:n_rare]])
        self.features = data.features.subset(rows)
        self.truth = truth[rows]
        self.is_rare = self.truth == rare
        self.names = data.text
        self.files = [data.folder / path for path in data.paths[rows]]
        self.index = index_of(self.features)
        self.text_similarity = self.index.text_similarity(data.text[rare])

    def leave_class_out_of_sample(self) -> None:
        """From now on, only the small encoder has seen the class, or the second half of the pool."""
        is_sampled = ~self.is_rare & (np.arange(len(self.truth)) < len(self.truth) // 2)
        self.index = index_of(embed(small_extractor(FitOptions()), self.files))
        self.text_similarity = self.index.with_estimates(np.where(is_sampled, self.text_similarity, np.nan))

    def by_text(self) -> np.ndarray:
        return most_similar(self.text_similarity, self.index.is_indexed, len(self.truth))

    def by_next(self) -> np.ndarray:
        """The images that Next offers, until enough of the class have come."""
        arrays, layout = self.features.arrays, self.features.layout
        text = [self.names, *[None] * (len(arrays) - 1)]
        labels = np.full(len(self.truth), UNLABELLED)
        order = np.zeros(0, int)
        while self.is_rare[order].sum() < WANTED:
            guesses = (
                approximate(arrays, labels, len(self.names), text, layout=layout) if len(order) else None
            )
            count = max(FIRST_ROUND, round(ROUND_GROWTH * len(order)))
            order = np.concatenate(
                [order, select_for_labelling(arrays, labels, guesses, count, layout=layout)]
            )
            labels[order] = self.truth[order]
        return order

    def looks(self, order: np.ndarray, finds: int = WANTED) -> int:
        """How far down `order` that many of the class have come."""
        return int(np.flatnonzero(self.is_rare[order])[finds - 1]) + 1

    def looks_with_image_search(self, order: np.ndarray) -> int:
        """`order` gives the first find. An image that was passed over is not looked at a second time."""
        is_seen = np.zeros(len(self.truth), bool)
        for _ in range(WANTED):
            is_seen[order[: self.looks(order, finds=1)]] = True
            examples = self.index.points_at(np.flatnonzero(is_seen & self.is_rare))
            order = most_similar(self.index.image_similarity(examples), ~is_seen, len(is_seen))
        return int(is_seen.sum())


def text_trial(pool: RarePool) -> Trial:
    by_text = pool.by_text()
    return {"text": pool.looks(by_text), "text, image": pool.looks_with_image_search(by_text)}


def trial_beyond_sample(pool: RarePool) -> Trial:
    pool.leave_class_out_of_sample()
    return text_trial(pool)


def trial(pool: RarePool) -> Trial:
    by_next, size = pool.by_next(), len(pool.truth)
    return {
        **text_trial(pool),
        "Next": pool.looks(by_next),
        "Next, image": pool.looks_with_image_search(by_next),
        "random": WANTED * (size + 1) / (pool.is_rare.sum() + 1),
        "random, image": pool.looks_with_image_search(np.arange(size)),
        "pool": size,
    }


def main() -> None:
    parser = benchmark_parser("probe.search", __doc__)
    parser.add_argument("shared", type=Path, help="the folder that holds features/")
    parser.add_argument("--sets", nargs="+", default=[*EVERYDAY, *SPECIALIST])
    parser.add_argument("--trials", type=int, default=5, help="for each set; each takes another class")
    parser.add_argument("--beyond-sample", action="store_true", help="see above")
    options = parser.parse_args()
    run, suffix = (trial_beyond_sample, ", beyond the sample") if options.beyond_sample else (trial, "")
    recorder = Recorder(options)
    seeds = range(options.trials)
    for name in options.sets:
        data = load_pooled(options.shared, name)
        order = np.random.default_rng(0).permutation(len(data.classes))
        rare = [int(order[seed % len(order)]) for seed in seeds]
        trials = [run(RarePool(data, label, seed)) for seed, label in zip(seeds, rare, strict=True)]
        recorder.record(name + suffix, trials, seeds=seeds, classes=[data.classes[label] for label in rare])


if __name__ == "__main__":
    main()
