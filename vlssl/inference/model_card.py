"""The model card: the README.md in a model's folder, written from its `info`."""

import hashlib
import re
import shutil
from pathlib import Path

from vlssl.evaluation.summary import MODEL, Comparison, Summary
from vlssl.models.network import Network
from vlssl.models.task import MultiLabel
from vlssl.runtime import __version__
from vlssl.runtime.console import say
from vlssl.runtime.markdown import plain, table
from vlssl.storage.overwriting import unused

CARD = "README.md"
NO_OUTSIDER_FLAG = (
    "The outsider flag is not part of the export. It gives an image of none of the classes "
    "a class too, and may be confident of it."
)
_LOCAL_FOLDERS = re.compile(r"^(\w{2,}:)?([/\\~.]|\w:[/\\]).*[/\\](?=.)")  # of an encoder's path
CLASSES_SHOWN = 20  # in a table of scores by class
_CHECKSUM_LENGTH = 16  # hexadecimal digits
HIDDEN_LABELS = "Training read the hidden labels, so this is a study and no semi-supervised result."


def facts(model: Network, summary: Summary) -> dict[str, str]:
    """The main facts of how the model was made, as text by title."""
    counts = {
        "Classes": len(model.classes),
        "Labelled images": summary.labelled,
        "Unlabelled images": summary.pool_size,
        "Labelled none of these": summary.none_of_these,
        "Training steps": summary.steps,
    }
    found = {title: f"{count:,}" for title, count in counts.items() if count is not None}
    if summary.method:
        found["Method"] = summary.trained_with or summary.method
    if summary.baseline:
        found["Method"] = f"the {summary.baseline} alone, which did best on held-out labels"
    if summary.kind:
        _, found["Confidence"] = summary.calibration()
    if features := summary.features:
        labels = "true labels, with the hidden ones" if features.read_hidden_labels else "labels"
        accuracies = f"k-NN {features.knn_accuracy:.1%}, linear probe {features.linear_accuracy:.1%}"
        found["Accuracy of its features"] = f"{accuracies}, fitted on {features.fitted_images:,} {labels}"
    if summary.severity:
        scale = "0 is the class with the nearest name, 1 the farthest"
        found["Severity of its mistakes"] = f"{summary.severity.value:.2f} ({scale})"
    return found


def _introduction(model: Network, is_export: bool) -> str:
    if isinstance(model.task, MultiLabel):
        answer = "It gives every image any number of its classes."
    else:
        answer = "It gives every image one of its classes, even if none fits."
    flags = " It flags those that seem to be of no class." if model.flags_outsiders else ""
    if flags and is_export:
        flags = f" {NO_OUTSIDER_FLAG}"
    return f"Made with vlssl {__version__}. {answer}{flags}"


def _comparison_table(comparison: Comparison, trained_with: dict[str, str]) -> str:
    header = ["Classifier", *comparison.first.headline()]
    rows = []
    for name, result in comparison.results.items():
        rows.append([name, *(f"{value:.1%}" for value in result.headline().values())])
    if trained_with:
        header.append("Trained with")
        rows = [[*row, trained_with.get(row[0], "")] for row in rows]
    return table(header, *rows)


def _class_paragraphs(comparison: Comparison) -> list[str]:
    """The recall and the precision of the model's weakest classes."""
    if MODEL not in comparison.results:
        return []
    result = comparison.results[MODEL]
    figures = result.class_figures()
    rows = []
    for name in result.weakest(CLASSES_SHOWN):
        cells = [f"{values[name]:.0%}" if name in values else "none" for values in figures.values()]
        rows.append([name, *cells, f"{result.counts[name]:,}"])
    is_whole = len(result.counts) <= CLASSES_SHOWN
    return [
        "Its classes, the weakest first:" if is_whole else f"Its {CLASSES_SHOWN} weakest classes:",
        table(["Class", *(title.capitalize() for title in figures), "Images"], *rows),
    ]


def _accuracy_section(model: Network, summary: Summary) -> list[str]:
    paragraphs = [HIDDEN_LABELS] if model.info.get("read_hidden_labels") else []
    comparisons = summary.comparisons()
    for comparison in comparisons:
        paragraphs += [f"{comparison.title}:", _comparison_table(comparison, summary.training_by_row())]
        if comparison is comparisons[0]:
            paragraphs += _class_paragraphs(comparison)
        if remark := comparison.first.remark():
            paragraphs.append(remark)
    if not comparisons:
        paragraphs.append("Not measured. Run `vlssl evaluate THIS_FOLDER LABELLED_IMAGES`.")
    if summary.fast:
        paragraphs.append(plain(" ".join(summary.fast.sentences())))
    if shift := summary.shift_remark():
        paragraphs.append(shift)
    if shares := summary.shares_remark():
        paragraphs.append(plain(shares))
    return paragraphs + summary.overlap_remarks()


