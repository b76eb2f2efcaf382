"""The model folder: `model.json` and safetensors files. Nothing in it can name code to run."""

import os
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypeVar

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import nn

from vlssl.inference.model_card import card
from vlssl.models.deferred import restore_deferred
from vlssl.models.encoders import Encoder, restore_encoder, store_encoder
from vlssl.models.heads import Adapter, LinearHead
from vlssl.models.network import Network
from vlssl.models.probe_head import ProbeHead
from vlssl.models.saved_encoders import note_saved, take_over
from vlssl.runtime.console import warn
from vlssl.runtime.errors import VlsslError
from vlssl.storage.atomic import replacing, settle_around
from vlssl.storage.files import read_json, write_json
from vlssl.storage.overwriting import Folder, guard

N = TypeVar("N", bound=Network)
FORMAT = 2  # the newest. It is written only where a reader of 1 would misread the model or call it damaged.
MANIFEST = "model.json"
EXPORT, STALE = "onnx", "STALE.txt"
_HEADS: dict[str, type[nn.Module]] = {"linear": LinearHead, "probe": ProbeHead}


def model_folder(path: Path) -> Path:
    """The model's own folder, given that or the run that holds it."""
    settle_around(path)
    for folder in (path, path / "model"):
        if os.path.isfile(folder / MANIFEST):
            return folder
    if os.path.isdir(path / "checkpoints"):
        raise VlsslError(f"The run in {path} has not finished. Run its command again to resume it.")
    raise VlsslError(f"{path} holds no model ({MANIFEST}). Give the folder that `fit` or `train` wrote.")


def _top(model: Network) -> nn.Module:
    return nn.ModuleDict({"head": model.head} | ({"adapter": model.adapter} if model.adapter else {}))


def _has_new_encoder(model: Network) -> bool:
    return any(encoder.library in ("compact", "details") for encoder in model.encoders)


def check_replaceable(folder: Path) -> None:
    # An earlier model's card and report describe weights that are about to go, so they go too.
    ours = Folder(MANIFEST, r"model\.json|head\.safetensors|encoder_\d+|README\.md|report\.html|onnx")
    guard(folder, ours, "a model's", "Save the model to a new folder.")


def keep_export(folder: Path, draft: Path, place: Path) -> None:
    """Copy the export of the model in `folder`, if any, into a `draft` that will end up at `place`."""
    if (folder / EXPORT).is_dir():
        note = "was exported from an earlier model. For the present one, run `vlssl export` with --onnx."
        shutil.copytree(folder / EXPORT, draft, symlinks=True)
        (draft / STALE).write_text(f"This graph {note}\n", encoding="utf-8")
        warn(f"{place} is kept, but it is stale: it {note}")


def save_model(model: Network, folder: Path, outgoing: Sequence[Path] | None = None) -> None:
    """A fit, whose encoders nobody can have changed, names the `outgoing` models that it is to replace.

    Weights that are on disk already are then not written again. It must `note_model` afterwards.
    """

    def store(encoder: Encoder, place: Path) -> dict[str, Any]:
        return (outgoing is not None and take_over(encoder, place, outgoing)) or store_encoder(encoder, place)

    check_replaceable(folder)
    with replacing(folder) as draft:
        try:
            encoders = [store(e, draft / f"encoder_{i}") for i, e in enumerate(model.encoders)]
            state = {key: value.contiguous() for key, value in _top(model).state_dict().items()}
            save_file(state, draft / "head.safetensors")
        except SafetensorError as error:  # how safetensors reports a full disk
            raise OSError(str(error)) from error
        kind = next(name for name, head in _HEADS.items() if isinstance(model.head, head))
        manifest = {
            "format": 2 if model.multi_label or model.flags_outsiders or _has_new_encoder(model) else 1,
            "classes": model.classes,
            "encoders": encoders,
            "adapter": model.adapter and model.adapter.config(),  # type: ignore[operator]
            "head": {"kind": kind, "config": model.head.config()},  # type: ignore[operator]
            "temperature": model.temperature,
            **({"thresholds": model.thresholds} if model.multi_label else {}),
            "info": model.info,
        }
        write_json(draft / MANIFEST, manifest)
        (draft / "README.md").write_text(card(model), encoding="utf-8", errors="replace")
        keep_export(folder, draft / EXPORT, folder / EXPORT)


def note_model(model: Network, folder: Path) -> None:
    """`model` has just taken its place in `folder`, where its frozen encoders may be found again."""
    for i, entry in enumerate(read_json(folder / MANIFEST, FORMAT)["encoders"]):
        if model.encoders[i].frozen_key:
            note_saved(model.encoders[i], entry, folder / f"encoder_{i}")


@torch.no_grad()
def _check_parts(model: Network) -> None:
    logits = model.logits(model.adapt(torch.ones(1, sum(encoder.width for encoder in model.encoders))))
    if logits.shape[1] != len(model.classes) or not all(isinstance(name, str) for name in model.classes):
        raise ValueError("its classes do not fit its head")
    if not model.temperature > 0 or not isinstance(model.info, dict):
        raise ValueError("its temperature or info is wrong")
    if model.thresholds is not None and [0 <= t <= 1 for t in model.thresholds] != [True] * logits.shape[1]:
        raise ValueError("its thresholds do not fit its classes")


def load_model(path: Path, kind: type[N], *, defer: bool = False) -> N:
    """With `defer`, encoders that are as a fit left them are read only when an image goes through them."""
    restore = restore_deferred if defer else restore_encoder
    folder = model_folder(path)
    manifest = read_json(folder / MANIFEST, FORMAT)
    try:
        model = kind(
            [restore(entry, folder / f"encoder_{i}") for i, entry in enumerate(manifest["encoders"])],
            _HEADS[manifest["head"]["kind"]](**manifest["head"]["config"]),
            manifest["classes"],
            adapter=Adapter(**manifest["adapter"]) if manifest["adapter"] else None,
            temperature=manifest["temperature"],
            info=manifest["info"],
            thresholds=manifest.get("thresholds"),
        )
        _top(model).load_state_dict(load_file(folder / "head.safetensors"))
        _check_parts(model)
    except VlsslError:
        raise
    except Exception as error:  # each library's constructor raises its own kinds for a wrong value
        raise VlsslError(
            f"The model in {folder} is damaged ({type(error).__name__}: {str(error)[:200]}). "
            "Copy the whole folder again."
        ) from error
    for part in (*model.encoders, _top(model)):
        part.requires_grad_(False)
    return model
