"""The model folder: `model.json` and safetensors files. Nothing in it can name code to run."""

import hashlib
import json
import os
import re
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from enum import Enum, auto
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import nn

from vlssl.data.conversion import Conversion
from vlssl.data.learnt_images import LearntImages
from vlssl.inference.exports import EXPORT_FOLDER, is_export_of, place_for_stale_export, warn_of_stale_export
from vlssl.inference.threshold_file import THRESHOLDS, read_thresholds, write_thresholds
from vlssl.models.aligned_head import AlignedHead
from vlssl.models.encoders import Encoder, restore_encoder, store_encoder
from vlssl.models.frozen import AnyEncoder, EncoderSource, FrozenEncoder, Origin, with_weights
from vlssl.models.heads import Adapter, LinearHead
from vlssl.models.network import Fallback, Network
from vlssl.models.probe_head import ProbeHead
from vlssl.models.revisions import revision_of
from vlssl.models.task import MultiLabel, task_from_json
from vlssl.models.text_side import TextSide
from vlssl.runtime.errors import VlsslError
from vlssl.runtime.user_objects import UserObjects, is_object_name, title_of
from vlssl.storage.atomic import replacing, settle_around
from vlssl.storage.files import read_json, write_json
from vlssl.storage.migrations.models import migrate_model_manifest, stored_text_side
from vlssl.storage.overwriting import Folder, guard

FORMAT = 3
MANIFEST = "model.json"
HEAD_WEIGHTS = "head.safetensors"
LEARNT_IMAGES = "learnt_images.hashes"  # in the safetensors format, but no weights
FALLBACK = "fallback"  # the folder of a cascade's next stage, which is a model too
_HEADS: dict[str, type[nn.Module]] = {"aligned": AlignedHead, "linear": LinearHead, "probe": ProbeHead}

N = TypeVar("N", bound=Network)
Entry = dict[str, Any]  # an encoder's part of the manifest, from `store_encoder`


class Freeze(Enum):
    """Which kinds of model are opened with frozen encoders. A user's own module never is."""

    NOTHING = auto()
    PROBE = auto()
    ALL = auto()  # for a command that only predicts, and so leaves the folder as it is


def model_folder(path: Path) -> Path:
    """The model's folder, given either that or the folder of the run that holds it."""
    settle_around(path)
    for folder in (path, path / "model"):
        if os.path.isfile(folder / MANIFEST):
            return folder
    if os.path.isdir(path / "checkpoints"):
        raise VlsslError(f"The run in {path} has not finished. Run its command again to resume it.")
    raise VlsslError(f"{path} holds no model ({MANIFEST}). Give the folder that `fit` or `train` wrote.")


def _encoder_folder(folder: Path, number: int) -> Path:
    return folder / f"encoder_{number}"


def _head_and_adapter(model: Network) -> nn.Module:
    return nn.ModuleDict({"head": model.head} | ({"adapter": model.adapter} if model.adapter else {}))


@contextmanager
def _explaining_damage(folder: Path) -> Iterator[None]:
    try:
        yield
    except VlsslError:
        raise
    except Exception as error:  # each library's constructor raises its own kinds for a wrong value
        raise VlsslError(
            f"The model in {folder} is damaged ({type(error).__name__}: {str(error)[:200]}). "
            "Copy the whole folder again."
        ) from error


def _restore(entry: Entry, encoder_folder: Path, module: Any = None) -> Encoder:
    with _explaining_damage(encoder_folder.parent):
        return restore_encoder(entry, encoder_folder, module).requires_grad_(False)


def _stored_source(entry: Entry, encoder_folder: Path) -> EncoderSource:
    real = Path(os.path.realpath(encoder_folder))
    if not real.is_dir():  # or the path would be taken for a name on the Hub
        raise FileNotFoundError(f"{encoder_folder.name} is missing")
    return EncoderSource(str(real), entry, partial(_restore, entry, real), Origin.STORED)


@torch.no_grad()
def _check_parts_fit(model: Network) -> None:
    logits = model.logits(model.adapt(torch.ones(1, sum(encoder.width for encoder in model.encoders))))
    if logits.shape[1] != len(model.classes) or not all(isinstance(name, str) for name in model.classes):
        raise ValueError("its classes do not fit its head")
    if not model.temperature > 0 or not isinstance(model.info, dict):
        raise ValueError("its temperature or info is wrong")
    if not isinstance(model.fast, bool) or not isinstance(model.least_decode_side, int):
        raise ValueError("its arithmetic or its size for decoding is wrong")
    if (fallback := model.fallback) and (
        fallback.model.classes != model.classes or not 0 <= fallback.threshold <= 1
    ):
        raise ValueError("its next stage does not fit it")
    if model.text_side:
        towers = [None] if isinstance(model.head, AlignedHead) else range(len(model.encoders))
        if model.text_side.tower not in towers:
            raise ValueError("its text side does not fit its encoders")
    if isinstance(model.task, MultiLabel):
        thresholds = model.task.thresholds
        if len(thresholds) != len(model.classes) or not all(0 <= value <= 1 for value in thresholds):
            raise ValueError("its thresholds do not fit its classes")