def _scale_paragraphs(model: Network) -> list[str]:
    """The units in which the model expects deep images, if it learnt from any."""
    scales = {"Integer": model.conversion.integer_scale, "Float": model.conversion.float_scale}
    if len(set(scales.values())) == 1:
        scales = {"16-bit and float": model.conversion.integer_scale}
    return [
        f"{kind} images are read on the scale of the training images, from {scale[0]:g} (black) to "
        f"{scale[1]:g} (white). Give new ones in the same units."
        for kind, scale in scales.items()
        if scale
    ]


def _text_paragraphs(model: Network, is_export: bool) -> list[str]:
    """How to use the model's text side, if it has one."""
    if not model.text_side:
        return []
    text_model = plain(_without_folders(model.text_side.model))
    if is_export:
        return [
            "The graph's second output, `image_embedding`, is a unit vector. Compare it with the "
            f"vectors that the original model's `embed_text` gives, which come from {text_model}."
        ]
    if isinstance(model.task, MultiLabel):
        return []
    return [
        "It can be asked by name, also for classes that it was never given. New names need the text model of "
        f"{text_model}, which is not in this folder, and the accuracy below does not cover them.",
        "    vlssl predict THIS_FOLDER photos/ --classes cat,dog,fox",
    ]


def _without_folders(encoder_name: str) -> str:
    """A card is passed on, and the path of a local encoder could name a person or a project."""
    return _LOCAL_FOLDERS.sub(r"\1", encoder_name)


def card(model: Network, *, is_export: bool = False) -> str:
    """The card as Markdown. It needs no network, as licences were noted when the encoders were loaded."""
    summary = Summary.of(model.info)
    weights = [
        [_without_folders(e.name), f"{e.preprocess.size} px", e.licence or "not known"]
        for stage in model.stages
        for e in stage.encoders
    ]
    paragraphs = [
        "# Image classifier",
        _introduction(model, is_export),
        "    python classify.py photos/"
        if is_export
        else "    vlssl predict THIS_FOLDER photos/ -o predictions.csv",
        table(["Fact", "Value"], *facts(model, summary).items()),
        *_scale_paragraphs(model),
        *_text_paragraphs(model, is_export),
        "## Accuracy",
        *_accuracy_section(model, summary),
        "## Base weights",
        table(["Encoder", "Image size", "Licence"], *weights),
        "A licence is the one that the publisher's model card or timm stated when the weights were loaded. "
        "Check it, and the terms of the training images, before you pass this model on.",
        "## Classes",
        f"In the order of the probabilities: {', '.join(map(plain, model.classes))}.",
    ]
    if isinstance(model.task, MultiLabel):
        thresholds = ", ".join(f"{threshold:g}" for threshold in model.task.thresholds)
        paragraphs.append(f"Their thresholds, in that order: {thresholds}.")
    return _with_checksum("\n\n".join(paragraphs))


def _with_checksum(text: str) -> str:
    """End a card with a comment by which `may_be_edited` knows it."""
    checksum = hashlib.sha256(text.encode(errors="replace")).hexdigest()[:_CHECKSUM_LENGTH]
    return f"{text}\n\n<!-- vlssl card, format 1: {checksum} -->\n"


def write_card(model: Network, folder: Path, *, is_export: bool = False) -> None:
    (folder / CARD).write_text(card(model, is_export=is_export), encoding="utf-8", errors="replace")


def may_be_edited(folder: Path) -> bool:
    """Whether `folder` has a card that is not as vlssl wrote it. Releases 0.1 and 0.2 wrote no checksum."""
    if not (folder / CARD).is_file():
        return False
    text = (folder / CARD).read_text(encoding="utf-8", errors="replace")
    return text != _with_checksum(text.rpartition("\n\n<!--")[0])


def keep_edited_card(model_folder: Path, draft: Path | None = None) -> None:
    """Copy a card that may hold edits to an unused name beside its model, which is about to be replaced.

    `draft` is a folder whose entries are about to join the one above the model.
    """
    if may_be_edited(model_folder):
        kept = unused(model_folder.with_name(f"{model_folder.name}-README-edited.md"))
        shutil.copy(model_folder / CARD, draft / kept.name if draft else kept)
        say(f"The last model card may hold your edits, so it is kept as {kept}.")
