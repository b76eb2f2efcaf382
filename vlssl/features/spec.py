"""What to compute from an image, and the arrays that result.

A new kind of feature is a new field of `FeatureSpec` that enters its `cache_name` and its `function`.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from torch import Tensor

from vlssl.data.views import PatchPreprocess, decode_side
from vlssl.features.patch_table import PatchTable
from vlssl.models import patch_codes
from vlssl.models.fast import Approximated
from vlssl.models.frozen import AnyEncoder, FrozenEncoder

Blocks = list[tuple[str, int]]  # the kind and the width of each block of columns in one spec's features


@dataclass(frozen=True)
class FeatureSpec:
    """One encoder's features, and everything else on which their values depend.

    Attributes:
        encoder: Gives one vector for each image.
        decode_side: A large image is first reduced towards this short side, while it is decoded.
        arithmetic: "int8", "bfloat16" or "float16", or None for the encoder's usual precision.
    """

    encoder: AnyEncoder
    decode_side: int
    arithmetic: str | None = None

    @cached_property
    def cache_name(self) -> str:
        """Differs whenever the features could, so approximate ones never stand in for exact ones."""
        parts = [self.encoder.feature_key(), self.arithmetic]
        if not isinstance(self.encoder, FrozenEncoder) and self.encoder.autocast:
            parts.append(str(self.encoder.autocast))
        if self.decode_side != decode_side(self.encoder.preprocess):
            parts.append(f"{self.decode_side}px")
        return "-".join(part for part in parts if part)

    @cached_property
    def function(self) -> Callable[[Tensor], Tensor]:
        """From pixels (images, 3, size, size) to features (images, width). Asking loads the weights."""
        if isinstance(self.encoder, FrozenEncoder):
            return self.encoder.runner(self.arithmetic)
        return Approximated(self.encoder, self.arithmetic) if self.arithmetic else self.encoder

    @property
    def patch_channels(self) -> int:
        """The width of a patch's token, or 0 if the features describe the whole image."""
        preprocess = self.encoder.preprocess
        if not isinstance(preprocess, PatchPreprocess):
            return 0
        layout = preprocess.layout
        return patch_codes.channel_count(self.encoder.width, layout.tiles * layout.slots)

    @property
    def dtype(self) -> type[np.generic]:
        return np.uint8 if self.patch_channels else np.float32

    @property
    def blocks(self) -> Blocks:
        """The solvers normalise and weigh each block separately."""
        width = self.encoder.width
        if self.encoder.library == "compact":
            return [("pooled", width // 4), ("centre", width // 4), ("peaks", width // 2)]
        if self.encoder.library == "details":
            return [("centre", width // 4), ("peaks", width // 2), ("close-up", width // 4)]
        return [("pooled", width)]


@dataclass(frozen=True)
class ImageFeatures:
    """The raw features of some images.

    Attributes:
        arrays: (images, width), for each spec that describes the whole image.
        layout: The blocks of each array's columns.
        patches: From the encoder of patches, which is a model's last if it has one.
    """

    arrays: list[np.ndarray]
    layout: list[Blocks]
    patches: PatchTable | None = None

    @property
    def inputs(self) -> list[np.ndarray | PatchTable]:
        """Every encoder's features, as a model's head takes them."""
        return [*self.arrays] if self.patches is None else [*self.arrays, self.patches]

    def __len__(self) -> int:
        return len(self.inputs[0])

    def subset(self, rows: np.ndarray | slice) -> "ImageFeatures":
        """The images at these indices, under this mask or in this slice."""
        if isinstance(rows, np.ndarray) and rows.dtype == bool and rows.all():
            return self  # the usual case, and the arrays may be large
        patches = None if self.patches is None else self.patches.subset(rows)
        return ImageFeatures([array[rows] for array in self.arrays], self.layout, patches)

    def split(self, sizes: Sequence[int]) -> list["ImageFeatures"]:
        """Consecutive runs of images."""
        ends = np.cumsum(sizes).tolist()
        return [self.subset(slice(end - size, end)) for size, end in zip(sizes, ends, strict=True)]

    def followed_by(self, other: "ImageFeatures") -> "ImageFeatures":
        """These images, and then those of `other`."""
        pairs = zip(self.arrays, other.arrays, strict=True)
        patches = None
        if self.patches is not None and other.patches is not None:
            patches = self.patches.followed_by(other.patches)
        return ImageFeatures([np.concatenate(pair) for pair in pairs], self.layout, patches)
