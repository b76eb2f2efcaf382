from typing import Annotated

import typer


def train(
    recipe: Annotated[str, typer.Argument(help="A recipe file, or the name of a shipped one such as demo.")],
    overrides: Annotated[list[str] | None, typer.Argument(help="Settings as key=value: seed=1.")] = None,
) -> None:
    """Train by a recipe. Run the same command again to resume."""
    from vlssl.training.recipe import read_recipe

    settings = read_recipe(recipe, overrides or [])

    from vlssl.workflows.train import train_and_report

    train_and_report(settings)
