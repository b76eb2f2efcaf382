"""A large pool: the probe learns from a sample that keeps the rare classes, and the model labels the rest."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from vlssl.commands.fit.plan import Plan
from vlssl.commands.fit.pool_shares import set_shares_of_pool
from vlssl.commands.fit.probe_options import probe_options
from vlssl.commands.fit.results import FitResult, LoadedData
from vlssl.commands.time_left import showing_progress
from vlssl.data.collection import ImageSet, Skipped, counted
from vlssl.features.changed_files import warn_of_lost
from vlssl.features.extractor import FeatureExtractor
from vlssl.features.progress import no_progress
from vlssl.inference.predictions import Prediction
from vlssl.options.fit import FitOptions
from vlssl.probe.pipeline import Problem, embed_class_names
from vlssl.probe.solvers.arrays import chunks
from vlssl.probe.solvers.sampling import Additions, PoolRanker, prior_of_sample
from vlssl.project.pool import choose_pool, is_unanswered, random_part
from vlssl.readers.batches import batch_numbers
from vlssl.runtime.console import say
from vlssl.runtime.errors import VlsslError

CHUNK_IMAGES = 256  # whose features are in memory at once
BATCH_IMAGES = 100  # of each named batch that the sample holds, so that the probe can adapt to it
BATCHES_SHARE = 0.25  # of the sample, which is the most that they get in all
NOT_EMBEDDED = "beyond --max-pool, so not embedded; `vlssl predict` can classify it"


def take_sample(loaded: LoadedData, plan: Plan, options: FitOptions) -> LoadedData:
    """Keep the labelled images and the plan's number of the others, and set the rest aside."""
    data, size, prior = loaded.data, plan.sample_size, loaded.class_prior
    if size is None:
        return loaded
    chosen = choose_pool(data, size, options.seed)
    if not chosen.any():
        raise VlsslError(
            "No image is left to learn from: none is labelled, and --max-pool leaves no unlabelled one. "
            "Label some images, or raise --max-pool."
        )
    pool_size = size + int((~chosen).sum())
    say(f"Learning from {size:,} of the {pool_size:,} unlabelled images (--max-pool).")

    drawn = random_part(data, size, options.seed)
    if drawn is not None:
        is_random = choose_pool(data, len(drawn), options.seed)  # with the labelled images
        is_first = is_random | _of_named_batches(loaded, size, options.seed)
        room = size - int((is_first & is_unanswered(data, data.train)).sum())
        additions = _additions(loaded, is_random, size, room, plan.student, options)
        wanted = np.concatenate([np.flatnonzero(is_first), additions.rows])
        chosen = choose_pool(data, size, options.seed, data.train.digests[wanted])
        if additions.by_class.any():
            rare = counted(int(np.count_nonzero(additions.by_class)), "rare class")
            say(f"Of those, {additions.by_class.sum():,} were chosen because they look like {rare}.")
        if prior is not None:
            prior = prior_of_sample(prior, additions.by_class, size, pool_size)
    sample, rest = replace(data, train=data.train.subset(chosen)), data.train.subset(~chosen)
    return replace(
        loaded,
        data=sample,
        rest=rest,
        class_prior=prior,
        pool_prior=loaded.class_prior,
        drawn_at_random=drawn,
    )


def _of_named_batches(loaded: LoadedData, size: int, seed: int) -> np.ndarray:
    """A mask of some training images of each named batch, which a random sample of `size` could miss."""
    data = loaded.data
    numbers = batch_numbers(loaded.batches, data.train)
    chosen = np.zeros(len(numbers), bool)
    for number in range(len(loaded.batches)):
        count = min(BATCH_IMAGES, int(BATCHES_SHARE * size / len(loaded.batches)))
        batch = replace(data, train=data.train.subset(numbers == number))
        chosen[numbers == number] = choose_pool(batch, count, seed)
    return chosen


