"""The first estimate of the time, for a fit that embeds its images in several passes."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from vlssl.commands.fit.plan import Plan
from vlssl.commands.fit.probe_options import probe_options
from vlssl.commands.fit.results import LoadedData
from vlssl.data.collection import ImageSet
from vlssl.features.encoder_choice import EncoderChoice
from vlssl.features.extractor import CacheUse, FeatureExtractor
from vlssl.features.progress import duration, no_progress
from vlssl.features.timing import seconds_per_image
from vlssl.options.fit import FitOptions
from vlssl.probe.pipeline import text_encoders
from vlssl.probe.solvers.arrays import evenly_spaced
from vlssl.project.pool import choose_pool
from vlssl.project.result_folder import learnt_digests
from vlssl.runtime.console import say

CHECKED_IMAGES = 500  # of a pass, which are looked up in the cache to tell how many are left to embed
MIN_NEW_IMAGES = 50  # a pass with fewer is not worth timing
DETAILS_SAMPLE = 16  # images from which to foresee whether details or patches will be added


class _Pass(NamedTuple):
    """One trip through some images. If it is not `certain`, the results so far may spare any part of it."""

    title: str
    extractor: FeatureExtractor
    images: ImageSet
    certain: bool = True


def say_how_long(loaded: LoadedData, plan: Plan, options: FitOptions, folder: Path | None) -> None:
    """Time a few images of every pass, which the cache keeps, and say how long all the passes will take.

    `folder` is the project's, if there is one.
    """
    if loaded.data.multi_label or (plan.sample_size is None and not plan.distils):
        return  # there is one pass, which gives its own estimate
    least = most = 0.0
    lines = []
    for each in _passes(loaded, plan, options, folder):
        if not each.certain and not least:
            break  # with nothing new to embed, a refit needs what the last one did
        if seconds := _seconds(each):
            least += seconds * each.certain
            most += seconds
            lines.append(f"  {each.title}: {'about' if each.certain else 'up to'} {duration(seconds)}")
    if not lines:
        return
    total = f"between {duration(least)} and {duration(most)}"
    if duration(least) == duration(most):
        total = f"about {duration(most)}"
    say(f"In all, embedding takes {total}. Ctrl-C keeps what is done.")
    say("\n".join(lines))


def _passes(loaded: LoadedData, plan: Plan, options: FitOptions, folder: Path | None) -> list[_Pass]:
    """The certain ones first. The last fit's sample, or a random one, stands in for that yet to be chosen."""
    data = loaded.data
    is_sampled = choose_pool(data, plan.sample_size, options.seed, learnt_digests(folder))
    train, rest = data.train.subset(is_sampled), data.train.subset(~is_sampled)
    learnt = ImageSet.join([train, data.val, data.test])
    for_probe = probe_options(options)
    text_encoders(data, for_probe)  # which refuses bad data before any work
    choice = for_probe.encoder_choice(loaded.conversion)
    if loaded.patches_have_helped:
        choice.add_patches()
    probe = _probe_extractor(choice, train)
    cheap = FeatureExtractor.of(probe.encoders, probe.conversion, fast=True)

    passes = [_Pass(f"the probe, on {len(learnt):,} images", probe, learnt)]
    if plan.student:
        images = ImageSet.join([learnt, rest])
        passes.append(_Pass(f"the small encoder, on {len(images):,} images", plan.student, images))
    may_be_cascade = bool(plan.max_loss and plan.student)
    if not may_be_cascade and not options.small:
        passes.append(_Pass(f"labelling the other {len(rest):,}", probe, rest))
    if not probe.specs[-1].patch_channels and (patches := choice.for_patch_trial(train)):
        passes.append(_Pass("patches, if the probe does badly without", patches, learnt, certain=False))
    if plan.max_loss and not options.fast:
        passes.append(_Pass("trying the probe in cheaper arithmetic", cheap, learnt, certain=False))
    elif plan.student and plan.smaller_student:  # which is cheaper than the above, and never comes with it
        passes.append(_Pass("trying smaller images", plan.student, learnt, certain=False))
    if may_be_cascade:
        passes.append(_Pass(f"the hard ones among the other {len(rest):,}", cheap, rest, certain=False))
    return passes


def _probe_extractor(choice: EncoderChoice, train: ImageSet) -> FeatureExtractor:
    """The one that the probe will probably use. Its first few images tell which extras it needs."""
    if not choice.depends_on_images:
        return choice.extractor()
    first = train.subset(np.argsort(train.digests)[:DETAILS_SAMPLE])
    extraction = choice.extractor().extract(first, progress=no_progress)
    readable = extraction.readable
    return choice.extractor(choice.wanted(extraction.features.subset(readable), first.subset(readable)))


def _seconds(one_pass: _Pass) -> float | None:
    """None if nearly all of its images are in the cache."""
    images, extractor = one_pass.images, one_pass.extractor
    if len(images) < MIN_NEW_IMAGES:
        return None
    checked = images.subset(evenly_spaced(np.arange(len(images)), CHECKED_IMAGES))
    is_new = ~extractor.is_cached(checked)
    new_images = len(images) * float(is_new.mean())
    if new_images < MIN_NEW_IMAGES:
        return None
    # Files that lie together are often of one size, so the timed ones are taken from all over.
    new = checked.subset(np.random.default_rng(0).permutation(np.flatnonzero(is_new)))
    seconds = seconds_per_image(extractor, new, CacheUse.READ_WRITE)
    return seconds and seconds * new_images
