"""Public data sets in their makers' layouts, which are recognised by a file, or asked for by name."""

import io
import os
from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from filelock import FileLock
from PIL import Image

from vlssl.data.collection import UNLABELLED, ImageSet
from vlssl.data.stores import Files, Memory, Planes
from vlssl.readers.common.text import read_text, tidy
from vlssl.readers.common.walking import is_clutter
from vlssl.readers.context import Context
from vlssl.readers.layout import Layout
from vlssl.readers.notes import Topic
from vlssl.readers.records import Contents, Records
from vlssl.runtime.errors import VlsslError, download_failed
from vlssl.storage.files import cache_folder

_DIGIT_NAMES = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]
_DIGIT_LEVELS = 16  # scikit-learn's digits run from 0 to this
_STL10_SIDE, _CIFAR_SIDE = 96, 32


def recognise(folder: Path) -> Path | None:
    """The folder of a data set: this one, or the only one inside it, as an archive unpacks."""
    with os.scandir(folder) as entries:
        subfolders = [Path(entry) for entry in entries if entry.is_dir() and not is_clutter(entry.name)]
    for place in [folder, *subfolders] if len(subfolders) == 1 else [folder]:
        if marker_in(place):
            return place
        if (place / "batches.meta").is_file() or place.name == "cifar-100-python":
            raise VlsslError(
                f"{place} is CIFAR's Python version, whose pickles can run code. "
                "Use its binary version, or uoft-cs/cifar10 or uoft-cs/cifar100."
            )
    return None


def marker_in(folder: Path) -> str | None:
    """The file by which the data set in this folder is recognised."""
    return next((marker for marker in _BY_MARKER if (folder / marker).is_file()), None)


def read(layout: Layout, context: Context) -> Contents:
    if isinstance(layout.source, str):
        return BY_NAME[layout.source]()
    folder, marker = layout.source, str(marker_in(layout.source))
    try:
        return _BY_MARKER[marker](folder)
    except (KeyError, IndexError, ValueError, OSError) as error:
        raise VlsslError(
            f"{folder} has {marker}, but the rest does not fit it ({error!r}). Unpack it again."
        ) from error


def _lines(file: Path) -> list[str]:
    return [line.strip() for line in read_text(file).splitlines() if line.strip()]


def _values_by_id(file: Path) -> dict[str, str]:
    """Read lines of an id, a space and a value that may hold spaces."""
    return dict(line.split(maxsplit=1) for line in _lines(file))


def _records(images: ImageSet, classes: list[str]) -> Records:
    if len(images) and not UNLABELLED <= images.labels.min() <= images.labels.max() < len(classes):
        raise ValueError(f"a label lies outside the {len(classes)} classes")
    return Records.numbered(images, [tidy(name) for name in classes])


def _digits() -> Contents:
    """scikit-learn's 8 × 8 digits, dark on white. Every fourth image of each class is a test image."""
    from sklearn.datasets import load_digits

    digits = load_digits()
    encoded = []
    for pixels in digits.images:
        file = io.BytesIO()
        Image.fromarray((255 - pixels * 255 / _DIGIT_LEVELS).round().astype(np.uint8)).save(file, "PNG")
        encoded.append(file.getvalue())
    records = _records(ImageSet.of(Memory(encoded, "digits"), digits.target), _DIGIT_NAMES)
    is_test = np.zeros(len(records), bool)
    for digit in range(len(_DIGIT_NAMES)):
        is_test[np.flatnonzero(digits.target == digit)[3::4]] = True
    return Contents("sklearn:digits", {"train": records.subset(~is_test), "test": records.subset(is_test)})


def _downloaded_stl10() -> Contents:
    """STL-10, fetched into the cache from the address that torchvision holds."""
    from torchvision.datasets import STL10, utils

    home = cache_folder() / "stl10"
    home.mkdir(parents=True, exist_ok=True)
    with FileLock(home / "download.lock"):
        if not (home / "complete").exists():
            try:
                utils.download_and_extract_archive(STL10.url, home, md5=STL10.tgz_md5, remove_finished=True)
            except (OSError, RuntimeError) as error:
                raise download_failed("the data set STL-10", error, "the data source") from error
            (home / "complete").touch()
    return _stl10(home / STL10.base_folder)


def _stl10(folder: Path) -> Contents:
    def images(split: str) -> Planes:
        return Planes(folder / f"{split}_X.bin", _STL10_SIDE, by_column=True)

    classes = _lines(folder / "class_names.txt")
    splits = {}
    for split in ("train", "test"):
        labels = np.fromfile(folder / f"{split}_y.bin", np.uint8).astype(np.int64) - 1  # they count from 1
        splits[split] = _records(ImageSet.of(images(split), labels), classes)
    splits["unlabeled"] = Records(ImageSet.of(images("unlabeled")))
    return Contents(str(folder), splits)


