"""What every image encoder offers, whichever library it comes from."""

import hashlib
import json
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from vlssl.data.views import Preprocess
from vlssl.models.cpu_kernels import onednn_linear_layers, plain_attention
from vlssl.runtime.errors import SettingError, VlsslError

# A token edit takes tokens (images, rows, columns, width), and returns those that the network goes on with.
Edit = Callable[[Tensor], Tensor]
WEIGHTS = "model.safetensors"
DEFAULT_TOKEN_STAGE = -2  # a CNN's tokens are the feature map of its last stage but one
_HASH_LENGTH = 16  # hexadecimal digits


def branches(block: nn.Module) -> list[nn.Module]:
    """The attention and the MLP of a transformer block, or nothing for any other module."""
    children = dict(block.named_children())
    attention = [children[name] for name in ("attn", "attention", "self_attn") if name in children]
    return [attention[0], children["mlp"]] if attention and "mlp" in children else []


def resized(preprocess: Preprocess, size: int | None) -> Preprocess:
    """The same framing of the picture at another size."""
    if size is None:
        return preprocess
    resize = preprocess.resize and round(preprocess.resize * size / preprocess.size)
    return replace(preprocess, size=size, resize=resize)


def identity_of(preprocess: Preprocess, weights: Iterable[Tensor]) -> str:
    """`Encoder.identity`, from its parts."""
    digest = hashlib.sha256(repr(preprocess).encode())
    for tensor in weights:
        digest.update(tensor.detach().cpu().contiguous().numpy().data)
    return digest.hexdigest()[:_HASH_LENGTH]


def feature_key_of(identity: str, class_name: str, architecture: dict[str, Any]) -> str:
    """`Encoder.feature_key`, from its parts."""
    text = json.dumps([identity, class_name, architecture], sort_keys=True, default=str)
    return hashlib.sha256(text.encode()).hexdigest()[:_HASH_LENGTH]


