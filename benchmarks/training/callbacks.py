"""Lets a benchmark watch the steps of vlssl's own training loop."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any
from unittest.mock import patch

from vlssl.evaluation.summary import TrainSummary
from vlssl.training import loop
from vlssl.training.recipe import read_recipe
from vlssl.training.run import train


def train_with_callbacks(
    recipe: str | Path,
    overrides: Sequence[str],
    before_step: Callable[[], None],
    after_step: Callable[[], None] = lambda: None,
) -> TrainSummary:
    """Train a recipe, with a call around each of its steps."""
    take_step = loop.take_step

    def watched_step(*arguments: Any) -> Any:
        before_step()
        outputs = take_step(*arguments)
        after_step()
        return outputs

    with patch.object(loop, "take_step", watched_step):
        return train(read_recipe(recipe, overrides)).summary
