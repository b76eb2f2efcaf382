"""Makes images with several labels: two-by-two mosaics of a single-label set's pictures."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

TILE_SIDE = 112
BACKGROUND_SHARE = 0.35  # of the tiles, which show classes that are not labelled
RAREST_SHARE = 0.3  # how common the rarest labelled class is, beside the commonest


@dataclass(frozen=True)
class Mosaics:
    files: list[Path]
    present: np.ndarray  # (mosaics, classes), true where a mosaic shows a class


def write_mosaics(
    source: Path, folder: Path, n_classes: int, sizes: dict[str, int]
) -> tuple[list[str], dict[str, Mosaics]]:
    """Write mosaics in which no picture is used twice. Returns the labelled classes, and each side's mosaics.

    Args:
        source: Holds train/ and test/, each with a folder for each class.
        folder: Where the mosaics go.
        n_classes: How many of the classes are labelled. The others are background.
        sizes: The number of mosaics for "train" and for "test".
    """
    rng = np.random.default_rng(0)
    names = rng.permutation(sorted(path.name for path in (source / "train").iterdir())).tolist()
    classes = sorted(names[:n_classes])
    falling = np.linspace(1, RAREST_SHARE, n_classes)
    n_background = len(names) - n_classes
    background = np.full(n_background, BACKGROUND_SHARE / n_background)
    shares = np.concatenate([falling / falling.sum() * (1 - BACKGROUND_SHARE), background])

    sides = {}
    for side, size in sizes.items():
        (folder / side).mkdir(parents=True, exist_ok=True)
        pictures = [sorted(map(str, (source / side / name).iterdir())) for name in names]
        unused = [rng.permutation(of_class).tolist() for of_class in pictures]
        files = [folder / side / f"{number:03}.png" for number in range(size)]
        present = []
        for file in files:
            mosaic = Image.new("RGB", (2 * TILE_SIDE, 2 * TILE_SIDE))
            shown = set()
            for row, column in np.ndindex(2, 2):
                chances = shares * [bool(of_class) for of_class in unused]
                label = rng.choice(len(names), p=chances / chances.sum())
                tile = ImageOps.fit(Image.open(unused[label].pop()).convert("RGB"), (TILE_SIDE, TILE_SIDE))
                mosaic.paste(tile, (column * TILE_SIDE, row * TILE_SIDE))
                shown.add(names[label])
            mosaic.save(file)
            present.append([name in shown for name in classes])
        sides[side] = Mosaics(files, np.array(present))
    return classes, sides
