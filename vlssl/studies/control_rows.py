"""Which of a study's variants are supervised controls, and the recipes of those that it lacks.

`training/controls.py` describes the three controls.
"""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from vlssl.training.controls import CONTROLS, Control, control_recipe
from vlssl.training.recipe import Recipe

Cell = Mapping[str, Recipe]  # each variant's recipe, at one seed and one point of the axes
# The variant's name for each control that a study adds.
NAMES: dict[Control, str] = {
    "labels_only": "labels only",
    "labels_strong": "labels only, strong augmentation",
    "all_labels": "every label",
}
_BY_METHOD: dict[str, Control] = {"supervised": "labels_only", "supervised_strong": "labels_strong"}


def _as_control(recipe: Recipe) -> Control | None:
    """The control that `recipe` is, apart from any text guidance or other added term, or None."""
    return "all_labels" if recipe.data.all_labels else _BY_METHOD.get(recipe.method.name)


def adds_to_labels(recipe: Recipe) -> bool:
    """Whether the run has a loss term beside its method's, or a head that knows the class names."""
    return recipe.adds_to_loss or recipe.has_projection


def _is_labels_alone(recipe: Recipe) -> bool:
    return _as_control(recipe) == "labels_only" and not adds_to_labels(recipe)


def _is_semi_supervised(recipe: Recipe) -> bool:
    return recipe.uses_pool and not recipe.data.all_labels


def _hides_labels(recipe: Recipe) -> bool:
    """Whether the recipe leaves some of the data's labels out of training."""
    data = recipe.data
    if data.labels_per_class or data.chosen_labels or data.labelled_indices:
        return True
    return data.label_share is not None and data.label_share < 1


def compares_with_labels_alone(cells: Sequence[Cell]) -> bool:
    """Whether some cell has both a semi-supervised variant and one on the labels alone."""
    for cell in cells:
        recipes = cell.values()
        if any(map(_is_labels_alone, recipes)) and any(map(_is_semi_supervised, recipes)):
            return True
    return False


def given_controls(cells: Sequence[Cell]) -> dict[Control, str]:
    """The first variant that is each control. An axis may add a term to its loss in some of the cells."""
    found: dict[Control, str] = {}
    for variant in cells[0]:
        recipes = [cell[variant] for cell in cells]
        control = _as_control(recipes[0])
        if control is None or any(_as_control(recipe) != control for recipe in recipes):
            continue
        always_adds_terms = all(map(adds_to_labels, recipes))
        if control == "all_labels" or not always_adds_terms:
            found.setdefault(control, variant)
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
    """The name and the recipe of each of `controls`, as yet without a folder.

    They follow the first semi-supervised variant, as `train.compare` would. The strong augmentation follows
    the labels alone where those are a variant, so that the two differ in nothing else.
    """
    recipes = list(cell.values())
    semi_supervised = next(filter(_is_semi_supervised, recipes), recipes[0])
    labels_alone = next(filter(_is_labels_alone, recipes), semi_supervised)
    for control, name in controls.items():
        if control != "all_labels":
            given_labels = labels_alone.data.model_copy(update={"all_labels": False})
            base = labels_alone.model_copy(update={"data": given_labels})
            yield name, control_recipe(base, control, Path())
        elif _hides_labels(semi_supervised):
            yield name, control_recipe(semi_supervised, control, Path())
