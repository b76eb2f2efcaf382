"""What a new fit does to the thresholds of the model that it replaces."""

from pathlib import Path

from vlssl.inference.classifier import Classifier
from vlssl.inference.model_folder import model_digest
from vlssl.inference.threshold_file import read_thresholds, write_thresholds
from vlssl.project.class_history import follow_renames
from vlssl.project.log import LabelLog
from vlssl.runtime.console import warn


def carry_thresholds(old_folder: Path, new_folder: Path, model: Classifier) -> None:
    """Give `model`, which has been saved in `new_folder`, the targets of a project's model in `old_folder`.

    Unless the weights are the same, each threshold lapses until it is chosen again. A lapsed one sends images
    to review, so a fit that is stopped here leaves no promise broken.
    """
    thresholds = read_thresholds(old_folder, model_digest)
    if not thresholds:
        return
    is_same_model = model_digest(old_folder) == model_digest(new_folder)
    history = LabelLog(old_folder.parent).state().classes
    carried = {}
    for threshold in sorted(thresholds, key=lambda threshold: threshold.chosen):
        name = follow_renames(threshold.name, history.renames_after(threshold.chosen))
        if name not in model.classes:
            warn(f"The model no longer has that class, so the threshold of {threshold.goal} is removed.")
            continue
        renamed = threshold.model_copy(update={"name": name})
        carried[name, threshold.measure] = renamed if is_same_model else renamed.lapsed()
    model.class_thresholds = list(carried.values())
    write_thresholds(new_folder, model.class_thresholds, model_digest(new_folder))
