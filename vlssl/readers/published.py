"""Public data sets in their makers' own layouts, recognised from their files."""

import io
import os
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np
from filelock import FileLock
from PIL import Image

from vlssl.data.collection import ImageSet
from vlssl.data.stores import Files, Memory, Planes
from vlssl.readers.cells import read_text, tidy
from vlssl.readers.folders import is_clutter
from vlssl.readers.parts import Found, Part
from vlssl.runtime.errors import VlsslError, download_failed
from vlssl.storage.files import cache_folder

LAYOUT = "a published data set"
_DIGITS = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]


def digits() -> Found:
    """scikit-learn's 8 × 8 digits, dark on white. Every fourth image of each class is a test image."""
    from sklearn.datasets import load_digits

    loaded = load_digits()
    encoded = []
    for pixels in loaded.images:
        Image.fromarray((255 - pixels * 255 / 16).round().astype(np.uint8)).save(file := io.BytesIO(), "PNG")
        encoded.append(file.getvalue())
    images = ImageSet.of(Memory(encoded, "digits"), loaded.target)
    held_out = np.zeros(len(images), bool)
    for digit in range(10):
        held_out[np.flatnonzero(loaded.target == digit)[3::4]] = True
    splits = {"train": images.subset(~held_out), "test": images.subset(held_out)}
    return Found("sklearn:digits", {name: Part(part, _DIGITS, ordered=True) for name, part in splits.items()})


def stl10() -> Found:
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


BY_NAME = {"sklearn:digits": digits, "torchvision:stl10": stl10}


def recognise(folder: Path) -> Found | None:
    """The data set in this folder, or in the one that an archive puts inside it."""
    with os.scandir(folder) as listing:
        inner = [Path(child) for child in listing if child.is_dir() and not is_clutter(child.name)]
    for place in [folder, *inner] if len(inner) == 1 else [folder]:
        for marker, read in _LAYOUTS.items():
            if (place / marker).is_file():
                try:
                    return replace(read(place), layout=f"{LAYOUT} with {marker}")
                except (KeyError, IndexError, ValueError, OSError) as error:
                    raise VlsslError(
                        f"{place} has {marker}, but the rest does not fit it ({error!r}). Unpack it again."
                    ) from error
        if (place / "batches.meta").is_file() or (place.name == "cifar-100-python"):
            raise VlsslError(
                f"{place} is CIFAR's Python version, whose pickles can run code. "
                "Use its binary version, or uoft-cs/cifar10 or uoft-cs/cifar100."
            )
    return None


def _lines(file: Path) -> list[str]:
    return [line.strip() for line in read_text(file).splitlines() if line.strip()]


def _pairs(file: Path) -> dict[str, str]:
    """Lines of an id, a space and a value that may hold spaces."""
    return dict(line.split(maxsplit=1) for line in _lines(file))


def _listed(images: ImageSet, names: list[str]) -> Part:
    if len(images) and not -1 <= images.labels.min() <= images.labels.max() < len(names):
        raise ValueError(f"a label lies outside the {len(names)} classes")
    return Part(images, [tidy(name) for name in names], ordered=True)


def _birds(folder: Path) -> Found:
    """CUB-200-2011 and NABirds. NABirds also lists the inner nodes of its taxonomy, which have no images."""
    files, labels = _pairs(folder / "images.txt"), _pairs(folder / "image_class_labels.txt")
    in_train, every_name = _pairs(folder / "train_test_split.txt"), _pairs(folder / "classes.txt")
    index = {key: position for position, key in enumerate(sorted(set(labels.values()), key=int))}
    uses = Counter(every_name[key] for key in index)
    names = [every_name[key] if uses[every_name[key]] == 1 else f"{key}.{every_name[key]}" for key in index]
    splits = {}
    for split, flag in (("train", "1"), ("test", "0")):
        keys = [key for key in files if in_train[key] == flag]
        store = Files(folder / "images" / files[key] for key in keys)
        splits[split] = _listed(ImageSet.of(store, [index[labels[key]] for key in keys]), names)
    return Found(str(folder), splits)


def _semi_aves(folder: Path) -> Found:
    lists = {"train": "l_train_val", "unlabelled": "u_train_in", "test": "test", "u_train_out": "u_train_out"}
    found = Found(str(folder), {})
    sets = {}
    for split, stem in lists.items():
        if split == "train" or (folder / f"{stem}.txt").is_file():
            rows = [line.rsplit(maxsplit=1) for line in _lines(folder / f"{stem}.txt")]
            base = folder if (folder / rows[0][0]).exists() else folder.absolute().parent
            labels = [-1 if stem.startswith("u_") else int(label) for _, label in rows]
            sets[split] = ImageSet.of(Files(base / file for file, _ in rows), labels)
    names = [str(label) for label in range(sets["train"].labels.max() + 1)]
    candidates = [place / "semi_aves_species_names.txt" for place in (folder, folder.absolute().parent)]
    if file := next(filter(Path.is_file, candidates), None):
        species = _pairs(file)
        names = [species[name] for name in names]
    else:
        found.notes.append(f"The species' names belong in {candidates[0]}, which is missing.")
    found.splits = {split: _listed(images, names) for split, images in sets.items()}
    return found


def _food101(folder: Path) -> Found:
    splits = {}
    for split in ("train", "test"):
        stems = _lines(folder / "meta" / f"{split}.txt")
        store = Files(folder / "images" / f"{stem}.jpg" for stem in stems)
        splits[split] = Part.named(store, [stem.partition("/")[0] for stem in stems])
    return Found(str(folder), splits)


def _stl10(folder: Path) -> Found:
    names = _lines(folder / "class_names.txt")
    splits = {}
    for split in ("train", "test"):
        labels = np.fromfile(folder / f"{split}_y.bin", np.uint8).astype(np.int64) - 1
        splits[split] = _listed(
            ImageSet.of(Planes(folder / f"{split}_X.bin", 96, by_column=True), labels), names
        )
    splits["unlabeled"] = Part(ImageSet.of(Planes(folder / "unlabeled_X.bin", 96, by_column=True)), [])
    return Found(str(folder), splits)


def _cifar(folder: Path, names_file: str, label_bytes: int, patterns: dict[str, str]) -> Found:
    """Each record starts with its labels, of which the finest comes last."""
    splits = {}
    for split, pattern in patterns.items():
        sets = []
        for file in sorted(folder.glob(pattern)):
            store = Planes(file, 32, skip=label_bytes)
            sets.append(ImageSet.of(store, np.fromfile(file, np.uint8)[label_bytes - 1 :: store.record_size]))
        splits[split] = _listed(ImageSet.join(sets), _lines(folder / names_file))
    return Found(str(folder), splits)


_LAYOUTS: dict[str, Callable[[Path], Found]] = {
    "image_class_labels.txt": _birds,
    "l_train_val.txt": _semi_aves,
    "meta/train.txt": _food101,
    "train_X.bin": _stl10,
    "batches.meta.txt": lambda folder: _cifar(
        folder, "batches.meta.txt", 1, {"train": "data_batch_*.bin", "test": "test_batch.bin"}
    ),
    "fine_label_names.txt": lambda folder: _cifar(
        folder, "fine_label_names.txt", 2, {"train": "train.bin", "test": "test.bin"}
    ),
}
