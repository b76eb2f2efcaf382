"""Arguments that several commands take."""

from pathlib import Path
from typing import Annotated

import typer

Model = Annotated[Path, typer.Argument(help="A model folder, or the run that holds it.")]
Device = Annotated[str, typer.Option(help="auto, cpu, cuda or mps.")]
Encoding = Annotated[
    str | None,
    typer.Option(metavar="NAME", help="For tables and names in a zip that are not Unicode, such as gbk."),
]
GROUP_COLUMN = "The table's column of groups, such as patients, whose images belong together."
GROUP_LEVEL = "Or the folder that is an image's group: 1 is the one that holds it, 2 the one above."
MULTI_LABEL = "An image may have several classes, or none."
AcceptGuesses = Annotated[
    bool, typer.Option("--accept-guesses", help="In --labels, also take predictions that nobody confirmed.")
]
