"""A model folder's model.json."""

from typing import Any

from vlssl.storage.migrations.pixels import EARLIER_CONVERSION

_FIRST_FORMAT_WITH_TASK = 3


def migrate_model_manifest(manifest: dict[str, Any]) -> dict[str, Any]:
    """The content of model.json, with `task` and `conversion` certain to be there.

    Before the task was stored, only its thresholds showed that a model was multi-label.
    """
    if manifest["format"] < _FIRST_FORMAT_WITH_TASK:
        thresholds = manifest.get("thresholds")
        if thresholds is None:
            task: dict[str, Any] = {"kind": "single-label"}
        else:
            task = {"kind": "multi-label", "thresholds": thresholds}
        manifest = manifest | {"task": task}
    return {"conversion": EARLIER_CONVERSION} | manifest
