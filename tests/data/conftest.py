from itertools import count
from pathlib import Path

import pytest
from PIL import Image


@pytest.fixture
def picture():
    """Makes small images, each unlike the last."""
    numbers = count(1)

    def make():
        number = next(numbers)
        return Image.new("RGB", (8 + number % 7, 8), (number * 37 % 256, number * 91 % 256, number % 256))

    return make


@pytest.fixture
def put(tmp_path, picture):
    """Writes a distinct image at each path under `root`, or a folder for a path that ends in a slash."""

    def write(*paths, root="photos"):
        for name in paths:
            path = tmp_path / root / name
            (path if name.endswith("/") else path.parent).mkdir(parents=True, exist_ok=True)
            if not name.endswith("/"):
                picture().save(path, "PNG")
        return tmp_path / root

    return write


@pytest.fixture
def named():
    """A set's labels by file name, with None for no label."""

    def read(images, classes):
        names = [Path(images.name(index)).name for index in range(len(images))]
        assert len(set(names)) == len(names)
        return {
            n: classes[label] if label >= 0 else None for n, label in zip(names, images.labels, strict=True)
        }

    return read
