"""How quickly the labelling page answers, in Chromium on the server's own machine.

    python benchmarks/label_speed.py prepare WORK cached details embedding grid
    python benchmarks/label_speed.py measure WORK cached details embedding grid

The images are a few generated JPEGs, copied with a number at the end of each file. Their features are noisy
clusters, put straight into the cache under the real encoders' identities. Each class starts with four labels.
"""

import argparse
import io
import os
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
from fit_common import fill_with_clusters, noting_other_work, record
from label_common import labelling
from PIL import Image


class Setting(NamedTuple):
    images: int
    classes: int
    width: int
    details: bool = False
    uncached: int = 0  # images that the real encoders work on meanwhile


SETTINGS = {
    "cached": Setting(10_000, 100, 1024),
    "details": Setting(10_000, 10, 1024, details=True),
    "embedding": Setting(10_000, 10, 1024, uncached=1000),
    "grid": Setting(100_000, 2, 160),  # two classes, so that one grid holds half of all images
}
LABELS, PRESSES, SECONDS_A_PRESS = 4, 60, 1.0
SCROLLS = {"reading": 1000, "flinging": 20_000}  # pixels a second

# A press is answered once the frame that holds the next image has been painted. Its label has reached the
# guesses once the page has fetched its queue from a model that learnt from it.
WATCH = """async () => {
    const store = await import("/static/label/store.js"), before = store.state.labelled;
    const shown = () => document.querySelector(".view img");
    const painted = () => new Promise((go) => requestAnimationFrame(() => setTimeout(go)));
    window.presses = [];
    addEventListener("keydown", async ({ timeStamp }) => {
        const press = { at: timeStamp }, old = shown();
        presses.push(press);
        do await painted(); while (shown() === old || !shown()?.complete);
        await shown().decode();
        press.image = performance.now() - press.at;
    }, true);
    store.onState(() => {
        const learnt = presses.slice(0, store.state.learnt_from - before);
        for (const press of learnt) press.learnt ??= performance.now() - 1;
    });
    new PerformanceObserver((list) => {
        for (const { name, startTime, responseEnd } of list.getEntries())
            for (const press of name.includes("/api/next") ? presses : [])
                if (startTime >= press.learnt - 20) press.guesses ??= responseEnd - press.at;
    }).observe({ type: "resource" });
}"""
SCROLL = """async (speed) => {
    const grid = document.querySelector(".grid"), gaps = [], frame = () => new Promise(requestAnimationFrame);
    for (let last = await frame(), end = last + 5000; last < end; ) {
        const now = await frame();
        grid.scrollTop += (speed * (now - last)) / 1000;
        gaps.push(now - last);
        last = now;
    }
    return gaps;
}"""
FILLED = """() => {
    const tiles = [...document.querySelectorAll(".tile")];
    return tiles.length && tiles.every((tile) => tile.querySelector("img")?.naturalWidth);
}"""


def jpeg(width, rng):
    """Blotches under a grain, which takes about as many bytes as a photo."""
    blotches = Image.fromarray(rng.integers(256, size=(6, 8, 3), dtype=np.uint8))
    pixels = np.asarray(blotches.resize((width, width * 3 // 4), Image.Resampling.BICUBIC))
    grainy = (pixels + rng.normal(0, 6, (*pixels.shape[:2], 1))).clip(0, 255).astype(np.uint8)
    Image.fromarray(grainy).save(file := io.BytesIO(), "jpeg")
    return file.getvalue()


def prepare(work, name):
    from vlssl.readers.class_lists import read_classes
    from vlssl.readers.reading import read_data
    from vlssl.runtime.defaults import PROBE_DETAILS

    setting, rng, files = SETTINGS[name], np.random.default_rng(0), []
    classes = sorted(read_classes("cifar100")[0])[: setting.classes]
    originals = [jpeg(setting.width, rng) for _ in range(16)]
    for number in range(setting.images):
        own = classes[number % len(classes)]
        folder = work / "photos" / (own if number < len(classes) * LABELS else "unlabelled")
        folder.mkdir(parents=True, exist_ok=True)
        files.append(folder / f"{own}-{number}.jpg")
        files[-1].write_bytes(originals[number % len(originals)] + str(number).encode())
    read_data(work / "photos")  # as after any earlier start, the files are known to be sound
    fill_with_clusters(
        files[: setting.images - setting.uncached], classes, rng, [PROBE_DETAILS] * setting.details
    )


def spread(values, digits=0):
    figures = np.percentile(values, [50, 95, 100]).round(digits).tolist()
    return dict(zip(("median", "p95", "worst"), figures, strict=True))


def press_keys(page):
    page.evaluate(WATCH)
    start = time.monotonic()
    for number in range(PRESSES):
        page.wait_for_timeout(1000 * max(0, start + SECONDS_A_PRESS * number - time.monotonic()))
        page.wait_for_function("() => presses.every((press) => press.image)")
        page.keyboard.press("Enter")
    page.wait_for_function("() => presses.every((press) => press.guesses)", polling=200)
    presses = page.evaluate("presses")
    return {
        "presses": len(presses),
        "next_image_ms": spread([press["image"] for press in presses]),
        "new_guesses_seconds": spread([press["guesses"] / 1000 for press in presses], 1),
    }


def scroll(page):
    def until_filled(act):
        start = time.perf_counter()
        act()
        page.wait_for_function(FILLED)
        return round(time.perf_counter() - start, 2)

    result = {"open_seconds": until_filled(lambda: page.keyboard.press("b"))}
    result["images_in_grid"] = int(page.locator(".tile").first.get_attribute("aria-setsize"))
    for name, speed in SCROLLS.items():
        gaps = np.array(page.evaluate(SCROLL, speed))
        result[name] = {"frames_a_second": round(1000 / gaps.mean(), 1), "frame_ms": spread(gaps)}
    return result | {"jump_to_end_seconds": until_filled(lambda: page.keyboard.press("End"))}


def measure(work, name):
    setting, start = SETTINGS[name], time.perf_counter()
    with labelling(work / "photos", work / "project", *["--details"] * setting.details) as page:
        page.locator(".view img").wait_for()
        result = {"page_seconds": round(time.perf_counter() - start, 1)}
        page.locator(".choice.guess").wait_for()
        result["first_guesses_seconds"] = round(time.perf_counter() - start, 1)
        if setting.uncached:
            page.get_by_text(" left").wait_for()  # the encoders have loaded, and are at work
        with noting_other_work(result):
            result |= scroll(page) if name == "grid" else press_keys(page)
        state = page.request.get("/api/state").json()
        assert bool(state["embedding"]) == bool(setting.uncached) and not state["fault"]
    record("label_speed", name, setting._asdict() | result, prefix="")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (prepare, measure)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("work", type=Path)
    parser.add_argument("settings", choices=SETTINGS, nargs="+")
    given = parser.parse_args()
    for name in given.settings:
        os.environ["VLSSL_CACHE"] = str(given.work / name / "cache")
        parts[given.part](given.work / name, name)
