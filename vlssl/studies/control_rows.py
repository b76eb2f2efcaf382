"""Which of a study's variants are supervised controls, and the recipes of those that it lacks."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from vlssl.training.controls import CONTROLS, Control, control_recipe
from vlssl.training.recipe import Recipe

Cell = Mapping[str, Recipe]  # each variant's recipe, at one seed and one point of the axes
NAMES: dict[Control, str] = {
    "labels_only": "labels only",
    "labels_strong": "labels only, strong augmentation",
    "all_labels": "every label",
}
_BY_METHOD: dict[str, Control] = {"supervised": "labels_only", "supervised_strong": "labels_strong"}


def _kind(recipe: Recipe) -> Control | None:
    """The control that `recipe` is, if its text guidance is overlooked."""
    return "all_labels" if recipe.data.all_labels else _BY_METHOD.get(recipe.method.name)


def _is_labels_alone(recipe: Recipe) -> bool:
    return _kind(recipe) == "labels_only" and not recipe.guidance


def _is_semi_supervised(recipe: Recipe) -> bool:
    return recipe.method.kind.uses_pool() and not recipe.data.all_labels


def _hides_labels(recipe: Recipe) -> bool:
    data = recipe.data
    chooses = data.labels_per_class or data.chosen_labels or data.labelled_indices
    return bool(chooses) or (data.label_share or 1) < 1


def compares_with_labels_alone(cells: Sequence[Cell]) -> bool:
    return any(
        any(map(_is_labels_alone, cell.values())) and any(map(_is_semi_supervised, cell.values()))
        for cell in cells
    )


def given_controls(cells: Sequence[Cell]) -> dict[Control, str]:
    """The first variant that is each control. An axis may give it text guidance in some of the cells."""
    found: dict[Control, str] = {}
    for variant in cells[0]:
        recipes = [cell[variant] for cell in cells]
        kind, *others = {_kind(recipe) for recipe in recipes}
        plain = kind == "all_labels" or not all(recipe.guidance for recipe in recipes)
        if kind and plain and not others:
            found.setdefault(kind, variant)
    return found


def missing_controls(cells: Sequence[Cell]) -> dict[Control, str]:
    """The controls to add, each with a name that no variant has."""
    given = given_controls(cells)
    missing = {}
    for control in CONTROLS:
        name = NAMES[control]
        while name in cells[0]:
            name += " (control)"
        if control not in given:
            missing[control] = name
    return missing


def control_recipes(cell: Cell, controls: Mapping[Control, str]) -> Iterator[tuple[str, Recipe]]:
    """Each of `controls` by its name, yet to be placed.

    They follow the first semi-supervised variant, as `train.compare` would. The strong augmentation follows
    the labels alone where those are a variant, so that the two differ in nothing else.
    """
    recipes = list(cell.values())
    compared = next(filter(_is_semi_supervised, recipes), recipes[0])
    alone = next(filter(_is_labels_alone, recipes), compared)
    for control, name in controls.items():
        if control != "all_labels":
            given_labels = alone.data.model_copy(update={"all_labels": False})
            yield name, control_recipe(alone.model_copy(update={"data": given_labels}), control, Path())
        elif _hides_labels(compared):
            yield name, control_recipe(compared, control, Path())
