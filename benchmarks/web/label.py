"""How quickly the labelling page answers a key, in Chromium on the server's own machine.

    python -m benchmarks.web.label --images 10000 --classes 10

The images are generated JPEG files, and their features are noisy clusters that are already in the cache.
Each class starts with four labels. A guess is confirmed once a second.
"""

import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from playwright.sync_api import Page

from benchmarks.commands import use_cache
from benchmarks.fit.inputs import write_generated_folder
from benchmarks.recording import Recorder, benchmark_parser
from benchmarks.web.browser import labelling_page, server_state

SECONDS_PER_PRESS = 1.0
PERCENTILES = {"median": 50, "95th percentile": 95, "worst": 100}

# Fills `window.presses`. A press gets `image` once the frame that holds the next image has been painted, and
# `guesses` once the page has fetched its queue from a model that learnt from it. Both are in milliseconds.
WATCH_PRESSES = """async () => {
    const store = await import("/static/label/store.js");
    const labelsBefore = store.state.labelled;
    const shown = () => document.querySelector(".view img");
    const painted = () => new Promise((resolve) => requestAnimationFrame(() => setTimeout(resolve)));
    window.presses = [];
    addEventListener("keydown", async ({ timeStamp }) => {
        const press = { at: timeStamp };
        const previous = shown();
        presses.push(press);
        do await painted(); while (shown() === previous || !shown()?.complete);
        await shown().decode();
        press.image = performance.now() - press.at;
    }, true);
    store.onState(() => {
        const learnt = presses.slice(0, store.state.learnt_from - labelsBefore);
        for (const press of learnt) press.learnt ??= performance.now() - 1;
    });
    new PerformanceObserver((list) => {
        for (const { name, startTime, responseEnd } of list.getEntries())
            for (const press of name.includes("/api/next") ? presses : [])
                if (startTime >= press.learnt - 20) press.guesses ??= responseEnd - press.at;
    }).observe({ type: "resource" });
}"""


def press_keys(page: Page, count: int) -> dict[str, float]:
    page.evaluate(WATCH_PRESSES)
    start = time.monotonic()
    for number in range(count):
        page.wait_for_timeout(1000 * max(0, start + SECONDS_PER_PRESS * number - time.monotonic()))
        page.wait_for_function("() => presses.every((press) => press.image)")
        page.keyboard.press("Enter")
    page.wait_for_function("() => presses.every((press) => press.guesses)", polling=200)
    presses = page.evaluate("presses")
    figures = {}
    for key, title in (("image", "ms to the next image"), ("guesses", "ms to new guesses")):
        for name, percentile in PERCENTILES.items():
            figures[f"{title}, {name}"] = np.percentile([press[key] for press in presses], percentile)
    return figures


def main() -> None:
    parser = benchmark_parser("web.label", __doc__)
    parser.add_argument("--images", type=int, default=10_000)
    parser.add_argument("--classes", type=int, default=10, help="up to 100")
    parser.add_argument("--width", type=int, default=1024, help="of the images, in pixels")
    parser.add_argument("--presses", type=int, default=60)
    options = parser.parse_args()
    recorder = Recorder(options)
    with TemporaryDirectory() as scratch:
        use_cache(Path(scratch, "cache"))
        photos = Path(scratch, "photos")
        write_generated_folder(photos, options.images, options.classes, options.width)
        recorder.start_timing()
        start = time.perf_counter()
        with labelling_page(photos, Path(scratch, "project")) as page:
            page.locator(".view img").wait_for()
            figures = {"seconds to the first image": time.perf_counter() - start}
            page.locator(".answers .guess").wait_for()
            figures["seconds to the first guess"] = time.perf_counter() - start
            figures |= press_keys(page, options.presses)
            server_state(page)  # which fails if the server did
            entry = f"{options.images} images, {options.classes} classes"
            recorder.record(entry, [figures], seeds=[0], width=options.width, presses=options.presses)


if __name__ == "__main__":
    main()
