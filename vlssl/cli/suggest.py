import shlex
from pathlib import Path
from typing import Annotated

import typer

from vlssl.cli.options import AcceptGuesses, Device, Encoding
from vlssl.runtime.console import say
from vlssl.runtime.defaults import DEVICE, SEED


def suggest(
    source: Annotated[
        str, typer.Argument(help="A model or its run, or a folder of images with no model yet.")
    ],
    number: Annotated[int, typer.Option("--number", "-n", min=1, help="How many images to pick.")] = 40,
    output: Annotated[
        Path | None,
        typer.Option(
            "--output",
            "-o",
            help="FILE.csv to fill in, FILE.json for Label Studio, or a folder for copies sorted by guess.",
            show_default="suggestions.csv",
        ),
    ] = None,
    data: Annotated[
        str | None, typer.Option(help="For a model: the images, if not where its run found them.")
    ] = None,
    classes: Annotated[
        str | None, typer.Option(help="For a folder: names between commas, or a file of names.")
    ] = None,
    labels: Annotated[
        list[str] | None, typer.Option(help="For a folder: the labels of earlier rounds. Repeatable.")
    ] = None,
    encoder: Annotated[
        list[str] | None, typer.Option(help="For a folder: an encoder in place of the defaults. Repeatable.")
    ] = None,
    fast: Annotated[bool, typer.Option("--fast", help="For a folder: embed as `fit --fast` does.")] = False,
    local_files: Annotated[
        Path | None,
        typer.Option(
            metavar="ROOT",
            help="For Label Studio: link to the files under this document root, and embed no copies.",
        ),
    ] = None,
    encoding: Encoding = None,
    accept_guesses: AcceptGuesses = False,
    device: Device = DEVICE,
    seed: Annotated[int, typer.Option(min=0, help="Decides every random choice.")] = SEED,
) -> None:
    """Pick the images most worth labelling next. `vlssl fit --labels` reads the answers back."""
    from vlssl.commands.suggest.candidates import FolderOptions
    from vlssl.commands.suggest.command import next_round
    from vlssl.data.collection import counted

    options = FolderOptions(classes, labels, encoder, fast, accept_guesses, encoding)
    if made := next_round(source, number, output, data, options, local_files, device, seed):
        say(f"Wrote {counted(len(made.picks.images), 'image')} to {made.output}. {made.instructions}")
        if made.command:
            say(f"Then run: {made.command}")
        else:
            say(f"Then fit with all of your earlier labels and with --labels {shlex.quote(made.answers)}")