def _birds(folder: Path) -> Contents:
    """CUB-200-2011 and NABirds. NABirds also lists the inner nodes of its taxonomy, which have no images."""
    files = _values_by_id(folder / "images.txt")
    class_ids = _values_by_id(folder / "image_class_labels.txt")
    is_training = _values_by_id(folder / "train_test_split.txt")
    names = _values_by_id(folder / "classes.txt")

    used_ids = sorted(set(class_ids.values()), key=int)
    positions = {class_id: position for position, class_id in enumerate(used_ids)}
    name_counts = Counter(names[class_id] for class_id in used_ids)
    classes = []
    for class_id in used_ids:
        name = names[class_id]
        classes.append(name if name_counts[name] == 1 else f"{class_id}.{name}")
    splits = {}
    for split, flag in (("train", "1"), ("test", "0")):
        image_ids = [image_id for image_id in files if is_training[image_id] == flag]
        store = Files(folder / "images" / files[image_id] for image_id in image_ids)
        labels = [positions[class_ids[image_id]] for image_id in image_ids]
        splits[split] = _records(ImageSet.of(store, labels), classes)
    return Contents(str(folder), splits)


def _semi_aves(folder: Path) -> Contents:
    lists = {"train": "l_train_val", "unlabelled": "u_train_in", "test": "test", "u_train_out": "u_train_out"}
    parent = folder.absolute().parent
    images = {}
    for split, list_name in lists.items():
        if (folder / f"{list_name}.txt").is_file():
            rows = [line.rsplit(maxsplit=1) for line in _lines(folder / f"{list_name}.txt")]
            base = folder if (folder / rows[0][0]).exists() else parent
            labels = [UNLABELLED if list_name.startswith("u_") else int(label) for _, label in rows]
            images[split] = ImageSet.of(Files(base / file for file, _ in rows), labels)

    contents = Contents(str(folder), {})
    classes = [str(label) for label in range(images["train"].labels.max() + 1)]
    places = [place / "semi_aves_species_names.txt" for place in (folder, parent)]
    if names_file := next(filter(Path.is_file, places), None):
        species = _values_by_id(names_file)
        classes = [species[number] for number in classes]
    else:
        contents.notes.add(Topic.CLASSES, f"The species' names belong in {places[0]}, which is missing.")
    contents.splits = {split: _records(split_images, classes) for split, split_images in images.items()}
    return contents


def _food101(folder: Path) -> Contents:
    splits = {}
    for split in ("train", "test"):
        stems = _lines(folder / "meta" / f"{split}.txt")  # such as `pizza/1234`
        store = Files(folder / "images" / f"{stem}.jpg" for stem in stems)
        splits[split] = Records.of(store, [(stem.partition("/")[0],) for stem in stems])
    return Contents(str(folder), splits)


def _cifar(folder: Path, names_file: str, label_bytes: int, train_files: str, test_files: str) -> Contents:
    """Each image starts with `label_bytes` labels, of which the finest comes last."""
    splits = {}
    for split, pattern in (("train", train_files), ("test", test_files)):
        batches = []
        for file in sorted(folder.glob(pattern)):
            store = Planes(file, _CIFAR_SIDE, skip=label_bytes)
            labels = np.fromfile(file, np.uint8)[label_bytes - 1 :: store.record_size]
            batches.append(ImageSet.of(store, labels))
        splits[split] = _records(ImageSet.join(batches), _lines(folder / names_file))
    return Contents(str(folder), splits)


BY_NAME: dict[str, Callable[[], Contents]] = {
    "sklearn:digits": _digits,
    "torchvision:stl10": _downloaded_stl10,
}

_BY_MARKER: dict[str, Callable[[Path], Contents]] = {
    "image_class_labels.txt": _birds,
    "l_train_val.txt": _semi_aves,
    "meta/train.txt": _food101,
    "train_X.bin": _stl10,
    "batches.meta.txt": partial(
        _cifar,
        names_file="batches.meta.txt",
        label_bytes=1,
        train_files="data_batch_*.bin",
        test_files="test_batch.bin",
    ),
    "fine_label_names.txt": partial(
        _cifar,
        names_file="fine_label_names.txt",
        label_bytes=2,
        train_files="train.bin",
        test_files="test.bin",
    ),
}
