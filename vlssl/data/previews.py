"""Thumbnails that are embedded in a report or in a labelling task."""

import base64
import io

from PIL import Image

_JPEG_QUALITY = 80


def jpeg_uri(image: Image.Image, side: int) -> str:
    """A data URI of the image, shrunk to fit a square of `side` pixels."""
    thumbnail = image.copy()
    thumbnail.thumbnail((side, side))
    file = io.BytesIO()
    thumbnail.save(file, "JPEG", quality=_JPEG_QUALITY)
    return f"data:image/jpeg;base64,{base64.b64encode(file.getvalue()).decode()}"
