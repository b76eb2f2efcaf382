"""Telling a near copy, which is one picture saved again, from a distinct picture that looks like it.

A perceptual hash finds the candidates among many images, and `same_picture` compares a candidate's pixels.
Together they catch another format, size, quality or metadata. They do not catch a crop of more than a pixel
or two, a mirror image, a turn, a change of brightness or colour, or the next frame of a burst.

Models store these hashes, so a change to what `perceptual_hash` returns needs a new `HASH_VERSION`.
benchmarks/data/overlap.py measures the thresholds.
"""

import hashlib
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

import numpy as np
from PIL import Image

HASH_VERSION = 1
DECODE_SIDE = 128  # the `min_side` at which to open an image. Less would shift the edges of a large JPEG.

_BITS = 256
_PATTERN_BYTES = _BITS // 8
_TONE_BYTES = 4  # the mean of each channel of YCbCr, and the standard deviation of the brightness
HASH_BYTES = _PATTERN_BYTES + _TONE_BYTES
NO_HASH = bytes(HASH_BYTES)  # of a blank or unreadable image, which is a near copy of nothing

_THUMBNAIL_SIDE = 32
_BRIGHTNESS_FREQUENCIES = 16  # along each axis
_COLOUR_FREQUENCIES = 6  # fewer, because lossy formats keep less of the colour
_COLOUR_WEIGHT = 0.4
_NOISE_FLOOR = 0.3  # a coefficient under this share of their root mean square counts for less than its sign
_BLANK_DEVIATION = 0.5  # levels out of 255: a thumbnail whose channels vary less is blank
# Ringing is clipped at black and white, which moves the tone by a level for this much standard deviation.
_DEVIATION_PER_LEVEL = 32

_CROWD_RANK = 8  # an image's usual distance is that to the reference after this many nearer ones
_CROWD_SHARE = 0.25  # or after this share of all references, if that is fewer

_MAX_GRID_SIDE = 48  # pixels are compared on a grid of at most this many cells a side
_MIN_GRID_SIDE = 4
_PIXELS_PER_CELL = 3  # of the smaller image, along a side, so that the noise of compression averages out
_LEVEL_TOLERANCE = 3  # levels by which a cell may differ,
_CONTRAST_TOLERANCE = 14  # plus this many times the square of the share of all levels that the picture spans
_COLOUR_TOLERANCE_FACTOR = 2


class Limits(NamedTuple):
    """How close two hashes must be, in differing bits. Unrelated pictures differ in about 128.

    Where all images look alike, as under a fixed camera, all hashes are close. So a copy must also stand out:
    its distance plus `margin` must be within `ratio` times the distance that is usual for the image.
    The tones may differ by `tone` levels, or by more in a picture of high contrast.
    """

    distance: int
    ratio: float
    margin: int
    tone: int


BEFORE_PIXELS = Limits(distance=56, ratio=0.7, margin=8, tone=3)  # `same_picture` will judge these
WITHOUT_PIXELS = Limits(distance=16, ratio=0.35, margin=3, tone=1)  # where the hashes have the last word


def perceptual_hash(image: Image.Image) -> bytes:
    """`HASH_BYTES` bytes that change little when an RGB image is encoded again or resized.

    The low frequencies of a thumbnail's cosine transform are weighted by their frequency and compressed
    towards their signs, so that a layout that all images share does not drown out the rest. Each bit is the
    sign of a random projection of those, so the share of differing bits estimates the angle between two
    pictures (Charikar, 2002, "Similarity estimation techniques from rounding algorithms").
    """
    channels = _ycbcr(image, _THUMBNAIL_SIDE)
    deviations = channels.std(axis=(1, 2))
    if deviations.max() < _BLANK_DEVIATION:
        return NO_HASH
    basis, frequencies, projection = _transforms()
    spectra = (basis @ channels @ basis.T) * frequencies
    colour = _COLOUR_WEIGHT * spectra[1:, :_COLOUR_FREQUENCIES, :_COLOUR_FREQUENCIES]
    coefficients = np.concatenate([spectra[0].ravel(), colour.ravel()])
    squares = coefficients**2
    if not squares.any():  # all of the detail is finer than these frequencies
        return NO_HASH
    soft_signs = coefficients / np.sqrt(squares + _NOISE_FLOOR**2 * squares.mean())
    pattern = np.packbits(projection @ soft_signs > 0)
    tone = np.rint([*channels.mean(axis=(1, 2)), deviations[0]]).astype(np.uint8)
    return pattern.tobytes() + tone.tobytes()


