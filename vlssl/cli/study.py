"""The command line of `vlssl study`."""

from pathlib import Path
from typing import Annotated

import typer

from vlssl.runtime.console import say
from vlssl.runtime.defaults import STUDIES
from vlssl.runtime.errors import VlsslError


def study(
    file: Annotated[
        str, typer.Argument(help="A study file, a shipped study's name, or a results.json to redraw.")
    ],
    overrides: Annotated[
        list[str] | None, typer.Argument(help="Settings for every run, as key=value.")
    ] = None,
    output: Annotated[Path, typer.Option("--output", "-o", help="Where runs and tables go.")] = STUDIES,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Show the plan and its cost, and stop.")] = False,
    index: Annotated[int | None, typer.Option(min=0, help="Run this job only, for a job array.")] = None,
    parallel: Annotated[int, typer.Option(min=1, max=64, help="Runs at once on each device.")] = 1,
    devices: Annotated[
        str, typer.Option(help="Spread the runs over these, as in cuda:0,cuda:1, or all.")
    ] = "",
) -> None:
    """Compare variants of a recipe over axes and seeds. Runs with unchanged inputs are reused."""
    from vlssl.commands.study import run_and_publish
    from vlssl.studies.result_tables import markdown

    published = run_and_publish(file, overrides or [], output, dry_run, index, parallel, devices)
    if not published:
        return
    say(f"\n{markdown(published.results)}\nThe tables and plots are in {published.folder}.")
    if published.failures:
        raise VlsslError(f"{published.failures} of the runs failed. Run the same command to try those again.")
