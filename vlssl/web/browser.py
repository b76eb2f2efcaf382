"""Opens a page in the user's browser without showing its token to other users of the machine."""

import html
import threading
import webbrowser
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from vlssl.storage.atomic import PARTIAL
from vlssl.storage.permissions import make_private

_SECONDS_TO_START = 120  # by when the slowest browser has read the file
_REDIRECT_PAGE = """<!doctype html>
<meta charset="utf-8">
<meta http-equiv="refresh" content="0;url={url}">
<title>vlssl</title>
<p>If nothing happens, <a href="{url}">open vlssl</a>.</p>
"""


@contextmanager
def opening_in_browser(url: str, folder: Path) -> Iterator[None]:
    """Open `url` in the background, through a private file that redirects to it, as Jupyter does.

    Every user can read a browser's command line, so that holds only the file's path.

    Args:
        url: The address, with its token.
        folder: Where the file lies for a short while. A folder of the user's serves best, since browsers
            that are installed as snaps can read neither /tmp nor ~/.cache.
    """
    temporary = TemporaryDirectory(prefix=".", suffix=PARTIAL, dir=folder, ignore_cleanup_errors=True)
    with temporary as private_folder:
        page = Path(private_folder).absolute() / "open.html"
        page.write_text(_REDIRECT_PAGE.format(url=html.escape(url)), encoding="utf-8")
        make_private(page)
        threading.Thread(target=webbrowser.open, args=(page.as_uri(),), daemon=True).start()
        # The block may last for hours, and end by a signal that runs no clean-up.
        early_cleanup = threading.Timer(_SECONDS_TO_START, temporary.cleanup)
        early_cleanup.start()
        try:
            yield
        finally:
            early_cleanup.cancel()
