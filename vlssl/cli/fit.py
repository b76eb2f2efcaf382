from pathlib import Path
from typing import Annotated, Any

import typer

from vlssl.cli.options import GROUP_COLUMN, GROUP_LEVEL, MULTI_LABEL, AcceptGuesses, Device, Encoding
from vlssl.runtime.defaults import DEVICE, SEED
from vlssl.runtime.errors import VlsslError


def _option(panel: str, text: str, *names: str, **details: Any) -> Any:
    return typer.Option(*names, help=text, rich_help_panel=panel, show_default=False, **details)


def fit(
    context: typer.Context,
    source: Annotated[
        str, typer.Argument(help="Class folders, a table of paths and labels, a data set, or an earlier fit.")
    ],
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", help="The folder for the model, its figures and your labels."),
    ] = None,
    moved_to: Annotated[
        str | None, _option("Data", "For an earlier fit: its source's new place.", metavar="SOURCE")
    ] = None,
    unlabelled: Annotated[str | None, _option("Data", "More images, without labels.")] = None,
    test: Annotated[str | None, _option("Data", "Labelled images that only measure the model.")] = None,
    classes: Annotated[
        str | None, _option("Data", "Names between commas, or a file of names with descriptions.")
    ] = None,
    labels: Annotated[
        list[str] | None,
        _option("Data", "More labels: a table, folders or a Label Studio export. Repeatable."),
    ] = None,
    path_column: Annotated[str | None, _option("Data", "The table's column of paths.")] = None,
    label_column: Annotated[str | None, _option("Data", "The table's column of labels.")] = None,
    group_column: Annotated[str | None, _option("Data", GROUP_COLUMN, metavar="NAME")] = None,
    group_level: Annotated[int | None, _option("Data", GROUP_LEVEL, metavar="N")] = None,
    multi_label: Annotated[bool, _option("Data", MULTI_LABEL, "--multi-label/--no-multi-label")] = False,
    encoding: Encoding = None,
    accept_guesses: AcceptGuesses = False,
    other: Annotated[
        str | None, _option("Data", "The label of images that belong to none of the classes.", metavar="NAME")
    ] = None,
    shares: Annotated[
        str | None, _option("Data", "How common the classes are: 'robin=70%,wren=20%', or 'equal'.")
    ] = None,
    prompt: Annotated[
        str | None, _option("Model", "A sentence with {} for the name, as in 'a satellite photo of {}'.")
    ] = None,
    encoders: Annotated[
        list[str] | None,
        _option("Model", "A frozen encoder in place of SigLIP2 and DINOv2. Repeatable.", "--encoder"),
    ] = None,
    details: Annotated[
        bool | None,
        _option(
            "Model",
            "Also look at small details. By default, if the images look alike.",
            "--details/--no-details",
        ),
    ] = None,
    fast: Annotated[
        bool, _option("Model", "Embed faster, for a little accuracy.", "--fast/--no-fast")
    ] = False,
    max_pool: Annotated[
        int | None, _option("Model", "Learn from at most this many unlabelled images.", metavar="N")
    ] = None,
    small: Annotated[
        bool, _option("Tuning", "Make a small, fast model, and say what that costs.", "--small/--no-small")
    ] = False,
    tune: Annotated[
        bool,
        _option("Tuning", "Tune one encoder too, and keep it if it beats the probe.", "--tune/--no-tune"),
    ] = False,
    student: Annotated[
        str | None, _option("Tuning", "The encoder for --small or --tune, if not the default.")
    ] = None,
    student_size: Annotated[int | None, _option("Tuning", "The side of its images, in pixels.")] = None,
    steps: Annotated[
        int | None, _option("Tuning", "The steps of tuning, if not the device's default.")
    ] = None,
    device: Device = DEVICE,
    seed: Annotated[int, typer.Option(help="Decides every random choice.")] = SEED,
) -> None:
    """Fit a classifier to your images, with nothing to tune. `vlssl fit FOLDER` fits an earlier one again."""
    from vlssl.commands.fit import command
    from vlssl.project.options import is_project
    from vlssl.reports.ending import report_finished_run

    if output is None and not is_project(source):
        raise VlsslError(f"{source} is not the folder of an earlier fit, so name one for the result with -o.")
    # The options bear the names of `fit`'s arguments. One that is not given is remembered, or the default.
    origins = {name: context.get_parameter_source(name) for name in context.params}
    given = [name for name, origin in origins.items() if origin and origin.name != "DEFAULT"]
    model = command.fit(**{name: context.params[name] for name in given})
    report_finished_run(Path(output or source).expanduser(), device, model=model)
