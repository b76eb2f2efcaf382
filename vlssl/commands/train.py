"""`vlssl train`: a run, its report and its figures."""

from vlssl.inference.model_card import card
from vlssl.inference.model_folder import FORMAT, MANIFEST, load_model
from vlssl.models.network import Network
from vlssl.reports.ending import report_finished_run
from vlssl.runtime import processes
from vlssl.storage.atomic import together
from vlssl.storage.files import read_json, write_json
from vlssl.training.controls import CONTROLS
from vlssl.training.recipe import Recipe
from vlssl.training.run import Result, announce, train


def _add_controls_to_model(result: Result) -> None:
    """The model is saved before its controls are trained, so its `info` and its card gain them afterwards."""
    folder, summary = result.folder / "model", result.summary.as_json()
    manifest = read_json(folder / MANIFEST, FORMAT)
    info = manifest["info"] | {control: summary[control] for control in CONTROLS if control in summary}
    if info == manifest["info"]:
        return
    with processes.alone():
        model = load_model(folder, Network)
    model.info = info
    with together(folder) as draft:
        write_json(draft / MANIFEST, manifest | {"info": info})
        (draft / "README.md").write_text(card(model), encoding="utf-8", errors="replace")


def train_and_report(recipe: Recipe) -> Result:
    result = train(recipe)
    if recipe.train.compare:
        processes.on_main(_add_controls_to_model, result)
    if recipe.train.report:
        report_finished_run(result.folder, recipe.train.device, data=result.split.data)
    announce(result)
    return result
