"""Takes the documentation's picture of `vlssl label`, on fruit that this script draws.

    python -m benchmarks.web.screenshot assets/label.webp

The default encoders embed the drawings. The script answers under *Next* from the files' numbers, and then
photographs *By class*, so the guesses and the estimate are the product's own.
"""

import io
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from PIL import Image, ImageDraw
from playwright.sync_api import Page

from benchmarks.recording import argument_parser
from benchmarks.web.browser import labelling_page, wait_for_model

SIDE = 512  # of the canvas, in whose pixels the shapes below are given
ANSWERS_PER_REFIT = 3
MS_BETWEEN_KEYS = 200  # the page takes a quicker repeat for a double press
SELECTED_TILES = (5, 9)  # the first and the last
LEAF_COLOUR = (74, 140, 62)
STALK_COLOUR = (96, 66, 40)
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


def _outline(fruit: str) -> Image.Image:
    mask = Image.new("L", (SIDE, SIDE))
    for x, y, radius_x, radius_y in ELLIPSES[fruit]:
        ImageDraw.Draw(mask).ellipse([x - radius_x, y - radius_y, x + radius_x, y + radius_y], 255)
    return mask


def _skin(fruit: str, rng: np.random.Generator) -> Image.Image:
    """One of the fruit's colours, lit from the upper left."""
    y, x = np.mgrid[:SIDE, :SIDE]
    light = 1.2 - np.hypot(x - 200, y - 220) / 480
    pixels = rng.choice(COLOURS[fruit]) * rng.uniform(0.92, 1.06, 3) * light[..., None]
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8))


def _leaf(tip: tuple[int, int]) -> list[float]:
    """The corners of a leaf that grows just below the stalk's tip."""
    angle = np.linspace(0, 2 * np.pi, 40)
    flat = np.stack([46 - 46 * np.cos(angle), 22 * np.sin(angle) * abs(np.sin(angle)) ** 0.5], 1)
    tilted = flat @ np.array([[0.9, -0.4], [0.4, 0.9]])
    return (tilted + tip + (-8, 36)).ravel().tolist()


def draw(fruit: str, rng: np.random.Generator) -> Image.Image:
    skin = _skin(fruit, rng)
    paper = tuple(rng.integers(206, 250, 3).tolist())
    image = Image.new("RGB", (SIDE, SIDE), paper)
    pen = ImageDraw.Draw(image)
    tip = (270, min(y - radius_y for _, y, _, radius_y in ELLIPSES[fruit]) - 36)
    if fruit == "cherry":
        tip = (276, 110)
        pen.line([(186, 300), tip, (330, 310)], STALK_COLOUR, 9, "curve")
    elif fruit in ("apple", "pear", "plum"):
        pen.line([(254, 220), tip], STALK_COLOUR, 12)
    image.paste(skin, mask=_outline(fruit))
    if rng.random() < 0.7:
        pen.polygon(_leaf(tip), LEAF_COLOUR)
    image = image.rotate(rng.uniform(-40, 40), Image.Resampling.BICUBIC, fillcolor=paper)
    left, top = rng.integers(10, 60, 2).tolist()
    return image.resize((256, 256), box=(left, top, left + SIDE - 70, top + SIDE - 70))


def answer(page: Page) -> None:
    """Give the image on screen its true class, which follows from its file's number."""
    page.wait_for_timeout(MS_BETWEEN_KEYS)
    name = page.locator(".desk .stage .shown img").get_attribute("alt") or ""
    page.keyboard.press(str(int(Path(name).stem) % len(COLOURS) + 1))


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("picture", type=Path)
    parser.add_argument("--drawings", type=int, default=30, help="of each fruit")
    parser.add_argument("--answers", type=int, default=24)
    options = parser.parse_args()
    rng = np.random.default_rng(0)
    with TemporaryDirectory() as scratch:
        drawings = Path(scratch, "drawings")
        drawings.mkdir()
        for number, fruit in enumerate(options.drawings * list(COLOURS)):
            draw(fruit, rng).save(drawings / f"{number}.png")
        with labelling_page(drawings, Path(scratch, "fruit"), "--classes", ",".join(COLOURS)) as page:
            page.set_viewport_size({"width": 1280, "height": 690})
            for number in range(options.answers):
                if number % ANSWERS_PER_REFIT == 0:
                    wait_for_model(page)
                answer(page)
            wait_for_model(page)
            page.keyboard.press("b")
            tiles = page.locator(".tile")
            tiles.first.wait_for()
            first, last = (min(index, tiles.count() - 1) for index in SELECTED_TILES)
            tiles.nth(first).click()
            tiles.nth(last).click(modifiers=["Shift"])
            page.wait_for_timeout(2000)  # for the thumbnails and the transitions
            screenshot = Image.open(io.BytesIO(page.screenshot())).convert("RGB")
    screenshot.save(options.picture, quality=90)


if __name__ == "__main__":
    main()
