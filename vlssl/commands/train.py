"""`vlssl train`: a run, its report and its figures."""

from vlssl.inference.classifier import open_classifier
from vlssl.inference.model_card import keep_edited_card, write_card
from vlssl.inference.model_folder import FORMAT, MANIFEST, load_model
from vlssl.models.network import Network
from vlssl.reports.after_run import report_finished_run
from vlssl.runtime import processes
from vlssl.storage.atomic import together
from vlssl.storage.files import read_json, write_json
from vlssl.training.controls import CONTROLS
from vlssl.training.recipe import Recipe
from vlssl.training.run import FinishedRun, announce, train


def _add_controls_to_model(run: FinishedRun, recipe: Recipe) -> None:
    """The model is saved before its controls are trained, so its `info` and its card gain them afterwards."""
    folder = run.folder / "model"
    summary = run.summary.as_json()
    manifest = read_json(folder / MANIFEST, FORMAT)
    info = manifest["info"] | {control: summary[control] for control in CONTROLS if control in summary}
    if info == manifest["info"]:
        return
    model = load_model(folder, Network, module=recipe.user_module)
    model.info = info
    with together(folder) as draft:
        write_json(draft / MANIFEST, manifest | {"info": info})
        write_card(model, draft)
        keep_edited_card(folder)


def train_and_report(recipe: Recipe) -> FinishedRun:
    """Train or resume `recipe`, write its report, and print its scores."""
    run = train(recipe)
    if recipe.train.compare:
        processes.on_main(_add_controls_to_model, run, recipe)
    if recipe.train.report:
        model = None  # the report opens the model itself, unless that takes the caller's module
        if recipe.user_module is not None:
            model = open_classifier(run.folder, recipe.train.device, recipe.user_module)
        report_finished_run(run.folder, recipe.train.device, model=model, data=run.split.data)
    announce(run)
    return run
