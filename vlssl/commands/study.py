"""`vlssl study`: run a study and publish its results, or publish stored ones again."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple, get_args

from vlssl.runtime.console import say, warn
from vlssl.runtime.errors import VlsslError, WriteError, did_you_mean
from vlssl.storage.atomic import settle_around, together
from vlssl.studies.parallel import named_devices, run_together
from vlssl.studies.plan import RESULTS, Study, read_study
from vlssl.studies.plots import PLOT_FILES, draw_results
from vlssl.studies.result_tables import OPTIONAL_TABLES, write_tables
from vlssl.studies.results import (
    FORMAT,
    Results,
    check_folder,
    collect_results,
    write_results,
)
from vlssl.studies.run_figures import SIMILARITY, draw_runs
from vlssl.studies.running import describe_plan, run_jobs
from vlssl.studies.study_file import PlotFormat
from vlssl.training.recipe.layers import Layer


class PublishedStudy(NamedTuple):
    results: Results
    folder: Path
    failures: int = 0


def run_and_publish(
    file: str | Layer,
    overrides: list[str] | Layer,
    root: Path,
    dry_run: bool,
    index: int | None,
    parallel: int = 1,
    devices: str = "",
    plot_formats: str = "",
) -> PublishedStudy | None:
    """Train a study's missing runs, and write its tables and plots. After a dry run it returns None.

    Args:
        file: A study file, a shipped study's name, a file's keys from Python, or a results.json to redraw.
        overrides: Settings for every run.
        root: The folder for the runs and the results.
        dry_run: Whether only to print the plan.
        index: The one job to run, for a job array.
        parallel: How many runs to train at once on each device.
        devices: The devices to spread the runs over, with commas between them.
        plot_formats: The same for the plots' file formats, in place of the study's own.
    """
    formats = _named_formats(plot_formats)
    if isinstance(file, str) and file.endswith(".json"):
        changes = overrides.values if isinstance(overrides, Layer) else overrides
        if changes or dry_run or index is not None or parallel > 1 or devices:
            raise VlsslError(
                f"{file} holds results, so nothing is run. Give only --output and --plot-formats with it."
            )
        path = Path(os.path.realpath(file))
        settle_around(path)
        results = Results.read(
            path, FORMAT, "a study's results. Give the results.json that `vlssl study` wrote"
        )
        return _publish(results, root / (path.parent if path.stem == "results" else path).stem, formats)
    if int(os.environ.get("WORLD_SIZE", 1)) > 1:
        raise VlsslError("A study gives each run one process. Start it once for each GPU, or use --index.")
    study = read_study(file, overrides, root)
    say(describe_plan(study))
    if index is not None and index >= len(study.jobs):
        raise VlsslError(f"--index must be from 0 to {len(study.jobs) - 1}.")
    if index is not None and (parallel > 1 or devices):
        raise VlsslError(
            "--index runs one job, so --parallel and --devices have no effect. Set train.device."
        )
    named = named_devices(devices)
    check_folder(study.folder)
    if dry_run:
        return None
    if parallel > 1 or named:
        failures = run_together(study, named, parallel)
    else:
        failures = run_jobs(study, study.jobs if index is None else [study.jobs[index]])
    return _publish(collect_results(study), study.folder, formats, failures, study if index is None else None)


def _named_formats(names: str) -> list[str]:
    formats = list(dict.fromkeys(names.lower().replace(",", " ").split()))
    for name in formats:
        if name not in get_args(PlotFormat):
            raise VlsslError(f"--plot-formats cannot have {name}. {did_you_mean(name, get_args(PlotFormat))}")
    return formats


def _publish(
    results: Results, folder: Path, formats: list[str], failures: int = 0, study: Study | None = None
) -> PublishedStudy:
    """With `study`, also the figures that need its runs. They may take long, so the tables do not wait."""
    check_folder(folder)
    if formats:
        results = results.model_copy(update={"plot_formats": formats})
    with together(folder, [*PLOT_FILES, *OPTIONAL_TABLES]) as draft:
        write_results(results, draft / RESULTS)
        write_tables(results, draft)
        with _optional("plots"):
            draw_results(results, draft)
    if study and study.file.figures:
        earlier = [
            path.name for kind in get_args(PlotFormat) for path in folder.glob(f"{SIMILARITY}*.{kind}")
        ]
        with _optional("figures"), together(folder, earlier) as draft:
            draw_runs(study, draft, results.plot_formats)
    return PublishedStudy(results, folder, failures)


@contextmanager
def _optional(pictures: str) -> Iterator[None]:
    """A picture that fails, as when the images are gone, must not cost the tables."""
    try:
        yield
    except WriteError:
        raise
    except Exception as error:
        warn(f"The study's {pictures} could not be drawn. {error}")
