"""`vlssl label` in a process of its own, and its page in Chromium."""

import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from playwright.sync_api import Page, sync_playwright

from benchmarks.commands import vlssl_server

TIMEOUT_MS = 600_000
POLL_SECONDS = 0.5
# The page's own function sends the token.
FETCH_STATE = """async () => (await import("/static/label/api.js")).get("state")"""


@contextmanager
def labelling_page(images: Path, project: Path, *options: str) -> Iterator[Page]:
    """Start a project, and open its page."""
    with (
        vlssl_server("label", images, "-o", project, "--no-browser", *options) as (_, address),
        sync_playwright() as playwright,
    ):
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=["--disable-gpu"])
        page = browser.new_page(viewport={"width": 1440, "height": 900})
        page.set_default_timeout(TIMEOUT_MS)
        page.goto(address)
        yield page


def server_state(page: Page) -> dict[str, Any]:
    state = page.evaluate(FETCH_STATE)
    if state["fault"]:
        raise RuntimeError(f"The labelling server failed: {state['fault']}")
    return state


def wait_for_model(page: Page) -> None:
    """Return once the guesses and the estimate have caught up with every answer."""
    page.get_by_text("✓ Saved").wait_for()
    while True:
        state = server_state(page)
        if not (state["embedding"] or state["refitting"] or state["validating"]):
            return
        time.sleep(POLL_SECONDS)
