"""`vlssl train`: a run, its report and its figures."""

from vlssl.training.recipe import Recipe
from vlssl.training.run import Result, announce, train
from vlssl.workflows.report.ending import report_finished_run


def train_and_report(recipe: Recipe) -> Result:
    result = train(recipe)
    if recipe.train.report:
        report_finished_run(result.folder, recipe.train.device, data=result.split.data)
    announce(result)
    return result
