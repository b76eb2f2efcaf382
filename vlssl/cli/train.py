"""The command line of `vlssl train`."""

from typing import Annotated

import typer


def train(
    recipe: Annotated[
        str, typer.Argument(help="A recipe file, a config of USB's, or a shipped recipe such as demo.")
    ],
    overrides: Annotated[list[str] | None, typer.Argument(help="Settings as key=value: seed=1.")] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Print the recipe, and do not train.")] = False,
) -> None:
    """Train by a recipe. Run the same command again to resume."""
    from vlssl.training.recipe import read_recipe

    settings = read_recipe(recipe, overrides or [], show=dry_run)
    if dry_run:
        return

    from vlssl.commands.train import train_and_report

    train_and_report(settings)
