"""Images and figures as data URIs, so that a page needs no other file."""

import base64
import io
import warnings
from typing import TYPE_CHECKING

from vlssl.data.collection import ImageSet
from vlssl.data.conversion import Conversion
from vlssl.data.previews import jpeg_uri

if TYPE_CHECKING:
    from matplotlib.figure import Figure

THUMBNAIL_SIDE = 192


def thumbnail(images: ImageSet, index: int, conversion: Conversion) -> str:
    return jpeg_uri(images.open(index, THUMBNAIL_SIDE, conversion), THUMBNAIL_SIDE)


def svg_uri(svg: bytes) -> str:
    return f"data:image/svg+xml;base64,{base64.b64encode(svg).decode()}"


def figure_uri(figure: "Figure") -> str:
    """An SVG whose text stays text, so that the browser's fonts draw class names in any script."""
    import matplotlib

    file = io.BytesIO()
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "vlssl"}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        figure.savefig(file, format="svg", metadata={"Date": None})
    return svg_uri(file.getvalue())
