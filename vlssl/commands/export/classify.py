"""Classify images with the exported model in this folder: python classify.py IMAGE...

It needs only `pip install onnxruntime numpy pillow`.
"""

import json
import sys
from pathlib import Path

import numpy as np
import onnxruntime
from PIL import Image, ImageOps


def read(path: str, side: int) -> Image.Image:
    """Upright RGB on a white ground. A large photo is shrunk early, in the same way as by vlssl."""
    with Image.open(path) as file:
        if min(file.size) >= 4 * side:
            file.draft(None, (side, side))
        image = Image.alpha_composite(Image.new("RGBA", file.size, "white"), file.convert("RGBA"))
        image = image.convert("RGB")
        image.info = file.info
    if min(image.size) >= 4 * side:
        image = image.reduce(min(image.size) // (2 * side))
    return ImageOps.exif_transpose(image)


def frame(image: Image.Image, wanted: dict) -> np.ndarray:
    """Squash to a square, or resize the short side and crop the centre."""
    size, short = wanted["size"], wanted["resize"]
    width, height = [short * side // min(image.size) for side in image.size] if short else (size, size)
    resized = image.resize((width, height), Image.Resampling[wanted["interpolation"].upper()])
    left, top = (width - size) // 2, (height - size) // 2
    return np.asarray(resized.crop((left, top, left + size, top + size)))


class Classifier:
    def __init__(self, folder: str | Path = Path(__file__).parent) -> None:
        self.description = json.loads((Path(folder) / "classifier.json").read_text(encoding="utf-8"))
        self.classes = self.description["classes"]
        self.session = onnxruntime.InferenceSession(str(Path(folder) / "model.onnx"))

    def probabilities(self, paths: list[str]) -> np.ndarray:
        """One row an image, and one column for each of `classes`."""
        images = [read(path, self.description["decode_side"]) for path in paths]
        inputs = self.description["inputs"]
        pixels = {wanted["name"]: np.stack([frame(image, wanted) for image in images]) for wanted in inputs}
        return self.session.run(None, pixels)[0]

    def chosen(self, row: np.ndarray) -> list[int]:
        """The likeliest class, or for a multi-label model every class that reaches its threshold."""
        thresholds = self.description.get("thresholds")
        return np.flatnonzero(row >= np.array(thresholds)).tolist() if thresholds else [int(row.argmax())]


if __name__ == "__main__":
    classifier = Classifier()
    for path in sys.argv[1:]:
        (row,) = classifier.probabilities([path])
        print(path, *(f"{classifier.classes[c]}\t{row[c]:.4f}" for c in classifier.chosen(row)), sep="\t")
