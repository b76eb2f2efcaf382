"""The supervised runs that a semi-supervised run is compared with, and FixMatch_F's teacher."""

from pathlib import Path
from typing import Any, Literal

from vlssl.training.recipe import Recipe, as_layer, build_recipe
from vlssl.training.recipe.layers import Layer
from vlssl.training.recipe.settings import OPTIONAL_SECTIONS

# Each is a field of the run's summary, and the name of the control's folder within the run's.
Control = Literal["labels_only", "labels_strong", "all_labels"]
CONTROLS: tuple[Control, ...] = ("labels_only", "labels_strong", "all_labels")
LONGEST_WARMUP_SHARE = 0.999  # train.warmup counts steps from 1 on


def control_recipe(recipe: Recipe, control: Control, output: Path) -> Recipe:
    """`recipe` without its unlabelled images, text and teacher. The encoder, optimiser and steps stay.

    "labels_only" trains on the weak views of the labelled images, and "labels_strong" on their strong views
    too. "all_labels" is the ceiling: it is given the pool's hidden labels, and as many images a step as
    `recipe` sees in all.
    """
    changes: dict[str, Any] = {}
    if control == "labels_strong":
        changes["method.name"] = "supervised_strong"
    if control == "all_labels":
        changes["data.all_labels"] = True
        if recipe.uses_pool:
            changes["train.batch_size"] = recipe.train.batch_size + recipe.train.unlabelled_batch_size
    return _supervised(recipe, output, changes)


def teacher_recipe(recipe: Recipe, output: Path) -> Recipe:
    """The run on the labels alone that `teacher.kind=supervised` freezes."""
    changes: dict[str, Any] = {"train.select": "last"}  # validation labels must not steer the student
    if recipe.teacher and recipe.teacher.steps:
        changes["train.steps"] = recipe.teacher.steps
        changes["train.warmup"] = min(LONGEST_WARMUP_SHARE, recipe.train.warmup_steps / recipe.train.steps)
    return _supervised(recipe, output, changes)


def _supervised(recipe: Recipe, output: Path, changes: dict[str, Any]) -> Recipe:
    """`recipe` with the supervised method, a linear head and no optional section, and then with `changes`."""
    settings: dict[str, Any] = {"output": str(output), "method.name": "supervised", "train.trackers": []}
    settings |= dict.fromkeys([*OPTIONAL_SECTIONS, *recipe.terms])
    settings |= {"head.kind": "linear", "train.labelled_weight": 1.0}
    if recipe.head.init == "probe":  # the probe has seen the pool
        settings["head.init"] = "fitted"
    layers = [as_layer(recipe), Layer("the supervised run", settings | changes)]
    return build_recipe(layers)
