"""A small copy of an image as text, for a page or a labelling task."""

import base64
import io

from PIL import Image


def jpeg_uri(image: Image.Image, side: int) -> str:
    """A data URI of the image, shrunk to fit a square of `side` pixels."""
    small, file = image.copy(), io.BytesIO()
    small.thumbnail((side, side))
    small.save(file, "JPEG", quality=80)
    return f"data:image/jpeg;base64,{base64.b64encode(file.getvalue()).decode()}"