def load_model(path: Path, kind: type[N], *, freeze: Freeze = Freeze.NOTHING, module: Any = None) -> N:
    """Open the model in `path`, on the CPU, as an instance of `kind`.

    `freeze` says which models get `FrozenEncoder`s, which share `fit`'s cache and cannot be trained.
    `module` is the code of the encoder, if the model was trained on a user's `nn.Module`.
    """
    folder = model_folder(path)
    stored = read_json(folder / MANIFEST, FORMAT)
    with _explaining_damage(folder):
        manifest = migrate_model_manifest(stored)
        head = _HEADS[manifest["head"]["kind"]](**manifest["head"]["config"])
        encoders: list[AnyEncoder] = []
        is_frozen = freeze is Freeze.ALL or (freeze is Freeze.PROBE and isinstance(head, ProbeHead))
        for number, entry in enumerate(manifest["encoders"]):
            if is_frozen and not is_object_name(entry["name"]):
                source = _stored_source(entry, _encoder_folder(folder, number))
                encoders.append(FrozenEncoder(source, defer_key=freeze is Freeze.ALL))
            else:
                encoders.append(_restore(entry, _encoder_folder(folder, number), module))
        model = kind(
            encoders,
            head,
            manifest["classes"],
            adapter=Adapter(**manifest["adapter"]) if manifest["adapter"] else None,
            temperature=manifest["temperature"],
            task=task_from_json(manifest["task"]),
            conversion=Conversion.from_json(manifest["conversion"]),
            info=manifest["info"],
        )
        _head_and_adapter(model).requires_grad_(False).load_state_dict(load_file(folder / HEAD_WEIGHTS))
        if text_side := stored_text_side(manifest, folder):
            model.text_side = TextSide.model_validate(text_side)
        model.fast = manifest.get("fast", False)
        model.least_decode_side = manifest.get("least_decode_side", 0)
        if fallback := manifest.get(FALLBACK):
            if not (folder / FALLBACK / MANIFEST).is_file():
                raise FileNotFoundError(f"{FALLBACK}/{MANIFEST} is missing")
            model.fallback = Fallback(
                load_model(folder / FALLBACK, kind, freeze=freeze), fallback["threshold"]
            )
        _check_parts_fit(model)
        if (folder / LEARNT_IMAGES).exists():
            model.learnt_images = LearntImages.read(folder / LEARNT_IMAGES)
        model.class_thresholds = read_thresholds(folder, model_digest, model.classes)
    return model


def model_digest(folder: Path) -> str:
    """A hash that tells one fit's model from another's, without reading the encoders' weights."""
    digest = hashlib.sha256()
    with _explaining_damage(folder):
        for stage in _stage_folders(folder):
            manifest = read_json(stage / MANIFEST, FORMAT)
            settings = [manifest.get("temperature"), manifest.get(FALLBACK), manifest.get("fast", False)]
            digest.update(json.dumps(settings).encode() + (stage / HEAD_WEIGHTS).read_bytes())
    return digest.hexdigest()[:32]


def stored_conversion(path: Path) -> Conversion:
    """That of the model in `path`, without loading the model."""
    folder = model_folder(path)
    stored = read_json(folder / MANIFEST, FORMAT)
    with _explaining_damage(folder):
        return Conversion.from_json(migrate_model_manifest(stored)["conversion"])


def find_user_module(path: Path, objects: UserObjects) -> Any:
    """The one of `objects` that is the code of this model's encoder, or None.

    A module's name follows its initial weights, which loading replaces. So one of the same class serves too.
    """
    folder = model_folder(path)
    with _explaining_damage(folder):
        name = read_json(folder / MANIFEST, FORMAT)["encoders"][0]["name"]
    if not is_object_name(name):
        return None
    if name in objects:
        return objects[name]
    return next((module for other, module in objects.items() if title_of(other) == title_of(name)), None)


def check_replaceable(folder: Path) -> None:
    """Refuse a folder that holds anything but a model. Its report and its unedited card go with it."""
    names = r"model\.json|head\.safetensors|learnt_images\.hashes|encoder_\d+|README\.md|report\.html|onnx"
    names += f"|{FALLBACK}|{re.escape(THRESHOLDS)}"
    ours = Folder(MANIFEST, names)
    guard(folder, ours, "a model's", "Move those elsewhere, or save the model to a new folder.")


