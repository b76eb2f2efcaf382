"""The data sets on which the patch model is measured, with the features that `fit --fast` would give them."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks.probe import small_objects
from benchmarks.probe.tasks import embed, embed_names, load_pooled
from vlssl.features.encoder_choice import load_frozen
from vlssl.features.extractor import FeatureExtractor
from vlssl.features.spec import ImageFeatures
from vlssl.models.frozen import FrozenEncoder
from vlssl.runtime.defaults import PATCH_RESOLUTION, PATCHES_ENCODER, PROBE_DETAILS, PROBE_ENCODERS

SMALL_OBJECTS = ["commutators", "platelets"]
MADE = ["scratches", "letters", "one_sign"]
MADE_IMAGES = 100  # of each made task, all of them training images

# The other sets are cut down to a seeded sample of each class. Those with stored features keep them.
WITH_STORED_FEATURES = ["blood_cells", "dermoscopy", "pcb_defects", "solar_cells", "steel", "eurosat"]
SAMPLE_SIZES = {"train": 132, "test": 100}
MAX_CLASSES = 11

_MADE_FILES = TemporaryDirectory()


@dataclass(frozen=True)
class PatchSet:
    classes: list[str]
    files: list[Path]
    present: np.ndarray  # (images, classes)
    is_train: np.ndarray
    features: ImageFeatures
    names: np.ndarray  # (classes, width), the first encoder's embeddings

    @property
    def truth(self) -> np.ndarray:
        return self.present.argmax(1)

    def draw(self, per_class: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
        """The training images in a random order, and a mask of those among them that get a label."""
        rows = np.random.default_rng([seed, per_class]).permutation(np.flatnonzero(self.is_train))
        present = self.present[rows]
        return rows, (present & (present.cumsum(0) <= per_class)).any(1)


@cache
def _encoder(name: str) -> FrozenEncoder:
    return load_frozen(name, fast=True)


def features_of(files: list[Path], whole_image: tuple[str, ...] = PROBE_ENCODERS) -> ImageFeatures:
    """From the `whole_image` encoders, the details and the patches."""
    names = [*whole_image, PROBE_DETAILS, f"patches:{PATCH_RESOLUTION}:{PATCHES_ENCODER}"]
    return embed(FeatureExtractor.of([_encoder(name) for name in names], fast=True), files)


def moved(files: list[Path], name: str) -> list[Path]:
    return small_objects.write_moved(files, Path(_MADE_FILES.name, name))


def _sample(paths: np.ndarray) -> np.ndarray:
    """The indices of an equal sample of each class on each side, from paths SIDE/CLASS/FILE."""
    rng = np.random.default_rng(0)
    sides, names = np.array([path.split("/")[:2] for path in paths]).T
    classes = rng.permutation(np.unique(names))[:MAX_CLASSES]
    rows = [
        rng.permutation(np.flatnonzero((sides == side) & (names == name)))[: size // len(classes)]
        for side, size in SAMPLE_SIZES.items()
        for name in classes
    ]
    return np.sort(np.concatenate(rows))


@cache
def load(shared: Path, name: str) -> PatchSet:
    if name in small_objects.TASKS:
        task = small_objects.write_task(name, shared / "data", Path(_MADE_FILES.name, name), MADE_IMAGES)
        is_train = np.ones(MADE_IMAGES, bool)
        features = features_of(task.files)
        return PatchSet(task.classes, task.files, task.present, is_train, features, embed_names(task.classes))

    folder = shared / "data" / name
    if name in WITH_STORED_FEATURES:
        stored = load_pooled(shared, name)
        rows = _sample(stored.paths)
        paths, pooled = stored.paths[rows], stored.features.subset(rows)
        more = features_of([folder / path for path in paths], whole_image=())
        features = ImageFeatures(pooled.arrays + more.arrays, pooled.layout + more.layout, more.patches)
        classes, names = stored.classes, stored.text
    else:
        files = sorted([*folder.glob("train/*/*"), *folder.glob("test/*/*")])
        paths = np.array([file.relative_to(folder).as_posix() for file in files])
        paths = paths if name in SMALL_OBJECTS else paths[_sample(paths)]
        features = features_of([folder / path for path in paths])
        classes = sorted({path.split("/")[1] for path in paths})
        names = embed_names([name.replace("_", " ") for name in classes])
    present = np.array([path.split("/")[1] for path in paths])[:, None] == np.array(classes)
    is_train = np.char.startswith(paths, "train/")
    return PatchSet(classes, [folder / path for path in paths], present, is_train, features, names)
