"""What a run was trained with, in words, for its model card, its report and a study's table."""

from collections.abc import Iterator
from typing import Any

from vlssl.training.recipe.settings import OPTIONAL_SECTIONS

# Every other optional section is described by its name. The history does not affect training.
_NOT_BY_NAME = ("guidance", "teacher", "history")
_HEADS = {"names": "head from the class names", "probe": "head from the probe"}
_TEACHERS = {
    "supervised": "frozen teacher trained on the labels",
    "model": "frozen teacher from a saved model",
    "probe": "frozen probe as teacher",
    "table": "frozen teacher from a table",
    "synthetic": "frozen synthetic teacher that reads hidden labels",
    "transition": "frozen synthetic teacher that reads hidden labels",
}
_ERRORS = {
    "near": "errors to near names",
    "far": "errors to far names",
    "ranked": "errors to the name at rank {rank}",
    "visual": "errors to classes that look alike",
    "fixed": "errors to fixed random classes",
    "any": "errors to any class",
}
_WRONG_LABELS = {
    "drop": "dropped",
    "correct": "corrected",
    "classification_only": "kept out of the contrastive loss",
    "contrastive_only": "kept out of the classification loss",
}


def describe_training(settings: dict[str, Any]) -> str:
    """`settings` is a resolved recipe as plain values, so a user's method is never imported."""
    return ", ".join(_phrases(settings))


def _teacher_phrases(teacher: dict[str, Any]) -> Iterator[str]:
    yield _TEACHERS[teacher["kind"]]
    if teacher["kind"] == "synthetic":
        yield f"{100 * teacher['accuracy']:g}% right with {_ERRORS[teacher['errors']].format_map(teacher)}"
    if teacher.get("wrong_labels") in _WRONG_LABELS:
        yield f"wrong pseudo-labels found by the hidden labels and {_WRONG_LABELS[teacher['wrong_labels']]}"


def _phrases(settings: dict[str, Any]) -> Iterator[str]:
    method = settings["method"]
    data = settings["data"]
    yield method["name"]
    if method.get("debias"):
        yield "debiasing"
    head_init = settings.get("head", {}).get("init")
    if head_init in _HEADS:
        yield _HEADS[head_init]
    if settings.get("head", {}).get("kind") == "text":
        yield "text head"
    if settings.get("guidance"):
        has_teds = settings["guidance"].get("teds_weight")
        yield "text guidance with TEDS" if has_teds else "text guidance without TEDS"
        projector = settings["guidance"].get("projector", "trained")
        if projector != "trained":
            yield f"{projector} projector"
    if settings.get("text", {}).get("shuffle"):
        yield "shuffled names"
    for section in OPTIONAL_SECTIONS:
        if section not in _NOT_BY_NAME and settings.get(section) is not None:
            yield section.replace("_", " ")
    if settings.get("teacher"):
        yield from _teacher_phrases(settings["teacher"])
    if data.get("label_noise"):
        yield f"{100 * data['label_noise']:g}% of the given labels wrong"
    if data.get("all_labels"):
        yield "hidden labels revealed"
