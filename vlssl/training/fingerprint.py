"""The fingerprint of a run: the content of every input that its settings only name."""

import os
from pathlib import Path

from vlssl.inference.model_folder import model_folder
from vlssl.methods.source_files import imported_files, require_unedited
from vlssl.models.revisions import local_folder, weights_hash
from vlssl.readers.classes.lists import read_classes
from vlssl.runtime.errors import VlsslError
from vlssl.runtime.user_objects import is_object_name
from vlssl.storage.fingerprint import Fingerprint, hash_bytes, hash_files, hash_json, hash_weights
from vlssl.training.hidden_labels import Split
from vlssl.training.recipe import Recipe, resolved
from vlssl.training.recipe.method_defaults import base_method
from vlssl.training.recipe.settings import MethodSettings, TeacherSettings

# Each part that is not the data's, with the setting that names its source.
SOURCE_SETTINGS = {
    "descriptions": "text.descriptions",
    "text model": "text.model",
    "text vectors": "text.vectors",
    "encoder": "encoder.name",
    "encoder weights": "encoder.weights",
    "probe encoders": "probe.encoders",
    "teacher": "teacher.path",
    "teacher's text model": "teacher.text_model",
    "teacher's encoder": "teacher.encoder",
    "method code": "method.name",
    "imported modules": "method.name",
}


def data_fingerprint(split: Split) -> Fingerprint:
    """The classes, and the images and labels of every split.

    The hidden labels count too, since the logged pseudo-label accuracy and a synthetic teacher read them.
    """
    return split.data.fingerprint() | {"hidden labels": hash_bytes(split.truth.astype("<i8").tobytes())}


def pretrained_fingerprint(recipe: Recipe) -> Fingerprint:
    """The weights of the pretrained models that the run loads, as far as they are on this machine.

    A model from the Hub counts by its weights and not by its commit, which an edit of its card changes too.
    """
    encoder = recipe.encoder
    parts = {}
    if "model" in resolved(recipe).get("text", {}):
        parts["text model"] = _hash_model(recipe.text.model)
    teacher = recipe.teacher
    if teacher and teacher.text_model:
        parts["teacher's text model"] = _hash_model(teacher.text_model)
    if teacher and teacher.errors == "visual":
        parts["teacher's encoder"] = _hash_model(teacher.encoder)
    if encoder.weights == "pretrained" or local_folder(encoder.name):
        parts["encoder"] = _hash_model(encoder.name)
    if recipe.needs_probe or recipe.alignment:
        hashes = [_hash_model(name) for name in recipe.probe.encoders]
        parts["probe encoders"] = hash_json(hashes) if all(hashes) else None
    return {name: value for name, value in parts.items() if value}


def sources_fingerprint(recipe: Recipe) -> Fingerprint:
    """The texts, the teacher, the pretrained weights, and the code of a user's method."""
    weights = recipe.encoder.weights
    parts = {
        "descriptions": _hash_descriptions(recipe),
        "text vectors": _hash_local(recipe.text.vectors) if recipe.text.vectors else None,
        "encoder weights": None if weights in ("pretrained", "random") else _hash_local(weights),
        "teacher": _hash_teacher(recipe.teacher),
        "method code": recipe.method.code,
        "imported modules": _hash_imports(recipe.method),
    }
    return pretrained_fingerprint(recipe) | {name: value for name, value in parts.items() if value}


def run_fingerprint(recipe: Recipe, split: Split) -> Fingerprint:
    """The hashes of all of a run's inputs, by name."""
    return data_fingerprint(split) | sources_fingerprint(recipe)


def _hash_descriptions(recipe: Recipe) -> str | None:
    """The file is decoded as releases 0.1 and 0.2 did, so that their runs resume."""
    if not recipe.text.descriptions:
        return None
    _, descriptions = read_classes(recipe.text.descriptions, recipe.data.encoding, utf8_first=True)
    return hash_json(descriptions)


def _hash_model(name: str) -> str | None:
    """The hash of the weights in a model's folder or in the Hub's local cache, or None if there are none."""
    if is_object_name(name):  # which holds a hash already
        return None
    return weights_hash(name)


def _hash_local(name: str) -> str | None:
    """The hash of a file or of a model's folder, or None if `name` is neither, such as a web address."""
    if os.path.isdir(name):
        return hash_weights(Path(name))
    return hash_files([Path(name)]) if os.path.isfile(name) else None


def _hash_imports(method: MethodSettings) -> str | None:
    if not method.code:  # which also loads the method
        return None
    require_unedited(method.name)
    require_unedited(base_method(method))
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
