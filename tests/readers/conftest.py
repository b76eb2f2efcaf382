import json
from pathlib import Path

import pytest
from reading import read_data


@pytest.fixture
def lay(put):
    """Makes a folder from the images' paths, between spaces, and the content of other files by path."""

    def make(images, files=None):
        root = put(*images.split())
        for name, content in (files or {}).items():
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            content = content if isinstance(content, str | bytes) else json.dumps(content)
            (root / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return root

    return make


@pytest.fixture
def reading():
    """What a source is read as, in the form `1=cat 2= val:3=dog`, by the files' stems."""

    def read(source, **options):
        data = read_data(source, **options)
        words = [
            f"{split}{Path(images.name(i)).stem}={data.classes[label] if label >= 0 else ''}"
            for split, images in (("", data.train), ("val:", data.val), ("test:", data.test))
            for i, label in enumerate(images.labels)
        ]
        return " ".join(sorted(words))

    return read
