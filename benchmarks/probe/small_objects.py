"""Makes tasks whose class lies in a small part of the frame, and moves real objects off the centre.

The backgrounds and the traffic signs come from the training images of other sets under SHARED/data.
"""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFilter, ImageFont, ImageOps

FRAME = (384, 256)
SIGNS = ["stop", "keep_right", "speed_limit_50", "road_work"]
LETTERS = "AKOS"
SCRATCHED_SHARE = 0.2
SIGN_SHARE = 0.35  # of the frames that show each sign, where a frame can show several
MOVE = 0.3  # of a frame's height


@dataclass(frozen=True)
class MadeTask:
    classes: list[str]
    files: list[Path]
    present: np.ndarray  # (images, classes), true where an image has the class


def _pick(folder: Path, pattern: str, rng: np.random.Generator) -> Image.Image:
    files = sorted((folder / "train").glob(f"{pattern}/*"))
    return Image.open(files[rng.integers(len(files))]).convert("RGB")


def _place(side: int, rng: np.random.Generator) -> tuple[int, int]:
    return int(rng.integers(FRAME[0] - side)), int(rng.integers(FRAME[1] - side))


def _terrain_with(signs: list[str], data: Path, rng: np.random.Generator) -> Image.Image:
    """Six satellite tiles, and a disc of each sign that is about a tenth of the frame's width."""
    frame = Image.new("RGB", FRAME)
    for row, column in np.ndindex(2, 3):
        frame.paste(_pick(data / "eurosat", "*", rng).resize((128, 128)), (128 * column, 128 * row))
    for name in signs:
        side = int(rng.integers(32, 48))
        disc = Image.new("L", (side, side))
        ImageDraw.Draw(disc).ellipse((2, 2, side - 2, side - 2), 255)
        sign = ImageOps.autocontrast(_pick(data / "traffic_signs", name, rng), preserve_tone=True)
        frame.paste(sign.resize((side, side)), _place(side, rng), disc.filter(ImageFilter.GaussianBlur(1)))
    return frame


def _scratches(number: int, data: Path, rng: np.random.Generator) -> tuple[Image.Image, list[int]]:
    """Steel with a few spots, and sometimes a thin scratch."""
    frame = ImageOps.fit(_pick(data / "steel", str(rng.choice(["crazing", "rolled-in_scale"])), rng), FRAME)
    marks = Image.new("L", FRAME)
    draw = ImageDraw.Draw(marks)
    for _ in range(rng.integers(4)):
        draw.circle(_place(10, rng), int(rng.integers(3, 8)), 140)
    is_scratched = number % round(1 / SCRATCHED_SHARE) == 0
    if is_scratched:
        angles = rng.uniform(0, 2 * np.pi) + rng.normal(0, 0.3, 6).cumsum()
        path = (np.c_[np.cos(angles), np.sin(angles)] * rng.uniform(7, 12)).cumsum(0)
        path += np.add(_place(80, rng), 40) - path.mean(0)
        draw.line(path.ravel().tolist(), 150, 2)
    frame.paste((20, 20, 20), mask=marks.filter(ImageFilter.GaussianBlur(0.7)))
    return frame, [int(is_scratched)]


def _letters(number: int, data: Path, rng: np.random.Generator) -> tuple[Image.Image, list[int]]:
    """A solar cell with one small letter. No class is the empty one."""
    frame = ImageOps.fit(_pick(data / "solar_cells", "*", rng), FRAME)
    label = number % len(LETTERS)
    font = ImageFont.load_default(int(rng.integers(30, 42)))
    ImageDraw.Draw(frame).text(_place(44, rng), LETTERS[label], (235, 235, 235), font)
    return frame, [label]


def _one_sign(number: int, data: Path, rng: np.random.Generator) -> tuple[Image.Image, list[int]]:
    """Terrain with one of three signs, or with none."""
    label = number % 4
    return _terrain_with(SIGNS[label : label + 1] if label < 3 else [], data, rng), [label]


def _several_signs(number: int, data: Path, rng: np.random.Generator) -> tuple[Image.Image, list[int]]:
    labels = np.flatnonzero(rng.random(len(SIGNS)) < SIGN_SHARE).tolist()
    return _terrain_with([SIGNS[label] for label in labels], data, rng), labels


Painter = Callable[[int, Path, np.random.Generator], tuple[Image.Image, list[int]]]
TASKS: dict[str, tuple[list[str], Painter]] = {
    "scratches": (["sound steel", "scratched steel"], _scratches),
    "letters": ([f"the letter {letter}" for letter in LETTERS], _letters),
    "one_sign": ([*SIGNS[:3], "no sign"], _one_sign),
    "several_signs": (SIGNS, _several_signs),
}


def write_task(name: str, data: Path, folder: Path, size: int) -> MadeTask:
    """Write `size` images of one of `TASKS` into `folder`. They are the same at every call."""
    classes, paint = TASKS[name]
    folder.mkdir(parents=True, exist_ok=True)
    files = [folder / f"{number:03}.png" for number in range(size)]
    present = np.zeros((size, len(classes)), bool)
    for number, file in enumerate(files):
        frame, labels = paint(number, data, np.random.default_rng([list(TASKS).index(name), number]))
        frame.save(file, compress_level=1)
        present[number, labels] = True
    return MadeTask(classes, files, present)


def write_moved(files: list[Path], folder: Path) -> list[Path]:
    """Copies that are moved up or down by turns. The gap is filled by reflection, which leaves no seam."""
    folder.mkdir(parents=True, exist_ok=True)
    moved = [folder / f"{number:03}.png" for number in range(len(files))]
    for number, (file, target) in enumerate(zip(files, moved, strict=True)):
        pixels = np.asarray(Image.open(file).convert("RGB"))
        height = len(pixels)
        margin = round(MOVE * height)
        padded = np.pad(pixels, [(margin, margin), (0, 0), (0, 0)], "reflect")
        top = 2 * margin * (number % 2)
        Image.fromarray(padded[top : top + height]).save(target, compress_level=1)
    return moved
