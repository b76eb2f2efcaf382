"""What to do after a fit. Every command is whole, and its paths are absolute, so it works in any folder."""

import os
from pathlib import Path
from typing import NamedTuple

from vlssl.data.collection import Data, counted
from vlssl.project.pool_table import POOL
from vlssl.project.record import is_gone
from vlssl.project.saved_model import SavedModel
from vlssl.reports.verdict import Verdict
from vlssl.runtime.quoting import shell_words
from vlssl.storage.run_folder import RECORD

TEST_FOLDER = "test-images"  # the name that a step proposes
PREDICTIONS = "predictions.csv"


class Advice(NamedTuple):
    """Some sentences, and perhaps the command that they introduce."""

    text: str
    command: str | None = None


class Situation(NamedTuple):
    """What the report found among the training images."""

    unlabelled: int = 0  # images, without those labelled "none of these"
    label_errors: int = 0
    flagged: int = 0
    has_changed: bool = False  # since the fit


def next_steps(saved: SavedModel, data: Data | None, verdict: Verdict, found: Situation) -> list[Advice]:
    """The steps in the order in which to take them."""
    if is_in_memory(saved):
        return [
            Advice(
                "This model is only in memory. To improve or measure it, call vlssl.fit again with more "
                "labels or with test images. Give it an output folder, and its report will list commands."
            )
        ]
    project = saved.project
    source = project.remembered.source if project else None
    if project and not is_gone(source):
        folder = _absolute(project.folder)
        steps = _labelling(saved, folder, verdict, found) + _testing(saved, folder, verdict)
    else:
        # A model's own folder is replaced whole when it is saved again, so nothing may be put in it.
        folder = _absolute(saved.folder if (saved.folder / RECORD).is_file() else saved.folder / os.pardir)
        steps = _without_project(saved, folder, verdict)
    using = _using(saved, folder, _image_folder(data, source))
    return using + steps if verdict.trust == "yes" else steps + using


def is_in_memory(saved: SavedModel) -> bool:
    """Whether the model has no folder that a command could name."""
    return saved.folder == Path() and not saved.record and not Path("model.json").exists()


def _absolute(path: Path) -> Path:
    return Path(os.path.abspath(path))


def _labelling(saved: SavedModel, project: Path, verdict: Verdict, found: Situation) -> list[Advice]:
    fit = shell_words("vlssl", "fit", project)
    steps = []
    if found.has_changed:
        steps.append(Advice("Fit again, because the images or their labels have changed.", fit))
    if verdict.needs_labels and not found.unlabelled:
        steps.append(Advice("Add more labelled images to your data, and fit again.", fit))

    tasks = []
    if verdict.needs_labels and found.unlabelled:
        if saved.model.multi_label:
            text = (
                f"Label more images. In {project / POOL}, correct some rows under label, or write yes "
                "under confirmed. Then fit again."
            )
            return [*steps, Advice(text, fit)]
        tasks.append("Label more images, with several in every class.")
    if found.label_errors:
        tasks.append(f"Check the {counted(found.label_errors, 'label')} that may be wrong, under Doubts.")
    if found.flagged:
        tasks.append(f"Look at the {counted(found.flagged, 'image')} flagged as none of the classes.")
    if tasks:
        tasks.append("This command opens the labelling page, where Finish fits the model again.")
        steps.append(Advice(" ".join(tasks), shell_words("vlssl", "label", project)))
    return steps


def _has_test_set(saved: SavedModel) -> bool:
    return any(comparison.key == "test" for comparison in saved.summary.comparisons())


def _how_to_test(saved: SavedModel, folder: Path) -> str:
    layout = "a subfolder for each class"
    if saved.model.multi_label:
        layout += " (copy an image into each of its classes, or into none)"
    return (
        f"Measure it on new images. Put some that it has not seen in {folder}, with {layout}. Then run this."
    )


def _testing(saved: SavedModel, project: Path, verdict: Verdict) -> list[Advice]:
    if not _has_test_set(saved):
        folder = project / TEST_FOLDER
        return [Advice(_how_to_test(saved, folder), shell_words("vlssl", "fit", project, "--test", folder))]
    if verdict.is_imprecise:
        text = "For a surer figure, add more images to the test set, and fit again."
        return [Advice(text, shell_words("vlssl", "fit", project))]
    return []


def _without_project(saved: SavedModel, folder: Path, verdict: Verdict) -> list[Advice]:
    """For a model that cannot be fitted again from here. `folder` is where its files may go."""
    steps = []
    if verdict.needs_labels:
        how = "Fit again as this model was first made."
        if saved.project:
            how = "Your images have moved, so give their new place to --moved-to when you fit again."
        steps.append(Advice(f"Label more images. {how}"))
    if verdict.is_imprecise or not _has_test_set(saved):
        images = folder / TEST_FOLDER
        command = shell_words("vlssl", "evaluate", _absolute(saved.folder), images)
        steps.append(Advice(_how_to_test(saved, images), command))
    return steps


def _image_folder(data: Data | None, source: str | None) -> Path | None:
    """A folder of the user's images, with which to show `predict`."""
    image = data.train.path(0) if data and len(data.train) else None
    if image is None:
        return None
    return Path(source) if source and image.is_relative_to(source) else image.parent


def _using(saved: SavedModel, folder: Path, images: Path | None) -> list[Advice]:
    model = _absolute(saved.folder)
    steps = [
        Advice("Try it on any photo, at the address that this prints.", shell_words("vlssl", "serve", model))
    ]
    if images:
        text = "Classify a folder into a table. For new images, put their folder in place of the second path."
        steps.append(Advice(text, shell_words("vlssl", "predict", model, images, "-o", folder / PREDICTIONS)))
    return steps
