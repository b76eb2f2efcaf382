"""Images with several labels: two-by-two mosaics of the shared images, and a table of their classes."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from vlssl.readers.tables import write_csv

SHARED = Path(__file__).parents[2] / "shared" / "data"
# How many classes are labelled. The others of a set are background.
CLASSES = {"food21": 12, "eurosat": 8}
SIZES = {"train": 200, "test": 100}
TILE, BACKGROUND, RAREST = 112, 0.35, 0.3


def write_mosaics(name: str, folder: Path) -> Path:
    """The table of one set. No picture is used twice, and the shares fall off evenly while pictures last."""
    rng = np.random.default_rng(0)
    every = rng.permutation(sorted(path.name for path in (SHARED / name / "train").iterdir())).tolist()
    count = CLASSES[name]
    shares = np.linspace(1, RAREST, count)
    others = np.full(len(every) - count, BACKGROUND / (len(every) - count))
    shares = np.concatenate([shares / shares.sum() * (1 - BACKGROUND), others])
    rows = []
    for split, size in SIZES.items():
        (folder / split).mkdir(parents=True, exist_ok=True)
        left = [rng.permutation(sorted((SHARED / name / split / own).iterdir())).tolist() for own in every]
        for number in range(size):
            mosaic, present = Image.new("RGB", (2 * TILE, 2 * TILE)), set()
            for place in range(4):
                chances = shares * [bool(files) for files in left]
                label = rng.choice(len(every), p=chances / chances.sum())
                tile = ImageOps.fit(Image.open(left[label].pop()).convert("RGB"), (TILE, TILE))
                mosaic.paste(tile, (place % 2 * TILE, place // 2 * TILE))
                present |= {every[label]} if label < count else set()
            mosaic.save(folder / split / f"{number:03}.png")
            rows.append((f"{split}/{number:03}.png", "; ".join(sorted(present)) or "none", split))
    write_csv(folder / "labels.csv", ("path", "labels", "split"), rows)
    return folder / "labels.csv"
