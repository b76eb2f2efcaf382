"""The severity of mistakes in a study. One bank serves all of its rows, with text or without."""

from vlssl.evaluation.scores import Scores
from vlssl.evaluation.severity import mistake_severity
from vlssl.studies.columns import SEVERITY
from vlssl.studies.plan import Study
from vlssl.training.class_nearness import plain_name_bank, text_model_in_use
from vlssl.training.recipe import Recipe
from vlssl.training.recipe.settings import TextSettings


def severity_model(study: Study) -> str | None:
    """The first text model that the study names for this, or else that it uses. None if it is not asked."""
    if SEVERITY not in study.file.metrics:
        return None
    recipes = [run.recipe for run in study.runs]
    named = (recipe.diagnostics.text_model for recipe in recipes)
    in_use = map(text_model_in_use, recipes)
    return next(filter(None, named), None) or next(filter(None, in_use), TextSettings().model)


def severity_in_study(study: Study, recipe: Recipe, scores: Scores, model: str) -> float | None:
    """It needs only the run's confusions, so a stored run is not trained again for it."""
    classes, descriptions = study.store.classes_of(recipe)
    return mistake_severity(scores, classes, plain_name_bank(model, classes, descriptions).float().numpy())
