from pathlib import Path
from typing import Annotated

import typer

from vlssl.cli.options import Device, Encoding, Model
from vlssl.runtime.console import say
from vlssl.runtime.defaults import DEVICE


def report(
    model: Model,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", help="The page to write, if not report.html in that folder."),
    ] = None,
    data: Annotated[str | None, typer.Option(help="The images, if not where the run found them.")] = None,
    sample: Annotated[int | None, typer.Option(min=4, help="Look at this many training images.")] = None,
    encoding: Encoding = None,
    device: Device = DEVICE,
) -> None:
    """Write a page that shows what a model learnt, and where to doubt it."""
    from vlssl.commands import report

    page = report.report(model, output=output, data=data, sample=sample, encoding=encoding, device=device)
    say(f"The report is in {page}.")
