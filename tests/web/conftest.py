import shutil
import socket
import threading
from contextlib import ExitStack, contextmanager
from urllib.parse import urlsplit

import pytest
import uvicorn
from colours import loose_photos
from served import RED
from tiny import COLOURS

import vlssl
from vlssl.web.access import Access
from vlssl.web.label.app import labelling_app
from vlssl.web.label.opening import open_session

# Each key or tap is stamped `pressInterval` milliseconds after the last, so no test depends on elapsed time.
_PRESS_CLOCK = """
window.pressInterval = 1000;
let pressTime = 1e9;
for (const type of ["keydown", "click"]) {
    addEventListener(type, (event) => {
        pressTime += window.pressInterval;
        Object.defineProperty(event, "timeStamp", { value: pressTime });
    }, true);
}
"""
# On a loaded machine, a slow reply must not pass for a hung server. A test that pauses one ends the patience.
_PATIENCE = """
window.isPatient = true;
const setRealTimeout = setTimeout;
const OVERDUE_MS = 4000; // as in api.js
window.setTimeout = (action, ms) => setRealTimeout(action, isPatient && ms === OVERDUE_MS ? 60000 : ms);
"""


@contextmanager
def _serving(app, port=0):
    with socket.create_server(("127.0.0.1", port)) as listener:
        server = uvicorn.Server(uvicorn.Config(app, log_level="error", timeout_graceful_shutdown=0.1))
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            server.should_exit = True
            thread.join()


@pytest.fixture(scope="session")
def serving():
    """`with serving(app) as address:` runs an app on loopback, in a thread of this process."""
    return _serving


@pytest.fixture(scope="session")
def served_folder(tmp_path_factory, colour_photos, vit):
    """A model of three colours, one of which has markup in its name."""
    folder = tmp_path_factory.mktemp("served")
    images = {RED if name == "red" else name: colour_photos / "train" / name for name in COLOURS}
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("VLSSL_CACHE", str(folder / "cache"))
        vlssl.fit(images, encoders=[vit]).save(folder / "colours")
    return folder / "colours"


@pytest.fixture(scope="module")  # Playwright keeps an event loop running, which other tests must not meet
def browser():
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("needs Chromium on PATH: apt-get install chromium")
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=60_000)  # only a failing test waits for it
    flags = ["--disable-gpu", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=flags)


@pytest.fixture
def tab(browser, request):
    """`tab(address)` opens a page. A script's error, or a request to another host, fails the test.

    With the indirect parameter "touch", it is a phone's or a tablet's.
    """
    is_touch = getattr(request, "param", None) == "touch"
    context, faults = browser.new_context(reduced_motion="reduce", has_touch=is_touch, is_mobile=is_touch), []
    context.add_init_script(_PRESS_CLOCK + _PATIENCE)
    context.set_default_timeout(60_000)

    def watch(request):
        if urlsplit(request.url).hostname not in ("127.0.0.1", None):
            faults.append(request.url)

    context.on("request", watch)
    context.on("weberror", lambda error: faults.append(error.error.stack))
    context.on("console", lambda line: "Content Security Policy" in line.text and faults.append(line.text))

    def open_tab(address, width=1280, height=800):
        page = context.new_page()
        page.set_viewport_size({"width": width, "height": height})
        page.goto(address)
        return page

    yield open_tab
    context.close()
    assert not faults


@pytest.fixture
def labelling(tmp_path, vit, serving):
    """Gives a session on 36 loose images, and the address of its page."""
    photos = loose_photos(tmp_path / "loose", 12)
    token = "t" * 16
    with ExitStack() as stack:

        def start(**options):
            session = open_session(str(photos), tmp_path / "run", "cpu", **{"encoders": [vit]} | options)
            stack.callback(session.close)
            session.start()
            address = stack.enter_context(serving(labelling_app(session, Access(token))))
            return session, f"{address}/?token={token}"

        yield start
