"""Unless a recipe chooses, the model sees the whole frame, and nothing is mirrored."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from tiny import tiny_recipe, tiny_vit, weak_view

import vlssl
from vlssl.data.operations import COLOUR_OPERATIONS
from vlssl.data.views import Augment, Preprocess, plan_view, render
from vlssl.storage.files import shipped
from vlssl.training.precomputed import probe_probabilities
from vlssl.training.recipe import read_recipe
from vlssl.training.recipe.settings import DataSettings
from vlssl.training.run import train
from vlssl.training.run_data import read_run_data

DEFAULTS = DataSettings(source="photos")
AUGMENT = Augment(DEFAULTS.framing, DEFAULTS.flip, DEFAULTS.flip_vertical)
PREPROCESS = Preprocess(48, 48, (0.5,) * 3, (0.5,) * 3, "bilinear")


def write_task(folder, draw, classes):
    rng = np.random.default_rng(0)
    for part, count in (("train", 8), ("test", 10)):
        for name in classes:
            (folder / part / name).mkdir(parents=True)
            for number in range(count):
                Image.fromarray(draw(name, rng)).save(folder / part / name / f"{number}.png")
    return folder


def object_at_one_end(name, rng):
    """A wide frame whose centre says nothing."""
    frame = rng.integers(100, 140, (128, 384, 3), np.uint8)
    frame[16:112, :64] = {"red": (255, 0, 0), "blue": (0, 0, 255)}[name]
    return frame


def left_or_right(name, rng):
    """Each class is the other's mirror image."""
    frame = rng.integers(0, 40, (32, 32, 3), np.uint8)
    frame[:, :14] += 200
    return frame if name == "left" else frame[:, ::-1]


@pytest.fixture(scope="module")
def wide(tmp_path_factory):
    return write_task(tmp_path_factory.mktemp("wide"), object_at_one_end, ["red", "blue"])


@pytest.fixture(scope="module")
def mirrored(tmp_path_factory):
    return write_task(tmp_path_factory.mktemp("mirrored"), left_or_right, ["left", "right"])


def accuracy(photos, output, *overrides):
    """As `predict` would give it, from the saved model."""
    settings = ["train.steps=40", "train.batch_size=8", "method.name=fixmatch", "data.labels_per_class=4"]
    run = train(tiny_recipe(photos, output, *settings, *overrides))
    assert vlssl.evaluate(run.folder, photos / "test").accuracy == run.summary.test.accuracy
    return run.summary.test.accuracy


CACHED = ["encoder.tune=frozen", "encoder.cached_views=2", "optimizer.lr=0.1"]


@pytest.mark.parametrize(
    "mode", [[], ["train.device_views=true"], CACHED], ids=["pillow", "device", "cached"]
)
def test_an_object_at_one_end_of_a_wide_frame_is_learnt(wide, tmp_path, mode):
    assert accuracy(wide, tmp_path / "run", *mode) == 1


def test_left_is_told_from_right(mirrored, tmp_path):
    assert accuracy(mirrored, tmp_path / "run", "train.steps=100") == 1


def test_the_papers_crop_cannot_learn_that(wide, tmp_path):
    assert accuracy(wide, tmp_path / "run", "data.framing=encoder") <= 0.75


@pytest.mark.parametrize("strong", [False, True])
def test_every_view_shows_every_corner_in_its_place(strong):
    frame = np.zeros((256, 768, 3), np.uint8)
    corners = {(0, 0): (255, 0, 0), (0, -1): (0, 255, 0), (-1, 0): (0, 0, 255), (-1, -1): (255, 255, 255)}
    for (row, column), colour in corners.items():
        frame[slice(-24, None) if row else slice(24), slice(-64, None) if column else slice(64)] = colour
    image = Image.fromarray(frame)
    insets = set()
    for seed in range(50):
        plan = plan_view(image.size, PREPROCESS, np.random.default_rng(seed), AUGMENT, strong)
        assert len(plan.operations) == 3 * strong
        assert all(place < len(COLOUR_OPERATIONS) for place, _ in plan.operations) and not any(plan.hole)
        view = render(image, PREPROCESS, plan._replace(operations=()))
        assert {corner: tuple(view[:, *corner].tolist()) for corner in corners} == corners
        insets.add(plan.inset)
    assert len(insets) > 30


def test_a_teacher_of_another_size_sees_the_same_view():
    image = Image.fromarray(object_at_one_end("red", np.random.default_rng(0)))
    large = Preprocess(192, None, (0.5,) * 3, (0.5,) * 3, "bilinear")
    for seed in range(10):
        views = [weak_view(image, size, np.random.default_rng(seed), AUGMENT) for size in (PREPROCESS, large)]
        small_share, large_share = ((view[0] > 190).float().mean().item() for view in views)
        assert small_share == pytest.approx(large_share, abs=0.03)


def test_a_probe_whose_encoder_crops_teaches_from_the_whole_frame(wide, tmp_path):
    encoder = tiny_vit(tmp_path / "vit")
    processor = {"image_processor_type": "BitImageProcessor", "size": {"shortest_edge": 36}, "crop_size": 32}
    Path(encoder, "preprocessor_config.json").write_text(json.dumps(processor))

    def teachers_accuracy(*overrides):
        recipe = tiny_recipe(wide, tmp_path, "teacher.kind=probe", f"probe.encoders=[{encoder}]", *overrides)
        data = read_run_data(recipe.data)
        pool = data.test.with_labels(np.where(np.arange(len(data.test)) % 5, -1, data.test.labels))
        probabilities = probe_probabilities(recipe, replace(data, train=pool), tmp_path)
        return (probabilities.argmax(1).numpy() == data.test.labels)[pool.labels < 0].mean()

    assert teachers_accuracy() == 1
    assert teachers_accuracy("data.framing=encoder") < 0.9


@pytest.mark.parametrize("file", sorted(shipped("recipes").glob("*.yaml")), ids=lambda file: file.stem)
def test_shipped_recipes_state_their_views_except_that_of_tune(file):
    data = read_recipe(file).data
    if file.stem == "tune":
        assert Augment(data.framing, data.flip, data.flip_vertical) == AUGMENT
    else:
        assert {"framing", "flip"} <= data.model_fields_set and data.framing != "uncropped"
        assert data.flip == (file.stem not in ("demo", "digits_small", "mnist_40"))
