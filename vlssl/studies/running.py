"""Runs a study's jobs: each once, whichever process gets to it first."""

import errno
import gc
import traceback
from collections.abc import Callable
from functools import lru_cache
from pathlib import Path

from vlssl.data.conversion import Conversion
from vlssl.data.pixel_cache import PixelCache
from vlssl.features.progress import duration
from vlssl.runtime.console import say, warn
from vlssl.runtime.errors import VlsslError, WriteError
from vlssl.storage.atomic import remove
from vlssl.storage.files import write_text
from vlssl.storage.migrations.pixels import EARLIER_CONVERSION
from vlssl.storage.run_folder import locked
from vlssl.studies.control_rows import adds_to_labels
from vlssl.studies.plan import PlannedRun, Study
from vlssl.studies.run_store import failure_file, is_finished, summary_of
from vlssl.training.recipe import Recipe
from vlssl.training.record import complete_fingerprint, recorded_conversion
from vlssl.training.run import announce_scores, train

TRAINING_PASSES = 3  # what training on an image costs, in forward passes: a backward pass counts as two
_DISK_ERRORS = (errno.ENOSPC, errno.EDQUOT, errno.EROFS)


def _image_passes(recipe: Recipe) -> float:
    """The cost of a run at most, in forward passes of one image."""
    settings = recipe.train
    passes = TRAINING_PASSES * settings.batch_size
    if recipe.uses_pool:
        per_image = recipe.method.kind.uses_pool() + TRAINING_PASSES  # any weak view, and the strong one
        if recipe.token_edits:
            per_image *= 2
        passes += per_image * settings.unlabelled_batch_size
    return settings.steps * passes


def describe_plan(study: Study) -> str:
    """The study's jobs, and what those that are left will cost."""
    jobs = study.jobs
    teachers = filter(None, (study.store.teacher_of(job.recipe) for job in jobs))
    teachers_by_folder = {teacher.output: teacher for teacher in teachers}
    recipes = (teachers_by_folder | {job.recipe.output: job.recipe for job in jobs}).values()
    done = [recipe for recipe in recipes if is_finished(recipe)]
    left = [recipe for recipe in recipes if not is_finished(recipe)]

    lines = [study.file.title or study.name]
    for index, job in enumerate(jobs):
        status = "done " if is_finished(job.recipe) else "to do"
        lines.append(f"{index:4}  {status}  {job.title}")
    steps_left = sum(recipe.train.steps for recipe in left)
    passes_left = sum(map(_image_passes, left))
    lines.append(
        f"{len(jobs)} jobs (--index 0 to {len(jobs) - 1}) and {len(teachers_by_folder)} shared teachers. "
        f"Left: {len(left)} runs, {steps_left:,} steps, up to {passes_left:,.0f} passes of an image."
    )
    if done and left:
        seconds_per_pass = sum(summary_of(recipe).seconds for recipe in done) / sum(map(_image_passes, done))
        lines.append(
            f"At the pace of the finished runs, that is about {duration(seconds_per_pass * passes_left)}."
        )
    return "\n".join(lines)


def run_jobs(study: Study, jobs: list[PlannedRun], cache: PixelCache | None = None) -> int:
    """Train those of `jobs` that are neither finished nor under way elsewhere, and count the failures.

    A disk that takes no more would fail every run, so that ends the study.
    """
    cache = cache or PixelCache(keeps_views=True)
    show_data = lru_cache(maxsize=1)(say)  # consecutive runs on the same data describe it once
    failures = 0
    for job in jobs:
        try:
            _run_job(study, job, cache, show_data)
        except WriteError:
            raise
        except Exception as error:  # one failed run must not cost the others
            if isinstance(error, OSError) and error.errno in _DISK_ERRORS:
                raise WriteError(Path(job.recipe.output), error) from error
            failures += 1
            detail = str(error) if isinstance(error, VlsslError) else traceback.format_exc()
            write_text(failure_file(job.recipe), detail)
            warn(f"{job.title} failed: {error} (see {failure_file(job.recipe)})")
    return failures


def _run_job(study: Study, job: PlannedRun, cache: PixelCache, show_data: Callable[[str], None]) -> None:
    recipe = job.recipe
    with locked(Path(f"{recipe.output}.lock"), 0) as has_lock:
        if not has_lock:
            say(f"{job.title} is under way in another process.")
        elif not is_finished(recipe):
            say(f"\n{job.title}")
            _train(study, recipe, cache, show_data)
            failure_file(recipe).unlink(missing_ok=True)
            gc.collect()
        elif study.store.is_current(recipe):
            complete_fingerprint(Path(recipe.output), study.store.fingerprint(recipe))


def _inherited_conversion(study: Study) -> Conversion | None:
    """A study that reuses runs of a release reads its images as they did, or its table would mix the two."""
    earlier = Conversion.from_json(EARLIER_CONVERSION)
    conversions = (recorded_conversion(Path(job.recipe.output)) for job in study.jobs)
    return earlier if earlier in conversions else None


def _train(study: Study, recipe: Recipe, cache: PixelCache, show_data: Callable[[str], None]) -> None:
    store = study.store
    conversion = _inherited_conversion(study)
    teacher = store.teacher_of(recipe)
    if teacher:
        with locked(Path(f"{teacher.output}.lock")):
            train(teacher, store.data_of(teacher), cache, conversion, show_data)
    run = train(store.with_shared_teacher(recipe), store.data_of(recipe), cache, conversion, show_data)
    announce_scores(run.summary)
    folder = run.folder
    if recipe.seed not in study.file.seeds[: study.file.keep_models]:
        remove(folder / "checkpoints")
        remove(folder / "teacher")
        could_teach = recipe.method.name == "supervised" and not adds_to_labels(recipe)
        if not could_teach:
            remove(folder / "model")
