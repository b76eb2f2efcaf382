"""The README's picture of `vlssl label`, on fruit that this script draws.

    python benchmarks/label_screenshot.py WORK assets/label.webp

The default encoders embed the drawings. The script answers under *Next* from the files' numbers, and then
photographs *By class*, so the guesses and the estimate are the product's own.
"""

import argparse
import io
import re
from pathlib import Path

import numpy as np
from label_common import labelling, settled
from PIL import Image, ImageDraw

SIDE, EACH, ROUNDS = 512, 30, 4
LEAF, STALK = (74, 140, 62), (96, 66, 40)
COLOURS = {
    "apple": [(204, 48, 48), (226, 84, 58), (150, 192, 66), (176, 32, 56), (232, 186, 62)],
    "pear": [(176, 196, 76), (214, 196, 84), (186, 92, 56)],
    "lemon": [(248, 216, 56), (226, 218, 70)],
    "orange": [(246, 146, 32), (240, 120, 30)],
    "cherry": [(170, 20, 44), (206, 36, 48)],
    "plum": [(98, 52, 128), (138, 44, 92)],
}
# Each outline is the union of ellipses: the centre's x and y, and the two radii.
ELLIPSES = {
    "apple": [(214, 272, 98, 122), (298, 272, 98, 122)],
    "pear": [(256, 322, 116, 108), (256, 212, 62, 98)],
    "lemon": [(256, 270, 138, 98), (256, 270, 168, 34)],
    "orange": [(256, 276, 130, 126)],
    "cherry": [(186, 336, 66, 62), (330, 346, 66, 62)],
    "plum": [(244, 280, 88, 112), (270, 280, 88, 112)],
}


def drawing(fruit, rng):
    outline, (y, x) = Image.new("L", (SIDE, SIDE)), np.mgrid[:SIDE, :SIDE]
    for left, top, across, down in ELLIPSES[fruit]:
        ImageDraw.Draw(outline).ellipse([left - across, top - down, left + across, top + down], 255)
    light = 1.2 - np.hypot(x - 200, y - 220) / 480
    skin = rng.choice(COLOURS[fruit]) * rng.uniform(0.92, 1.06, 3) * light[..., None]
    image = Image.new("RGB", (SIDE, SIDE), paper := tuple(rng.integers(206, 250, 3).tolist()))
    pen, tip = ImageDraw.Draw(image), (270, min(top - down for _, top, _, down in ELLIPSES[fruit]) - 36)
    if fruit == "cherry":
        pen.line([(186, 300), tip := (276, 110), (330, 310)], STALK, 9, "curve")
    elif fruit in ("apple", "pear", "plum"):
        pen.line([(254, 220), tip], STALK, 12)
    image.paste(Image.fromarray(skin.clip(0, 255).astype(np.uint8)), mask=outline)
    if rng.random() < 0.7:
        along = np.linspace(0, 2 * np.pi, 40)
        leaf = np.stack([46 - 46 * np.cos(along), 22 * np.sin(along) * abs(np.sin(along)) ** 0.5], 1)
        pen.polygon((leaf @ [[0.9, -0.4], [0.4, 0.9]] + tip + (-8, 36)).ravel().tolist(), LEAF)
    image = image.rotate(rng.uniform(-40, 40), Image.Resampling.BICUBIC, fillcolor=paper)
    margin = rng.integers(10, 60, 2)
    return image.resize((256, 256), box=(*margin, *(margin + SIDE - 70)))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path)
    parser.add_argument("picture", type=Path)
    given, rng = parser.parse_args(), np.random.default_rng(0)
    (folder := given.work / "drawings").mkdir(parents=True, exist_ok=True)
    for number, fruit in enumerate(EACH * list(COLOURS)):
        drawing(fruit, rng).save(folder / f"{number}.png")
    with labelling(folder, given.work / "fruit", "--classes", ",".join(COLOURS)) as page:
        page.set_viewport_size({"width": 1280, "height": 690})
        for _ in range(ROUNDS * len(COLOURS) // 3):
            settled(page)
            for _ in range(3):
                page.wait_for_function("() => document.querySelector('.view img')?.naturalWidth")
                number = re.search(r"(\d+)\.png", page.locator(".view img").get_attribute("alt"))[1]
                page.keyboard.press(str(int(number) % len(COLOURS) + 1))
        settled(page)
        page.keyboard.press("b")
        page.locator(".tile").nth(5).click()
        page.locator(".tile").nth(9).click(modifiers=["Shift"])
        page.wait_for_timeout(2000)
        shot = Image.open(io.BytesIO(page.screenshot())).convert("RGB")
    shot.save(given.picture, quality=90)


if __name__ == "__main__":
    main()
