"""The command line of `vlssl evaluate`."""

from pathlib import Path
from typing import Annotated

import typer

from vlssl.cli.options import Device, Encoding, Model
from vlssl.runtime.console import say
from vlssl.runtime.defaults import DEVICE


def evaluate(
    model: Model,
    data: Annotated[str, typer.Argument(help="Labelled images: class folders, a table or a data set.")],
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="Write all the figures to this JSON file.")
    ] = None,
    path_column: Annotated[
        str | None, typer.Option(help="The column of a table that names the images.")
    ] = None,
    label_column: Annotated[
        str | None, typer.Option(help="The column of a table that holds the labels.")
    ] = None,
    split: Annotated[
        str | None, typer.Option(help="The split to measure on. By default it is the test split.")
    ] = None,
    encoding: Encoding = None,
    device: Device = DEVICE,
) -> None:
    """Measure a model's accuracy on labelled images."""
    from vlssl.commands import evaluate as command

    result = command.evaluate(
        model,
        data,
        output=output,
        device=device,
        path_column=path_column,
        label_column=label_column,
        split=split,
        encoding=encoding,
    )
    say(str(result).capitalize() + ".")
    by_class = result.by_class()
    say("Weakest classes: " + ", ".join(f"{name} {by_class[name]:.0%}" for name in result.weakest()))
    if remark := result.remark():
        say(remark)
