"""Makes tasks whose class lies in a small part of the frame, and moves real objects off the centre.

The backgrounds, signs and birds come from the training images of other sets under SHARED/data.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFilter, ImageFont, ImageOps

FRAME = (384, 256)
SIGNS = ["stop", "keep_right", "speed_limit_50", "road_work"]
LARGE_FRAME = (1536, 1024)
SCENE_SHAPES = [(448, 256), (384, 288), (320, 320), (256, 400)]
SCENES = ["food21", "shop", "cars", "office", "waste"]  # the sets whose photos serve as varied backgrounds
MANY_SIGNS = [*SIGNS, "ahead_only", "end_of_all_restrictions", "no_entry", "no_trucks", "no_vehicles"]
MANY_SIGNS += ["priority_road", "roundabout", "yield"]
BIRDS = ["Brown_Creeper", "Indigo_Bunting"]
LETTERS = "AKOS"
SCRATCHED_SHARE = 0.2
SIGN_SHARE = 0.35  # of the frames that show each sign, where a frame can show several
MOVE = 0.3  # of a frame's height


@dataclass(frozen=True)
class MadeTask:
    classes: list[str]
    files: list[Path]
    present: np.ndarray  # (images, classes), true where an image has the class


@cache
def _files(folder: Path, pattern: str) -> list[Path]:
    return sorted((folder / "train").glob(f"{pattern}/*"))


def _pick(folder: Path, pattern: str, rng: np.random.Generator) -> Image.Image:
    files = _files(folder, pattern)
    return Image.open(files[rng.integers(len(files))]).convert("RGB")


def _place(side: int, rng: np.random.Generator, size: tuple[int, int] = FRAME) -> tuple[int, int]:
    return int(rng.integers(size[0] - side)), int(rng.integers(size[1] - side))


def _paste_disc(frame: Image.Image, picture: Image.Image, side: int, rng: np.random.Generator) -> None:
    disc = Image.new("L", (side, side))
    ImageDraw.Draw(disc).ellipse((2, 2, side - 2, side - 2), 255)
    mask = disc.filter(ImageFilter.GaussianBlur(1))
    frame.paste(picture.resize((side, side)), _place(side, rng, frame.size), mask)


def _sign(name: str, data: Path, rng: np.random.Generator) -> Image.Image:
    return ImageOps.autocontrast(_pick(data / "traffic_signs", name, rng), preserve_tone=True)


def _terrain(size: tuple[int, int], tile: int, data: Path, rng: np.random.Generator) -> Image.Image:
    """A mosaic of satellite tiles."""
    frame = Image.new("RGB", size)
    for row, column in np.ndindex(size[1] // tile, size[0] // tile):
        frame.paste(_pick(data / "eurosat", "*", rng).resize((tile, tile)), (tile * column, tile * row))
    return frame


def _terrain_with(signs: list[str], data: Path, rng: np.random.Generator) -> Image.Image:
    """Six satellite tiles, and a disc of each sign that is about a tenth of the frame's width."""
    frame = _terrain(FRAME, 128, data, rng)
    for name in signs:
        side = int(rng.integers(32, 48))
        _paste_disc(frame, _sign(name, data, rng), side, rng)
    return frame


def _scene(data: Path, rng: np.random.Generator) -> Image.Image:
    """An everyday photo of any kind, in one of several shapes."""
    photo = _pick(data / str(rng.choice(SCENES)), "*", rng)
    return ImageOps.fit(photo, SCENE_SHAPES[rng.integers(len(SCENE_SHAPES))])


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


def _signs_in_scenes(number: int, data: Path, rng: np.random.Generator) -> tuple[Image.Image, list[int]]:
    """Photos that do not look alike, with one of three signs or with none."""
    frame, label = _scene(data, rng), number % 4
    if label < 3:
        _paste_disc(frame, _sign(SIGNS[label], data, rng), int(rng.integers(32, 48)), rng)
    return frame, [label]


def _birds_in_scenes(number: int, data: Path, rng: np.random.Generator) -> tuple[Image.Image, list[int]]:
    """Likewise, with a bird in any pose and its own surroundings, which cover about 3% of the frame."""
    frame, label = _scene(data, rng), number % (len(BIRDS) + 1)
    if label < len(BIRDS):
        bird = _pick(data / "birds", BIRDS[label], rng)
        _paste_disc(frame, ImageOps.crop(bird, min(bird.size) // 8), int(rng.integers(52, 72)), rng)
    return frame, [label]


def _large_frames(number: int, data: Path, rng: np.random.Generator) -> tuple[Image.Image, list[int]]:
    """Terrain with one of two signs, which covers about 0.3% of the frame, or with none."""
    frame, label = _terrain(LARGE_FRAME, 256, data, rng), number % 3
    if label < 2:
        _paste_disc(frame, _sign(SIGNS[label], data, rng), int(rng.integers(64, 96)), rng)
    return frame, [label]


def _many_signs(number: int, data: Path, rng: np.random.Generator) -> tuple[Image.Image, list[int]]:
    label = number % len(MANY_SIGNS)
    return _terrain_with([MANY_SIGNS[label]], data, rng), [label]


Painter = Callable[[int, Path, np.random.Generator], tuple[Image.Image, list[int]]]
TASKS: dict[str, tuple[list[str], Painter, int]] = {  # the classes, the painter and the number of images
    "scratches": (["sound steel", "scratched steel"], _scratches, 70),
    "letters": ([f"the letter {letter}" for letter in LETTERS], _letters, 56),
    "one_sign": ([*SIGNS[:3], "no sign"], _one_sign, 60),
    "several_signs": (SIGNS, _several_signs, 60),
    "signs_in_scenes": ([*SIGNS[:3], "no sign"], _signs_in_scenes, 64),
    "birds_in_scenes": ([*BIRDS, "no bird"], _birds_in_scenes, 63),
    "large_frames": ([*SIGNS[:2], "no sign"], _large_frames, 45),
    "many_signs": (MANY_SIGNS, _many_signs, 108),
}


def write_task(name: str, data: Path, folder: Path) -> MadeTask:
    """Write the images of one of `TASKS` into `folder`. They are the same at every call."""
    classes, paint, size = TASKS[name]
    folder.mkdir(parents=True, exist_ok=True)
    files = [folder / f"{number:03}.bmp" for number in range(size)]  # which is quick to write and to read
    present = np.zeros((size, len(classes)), bool)
    for number, file in enumerate(files):
        frame, labels = paint(number, data, np.random.default_rng([list(TASKS).index(name), number]))
        frame.save(file)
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
