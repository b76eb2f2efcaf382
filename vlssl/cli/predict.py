"""The command line of `vlssl predict`."""

from pathlib import Path
from typing import Annotated

import typer

from vlssl.cli.options import Device, Encoding, Model
from vlssl.runtime.console import say, warn
from vlssl.runtime.defaults import DEVICE


def predict(
    model: Model,
    paths: Annotated[list[Path], typer.Argument(help="Images, folders of them, or tables of paths.")],
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", help="The CSV file to write. Without it, the rows are printed."),
    ] = None,
    top_k: Annotated[
        int, typer.Option(min=1, help="List this many of the likeliest classes for each image.")
    ] = 1,
    min_confidence: Annotated[
        float,
        typer.Option(min=0, max=1, help="Leave an image's label empty if the confidence is below this."),
    ] = 0.0,
    sort_into: Annotated[
        Path | None,
        typer.Option(
            metavar="FOLDER",
            help="Also copy each image into this folder, under its class or under 'none of these'.",
        ),
    ] = None,
    link: Annotated[
        bool, typer.Option("--link", help="With --sort-into, make symbolic links in place of copies.")
    ] = False,
    encoding: Encoding = None,
    device: Device = DEVICE,
) -> None:
    """Classify images, and write a table of labels and confidences."""
    from vlssl.commands.predict import write_predictions
    from vlssl.data.collection import counted

    counts = write_predictions(model, paths, output, top_k, min_confidence, sort_into, link, device, encoding)
    if output:
        unsure = f", and left {counts.unsure:,} without a label" if min_confidence else ""
        say(f"Labelled {counted(counts.labelled, 'image')} in {output}{unsure}.")
        if counts.outsiders:
            say(f"The outsider column flags {counted(counts.outsiders, 'image')} as none of the classes.")
    if counts.unreadable:
        warn(f"Could not read {counted(counts.unreadable, 'file')}. The error column says why.")
