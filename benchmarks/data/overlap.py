"""How well the check of overlap tells copies from look-alikes, and what it costs.

    python -m benchmarks.data.overlap DATA MNIST [--sheet pairs.png]

DATA holds SET/{train,test}/CLASS/ for each set below, and MNIST holds {train,test}/CLASS/.
A match between a set's own training and test images is false unless the set has true duplicates, so look
at them on the sheet. Recall is the share of altered training images that are matched to their originals.
`fit` is the check with pixels, and `evaluate` the one with a model's hashes alone.
"""

import io
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from PIL import Image

from benchmarks.commands import use_cache
from benchmarks.recording import Recorder, benchmark_parser
from vlssl.data.collection import ImageSet
from vlssl.data.perceptual_hash import BEFORE_PIXELS, HASH_BYTES, close_pairs
from vlssl.data.stores import Files, Memory
from vlssl.readers.checks import check, perceptual_hashes
from vlssl.readers.copies import near_copies, remember

TUNING_SETS = ["pcb_defects", "solar_cells", "blood_cells", "steel", "commutators", "mnist"]
HELD_OUT_SETS = ["dermoscopy", "plankton", "traffic_signs", "platelets", "shop"]  # chose no threshold
ALTERED_PER_SET = 100
CAMERA_PHOTOS = 10
TILE = 120  # pixels of each picture on the sheet
PAIRS_PER_ROW = 6


def encoded(image: Image.Image, kind: str, **options: Any) -> bytes:
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


def resized(image: Image.Image, factor: float) -> bytes:
    size = round(image.width * factor), round(image.height * factor)
    return encoded(image.resize(size, Image.Resampling.LANCZOS), "JPEG", quality=90)


def cropped(image: Image.Image, share: float) -> bytes:
    """Without `share` of the width and height, and at least a pixel on each side."""
    x, y = (max(1, round(side * share / 2)) for side in image.size)
    return encoded(image.crop((x, y, image.width - x, image.height - y)), "BMP")


ALTERATIONS: dict[str, Callable[[Image.Image], bytes]] = {
    "lossless format": partial(encoded, kind="BMP"),
    "JPEG 90": partial(encoded, kind="JPEG", quality=90),
    "JPEG 75": partial(encoded, kind="JPEG", quality=75),
    "JPEG 50": partial(encoded, kind="JPEG", quality=50),
    "WebP 80": partial(encoded, kind="WEBP", quality=80, method=0),
    "half size, JPEG 90": partial(resized, factor=0.5),
    "1.5 times the size, JPEG 90": partial(resized, factor=1.5),
    "2% cropped": partial(cropped, share=0.02),
}


def files_in(folder: Path) -> ImageSet:
    return ImageSet.of(Files(sorted(folder.glob("*/*"))))


def measure_set(folder: Path, names: dict[bytes, str]) -> tuple[dict, dict, list[tuple[bytes, bytes]]]:
    """The set's figures, its sizes and the matched pairs of digests. `names` gains each digest's path."""
    train, test = (check(files_in(folder / part), with_hashes=True)[0] for part in ("train", "test"))
    for images in (train, test):
        names |= {digest: images.name(index) for index, digest in enumerate(images.digests.tolist())}
    references: dict[str, Any] = {"fit": train, "evaluate": remember(train, np.ones(len(train), bool))}
    matched = {command: near_copies(test, reference) for command, reference in references.items()}

    originals = train.subset(np.random.default_rng(0).permutation(len(train))[:ALTERED_PER_SET])
    pictures = [originals.open(index) for index in range(len(originals))]
    figures: dict[str, Any] = {"test images with an exact copy": np.isin(test.digests, train.digests).sum()}
    for command, pairs in matched.items():
        figures[f"{command}: test images with a near match"] = len(dict(pairs))
    for title, alter in ALTERATIONS.items():
        altered = check(ImageSet.of(Memory(list(map(alter, pictures)), "copy")), with_hashes=True)[0]
        wanted = list(zip(altered.digests, originals.digests, strict=True))
        for command, reference in references.items():
            found = set(near_copies(altered, reference))
            hits = [pair in found or pair[0] == pair[1] for pair in wanted]
            figures[f"{command}: recall, {title}"] = np.mean(hits)
    return (
        figures,
        {"train": len(train), "test": len(test)},
        list(dict.fromkeys(matched["fit"] + matched["evaluate"])),
    )


