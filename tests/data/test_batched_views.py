"""Views rendered for a whole batch against Pillow's, and the store of decoded pixels."""

import pickle
import shutil

import numpy as np
import pytest
import torch
from PIL import Image
from tiny import tiny_recipe

from vlssl import VlsslError
from vlssl.data import collection
from vlssl.data.batches import Batches
from vlssl.data.collection import ImageSet
from vlssl.data.decoded import DecodedImages
from vlssl.data.operations import OPERATIONS
from vlssl.data.stores import Files
from vlssl.data.view_makers import DeviceViewMaker, PixelViewMaker, View, independent
from vlssl.data.views import Augment, Preprocess
from vlssl.readers.reading import read_data
from vlssl.training.metrics import read_metrics
from vlssl.training.run import train

GIB = 2**30
VIEWS = independent({"labelled": View(labelled=True), "weak": View(), "strong": View(strong=True)})


def photo(width, height, seed=0, grain=6):
    coarse = np.random.default_rng(seed).integers(
        20, 230, (height // grain + 1, width // grain + 1, 3), np.uint8
    )
    return Image.fromarray(coarse).resize((width, height), Image.Resampling.BICUBIC)


def stacked(images):
    return torch.from_numpy(np.stack(images)).permute(0, 3, 1, 2).contiguous()


def files(folder, sizes, grain=6):
    for seed, size in enumerate(sizes):
        photo(*size, seed, grain).save(folder / f"{seed}.png")
    return ImageSet.of(Files(folder / f"{seed}.png" for seed in range(len(sizes))))


def both(images, preprocess, augment, views=VIEWS):
    viewer, labels = PixelViewMaker(images, preprocess, augment), np.zeros(len(images), np.int64)
    pillow, planned = (Batches(v, labels, views, 0, 8, 48)[3] for v in (viewer, DeviceViewMaker(viewer, GIB)))
    assert not planned.views and torch.equal(pillow.index, planned.index)
    return pillow.views, pickle.loads(pickle.dumps(planned)).to(torch.device("cpu")).views


@pytest.mark.parametrize("name", OPERATIONS)
def test_each_operation_is_pillows(name):
    operation = OPERATIONS[name]
    images = [*(photo(48, 48, seed) for seed in range(23)), Image.new("RGB", (48, 48), (9, 200, 255))]
    strengths = np.random.default_rng(0).uniform(operation.low, operation.high, 24).astype(np.float32)
    expected = stacked(
        [operation.single(image, float(s)) for image, s in zip(images, strengths, strict=True)]
    )
    ours = operation.batched(stacked(images), torch.from_numpy(strengths).view(-1, 1, 1, 1))
    assert ours.dtype == torch.uint8
    error = (ours.int() - expected).abs()
    if name.split()[0] in (
        "rotate",
        "shear",
        "move",
    ):  # Pillow's fixed point tips a few pixels to a neighbour
        assert (error > 0).float().mean() < 0.002
    else:
        assert error.max() <= 1 and error.float().mean() < 0.02


@pytest.mark.parametrize("interpolation", ["bilinear", "bicubic"])
@pytest.mark.parametrize(
    ("augment", "resize"),
    [
        (Augment(), None),
        (Augment(), 40),
        (Augment("photo"), 36),
        (Augment("uncropped", flip_vertical=True), None),
        (Augment("whole", flip_vertical=True), None),
    ],
    ids=str,
)
def test_crops_shifts_flips_and_cutout_are_pillows(tmp_path, monkeypatch, interpolation, augment, resize):
    for name, operation in OPERATIONS.items():
        same = OPERATIONS["identity"]
        monkeypatch.setitem(OPERATIONS, name, operation._replace(single=same.single, batched=same.batched))
    images = files(tmp_path, [(140, 100), (101, 145), (32, 32), (8, 20), (1, 1), (145, 3)])
    expected, ours = both(images, Preprocess(32, resize, (0.5,) * 3, (0.5,) * 3, interpolation), augment)
    for name in VIEWS:
        error = (ours[name].int() - expected[name]).abs()
        assert error.max() <= 2 and error.float().mean() < 0.1


def test_whole_views_of_photos_larger_than_the_store_stay_close_to_pillows(tmp_path):
    images = files(tmp_path, [(300, 200), (140, 330), (120, 120)], grain=16)
    teacher = Preprocess(24, None, (0.5,) * 3, (0.5,) * 3, "bicubic")
    views = VIEWS | {"teacher": View(preprocess=teacher)}
    expected, ours = both(
        images, Preprocess(64, 73, (0.5,) * 3, (0.5,) * 3, "bilinear"), Augment("photo"), views
    )
    for name in views:
        assert (ours[name].float() - expected[name]).abs().mean() < 1.5
    assert (ours["strong"].float() - expected["strong"].roll(1, 0)).abs().mean() > 30


@pytest.fixture
def decodings(monkeypatch):
    opened, open_image = [], collection.open_image
    monkeypatch.setattr(
        collection, "open_image", lambda *given: opened.append(given[0]) or open_image(*given)
    )
    return opened


def test_an_image_is_decoded_once_within_the_budget(tmp_path, decodings):
    images, slot = files(tmp_path, [(30, 20), (60, 90), (9, 9)]), 20 + 3 * 30 * 30
    first = [DecodedImages(images, 20, 2 * slot + 5)[i] for i in range(3)]
    store = DecodedImages(images, 20, 2 * slot + 5)
    again = [store[i] for i in range(3)]
    assert decodings == [images.path(i).read_bytes() for i in (0, 1, 2, 2)]
    assert store.path.stat().st_size == 2 * slot
    assert [(d.pixels.shape[:2], d.size) for d in again] == [
        ((20, 30), (30, 20)),
        ((30, 30), (60, 90)),
        ((9, 9), (9, 9)),
    ]
    assert all(np.array_equal(a.pixels, b.pixels) for a, b in zip(first, again, strict=True))
    other = DecodedImages(images.subset([0]), 20, 2 * slot + 5)
    assert list(other.path.parent.iterdir()) == [other.path]
    assert np.array_equal(store[0].pixels, first[0].pixels)


def test_the_store_never_gives_damaged_or_changed_pixels(colour_photos, tmp_path):
    images = read_data(shutil.copytree(colour_photos, tmp_path / "photos")).train
    store, file = DecodedImages(images, 32, GIB), images.path(1)
    sound, content = [np.asarray(images.open(i)) for i in (0, 1)], file.read_bytes()
    store[0]
    with store.path.open("r+b") as slots:
        slots.seek(100)
        slots.write(b"\0" * 50)
    photo(32, 32).save(file)
    with pytest.raises(VlsslError, match="changed while in use"):
        store[1]
    file.write_bytes(content)
    assert all(np.array_equal(store[i].pixels, sound[i]) for i in (0, 1))


def test_a_run_learns_the_same_from_either_and_whatever_the_store_holds(colour_photos, tmp_path):
    def losses(name, *overrides):
        recipe = tiny_recipe(colour_photos, tmp_path / name, "token_edits=on", "teacher.steps=2", *overrides)
        return [row["loss"] for row in read_metrics(train(recipe).folder)]

    on_device = losses("device", "train.device_views=true")
    assert on_device == losses("workers", "train.device_views=true", "train.workers=2")
    assert on_device == losses("no store", "train.device_views=true", "train.decoded_gib=0")
    assert on_device == pytest.approx(losses("pillow"), abs=0.02)
