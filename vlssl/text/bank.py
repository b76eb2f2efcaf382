"""The text bank: one frozen embedding for each class, from its name, its prompts and its descriptions."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from itertools import chain
from pathlib import Path
from typing import Any, Self

import torch
import torch.nn.functional as F
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from vlssl.options.bank import TextPooling, TokenPooling
from vlssl.readers.classes.names import clean_names
from vlssl.runtime.errors import VlsslError
from vlssl.storage.atomic import replacing
from vlssl.storage.files import Place, as_path, check_format
from vlssl.storage.overwriting import guard
from vlssl.text.models import embed_texts

FORMAT = 1
KIND = "vlssl text bank"
SUFFIX = ".safetensors"
VECTORS = "vectors"  # the name of the file's one tensor


@dataclass(frozen=True)
class BankSettings:
    """How a bank is made from the classes.

    Attributes:
        model: The text model.
        prompts: Each has `{}` for the name, and goes with each description.
        pooling: Over the texts of a class.
        token_pooling: Over the tokens of a text, in a language model.
        centre: Whether the mean of the classes is subtracted.
    """

    model: str
    prompts: tuple[str, ...] = ("{}",)
    pooling: TextPooling = "mean"
    token_pooling: TokenPooling = "auto"
    centre: bool = False


@dataclass(frozen=True, eq=False)
class Bank:
    """One vector for each class.

    Attributes:
        classes: The names, in the order of the rows.
        vectors: (classes, width), not normalised.
        texts: What was embedded for each class. It is empty for a user's own vectors.
        settings: How the vectors were made.
    """

    classes: list[str]
    vectors: Tensor
    texts: dict[str, list[str]] = field(default_factory=dict)
    settings: dict[str, Any] = field(default_factory=dict)

    def centred(self) -> Self:
        """This bank without the mean of its classes."""
        return replace(self, vectors=centred(self.vectors), settings=self.settings | {"centre": True})

    def save(self, path: Place) -> None:
        """Write a .safetensors file, whose metadata holds the format, classes, texts and settings."""
        check_bank_output(as_path(path))
        metadata = {"kind": KIND, "format": str(FORMAT)}
        metadata |= {key: json.dumps(getattr(self, key)) for key in ("classes", "texts", "settings")}
        with replacing(as_path(path)) as draft:
            draft.write_bytes(save({VECTORS: self.vectors.contiguous()}, metadata))

    @classmethod
    def load(cls, path: Path) -> Self:
        """Read a file for which `is_saved_bank` holds."""
        with safe_open(path, "pt") as file:
            metadata = file.metadata()
            version = metadata.get("format", "")
            check_format(int(version) if version.isdecimal() else None, FORMAT, path)
            try:
                described = {key: json.loads(metadata[key]) for key in ("classes", "texts", "settings")}
                return cls(vectors=file.get_tensor(VECTORS).clone(), **described)
            except (KeyError, ValueError, SafetensorError) as error:
                raise VlsslError(f"{path} is a damaged bank. Build it again with `vlssl bank`.") from error


def is_saved_bank(path: Path) -> bool:
    try:
        with safe_open(path, "pt") as file:
            return (file.metadata() or {}).get("kind") == KIND
    except (OSError, SafetensorError):
        return False


def check_bank_output(path: Path) -> None:
    """Refuse to write a bank under another suffix, or over anything but a bank."""
    if path.suffix.lower() != SUFFIX:
        raise VlsslError(f"A bank is a {SUFFIX} file, so it cannot be saved as {path}. Change the suffix.")
    guard(path, is_saved_bank, "a text bank", "Choose another name.")


def check_prompts(prompts: Sequence[str]) -> None:
    """Refuse an empty list, and a prompt that has no place for the name."""
    if not prompts:
        raise VlsslError("The list of prompts is empty. Give one such as 'a photo of {}'.")
    for prompt in prompts:
        if "{}" not in prompt:
            raise VlsslError(f"The prompt {prompt!r} has no {{}} for the class name. Try 'a photo of {{}}'.")


def texts_by_class(
    classes: Sequence[str],
    prompts: Sequence[str],
    descriptions: Mapping[str, str] | None = None,
    *,
    joined: bool = False,
) -> list[list[str]]:
    """The texts of each class: every prompt, with the cleaned name for `{}`, before every description.

    Args:
        classes: The names.
        prompts: Those that all classes share.
        descriptions: A class's several descriptions are the lines of its text. Among several, one that has
            `{}` is a prompt of that class alone, and nothing is added to it.
        joined: Whether a class's descriptions all go into one text for each prompt.
    """
    check_prompts(prompts)
    texts = []
    for name, cleaned in zip(classes, clean_names(list(classes)), strict=True):
        lines = (descriptions or {}).get(name, "").splitlines()
        own_prompts = [line for line in lines if "{}" in line and len(lines) > 1]
        if joined:
            lines = [line.replace("{}", cleaned) if line in own_prompts else line for line in lines]
            lines, own_prompts = ["; ".join(lines)] if lines else [], []
        endings = [f", {line}" for line in lines if line not in own_prompts] if lines else [""]
        shared = [prompt.replace("{}", cleaned) + ending for prompt in prompts for ending in endings]
        texts.append(shared + [prompt.replace("{}", cleaned) for prompt in own_prompts])
    return texts


def pool_texts(rows: Tensor, pooling: TextPooling) -> Tensor:
    """One vector (width,) from a class's `rows` (texts, width). Each text counts alike, whatever its norm.

    The result has the rows' mean norm, so a single text keeps its embedding.
    """
    if len(rows) == 1:
        return rows[0]
    directions = F.normalize(rows, dim=1)
    pooled = directions.amax(0) if pooling == "max" else directions.mean(0)
    return F.normalize(pooled, dim=0) * rows.norm(dim=1).mean()


def centred(vectors: Tensor) -> Tensor:
    """The directions of `vectors` (classes, width) less their mean, at the mean norm that they had."""
    directions = F.normalize(vectors, dim=1)
    return F.normalize(directions - directions.mean(0), dim=1) * vectors.norm(dim=1).mean()


def build_bank(
    classes: Sequence[str], descriptions: Mapping[str, str] | None, settings: BankSettings
) -> Bank:
    """Embed every text of every class, and pool them. The embeddings are cached."""
    texts = texts_by_class(classes, settings.prompts, descriptions, joined=settings.pooling == "joined")
    every_text = list(chain.from_iterable(texts))
    embedded = embed_texts(settings.model, every_text, token_pooling=settings.token_pooling)
    rows_by_class = embedded.split([len(of_class) for of_class in texts])
    vectors = torch.stack([pool_texts(rows, settings.pooling) for rows in rows_by_class])
    recorded = asdict(settings) | {"prompts": list(settings.prompts)}
    bank = Bank(list(classes), vectors, dict(zip(classes, texts, strict=True)), recorded)
    return bank.centred() if settings.centre else bank
