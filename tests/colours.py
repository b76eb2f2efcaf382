"""Unsorted images for a labelling session, whose true classes a test can read from their names."""

import re

import numpy as np
from PIL import Image
from tiny import COLOURS

from vlssl.web.label.schema import Mark, PageAnswer


def loose_photos(folder, each):
    folder.mkdir()
    rng = np.random.default_rng(0)
    for name, colour in COLOURS.items():
        for number in range(each):
            pixels = rng.normal(colour, 40, (32, 32, 3)).clip(0, 255).astype(np.uint8)
            Image.fromarray(pixels).save(folder / f"{number}x{name}x.png")
    return folder


def striped_photos(folder, each):
    """The same colours, as if from another source."""
    for file in loose_photos(folder, each).iterdir():
        pixels = np.asarray(Image.open(file)) * 0.8
        pixels[::2] = 255
        Image.fromarray(pixels.astype(np.uint8)).save(file)
    return folder


def colour_of(file):
    return re.search(r"\dx(\w+)x\.png", file)[1]


def ids_of(session, colour):
    return [
        id for row, id in enumerate(session.dataset.ids) if colour_of(session.dataset.file(row)) == colour
    ]


def teach(session, count):
    session.answer([PageAnswer(id, Mark("class", c)) for c in COLOURS for id in ids_of(session, c)[:count]])
    session.wait()
