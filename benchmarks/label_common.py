"""`vlssl label` in a process of its own, and its page in Chromium."""

import re
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager

from playwright.sync_api import sync_playwright


@contextmanager
def labelling(images, project, *options):
    """The page of a new project. Whatever lies at `project` is deleted."""
    shutil.rmtree(project, ignore_errors=True)
    command = [sys.executable, "-m", "vlssl", "label", images, "-o", project, "--port", "0", "--no-browser"]
    with subprocess.Popen([*command, *options], stdout=subprocess.PIPE, text=True) as server:
        try:
            address = next(m[0] for line in server.stdout if (m := re.search(r"http://\S+", line)))
            with sync_playwright() as playwright:
                browser = playwright.chromium.launch(
                    executable_path=shutil.which("chromium"), args=["--disable-gpu"]
                )
                page = browser.new_page(base_url=address, viewport={"width": 1440, "height": 900})
                page.set_default_timeout(600_000)
                page.goto("/")
                yield page
        finally:
            server.kill()


def settled(page):
    """The server's state, once the model has caught up with every answer."""
    page.get_by_text("✓ Saved").wait_for()
    while True:
        state = page.request.get("/api/state").json()
        assert not state["fault"], state["fault"]
        if not (state["embedding"] or state["refitting"] or state["judging"]):
            return state
        time.sleep(0.5)
