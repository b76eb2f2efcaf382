from pathlib import Path
from typing import Annotated

import typer

from vlssl.cli.options import Device, Encoding, Model
from vlssl.runtime.console import say
from vlssl.runtime.defaults import DEVICE


def export(
    model: Model,
    onnx: Annotated[bool, typer.Option("--onnx", help="Write a graph from pixels to probabilities.")] = False,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="The graph's folder, if not onnx/ in the model's.")
    ] = None,
    arrays: Annotated[
        Path | None, typer.Option(help="Write each image's features and probabilities to this .npz file.")
    ] = None,
    data: Annotated[str | None, typer.Option(help="The images for --arrays, if not the run's own.")] = None,
    encoding: Encoding = None,
    device: Device = DEVICE,
) -> None:
    """Export a model to ONNX, or its features and probabilities to NumPy."""
    from vlssl.commands.export import command
    from vlssl.data.collection import counted

    _, images, made = command.export(
        model, onnx=onnx, output=output, arrays=arrays, data=data, encoding=encoding, device=device
    )
    if images is not None:
        say(f"Wrote the features and probabilities of {counted(images, 'image')} to {arrays}.")
    if made:
        say(f"Wrote {made.graph}, whose probabilities were within {made.difference:.0e} of the model's.")
        say(f"To run it without vlssl or torch: python {made.script} IMAGE...")
