"""The command line of `vlssl train`."""

from typing import Annotated

import typer


def train(
    recipe: Annotated[
        str,
        typer.Argument(
            help="A recipe file, a config file of the USB benchmark, or a shipped recipe such as demo."
        ),
    ],
    overrides: Annotated[
        list[str] | None, typer.Argument(help="Settings to change, as key=value, such as seed=1.")
    ] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Print the complete recipe, and train nothing.")
    ] = False,
) -> None:
    """Train a model as a recipe describes. To resume, run the same command again."""
    from vlssl.training.recipe import read_recipe

    settings = read_recipe(recipe, overrides or [], show=dry_run)
    if dry_run:
        return

    from vlssl.commands.train import train_and_report

    train_and_report(settings)
