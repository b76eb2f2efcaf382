"""An ONNX export inside a model's folder. It records which model it came from, and stays only with that."""

import hashlib
import json
from contextlib import suppress
from pathlib import Path

from vlssl.models.aligned_head import AlignedHead
from vlssl.models.network import Network
from vlssl.runtime.console import warn
from vlssl.storage.overwriting import unused

EXPORT_FOLDER = "onnx"
DESCRIPTION = "classifier.json"
FINGERPRINT_KEY = "model_fingerprint"
RULES_KEY = "class_thresholds"


def model_fingerprint(model: Network) -> str:
    """A hash of everything on which the model's predictions depend. Saving and loading keep it."""
    keys = [encoder.feature_key() for encoder in model.encoders]
    settings = [
        keys,
        model.classes,
        model.temperature,
        model.task.as_json(),
        model.conversion.key,
        getattr(model.head, "cosine", None),
    ]
    if isinstance(model.head, AlignedHead):
        settings.append(model.head.scale)
    if model.fallback:
        settings += [model.fallback.threshold, model_fingerprint(model.fallback.model)]
    digest = hashlib.sha256(json.dumps(settings).encode())
    for module in filter(None, (model.adapter, model.head)):
        for tensor in module.state_dict().values():
            digest.update(tensor.detach().cpu().numpy().tobytes())
    return digest.hexdigest()[:32]


def is_export_of(export: Path, model: Network) -> bool:
    """False also for an export that has other thresholds, is damaged, or records no fingerprint."""
    recorded, rules = None, [threshold.rule() for threshold in model.class_thresholds]
    with suppress(OSError, ValueError, KeyError, TypeError, RecursionError):
        description = json.loads((export / DESCRIPTION).read_bytes())
        recorded = description[FINGERPRINT_KEY]
        if description.get(RULES_KEY, []) != rules:
            return False
    return recorded is not None and recorded == model_fingerprint(model)


def place_for_stale_export(model_folder: Path) -> Path:
    """An unused name beside the model. The export is moved whole, since a person may have added to it."""
    return unused(model_folder.with_name(f"{model_folder.name}-{EXPORT_FOLDER}-stale"))


def warn_of_stale_export(export: Path, new_place: Path) -> None:
    warn(
        f"{export} was exported from the model that has been replaced, so it has moved to {new_place}. "
        "To export the new model, run `vlssl export` with --onnx."
    )
