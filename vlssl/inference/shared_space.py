"""Images and texts as unit vectors in one space, for a model that has a text side.

A probe's space is that of its image-text encoder, unchanged. An aligned student's is that space, centred.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict

import torch.nn.functional as F
from torch import Tensor

from vlssl.models.aligned_head import AlignedHead
from vlssl.models.encoders import load_encoder
from vlssl.models.frozen import AnyEncoder
from vlssl.models.network import Network
from vlssl.models.probe_head import ProbeHead
from vlssl.models.revisions import memoised, remembered_weights_hash
from vlssl.models.text_side import TextSide
from vlssl.runtime.errors import SettingError, VlsslError
from vlssl.storage.files import Place, as_path
from vlssl.text.bank import BankSettings, build_bank
from vlssl.text.models import embed_texts

_OVERRIDE = "--text-model-folder (in Python, text_model_folder= of vlssl.load)"


def text_side_of(model: Network) -> TextSide:
    """The model's text side, or an error that says why it has none."""
    if model.text_side:
        return model.text_side
    if model.info.get("student"):
        cause = f"it is a {model.info['student']} student, which shares no space with a text model"
        cure = "Use the probe that taught it, which is in the folder probe/ of its project"
        if model.info.get("fast"):
            cure += ", or fit it again with --max-loss 0"
    elif isinstance(model.head, ProbeHead):
        names = ", ".join(encoder.name for encoder in model.encoders)
        cause = f"none of its encoders ({names}) is an image-text model"
        cure = "Fit it again with the default encoders, or with CLIP or SigLIP as an --encoder"
    else:
        cause = "it was trained without alignment, so its features share no space with a text model"
        cure = "Train it with alignment=on, as the recipe food101_aligned does, or use `vlssl fit`"
    raise VlsslError(f"This model cannot be asked by name: {cause}. {cure}.")


def with_moved_text_model(side: TextSide, folder: Place) -> TextSide:
    """`side`, with its text model in `folder`. Its weights are checked when a text is first embedded."""
    path = as_path(folder).absolute()
    if not path.is_dir():
        raise VlsslError(f"There is no folder {path}. Check the path that you gave as {_OVERRIDE}.")
    return side.model_copy(update={"model": str(path)})


def image_vectors(model: Network, features: Tensor) -> Tensor:
    """Unit vectors (images, text width), from the head's input (images, width)."""
    number = text_side_of(model).tower
    if isinstance(model.head, AlignedHead):
        return model.head.embed(features)
    start = sum(encoder.width for encoder in model.encoders[:number])
    return F.normalize(features[:, start : start + model.encoders[number].width], dim=1)


def text_vectors(model: Network, texts: Sequence[str]) -> Tensor:
    """Unit vectors (texts, text width) on the model's device."""
    return _in_shared_space(model, lambda side: embed_texts(side.model, texts))


def name_vectors(model: Network, names: Sequence[str], descriptions: Mapping[str, str]) -> Tensor:
    """Unit vectors (names, text width), from a bank that is built as that of the model's classes was."""

    def embed(side: TextSide) -> Tensor:
        return build_bank(names, descriptions, BankSettings(side.model, side.prompts, side.pooling)).vectors

    return _in_shared_space(model, embed)


def _in_shared_space(model: Network, embed: Callable[[TextSide], Tensor]) -> Tensor:
    """What `embed` gives (texts, text width), in the model's space. Uncached texts load the text model.

    Raises:
        VlsslError: If the text model cannot be loaded, or is not the one that the model was made with.
    """
    side = text_side_of(model)
    try:
        embedded = embed(side).to(model.device)
        # Only now, since loading a model from the Hub may download a newer revision.
        is_same = _is_same_model(side, model)
    except VlsslError as error:
        fault = error.fault if isinstance(error, SettingError) else error
        raise VlsslError(
            f"New names need the model's text model, {side.model}. {fault} If it has moved, give its place "
            f"as {_OVERRIDE}."
        ) from error
    if not is_same:
        raise VlsslError(
            f"{side.model} does not have the weights that this model was made with, so its texts would not "
            f"match the model's images. Give a folder with the original as {_OVERRIDE}, "
            "or make the model again."
        )
    if isinstance(model.head, AlignedHead):
        return model.head.centred_texts(embedded)
    return F.normalize(embedded, dim=1)


def _is_same_model(side: TextSide, model: Network) -> bool:
    """By the hash of the weights. A probe that stored none holds the model's image tower, to compare with."""
    if side.weights:
        return remembered_weights_hash(side.model) == side.weights
    if side.tower is None:
        return True
    stored = model.encoders[side.tower]
    return _tower_key(side.model, stored) == stored.feature_key()


def _tower_key(name: str, like: AnyEncoder) -> str:
    """The feature key that the image tower of `name` has, when it frames images as `like` does."""

    def load_and_hash() -> str:
        tower = load_encoder(name, image_size=like.preprocess.size)
        tower.preprocess = like.preprocess
        return tower.feature_key()

    return memoised(name, ["image tower", asdict(like.preprocess)], load_and_hash)
