from pathlib import Path
from typing import Annotated

import typer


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
    local_files: Annotated[
        Path | None,
        typer.Option(
            help="For Label Studio: link to the files under this document root, and embed no copies."
        ),
    ] = None,
    device: Annotated[str, typer.Option(help="auto, cpu, cuda or mps.")] = "auto",
    seed: Annotated[int, typer.Option(min=0, help="Decides every random choice.")] = 0,
) -> None:
    """Pick the images most worth labelling next. `vlssl fit --labels` reads the answers back."""
    from vlssl import processes
    from vlssl.suggestions import forms, picking

    output = forms.check_output(output, local_files)
    if picking.is_model(source):
        pool = picking.model_pool(Path(source), data, device, classes=classes, labels=labels, encoder=encoder)
    else:
        pool = picking.folder_pool(source, data, classes, labels or [], encoder, device, seed)
    picks = picking.pick(pool, number, seed)
    if processes.is_main():
        forms.write(output, picks, local_files)