def save_model(model: Network, folder: Path, replaced: Sequence[Path] = ()) -> None:
    """Write the model, all of it or nothing.

    Args:
        model: With a `LinearHead`, an `AlignedHead` or a `ProbeHead`.
        folder: It must be new or hold an earlier model.
        replaced: The folders of other models that the caller is about to delete. Frozen encoders that lie
            there already are linked, and so neither loaded nor written. See `remember_encoders`.
    """
    from vlssl.inference.model_card import keep_edited_card, write_card  # slow, and loading needs none of it

    check_replaceable(folder)
    export = folder / EXPORT_FOLDER
    with replacing(folder) as draft:
        _write(model, draft, [stage for each in replaced for stage in _stage_folders(each)])
        if model.class_thresholds:
            write_thresholds(draft, model.class_thresholds, model_digest(draft))
        write_card(model, draft)
        keep_edited_card(folder.resolve())
        if export.is_dir() and is_export_of(export, model):
            shutil.copytree(export, draft / EXPORT_FOLDER, symlinks=True)
        elif os.path.lexists(export):
            new_place = place_for_stale_export(folder.resolve())
            export.rename(new_place)
            warn_of_stale_export(export, new_place)


def _write(model: Network, folder: Path, replaced: Sequence[Path]) -> None:
    entries = []
    try:
        for number, encoder in enumerate(model.encoders):
            target = _encoder_folder(folder, number)
            entries.append(_reuse(encoder, target, replaced) or store_encoder(with_weights(encoder), target))
        state = _head_and_adapter(model).state_dict()
        save_file({key: value.contiguous() for key, value in state.items()}, folder / HEAD_WEIGHTS)
        if model.learnt_images:
            model.learnt_images.write(folder / LEARNT_IMAGES)
    except SafetensorError as error:  # how safetensors reports a full disk
        raise OSError(str(error)) from error
    head_kind = next(name for name, head in _HEADS.items() if isinstance(model.head, head))
    manifest = {
        "format": FORMAT,
        "task": model.task.as_json(),
        "classes": model.classes,
        "conversion": model.conversion.as_json(),
        "encoders": entries,
        "adapter": model.adapter and model.adapter.config(),  # type: ignore[operator]
        "head": {"kind": head_kind, "config": model.head.config()},  # type: ignore[operator]
        "text": model.text_side and model.text_side.model_dump(),
        "temperature": model.temperature,
        "fast": model.fast,
        "least_decode_side": model.least_decode_side,
        FALLBACK: model.fallback and {"threshold": model.fallback.threshold},
        "info": model.info,
    }
    write_json(folder / MANIFEST, manifest)
    if model.fallback:
        _write(model.fallback.model, folder / FALLBACK, replaced)


def _stage_folders(folder: Path) -> list[Path]:
    """The model's folder, and those of any later stages."""
    following = folder / FALLBACK
    return (
        [folder, *_stage_folders(following)]
        if following.is_dir() and not following.is_symlink()
        else [folder]
    )


def _stored_sources(folder: Path) -> list[EncoderSource]:
    """Those of the model in `folder`, or none if it is absent or damaged."""
    with suppress(VlsslError, OSError, KeyError, TypeError):
        entries = read_json(folder / MANIFEST, FORMAT)["encoders"]
        return [_stored_source(entry, _encoder_folder(folder, i)) for i, entry in enumerate(entries)]
    return []


def _reuse(encoder: AnyEncoder, target: Path, replaced: Sequence[Path]) -> Entry | None:
    """Fill `target` from a replaced model that holds the same frozen encoder, and give its entry."""
    if not isinstance(encoder, FrozenEncoder):
        return None
    for folder in replaced:
        for source in _stored_sources(folder):
            files = Path(source.location)
            if files.parent != folder.parent.resolve() / folder.name:
                continue  # a symbolic link: its files will stay, and no two models may share a file
            spec = source.recall_spec(revision_of(source.location))  # None if a file has been touched
            if spec and spec.key == encoder.spec.key:
                shutil.copytree(files, target, copy_function=_link_or_copy)
                return source.settings | {"name": encoder.name, "licence": encoder.licence}
    return None


def _link_or_copy(source: str, target: str) -> None:
    try:
        os.link(source, target)
    except OSError:  # not every file system has hard links
        shutil.copyfile(source, target)


def remember_encoders(model: Network, folder: Path) -> None:
    """Note in the cache which frozen encoders `folder` holds, once `model` has reached its final place there.

    Until their files are touched, they can then be opened and reused without reading their weights.
    """
    for encoder, source in zip(model.encoders, _stored_sources(folder), strict=False):
        if isinstance(encoder, FrozenEncoder):
            source.remember_spec(revision_of(source.location), encoder.spec)
    if model.fallback:
        remember_encoders(model.fallback.model, folder / FALLBACK)