def _additions(
    loaded: LoadedData,
    is_random: np.ndarray,
    size: int,
    limit: int,
    scout: FeatureExtractor | None,
    options: FitOptions,
) -> Additions:
    """Up to `limit` images that a sample of `size` should hold beside the random and the labelled ones.

    An image that cannot be read is passed over here, and reported when the later steps reach it.
    """
    data, for_probe = loaded.data, probe_options(options)
    names = embed_class_names(data, for_probe)
    extractor = for_probe.encoder_choice(loaded.conversion).extractor()
    scout = scout or extractor
    drawn = data.train.subset(is_random)
    exact, cheap = extractor.extract(drawn), scout.extract(drawn)
    readable = exact.readable & cheap.readable
    if not readable.any():
        return Additions(np.zeros(0, int), np.zeros(len(data.classes), int))
    first_data = replace(data, train=drawn.subset(readable))
    problem = Problem(first_data, exact.features.subset(readable), names, loaded.class_prior, options.seed)
    features = cheap.features.subset(readable)
    ranker = PoolRanker(features.arrays, features.layout, problem.approximate(), problem.labels, size)

    others = np.flatnonzero(~is_random)
    say(f"Looking through the other {counted(len(others), 'image')} for rare ones.")
    scores, can_be_read = [], []
    with showing_progress(lambda: len(others), may_draw=True) as progress:
        for chunk in _chunks(data.train.subset(others)):
            extraction = scout.extract(chunk, progress=no_progress)
            scores.append(ranker.scores(extraction.features.arrays)[extraction.readable])
            can_be_read.append(extraction.readable)
            progress(len(chunk))
    additions = ranker.choose(np.vstack(scores), limit)
    return additions._replace(rows=others[np.concatenate(can_be_read)][additions.rows])


def label_rest(result: FitResult, loaded: LoadedData, options: FitOptions) -> FitResult:
    """Add the model's predictions for the unlabelled images that are not in the sample.

    A multi-label probe has no fast model, so it labels only the images whose features cost nothing more.
    """
    rest, model = loaded.rest, result.model
    if not len(rest):
        return result
    extractor = FeatureExtractor.for_model(model, fast=options.fast and result.summary.student != "tuned")
    is_wanted = extractor.is_cached(rest) if model.multi_label else np.ones(len(rest), bool)
    if is_wanted.any():
        say(f"\nLabelling the other {counted(int(is_wanted.sum()), 'image')}.")

    predictions: list[Prediction] = []
    lost: list[Skipped] = []
    shifted = 0
    with showing_progress(lambda: int(is_wanted.sum()), may_draw=True) as progress:
        for chunk in _chunks(rest.subset(is_wanted)):
            extraction = extractor.extract(chunk, progress=no_progress)
            lost += extraction.lost
            features = extraction.features.subset(extraction.readable)
            scored = model.score_features(chunk.subset(extraction.readable), features, distributed=True)
            shifted += int(model.is_shifted(features).sum())
            predictions += model.predictions(scored, np.arange(len(scored.images)))
            progress(len(chunk))
    if lost:
        warn_of_lost(lost)
    if result.summary.shift and shifted:
        result.summary.shift.beyond_sample = shifted
        model.info = result.summary.as_json()
        say(result.summary.shift.beyond_sample_remark())
    if not model.multi_label:
        set_shares_of_pool(result, predictions, loaded.pool_prior)
    predictions += [model.failed(rest.name(row), NOT_EMBEDDED) for row in np.flatnonzero(~is_wanted).tolist()]
    data = replace(result.data, skipped=[*result.data.skipped, *lost])
    return replace(result, data=data, rest=rest, rest_predictions=predictions)


def _chunks(images: ImageSet) -> Iterator[ImageSet]:
    rows = np.arange(len(images))
    return (images.subset(rows[chunk]) for chunk in chunks(len(rows), CHUNK_IMAGES))
