"""How decoded pixels become 8-bit RGB. A model stores its `Conversion`, and reads every image by it.

An export's classify.py holds a copy of this module, so it imports only NumPy, Pillow and `deep_pixels`.
"""

import hashlib
import json
import math
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
from PIL import Image

from vlssl.data.deep_pixels import DeepPixels, Range, find_missing, to_8_bits

_OPAQUE = 255
_GROUNDS = (255, 0, 128)  # the greys that may show through transparent pixels, in order of preference
_VISIBLE_DIFFERENCE = 32  # levels, in some channel, by which a colour must differ from its ground
_MOST_HIDDEN = 0.1  # the share of an outline that may vanish before the next ground is tried
_KEY_LENGTH = 16  # hexadecimal digits


@dataclass(frozen=True)
class Conversion:
    """The choices that turn deep or transparent pixels into 8-bit RGB. Other images depend on none of them.

    Models and runs store these fields. So what a field does never changes: new behaviour is a new field, and
    a migration gives stored models its old value.

    Attributes:
        integer_scale: The values of deep integer samples that become black and white, as found for a data
            set by `readers.scale`. With None, each image is stretched alone.
        float_scale: The same for floats, which differs only if a data set holds the two in different units.
        contrasting_ground: Whether shapes that would vanish on white are laid over black or grey instead.
        keeps_dicom_window: Whether a DICOM file's window and padding stand, and are not stretched.
    """

    integer_scale: Range | None = None
    float_scale: Range | None = None
    contrasting_ground: bool = True
    keeps_dicom_window: bool = True

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Conversion":
        scales: dict[str, Any] = {key: _read_scale(stored[key]) for key in ("integer_scale", "float_scale")}
        return cls(**stored | scales)

    def as_json(self) -> dict[str, Any]:
        return json.loads(json.dumps(asdict(self)))

    @property
    def key(self) -> str:
        """A short hash, for the names of caches."""
        return hashlib.sha256(json.dumps(asdict(self)).encode()).hexdigest()[:_KEY_LENGTH]

    def misfit(self, pixels: Image.Image | DeepPixels) -> str | None:
        """Why a model cannot classify these pixels, if most lie farther from its scale than that is wide."""
        if not isinstance(pixels, DeepPixels) or pixels.levels is not None:
            return None
        scale = self.float_scale if pixels.is_float else self.integer_scale
        value = pixels.typical_value() if scale else None
        if scale is None or value is None:
            return None
        low, high = scale
        if low - (high - low) <= value <= high + (high - low):
            return None
        return (
            f"values around {value:g}, far outside the model's scale of {low:g} to {high:g}; "
            "convert it to the units of the training images"
        )

    def apply(self, pixels: Image.Image | DeepPixels) -> Image.Image:
        """A new RGB image."""
        if isinstance(pixels, DeepPixels):
            if pixels.is_scan and not self.keeps_dicom_window:
                levels = (0, 255) if pixels.samples.dtype == np.uint8 else None
                pixels = replace(pixels, levels=levels, missing=find_missing(pixels.samples))
            pixels = to_8_bits(pixels, self.float_scale if pixels.is_float else self.integer_scale)
        if not pixels.has_transparency_data:
            return pixels.convert("RGB")
        image = pixels.convert("RGBA")
        grey = _contrasting_grey(image) if self.contrasting_ground else _GROUNDS[0]
        ground = Image.new("RGBA", image.size, (grey, grey, grey, _OPAQUE))
        return Image.alpha_composite(ground, image).convert("RGB")


# For a data set that has no deep images, and for an image that is looked at apart from any data set.
WITHOUT_SCALE = Conversion()


def depends_on_conversion(pixels: Image.Image | DeepPixels) -> bool:
    """False for an opaque image of up to 8 bits, which every `Conversion` turns into the same RGB."""
    if isinstance(pixels, DeepPixels):
        return True
    return pixels.has_transparency_data and not _is_opaque(pixels.convert("RGBA"))


def _is_opaque(image: Image.Image) -> bool:
    return image.getchannel("A").getextrema() == (_OPAQUE, _OPAQUE)


def _read_scale(stored: list[float] | None) -> Range | None:
    if stored is None:
        return None
    low, high = map(float, stored)
    if not 0 < high - low < math.inf:
        raise ValueError(f"{stored} is no scale for deep images")
    return low, high


def _contrasting_grey(image: Image.Image) -> int:
    """The first of `_GROUNDS` on which the outline of an RGBA image shows, or else the one that hides least.

    Only the outline counts, because a white patch inside a cut-out photo is visible on any ground.
    """
    if _is_opaque(image):
        return _GROUNDS[0]
    pixels = np.asarray(image)
    alpha = pixels[..., 3]
    solid = np.pad(alpha == _OPAQUE, 1, constant_values=True)
    is_inside = solid[1:-1, 1:-1] & solid[:-2, 1:-1] & solid[2:, 1:-1] & solid[1:-1, :-2] & solid[1:-1, 2:]
    outline = pixels[(alpha > 0) & ~is_inside].astype(np.int16)
    colours, opacities = outline[:, :3], outline[:, 3]
    hidden = {}
    for grey in _GROUNDS:
        is_hidden = np.abs(colours - grey).max(axis=1) < _VISIBLE_DIFFERENCE
        hidden[grey] = opacities[is_hidden].sum()
        if hidden[grey] <= _MOST_HIDDEN * opacities.sum():
            return grey
    return min(_GROUNDS, key=hidden.__getitem__)