@cache
def _transforms() -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The cosine basis (frequencies, side), each coefficient's frequency, and the projection (bits, size)."""
    steps = np.arange(_BRIGHTNESS_FREQUENCIES)
    basis = np.cos(np.pi * np.outer(steps, np.arange(_THUMBNAIL_SIDE) + 0.5) / _THUMBNAIL_SIDE)
    basis[0] /= np.sqrt(2)
    frequencies = np.hypot(steps[:, None], steps)
    size = _BRIGHTNESS_FREQUENCIES**2 + 2 * _COLOUR_FREQUENCIES**2
    # NumPy's generators may change between its releases, and SHAKE will not.
    noise = hashlib.shake_128(b"vlssl perceptual hash").digest(_PATTERN_BYTES * size)
    projection = 2.0 * np.unpackbits(np.frombuffer(noise, np.uint8)).reshape(_BITS, size) - 1
    return basis.astype(np.float32), frequencies.astype(np.float32), projection.astype(np.float32)


def _ycbcr(image: Image.Image, side: int) -> np.ndarray:
    """A square thumbnail (3, side, side) of the whole image: its brightness, and two channels of colour."""
    thumbnail = image.resize((side, side), Image.Resampling.BILINEAR).convert("YCbCr")
    return np.ascontiguousarray(np.asarray(thumbnail).transpose(2, 0, 1), np.float32)


def close_pairs(
    queries: np.ndarray, references: np.ndarray, limits: Limits, same_as: np.ndarray
) -> Iterator[tuple[int, int]]:
    """The indices of each query and reference whose hashes are within `limits`.

    Args:
        queries: (queries, HASH_BYTES), as uint8.
        references: (references, HASH_BYTES), with one row for each distinct file.
        limits: How close they must be.
        same_as: (queries,), the reference that is the very same file, which is passed over, or -1.
    """
    usable = np.flatnonzero(references.any(axis=1))
    words = np.ascontiguousarray(references[usable, :_PATTERN_BYTES]).view(np.uint64).T.copy()
    tones = references[usable, _PATTERN_BYTES:].astype(np.int16)
    rank = int(np.clip(_CROWD_SHARE * len(usable), 1, _CROWD_RANK))

    for query in np.flatnonzero(queries.any(axis=1)).tolist():
        distances = np.zeros(len(usable), np.uint16)
        for word, column in zip(queries[query, :_PATTERN_BYTES].view(np.uint64), words, strict=True):
            distances += np.bitwise_count(column ^ word)
        if same_as[query] >= 0:
            distances[usable == same_as[query]] = _BITS // 2
        close = np.flatnonzero(distances <= limits.distance)
        if not len(close):
            continue
        usual = np.partition(distances, rank)[rank] if rank < len(usable) else _BITS // 2
        close = close[distances[close] + limits.margin <= limits.ratio * usual]
        tone = queries[query, _PATTERN_BYTES:]
        tones_agree = (
            np.abs(tones[close] - tone).max(axis=1) <= limits.tone + tone[-1] // _DEVIATION_PER_LEVEL
        )
        for reference in usable[close[tones_agree]].tolist():
            yield query, reference


def same_picture(first: Image.Image, second: Image.Image) -> bool:
    """Whether two RGB images agree everywhere, up to the noise of compression and resampling.

    The largest difference decides, and not the mean, because one small flaw can be what sets a class apart.
    """
    side = int(np.clip(min(*first.size, *second.size) // _PIXELS_PER_CELL, _MIN_GRID_SIDE, _MAX_GRID_SIDE))
    grid = _ycbcr(first, side)
    differences = np.abs(grid - _ycbcr(second, side)).max(axis=(1, 2))
    tolerance = _LEVEL_TOLERANCE + _CONTRAST_TOLERANCE * (np.ptp(grid[0]) / 255) ** 2
    return bool(differences[0] <= tolerance and differences[1:].max() <= _COLOUR_TOLERANCE_FACTOR * tolerance)
