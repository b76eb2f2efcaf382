"""`fit`'s estimate on bursts of near-identical photos whose labels are arbitrary, so that 50% is the truth.

    python benchmarks/bursts.py ROOT WORK

The photos of a set all show one class. Each burst gets one of two labels at random.
"""

import argparse
from pathlib import Path

import numpy as np
from fit_common import record
from PIL import Image, ImageEnhance

import vlssl
from vlssl.readers.tables import write_csv

SETS = {"food21": "ramen", "blood_cells": "lymphocyte"}
BURSTS, FRAMES, SEEDS = 16, 3, 5
SHAKE, FLICKER = 0.06, 0.1  # the most that is cut from each edge, and by which the brightness changes
GROUPS = {"folds by image": "frame", "groups found": None, "groups given": "burst"}


def write_frames(photos, folder):
    rng = np.random.default_rng(0)
    folder.mkdir(parents=True, exist_ok=True)
    for burst, frame in np.ndindex(BURSTS, FRAMES):
        photo = Image.open(photos[burst]).convert("RGB")
        box = np.abs([0, 0, 1, 1] - rng.uniform(0, SHAKE, 4)) * (photo.size * 2)
        shot = ImageEnhance.Brightness(photo.crop(tuple(box))).enhance(1 + rng.uniform(-FLICKER, FLICKER))
        shot.save(folder / f"{burst}-{frame}.jpg", quality=85)


def estimate(folder, seed, column):
    labels = np.random.default_rng(seed).permutation(BURSTS) % 2
    rows = [(f"{b}-{f}.jpg", "AB"[labels[b]], b, f"{b}-{f}") for b, f in np.ndindex(BURSTS, FRAMES)]
    write_csv(folder / "labels.csv", ("path", "label", "burst", "frame"), rows)
    found = vlssl.fit(folder / "labels.csv", group_column=column, seed=seed).info["estimate"]
    return [round(100 * share, 1) for share in (found["accuracy"], *found["interval"])]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root", type=Path)
    parser.add_argument("work", type=Path)
    given = parser.parse_args()
    for name, kind in SETS.items():
        write_frames(sorted((given.root / "data" / name / "train" / kind).iterdir()), given.work / name)
        found = {
            key: [estimate(given.work / name, seed, column) for seed in range(SEEDS)]
            for key, column in GROUPS.items()
        }
        record("bursts", name, {"columns": ["accuracy", "low", "high"], **found})