class Encoder(nn.Module):
    """Maps pixels (images, 3, size, size) from 0 to 255 to pooled features (images, width).

    A library's subclass overrides `pool`, `stages`, `architecture` and `store` where it has to.

    Attributes:
        name: The name that it was loaded by.
        net: The library's network.
        preprocess: How an image is framed and normalised for it.
        width: The number of features.
        is_vit: Whether it is a plain vision transformer, with one stack of blocks.
        autocast: The type for mixed precision, or None for full precision.
        channels_last: Whether its convolutions run in that memory layout.
        token_stage: For a CNN, the stage whose output is taken as its tokens.
    """

    library: str
    mean: Tensor
    std: Tensor

    def __init__(self, name: str, net: nn.Module, preprocess: Preprocess, width: int | None = None) -> None:
        """Without `width`, a blank image goes through the network to find it."""
        super().__init__()
        self.name = name
        self.licence: str | None = None  # of the pretrained weights, where their publisher states one
        self.net = net
        self.preprocess = preprocess
        self.autocast: torch.dtype | None = None
        self.channels_last = False
        self.plain_attention = False  # see models/cpu_kernels.py
        self.token_stage = DEFAULT_TOKEN_STAGE
        self.register_buffer("mean", 255 * torch.tensor(preprocess.mean).view(3, 1, 1), persistent=False)
        self.register_buffer("std", 255 * torch.tensor(preprocess.std).view(3, 1, 1), persistent=False)
        self._batch_norms = [module for module in net.modules() if isinstance(module, _BatchNorm)]
        self.is_vit = len(self._transformer_stacks()) == 1  # hierarchical transformers have several
        if self.is_vit:
            self._require_whole_patches()
        self.eval()
        with torch.no_grad():
            self.width: int = width or self(self.blank()).shape[1]

    def _require_whole_patches(self) -> None:
        size = self.preprocess.size
        patch = self._patch_embedding().stride[0]
        if size % patch:
            fault = f"{self.name} cuts images into patches of {patch} px, which do not divide {size}."
            nearest = max(1, round(size / patch)) * patch
            raise SettingError(fault, "encoder.image_size", f"Set {{}} to {nearest}.")

    def pool(self, pixels: Tensor) -> Tensor:
        """The pooled features of normalised pixels."""
        return self.net(pixels)

    def stages(self) -> list[nn.Module]:
        """The stages of a network that is no plain ViT, from the input on."""
        return []

    def store(self, folder: Path) -> dict[str, Any]:
        """Write the weights, and give the JSON values that the library's `restore` needs beside them."""
        from safetensors.torch import save_model

        save_model(self.net, str(folder / WEIGHTS))
        return {}

    def identity(self) -> str:
        """A hash of the weights and the preprocessing. Checkpoints store it, so it must never change."""
        return identity_of(self.preprocess, self.net.state_dict().values())

    def architecture(self) -> dict[str, Any]:
        """What shapes the features beside the weights, such as the number of heads or the activation."""
        return {}

    def feature_key(self) -> str:
        """A hash of all that an image's features depend on. Saving and loading keep it."""
        return feature_key_of(self.identity(), type(self.net).__name__, self.architecture())

    def blank(self) -> Tensor:
        """A batch of one black image."""
        return self.mean.new_zeros(1, 3, self.preprocess.size, self.preprocess.size)

    def blocks(self) -> list[nn.Module]:
        """The units of layer decay and of last-blocks tuning: transformer blocks, or a CNN's stages."""
        return list(self._transformer_stacks()[0].children()) if self.is_vit else self.stages()

    def _transformer_stacks(self) -> list[nn.Module]:
        """The containers that hold nothing but transformer blocks."""
        return [
            module
            for module in self.net.modules()
            if isinstance(module, nn.ModuleList | nn.Sequential)
            and len(module)
            and all(map(branches, module))
        ]

    def _patch_embedding(self) -> nn.Conv2d:
        return next(module for module in self.net.modules() if isinstance(module, nn.Conv2d))

    def token_source(self) -> nn.Module:
        """The module whose output is edited: for a ViT, before position embeddings are added."""
        if self.is_vit:
            return self._patch_embedding()
        stages = self.stages()
        if not stages or self._transformer_stacks():
            fault = f"{self.name} is neither a plain ViT nor a CNN in stages."
            raise SettingError(fault, "token_edits", "Set {}=null.")
        if not -len(stages) <= self.token_stage < len(stages):
            raise VlsslError(f"token_edits.stage must be from 0 to {len(stages) - 1} for {self.name}.")
        return stages[self.token_stage]

    @contextmanager
    def tokens_at(self, stage: int) -> Iterator[None]:
        """Take a CNN's tokens from another stage for a while."""
        previous = self.token_stage
        self.token_stage = stage
        try:
            yield
        finally:
            self.token_stage = previous

    @property
    def mixes_images(self) -> bool:
        """Whether an image's features depend on the rest of its batch."""
        return any(norm.training for norm in self._batch_norms)

    def tuned_batch_norms(self) -> list[_BatchNorm]:
        """The BatchNorm layers whose running statistics move in training."""
        return [
            norm
            for norm in self._batch_norms
            if norm.track_running_stats and any(parameter.requires_grad for parameter in norm.parameters())
        ]

    def train(self, mode: bool = True) -> Self:
        """A frozen BatchNorm layer stays in evaluation mode, and so keeps its statistics."""
        super().train(mode)
        for norm in self._batch_norms:
            if not any(parameter.requires_grad for parameter in norm.parameters()):
                norm.eval()
        return self

    @contextmanager
    def statistics_untouched(self) -> Iterator[None]:
        """Let BatchNorm normalise by the batch without learning from it."""
        norms = [norm for norm in self._batch_norms if norm.training and norm.track_running_stats]
        for norm in norms:
            norm.track_running_stats = False
        try:
            yield
        finally:
            for norm in norms:
                norm.track_running_stats = True

    def forward(self, pixels: Tensor, edit: Edit | None = None) -> Tensor:
        """The pooled features. With `edit`, the output of `token_source` passes through it on the way."""
        pixels = (pixels.to(self.mean.dtype) - self.mean) / self.std
        if self.channels_last:  # the convolutions follow their input's layout, so the weights can keep theirs
            pixels = pixels.contiguous(memory_format=torch.channels_last)
        if edit is None:
            return self._pool_in_precision(pixels)

        def edit_output(module: nn.Module, inputs: object, feature_map: Tensor) -> Tensor:
            tokens = feature_map.permute(0, 2, 3, 1).to(pixels.dtype)
            return edit(tokens).permute(0, 3, 1, 2).to(feature_map.dtype)

        with self.token_source().register_forward_hook(edit_output):
            return self._pool_in_precision(pixels)

    def _pool_in_precision(self, pixels: Tensor) -> Tensor:
        """Mixed precision ends with the encoder, so heads, cosines and losses keep full precision."""
        if self.autocast is None:
            with onednn_linear_layers(pixels, self.training):
                return self.pool(pixels)
        attention = plain_attention(pixels) if self.plain_attention else nullcontext()
        with torch.autocast(pixels.device.type, self.autocast), attention:
            return self.pool(pixels).to(pixels.dtype)

    def tokens(self, pixels: Tensor) -> Tensor:
        """The tokens (images, rows, columns, width) that an edit would be given."""
        seen: list[Tensor] = []
        self(pixels, lambda tokens: keep(seen, tokens))
        return seen[0]

    def from_tokens(self, tokens: Tensor) -> Tensor:
        """The rest of the network, on `tokens`."""
        # The part before the tokens runs on blanks. A ViT takes its batch size from them; a CNN needs two.
        blanks = self.blank().expand(len(tokens) if self.is_vit else 2, -1, -1, -1)
        with self.statistics_untouched():
            return self(blanks, lambda _: tokens)


def keep(seen: list[Tensor], tokens: Tensor) -> Tensor:
    """An edit that changes nothing. It appends the tokens to `seen`, for taking a gradient there."""
    seen.append(tokens.requires_grad_(True) if torch.is_grad_enabled() else tokens)
    return tokens