def cpu_seconds(function: Callable[[], object]) -> float:
    start = time.process_time()
    function()
    return time.process_time() - start


def camera_photos(folder: Path) -> ImageSet:
    """Some of a set's images, enlarged to 12 megapixels."""
    pictures = [Image.open(file).resize((4000, 3000)) for file in sorted(folder.glob("*/*"))[:CAMERA_PHOTOS]]
    return ImageSet.of(Memory([encoded(picture, "JPEG", quality=90) for picture in pictures], "photo"))


def measure_cost(images: ImageSet) -> dict[str, float]:
    """The CPU time to check a new file, without and with its hash, and to look a hash up."""
    cost = {}
    for title, with_hashes in (("check", False), ("check with hash", True)):
        with TemporaryDirectory() as cache:
            use_cache(Path(cache))
            seconds = cpu_seconds(partial(check, images, with_hashes=with_hashes))
            cost[f"{title}, ms an image"] = round(1000 * seconds / len(images), 3)
            if with_hashes:
                seconds = cpu_seconds(partial(perceptual_hashes, check(images)[0]))
                cost["cached hash, ms an image"] = round(1000 * seconds / len(images), 3)
    return cost


def measure_search() -> float:
    hashes = np.random.default_rng(0).integers(256, size=(110_000, HASH_BYTES), dtype=np.uint8)
    pairs = close_pairs(hashes[:10_000], hashes[10_000:], BEFORE_PIXELS, np.full(10_000, -1))
    return round(cpu_seconds(partial(list, pairs)), 1)


def draw_sheet(pairs: list[list[str]], path: Path) -> None:
    rows = max(1, -(-len(pairs) // PAIRS_PER_ROW))
    sheet = Image.new("RGB", (PAIRS_PER_ROW * (2 * TILE + 10), rows * (TILE + 4)), "red")
    for number, pair in enumerate(pairs):
        row, column = divmod(number, PAIRS_PER_ROW)
        for side, file in enumerate(pair):
            corner = column * (2 * TILE + 10) + side * (TILE + 1), row * (TILE + 4)
            sheet.paste(Image.open(file).convert("RGB").resize((TILE, TILE)), corner)
    sheet.save(path)


def main() -> None:
    parser = benchmark_parser("data.overlap", __doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("mnist", type=Path)
    parser.add_argument("--sheet", type=Path, help="draw the matched pairs here")
    options = parser.parse_args()
    recorder = Recorder(options)
    folders = {name: options.data / name for name in TUNING_SETS + HELD_OUT_SETS} | {"mnist": options.mnist}

    names: dict[bytes, str] = {}
    pairs = []
    with TemporaryDirectory() as cache:
        use_cache(Path(cache))
        for name, folder in folders.items():
            figures, sizes, matched = measure_set(folder, names)
            recorder.record(name, [figures], seeds=[0], chose_thresholds=name in TUNING_SETS, **sizes)
            pairs += [[names[digest] for digest in pair] for pair in matched]
    for name in ("mnist", "solar_cells", "shop"):
        recorder.record(f"cost on {name}", [measure_cost(files_in(folders[name] / "train"))])
    recorder.record("cost on 12 megapixels", [measure_cost(camera_photos(folders["shop"] / "train"))])
    recorder.record("search of 100,000 by 10,000 random hashes", [{"CPU seconds": measure_search()}])
    for pair in pairs:
        print(*pair)
    if options.sheet:
        draw_sheet(pairs, options.sheet)


if __name__ == "__main__":
    main()
