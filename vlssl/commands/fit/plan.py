"""What `fit` decides before it embeds anything: how much of the pool to learn from, and which model."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from vlssl.commands.fit.probe_options import probe_options
from vlssl.commands.fit.results import LoadedData
from vlssl.commands.fit.small import small_extractor, smaller_extractor
from vlssl.features.extractor import FeatureExtractor
from vlssl.features.timing import operations_per_encoder
from vlssl.options.fit import FitOptions
from vlssl.project.pool import is_unanswered
from vlssl.runtime import processes
from vlssl.runtime.defaults import PROBE_ENCODERS

MIN_SAMPLE = 4000  # unlabelled images that the probe learns from by default, where it takes a sample
SAMPLE_PER_CLASS = 40  # or this many for each class, if that is more
LARGE_POOL_RATIO = 2.5  # in a pool that is fewer times the sample, a second model would hardly save time
LARGE_POOL_MAX_LOSS = 1.0  # points
MIN_TEACHER_OPERATIONS = 6e9  # for an image; about twice those of the default student


@dataclass(frozen=True)
class Plan:
    """The options, completed by what the data calls for.

    Attributes:
        sample_size: How many unlabelled images the probe learns from, or None if that is all of them.
        max_loss: In points, or None if no faster model is sought.
        student: The small encoder. It also looks through a large pool, to choose the sample.
        distils: Whether the final model may use `student`.
        smaller_student: Builds one for smaller images, which is tried if `student` alone is enough.
    """

    sample_size: int | None
    max_loss: float | None
    student: FeatureExtractor | None
    distils: bool
    smaller_student: Callable[[], FeatureExtractor] | None


def plan_fit(loaded: LoadedData, options: FitOptions) -> Plan:
    """A student that cannot be built is refused here, before any image is embedded."""
    size = sample_size(loaded, options)
    has_large_pool = size is not None and not loaded.data.multi_label
    student = None
    if options.small or (options.student and not options.tune):
        student = small_extractor(options, loaded.conversion)
    elif (options.max_loss or has_large_pool) and _needs_a_student(loaded, options):
        untuned = options.model_copy(update={"student": None, "student_size": None})
        student = small_extractor(untuned if options.tune else options, loaded.conversion)

    max_loss = options.max_loss
    if max_loss is None and has_large_pool and student and not options.small and not options.tune:
        max_loss = LARGE_POOL_MAX_LOSS
    # A large pool alone is no reason for it, since the student has embedded all of that already.
    smaller = None
    if options.max_loss and student and not options.student and not options.student_size:
        smaller = partial(smaller_extractor, options, loaded.conversion)
    return Plan(size, max_loss or None, student, options.small or bool(max_loss), smaller)


def sample_size(loaded: LoadedData, options: FitOptions) -> int | None:
    """How many unlabelled images the probe learns from, or None if that is all of them."""
    data = loaded.data
    pool_size = np.count_nonzero(is_unanswered(data, data.train))
    if options.max_pool is not None:
        return options.max_pool if pool_size > options.max_pool else None
    if data.multi_label or options.tune or processes.start(options.device).type != "cpu":
        return None  # the first two have no fast model for the rest, and a GPU needs none
    size = max(MIN_SAMPLE, SAMPLE_PER_CLASS * len(data.classes))
    return size if pool_size > LARGE_POOL_RATIO * size else None


def _needs_a_student(loaded: LoadedData, options: FitOptions) -> bool:
    """Whether the probe's encoders cost much more than the default student, or it is not fetched."""
    if options.encoders == PROBE_ENCODERS:
        return True
    extractor = probe_options(options).encoder_choice(loaded.conversion).extractor()
    return sum(operations_per_encoder(extractor)) > MIN_TEACHER_OPERATIONS
