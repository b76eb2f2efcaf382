"""The data sets on which the patch model is measured, with the features that `fit --fast` would give them."""

from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks.probe import small_objects, tasks
from vlssl.data.collection import DIGEST, ImageSet
from vlssl.data.conversion import WITHOUT_SCALE
from vlssl.data.images import digest
from vlssl.data.stores import Files
from vlssl.features.encoder_choice import EncoderChoice, load_frozen, suitable_resolution, typical_side
from vlssl.features.extractor import FeatureExtractor
from vlssl.features.patch_table import PatchTable
from vlssl.features.spec import ImageFeatures
from vlssl.runtime.defaults import PATCHES_ENCODER, PROBE_ENCODERS

LABELS = {"commutators": [6], "platelets": [4, 16]}  # for each class; any other set gets 4
SMALL_OBJECTS = list(LABELS)
MADE = ["scratches", "letters", "signs_in_scenes", "birds_in_scenes", "large_frames", "many_signs"]
MULTI_LABEL = "several_signs"
EMPTY_CLASSES = {"ok", "no platelet", "no defect", "sound steel", "no sign", "no bird"}

# The other sets that look alike keep their float32 features of the whole image, and are cut down to a sample.
OTHERS = ["blood_cells", "dermoscopy", "pcb_defects", "solar_cells", "steel", "eurosat"]
SAMPLE_SIZES = {"train": 132, "test": 110}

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

    @property
    def object_classes(self) -> list[int]:
        """Those that are not the mere absence of the others."""
        return [number for number, name in enumerate(self.classes) if name not in EMPTY_CLASSES]

    def draw(self, per_class: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
        """The training images in a random order, and a mask of those among them that get a label."""
        rows = np.random.default_rng([seed, per_class]).permutation(np.flatnonzero(self.is_train))
        present = self.present[rows]
        return rows, (present & (present.cumsum(0) <= per_class)).any(1)


def _with_digests(files: list[Path]) -> ImageSet:
    """As a reader gives them. The choice of encoders samples the images by their digests."""
    return replace(ImageSet.of(Files(files)), digests=np.array([digest(file) for file in files], DIGEST))


def features_of(files: list[Path], n_train: int, details: bool | None = None) -> ImageFeatures:
    """As `fit --fast --patches` embeds them, if the first `n_train` are its training images."""
    choice = EncoderChoice(PROBE_ENCODERS, details, fast=True, patches=True)
    return choice.extract(_with_digests(files), n_train)[1].complete()


def patches_of(files: list[Path]) -> PatchTable:
    side = typical_side(_with_digests(files), WITHOUT_SCALE)
    encoder = load_frozen(f"patches:{suitable_resolution(side, fast=True)}:{PATCHES_ENCODER}", fast=True)
    patches = tasks.embed(FeatureExtractor.of([encoder], fast=True), files).patches
    assert patches is not None
    return patches


@cache
def moved(shared: Path) -> list[Path]:
    """The cracked test images of `commutators` off their centre, and as many sound ones, as a control."""
    folder = shared / "data/commutators/test"
    cracked, sound = (sorted((folder / name).iterdir()) for name in ("crack", "ok"))
    files = small_objects.write_moved(cracked, Path(_MADE_FILES.name, "cracked"))
    return files + small_objects.write_moved(sound[: len(cracked)], Path(_MADE_FILES.name, "sound"))


@cache
def moved_cracks(shared: Path) -> ImageFeatures:
    files = moved(shared)[: len(moved(shared)) // 2]
    return features_of(files, len(files), details=True)


def _sample(paths: np.ndarray) -> np.ndarray:
    """The indices of an equal sample of each class on each side, from paths SIDE/CLASS/FILE."""
    rng = np.random.default_rng(0)
    sides, names = np.array([path.split("/")[:2] for path in paths]).T
    classes = np.unique(names)
    rows = [
        rng.permutation(np.flatnonzero((sides == side) & (names == name)))[: size // len(classes)]
        for side, size in SAMPLE_SIZES.items()
        for name in classes
    ]
    return np.sort(np.concatenate(rows))


@cache
def load(shared: Path, name: str) -> PatchSet:
    """A made task, one of the other sets, or any folder of small objects under SHARED/data."""
    if name in small_objects.TASKS:
        task = small_objects.write_task(name, shared / "data", Path(_MADE_FILES.name, name))
        features = features_of(task.files, len(task.files), details=False if name == MULTI_LABEL else None)
        is_train = np.ones(len(task.files), bool)
        names = tasks.embed_names([each.replace("_", " ") for each in task.classes])
        return PatchSet(task.classes, task.files, task.present, is_train, features, names)

    folder = shared / "data" / name
    if name in OTHERS + tasks.KEPT_ASIDE:
        stored = tasks.load(shared, name)
        rows = _sample(stored.paths)
        paths, classes, names = stored.paths[rows], stored.classes, stored.text
        features = replace(
            stored.features.subset(rows), patches=patches_of([folder / each for each in paths])
        )
    else:
        train, test = (sorted(folder.glob(f"{side}/*/*")) for side in ("train", "test"))
        paths = np.array([file.relative_to(folder).as_posix() for file in train + test])
        features = features_of(train + test, len(train))
        classes = sorted({path.split("/")[1] for path in paths})
        names = tasks.embed_names([each.replace("_", " ") for each in classes])
    present = np.array([path.split("/")[1] for path in paths])[:, None] == np.array(classes)
    is_train = np.char.startswith(paths, "train/")
    return PatchSet(classes, [folder / path for path in paths], present, is_train, features, names)
