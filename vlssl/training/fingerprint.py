"""The fingerprint of a run: the content of every input that its settings only name."""

import os
from pathlib import Path

from vlssl.inference.model_folder import model_folder
from vlssl.methods.source_files import imported_files
from vlssl.readers.class_lists import read_classes
from vlssl.runtime.errors import VlsslError
from vlssl.storage.fingerprint import Fingerprint, hash_bytes, hash_files, hash_json, hash_weights
from vlssl.training.hidden_labels import Split
from vlssl.training.recipe import Recipe, resolved
from vlssl.training.recipe.method_defaults import base_method
from vlssl.training.recipe.settings import MethodSettings, TeacherSettings

# Each part that is not the data's, with the setting that names its source.
SOURCE_SETTINGS = {
    "descriptions": "text.descriptions",
    "text model": "text.model",
    "encoder": "encoder.name",
    "encoder weights": "encoder.weights",
    "teacher": "teacher.path",
    "method code": "method.name",
    "imported modules": "method.name",
}


def data_fingerprint(split: Split) -> Fingerprint:
    """The classes, and the images and labels of every split.

    The hidden labels count too, since the logged pseudo-label accuracy and a synthetic teacher read them.
    """
    return split.data.fingerprint() | {"hidden labels": hash_bytes(split.truth.astype("<i8").tobytes())}


def sources_fingerprint(recipe: Recipe) -> Fingerprint:
    """The texts, the teacher, weights from local files, and the code of a user's method."""
    descriptions = recipe.text.descriptions
    uses_text_model = "model" in resolved(recipe).get("text", {})
    weights = recipe.encoder.weights
    parts = {
        "descriptions": hash_json(read_classes(descriptions)[1]) if descriptions else None,
        "text model": _hash_local(recipe.text.model) if uses_text_model else None,
        "encoder": _hash_local(recipe.encoder.name),
        "encoder weights": None if weights in ("pretrained", "random") else _hash_local(weights),
        "teacher": _hash_teacher(recipe.teacher),
        "method code": recipe.method.code,
        "imported modules": _hash_imports(recipe.method),
    }
    return {name: value for name, value in parts.items() if value}


def run_fingerprint(recipe: Recipe, split: Split) -> Fingerprint:
    return data_fingerprint(split) | sources_fingerprint(recipe)


def _hash_local(name: str) -> str | None:
    """The hash of a file or of a model's folder, or None if `name` is neither, such as an id on the Hub."""
    if os.path.isdir(name):
        return hash_weights(Path(name))
    return hash_files([Path(name)]) if os.path.isfile(name) else None


def _hash_imports(method: MethodSettings) -> str | None:
    if not method.code:  # which also loads the method
        return None
    files = imported_files(method.name) + imported_files(base_method(method))
    return hash_files(files)


def _hash_teacher(teacher: TeacherSettings | None) -> str | None:
    """None if the teacher is made from the other inputs, or is gone. A run keeps a copy of its teacher."""
    if not teacher or not teacher.path:
        return None
    if teacher.kind != "model":
        return _hash_local(teacher.path)
    try:
        return hash_weights(model_folder(Path(teacher.path)))
    except VlsslError:
        return None
