"""The command line of `vlssl export`."""

from pathlib import Path
from typing import Annotated

import typer

from vlssl.cli.flags import Device, Encoding, Model
from vlssl.runtime.console import say
from vlssl.runtime.defaults import DEVICE


def export(
    model: Model,
    onnx: Annotated[
        bool, typer.Option("--onnx", help="Write the model as an ONNX graph, from pixels to probabilities.")
    ] = False,
    output: Annotated[
        Path | None,
        typer.Option(
            "--output", "-o", help="The folder for the graph. By default it is onnx/ in the model's folder."
        ),
    ] = None,
    arrays: Annotated[
        Path | None, typer.Option(help="Write each image's features and probabilities to this .npz file.")
    ] = None,
    data: Annotated[
        str | None,
        typer.Option(help="The images for --arrays. By default they are those that the model learnt from."),
    ] = None,
    encoding: Encoding = None,
    device: Device = DEVICE,
) -> None:
    """Export a model to ONNX, or its features and probabilities to NumPy."""
    from vlssl.commands.export import command
    from vlssl.data.collection import counted
    from vlssl.inference.model_card import CARD, NO_OUTSIDER_FLAG

    _, images, exported = command.export(
        model, onnx=onnx, output=output, arrays=arrays, data=data, encoding=encoding, device=device
    )
    if images is not None:
        say(f"Wrote the features and probabilities of {counted(images, 'image')} to {arrays}.")
    if exported:
        say(f"Wrote {exported.graph}, which agrees with the model to within {exported.difference:.0e}.")
        say(f"To run it without vlssl or torch: python {exported.script} IMAGE...")
        say(f"{NO_OUTSIDER_FLAG} Its model card is {exported.graph.with_name(CARD)}.")
