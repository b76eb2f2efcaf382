"""The names under which `features/cached_views.py` imports from `view_makers`."""

from vlssl.data.view_makers import PixelViewMaker as PixelViewer
from vlssl.data.view_makers import View

__all__ = ["PixelViewer", "View"]
