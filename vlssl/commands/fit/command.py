"""`vlssl.fit`, from top to bottom."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from vlssl.commands.fit.large_pool import label_rest, take_sample
from vlssl.commands.fit.max_loss import fastest_model
from vlssl.commands.fit.plan import plan_fit
from vlssl.commands.fit.pool_shares import weighted_as_pool
from vlssl.commands.fit.printing import print_result
from vlssl.commands.fit.small import distil_small_model
from vlssl.commands.fit.steps import embed_and_solve, evaluate, load, save
from vlssl.commands.fit.waiting import say_how_long
from vlssl.commands.threshold.command import renew_after_fit
from vlssl.inference.classifier import Classifier
from vlssl.options.base import documented_with
from vlssl.options.fit import FitOptions
from vlssl.project import result_folder
from vlssl.project.update import ProjectUpdate
from vlssl.readers.common.sources import Source
from vlssl.runtime import processes
from vlssl.runtime.errors import explaining_memory
from vlssl.runtime.spawning import end_if_trial


@documented_with(FitOptions)
@explaining_memory()
def fit(source: Source, **keywords: Any) -> Classifier:
    """Fit a classifier to a few labels, the class names and unlabelled images, and measure its accuracy.

    Nothing but the feature cache is written unless `output` names a folder, or `source` is a project.
    A project remembers its labels, and every option until it is given again or named in `forget`. An option
    that is None counts as not given.

    `unlabelled`, `val`, `test` and `labels` take whatever `source` takes. `labels`, `encoders` and `forget`
    take one item or a list. `classes` may be a list or a dict from name to description, and `shares` a dict.

    Args:
        source: A folder, a table, an archive, a data set, a list of images or of (image, label) pairs, or a
            dict from class to images. It may also be a project, the folder of an earlier fit.

    Returns:
        The model. Its figures are in `info`.
    """
    end_if_trial()
    project = ProjectUpdate(source, FitOptions.of(**keywords))
    processes.start(project.options.device)
    with _work_folder(project) as work_folder:
        loaded = load(project)
        options = project.options

        # A student that cannot be built is refused here, before any image is embedded.
        plan = plan_fit(loaded, options)
        if options.tune:
            from vlssl.commands.fit.tune import fine_tune, tuning_recipe  # the trainer is slow to import

            recipe = tuning_recipe(loaded.data, work_folder / result_folder.UNFINISHED, options)

        say_how_long(loaded, plan, options, project.folder)
        loaded = take_sample(loaded, plan, options)
        embedded, probe = embed_and_solve(loaded, options, plan.student if plan.distils else None)
        probe = weighted_as_pool(probe, loaded.drawn_at_random, loaded.pool_prior)
        result = evaluate(probe, embedded, options)

        if plan.max_loss:
            result = fastest_model(result, embedded, plan)
        elif embedded.student_features:
            result = distil_small_model(result, embedded.student_features)
        if options.tune:
            result = fine_tune(result, recipe, embedded.features.val)

        print_result(result, is_of_sample=bool(len(loaded.rest)))
        result = label_rest(result, loaded, options)
        save(result, project, plan.sample_size)
        if project.folder and processes.is_main():
            renew_after_fit(project.folder / result_folder.MODEL, result.model)
    return result.model


@contextmanager
def _work_folder(project: ProjectUpdate) -> Iterator[Path]:
    """The project's folder, held against other fits. Without one, tuning works in a temporary folder."""
    if project.folder:
        with result_folder.holding(project.folder, project.source, project.options):
            yield project.folder
    elif project.options.tune:
        with TemporaryDirectory() as temporary:
            yield Path(processes.collect(temporary)[0])  # all processes of a launch use the first one's
    else:
        yield Path()
