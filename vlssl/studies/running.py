"""Runs a study's jobs: each once, whichever process gets to it first."""

import errno
import gc
import os
import traceback
from functools import lru_cache
from pathlib import Path

from vlssl.data.collection import Data
from vlssl.evaluation.summary import TrainSummary
from vlssl.runtime.console import say, warn
from vlssl.runtime.errors import VlsslError, WriteError
from vlssl.storage.atomic import remove
from vlssl.storage.files import write_text
from vlssl.storage.run_folder import FORMAT, SUMMARY, locked
from vlssl.studies.plan import Run, Study, placed
from vlssl.training.controls import teacher_recipe
from vlssl.training.hidden_labels import READER_KEYS, read_run_data
from vlssl.training.kept_views import KeptViews
from vlssl.training.recipe import Recipe
from vlssl.training.recipe.settings import DataSettings, TeacherSettings
from vlssl.training.record import note_code
from vlssl.training.run import train


def finished(recipe: Recipe) -> bool:
    return os.path.exists(Path(recipe.output) / SUMMARY)


def summary_of(recipe: Recipe) -> TrainSummary:
    return TrainSummary.read(Path(recipe.output) / SUMMARY, FORMAT)


def teacher_of(recipe: Recipe, root: Path) -> Recipe | None:
    """The run on the labels alone that this one needs first."""
    if recipe.teacher and recipe.teacher.kind == "supervised":
        return placed(teacher_recipe(recipe, root), root)
    return None


def _image_passes(recipe: Recipe) -> float:
    """At most this many forward passes of one image, counting a backward pass as two."""
    unlabelled = (4 + (4 if recipe.token_edits else 0)) if recipe.method.kind.uses_pool() else 0
    return recipe.train.steps * (
        3 * recipe.train.batch_size + unlabelled * recipe.train.unlabelled_batch_size
    )


def describe_plan(study: Study) -> str:
    jobs = [job.recipe for job in study.jobs]
    teachers = {t.output: t for recipe in jobs if (t := teacher_of(recipe, study.root))}
    everything = list((teachers | {recipe.output: recipe for recipe in jobs}).values())
    done, left = ([recipe for recipe in everything if finished(recipe) == state] for state in (True, False))
    lines = [study.file.title or study.name]
    lines += [
        f"{i:4}  {'done ' if finished(job.recipe) else 'to do'}  {job.title}"
        for i, job in enumerate(study.jobs)
    ]
    passes = sum(map(_image_passes, left))
    lines.append(
        f"{len(jobs)} jobs (--index 0 to {len(jobs) - 1}) and {len(teachers)} shared teachers. "
        f"Left: {len(left)} runs, {sum(recipe.train.steps for recipe in left):,} steps, "
        f"up to {passes:,.0f} passes of an image."
    )
    if done and left:
        seconds = sum(summary_of(recipe).seconds for recipe in done)
        hours = seconds / sum(map(_image_passes, done)) * passes / 3600
        lines.append(f"At the pace of the finished runs, that is about {hours:,.2f} hours.")
    return "\n".join(lines)


@lru_cache(maxsize=1)
def _read(arguments: str) -> Data:
    return read_run_data(DataSettings.model_validate_json(arguments))


def data_of(recipe: Recipe) -> Data:
    return _read(recipe.data.model_dump_json(include=READER_KEYS))


def _train(study: Study, recipe: Recipe, views: KeptViews) -> None:
    if teacher := teacher_of(recipe, study.root):
        with locked(Path(f"{teacher.output}.lock")):
            train(teacher, data_of(teacher), views)
        assert recipe.teacher
        trained = TeacherSettings(kind="model", path=teacher.output, student=recipe.teacher.student)
        recipe = recipe.model_copy(update={"teacher": trained})
    folder = train(recipe, data_of(recipe), views).folder
    if recipe.seed not in study.file.seeds[: study.file.keep_models]:
        could_teach = recipe.method.name == "supervised" and not recipe.guidance
        for name in ("checkpoints", "teacher", *([] if could_teach else ["model"])):
            remove(folder / name)


def failure_file(recipe: Recipe) -> Path:
    return Path(f"{recipe.output}.error.txt")


def run_jobs(study: Study, jobs: list[Run], views: KeptViews | None = None) -> int:
    """Train those of `jobs` that are neither finished nor under way elsewhere, and count the failures.

    A disk that takes no more would fail every run, so that ends the study.
    """
    failures, views = 0, views or KeptViews()
    for job in jobs:
        try:
            _run_job(study, job, views)
        except WriteError:
            raise
        except Exception as error:  # one failed run must not cost the others
            if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EROFS):
                raise WriteError(Path(job.recipe.output), error) from error
            failures += 1
            detail = str(error) if isinstance(error, VlsslError) else traceback.format_exc()
            write_text(failure_file(job.recipe), detail)
            warn(f"{job.title} failed: {error} (see {failure_file(job.recipe)})")
    return failures


def _run_job(study: Study, job: Run, views: KeptViews) -> None:
    with locked(Path(f"{job.recipe.output}.lock"), 0) as ours:
        if not ours:
            say(f"{job.title} is under way in another process.")
            return
        note_code(Path(job.recipe.output), job.recipe)
        if not finished(job.recipe):
            say(f"\n{job.title}")
            _train(study, job.recipe, views)
            failure_file(job.recipe).unlink(missing_ok=True)
            gc.collect()
