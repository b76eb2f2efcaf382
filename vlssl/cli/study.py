"""The command line of `vlssl study`."""

from pathlib import Path
from typing import Annotated

import typer

from vlssl.runtime.console import say
from vlssl.runtime.defaults import STUDIES
from vlssl.runtime.errors import VlsslError


def study(
    file: Annotated[
        str,
        typer.Argument(
            help="A study file, the name of a shipped study, or a results.json whose tables to redraw."
        ),
    ],
    overrides: Annotated[
        list[str] | None, typer.Argument(help="Settings for every run, as key=value.")
    ] = None,
    output: Annotated[
        Path, typer.Option("--output", "-o", help="The folder for the runs, tables and plots.")
    ] = STUDIES,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Show the runs and their cost, and train nothing.")
    ] = False,
    index: Annotated[
        int | None,
        typer.Option(min=0, help="Run only the job with this number, as in a cluster's job array."),
    ] = None,
    parallel: Annotated[
        int, typer.Option(min=1, max=64, help="How many runs to train at once on each device.")
    ] = 1,
    devices: Annotated[
        str, typer.Option(help="The devices to spread the runs over, such as cuda:0,cuda:1, or all.")
    ] = "",
    plot_formats: Annotated[
        str, typer.Option(help="The plots' file formats, such as png,pdf,svg, in place of the study's own.")
    ] = "",
) -> None:
    """Compare variants of a recipe over several settings and seeds.

    A stored run is reused if its inputs have not changed.
    """
    from vlssl.commands.study import run_and_publish
    from vlssl.studies.result_tables import markdown

    published = run_and_publish(
        file, overrides or [], output, dry_run, index, parallel, devices, plot_formats
    )
    if not published:
        return
    say(f"\n{markdown(published.results)}\nThe tables and plots are in {published.folder}.")
    if published.failures:
        raise VlsslError(f"{published.failures} of the runs failed. Run the same command to try those again.")
