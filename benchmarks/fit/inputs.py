"""Folders of images for `vlssl fit`, with their features already in the cache, which spares embedding."""

import io
import shutil
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image

import vlssl
from benchmarks.probe.tasks import FeatureSet, embed_names
from vlssl.commands.fit.small import small_extractor
from vlssl.data.collection import DIGEST
from vlssl.data.images import digest
from vlssl.features.cache import FeatureCache
from vlssl.features.encoder_choice import EncoderChoice
from vlssl.features.extractor import FeatureExtractor
from vlssl.features.spec import FeatureSpec
from vlssl.options.fit import FitOptions
from vlssl.probe.solvers.arrays import unit
from vlssl.readers.classes.lists import read_classes
from vlssl.runtime.defaults import PROBE_ENCODERS

ROWS_PER_CACHE_FILE = 32  # about as many as a processor embeds between two writes
LABELS_PER_CLASS = 4  # of a generated folder
CLUSTER_NOISE = 0.2  # the standard deviation of each generated feature, around a centre of length 1


def _default_specs() -> list[FeatureSpec]:
    return EncoderChoice(PROBE_ENCODERS).extractor().specs


def fill_cache(spec: FeatureSpec, files: Sequence[Path], features: np.ndarray) -> None:
    """Put `features` where `fit` will find them, as if they had been computed from `files`."""
    cache = FeatureCache(spec.cache_name, spec.encoder.width, spec.dtype)
    digests = np.array([digest(file) for file in files], DIGEST)
    for start in range(0, len(files), ROWS_PER_CACHE_FILE):
        rows = slice(start, start + ROWS_PER_CACHE_FILE)
        cache.add(digests[rows], features[rows])
        cache.flush()


def write_real_folder(data: FeatureSet, folder: Path, per_class: int, split: int) -> dict[str, Path]:
    """Copy a set as a user would hold it, and cache its stored features. Returns where each path went.

    The split's labelled images and the test images go in class folders. The others go in train/unlabelled/,
    under names that do not tell their class.
    """
    labelled = set(data.splits["labelled"][str(per_class)][split])
    numbers = np.random.default_rng(0).permutation(len(data.paths))
    copies = {}
    for number, path in zip(numbers, data.paths.tolist(), strict=True):
        is_pool = path.startswith("train/") and path not in labelled
        copy = folder / (f"train/unlabelled/{number}{Path(path).suffix}" if is_pool else path)
        copy.parent.mkdir(parents=True, exist_ok=True)
        copies[path] = shutil.copyfile(data.folder / path, copy)
    for spec, features in zip(_default_specs(), data.features.arrays, strict=True):
        fill_cache(spec, data.files, features)
    return copies


def _generated_jpeg(width: int, rng: np.random.Generator) -> bytes:
    """Blotches under a grain, which takes about as many bytes as a photo."""
    blotches = Image.fromarray(rng.integers(256, size=(6, 8, 3), dtype=np.uint8))
    pixels = np.asarray(blotches.resize((width, width * 3 // 4), Image.Resampling.BICUBIC))
    grain = rng.normal(0, 6, (*pixels.shape[:2], 1))
    file = io.BytesIO()
    Image.fromarray((pixels + grain).clip(0, 255).astype(np.uint8)).save(file, "jpeg")
    return file.getvalue()


def write_generated_folder(
    folder: Path,
    n_images: int,
    n_classes: int,
    width: int,
    per_class: int = LABELS_PER_CLASS,
    *,
    for_fast_model: bool = False,
) -> None:
    """Write JPEG files named CLASS-NUMBER.jpg, and cache noisy clusters as the default encoders' features.

    Each class has `per_class` labelled images, and the rest are in unlabelled/. The class names are
    CIFAR-100's if those are enough. Otherwise they are numbers, which no text encoder has to read.
    `for_fast_model` also caches what `--max-loss` and a large pool need.
    """
    rng = np.random.default_rng(0)
    classes = sorted(read_classes("cifar100")[0])[:n_classes]
    have_names = len(classes) == n_classes
    if not have_names:
        classes = [f"class {number}" for number in range(n_classes)]
    labels = np.arange(n_images) % len(classes)
    files = []
    for number, label in enumerate(labels):
        is_labelled = number < per_class * len(classes)
        file = folder / (classes[label] if is_labelled else "unlabelled") / f"{classes[label]}-{number}.jpg"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(_generated_jpeg(width, rng))  # each its own, since copies with two labels lose both
        files.append(file)
    vlssl.inspect(folder)  # as after any earlier command, the files are known to be readable

    specs = _default_specs()
    cheap_specs = FeatureExtractor.of([spec.encoder for spec in specs], fast=True).specs
    for spec, cheap_spec in zip(specs, cheap_specs, strict=True):
        centres = unit(rng.standard_normal((len(classes), spec.encoder.width)))
        if have_names and spec.encoder.name == PROBE_ENCODERS[0]:
            centres += unit(embed_names(classes))
        noise = CLUSTER_NOISE * rng.standard_normal((n_images, spec.encoder.width), np.float32)
        fill_cache(spec, files, centres[labels] + noise)
        if for_fast_model:
            fill_cache(cheap_spec, files, centres[labels] + noise)
    if for_fast_model:
        (spec,) = small_extractor(FitOptions()).specs
        centres = unit(rng.standard_normal((len(classes), spec.encoder.width)))
        noise = CLUSTER_NOISE * rng.standard_normal((n_images, spec.encoder.width), np.float32)
        fill_cache(spec, files, centres[labels] + noise)
