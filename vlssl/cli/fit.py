"""The command line of `vlssl fit`."""

from typing import Annotated, Any

import typer

from vlssl.cli.flags import with_flags
from vlssl.options.fit import FitOptions
from vlssl.runtime.errors import VlsslError
from vlssl.storage.files import as_path


@with_flags(FitOptions)
def fit(
    source: Annotated[
        str,
        typer.Argument(
            help="A folder of class folders, a table of paths and labels, a data set, or a project."
        ),
    ],
    **options: Any,
) -> None:
    """Fit a classifier to your images, and measure its accuracy.

    The output folder becomes a project, which remembers its options and labels.
    To fit it again, run `vlssl fit FOLDER`.
    """
    from vlssl.project.record import is_project

    given = FitOptions.of(**options)
    if given.output is None and not is_project(source):
        raise VlsslError(f"{source} is not the folder of an earlier fit, so name one for the result with -o.")

    from vlssl.commands.fit import command
    from vlssl.reports.after_run import report_finished_run

    model = command.fit(source, **options)
    report_finished_run(given.output or as_path(source), given.device, model=model)
