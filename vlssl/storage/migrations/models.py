"""A model folder's model.json."""

import json
from pathlib import Path
from typing import Any

from vlssl.storage.migrations.pixels import EARLIER_CONVERSION

_FIRST_FORMAT_WITH_TASK = 3
_EARLIER_PROMPT = "this is a photo of {}"  # the default of `fit` in every release that stored no text side
_IMAGE_TOWERS = ("clip_vision_model", "siglip_vision_model")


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


def stored_text_side(manifest: dict[str, Any], folder: Path) -> dict[str, Any] | None:
    """The entry `text` of model.json. An earlier probe gets one for its first image-text encoder."""
    if "text" in manifest or manifest["head"]["kind"] != "probe":
        return manifest.get("text")
    for number, entry in enumerate(manifest["encoders"]):
        is_tower = entry["library"] == "open_clip"
        if entry["library"] == "transformers":
            config = json.loads((folder / f"encoder_{number}" / "config.json").read_bytes())
            is_tower = config["model_type"] in _IMAGE_TOWERS
        if is_tower:
            return {"model": entry["name"], "weights": None, "prompt": _EARLIER_PROMPT, "tower": number}
    return None
