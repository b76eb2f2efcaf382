"""Every command sees the level of deep images, shapes on a transparent ground, and the whole frame."""

import base64
import io
import json
import re
import shutil

import numpy as np
import pytest
from PIL import Image
from tiny import same_weights, tiny_recipe

import vlssl
from vlssl.data.conversion import WITHOUT_SCALE, Conversion
from vlssl.data.images import digest, open_image
from vlssl.inference.model_folder import stored_conversion
from vlssl.readers.common.arrays import to_image
from vlssl.storage.migrations.pixels import EARLIER_CONVERSION
from vlssl.training.recipe import as_layer, build_recipe
from vlssl.training.recipe.layers import Layer
from vlssl.training.run import train
from vlssl.training.run_data import read_data_to_resume
from vlssl.web.label.opening import open_session

EARLIER = Conversion.from_json(EARLIER_CONVERSION)
LEVELS = {"cold": 29000, "hot": 31000}


def write_classes(folder, classes, draw):
    """`draw` gives the pixels of one image of a class, from its name and a generator."""
    rng = np.random.default_rng(0)
    for name in classes:
        for part, count in ((f"train/{name}", 4), (f"test/{name}", 5), ("train/unlabelled", 4)):
            (folder / part).mkdir(parents=True, exist_ok=True)
            for number in range(count):
                Image.fromarray(draw(name, rng)).save(folder / part / f"{name}{number}.png")
    return folder


def frame(name, rng):
    return rng.normal(LEVELS[name], 40, (32, 32)).astype(np.uint16)


@pytest.fixture
def thermal(tmp_path):
    return write_classes(tmp_path / "thermal", LEVELS, frame)


def accuracy(model):
    return model.info["test"]["accuracy"]


def is_right(predictions):
    return all(f"/{prediction.label}/" in prediction.path for prediction in predictions)


def brightness(content):
    return np.mean(Image.open(io.BytesIO(content)))


def are_dark_or_bright(text):
    """Whether the JPEG previews in a file show both levels. Stretched alone, all would be mid grey."""
    previews = re.findall(r"data:image/jpeg;base64,([\w+/=]+)", text)
    means = np.array([brightness(base64.b64decode(preview)) for preview in previews])
    return (np.abs(means - 128) > 70).all() and means.min() < 128 < means.max()


def edit_json(path, change):
    stored = json.loads(path.read_text())
    change(stored)
    path.write_text(json.dumps(stored))


def test_every_command_sees_the_level(cli, thermal, vit, tmp_path):
    project = tmp_path / "project"
    cli("fit", thermal, "-o", project, "--encoder", vit)
    model = vlssl.load(project)
    assert accuracy(model) == vlssl.evaluate(project, thermal / "test").accuracy == 1
    assert is_right(model.predict(thermal / "test"))
    assert "on the scale of the training images" in (project / "model/README.md").read_text()
    report = (project / "report.html").read_text()
    (heat_maps,) = re.findall(r'<section id="heatmaps">.*?</section>', report, re.DOTALL)
    assert are_dark_or_bright(report.replace(heat_maps, ""))
    pairs = re.findall(r"data:image/jpeg;base64,[\w+/=]+", heat_maps)  # each image, and then its heat map
    assert are_dark_or_bright(" ".join(pairs[::2]))

    file = thermal / "test/hot/hot0.png"
    expected = model.predict(file)[0].probabilities
    samples = np.asarray(Image.open(file))
    for upload in (file.read_bytes(), Image.open(file), samples, samples.astype(np.float32)):
        np.testing.assert_allclose(model.predict([upload])[0].probabilities, expected, atol=1e-5)

    for source, options in ((project, {}), (thermal, {"encoders": [vit]})):
        tasks = tmp_path / f"{source.name}.json"
        for path, guess, _ in vlssl.suggest(source, number=8, output=tasks, **options):
            assert f"/{guess}" in path
        assert are_dark_or_bright(tasks.read_text())

    found = {image.label: np.mean(image.open()) for image in vlssl.inspect(thermal).images}
    assert found["cold"] < 58 < 198 < found["hot"]


def test_the_labelling_page_sees_the_level_and_shares_its_features(thermal, vit, tmp_path, embedded):
    session = open_session(str(thermal), tmp_path / "project", encoders=[vit])
    session.start()
    assert session.wait(60)
    assert session.close(60)
    for name, is_bright in (("cold", False), ("hot", True)):
        picture, _ = session.dataset.picture(digest(thermal / f"train/unlabelled/{name}0.png"), "small")
        assert abs(brightness(picture) - 255 * is_bright) < 58
    vlssl.fit(tmp_path / "project")
    assert len(embedded) == len(list(thermal.rglob("*.png")))


def test_test_images_have_no_say_in_the_scale(thermal, vit):
    before = vlssl.fit(thermal, encoders=[vit]).conversion
    for file in (thermal / "test/hot").iterdir():
        Image.fromarray(np.asarray(Image.open(file)) + 1500).save(file)
    assert vlssl.fit(thermal, encoders=[vit]).conversion == before != WITHOUT_SCALE


def test_only_a_new_scale_embeds_deep_images_again_and_never_the_others(thermal, vit, tmp_path, embedded):
    rng = np.random.default_rng(1)

    def embedded_after_adding(*images):
        for image in images:
            Image.fromarray(image).save(thermal / f"train/unlabelled/{rng.integers(10**9)}.png")
        embedded.clear()
        vlssl.fit(thermal, output=tmp_path / "project", encoders=[vit])
        return len(embedded)

    deep = len(list(thermal.rglob("*.png")))
    assert embedded_after_adding(*rng.integers(256, size=(3, 32, 32, 3), dtype=np.uint8)) == deep + 3
    assert embedded_after_adding(frame("hot", rng) + 150) == 1
    assert embedded_after_adding(*(frame("hot", rng) + 2000 for _ in range(2))) == deep + 3


def test_a_model_without_a_conversion_stretches_each_image_as_it_did(cli, thermal, vit, tmp_path):
    vlssl.fit(thermal, output=tmp_path / "project", encoders=[vit])  # which caches features on its scale
    edit_json(tmp_path / "project/model/model.json", lambda manifest: manifest.pop("conversion"))
    model = vlssl.load(tmp_path / "project")
    file = thermal / "test/hot/hot0.png"
    samples = np.asarray(Image.open(file)).astype(float)
    stretched = ((samples - samples.min()) * (255 / np.ptp(samples))).round().astype(np.uint8)
    white_shape, blank = bar("upright", np.random.default_rng(0)), np.full((32, 32), 255, np.uint8)
    found = [prediction.probabilities for prediction in model.predict([file, white_shape, stretched, blank])]
    np.testing.assert_allclose(found[:2], found[2:], atol=1e-5)
    model.save(tmp_path / "copy")
    assert stored_conversion(tmp_path / "copy") == EARLIER


def test_students_take_the_probes_scale(thermal, vit, tmp_path):
    small = vlssl.fit(thermal, encoders=[vit], small=True, student=vit)
    assert accuracy(small) == 1 and is_right(small.predict(thermal / "test"))
    for number in range(2):  # so that the project's scale is not the one that the data would give
        Image.fromarray(frame("hot", np.random.default_rng(number)) + 150 * number).save(
            thermal / f"train/unlabelled/more{number}.png"
        )
        options = {"tune": True, "student": vit, "steps": 2} if number else {}
        probe = vlssl.fit(thermal, output=tmp_path / "project", encoders=[vit], **options)
    tuning = json.loads((tmp_path / "project/tuning/run.json").read_text())
    assert Conversion.from_json(tuning["conversion"]) == probe.conversion != WITHOUT_SCALE


@pytest.mark.parametrize(
    "views", [[], ["train.device_views=true"], ["encoder.tune=frozen", "encoder.cached_views=2"]], ids=str
)
def test_the_trainer_sees_the_level(thermal, tmp_path, views):
    settings = ["method.name=supervised", "train.steps=20", *views]
    run = train(tiny_recipe(thermal, tmp_path / "run", *settings))
    assert run.summary.test.accuracy == 1
    assert is_right(vlssl.load(run.folder).predict(thermal / "test"))


def test_a_run_without_a_conversion_resumes_with_the_old_one_and_so_does_its_student(thermal, tmp_path):
    whole, resumed = (tiny_recipe(thermal, tmp_path / name, "train.save_every=2") for name in "ab")
    train(whole, conversion=EARLIER)
    shutil.copytree(tmp_path / "a", tmp_path / "b", ignore=shutil.ignore_patterns("model", "summary.json"))
    _, *later = sorted((tmp_path / "b/checkpoints").iterdir())
    assert later
    for checkpoint in later:
        shutil.rmtree(checkpoint) if checkpoint.is_dir() else checkpoint.unlink()
    edit_json(tmp_path / "b/run.json", lambda record: record.pop("conversion"))
    train(resumed)
    assert same_weights(tmp_path / "a", tmp_path / "b")
    student = train(tiny_recipe(thermal, tmp_path / "c", "teacher.kind=model", f"teacher.path={tmp_path}/b"))
    assert stored_conversion(tmp_path / "b") == stored_conversion(student.folder) == EARLIER


def test_a_releases_run_on_arrays_finds_the_digests_that_it_stored(thermal, tmp_path):
    recipe = tiny_recipe(thermal, tmp_path / "run")
    train(recipe)
    edit_json(tmp_path / "run/run.json", lambda record: record.update(settings_revision=3))
    rng = np.random.default_rng(0)
    pairs = [(frame(name, rng), name) for name in LEVELS for _ in range(2)]
    in_memory = Layer("Python", {"data.source": "python::list-0"}, objects={"python::list-0": pairs})
    data = read_data_to_resume(tmp_path / "run", build_recipe([as_layer(recipe), in_memory]).data)
    stored = [digest(open_image(to_image(array), conversion=EARLIER)) for array, _ in pairs]
    assert data.train.digests.astype(str).tolist() == stored


def bar(name, rng):
    """White, and drawn by its opacity alone."""
    pixels = np.full((32, 32, 4), 255, np.uint8)
    pixels[..., 3] = 0
    pixels[2:30, 12:20, 3] = rng.integers(150, 256, (28, 8))
    return pixels if name == "upright" else pixels.transpose(1, 0, 2).copy()


def test_white_shapes_on_a_transparent_ground_are_learnt(vit, tmp_path):
    folder = write_classes(tmp_path / "bars", ["upright", "level"], bar)
    model = vlssl.fit(folder, encoders=[vit])
    assert accuracy(model) == 1 and is_right(model.predict(folder / "test"))


@pytest.fixture(scope="module")
def cropping_vit(vit, tmp_path_factory):
    from transformers import BitImageProcessor

    folder = shutil.copytree(vit, tmp_path_factory.mktemp("cropping") / "vit")
    BitImageProcessor(size={"shortest_edge": 36}, crop_size=32).save_pretrained(folder)
    return str(folder)


def wide_frame(name, rng):
    pixels = rng.integers(100, 140, (32, 96, 3), dtype=np.uint8)
    pixels[:, :28] = {"red": (230, 20, 20), "blue": (20, 20, 230)}[name]
    return pixels


@pytest.mark.parametrize("small", [False, True])
def test_an_object_at_one_end_of_a_wide_frame_is_seen(cropping_vit, tmp_path, small):
    folder = write_classes(tmp_path / "frames", ["red", "blue"], wide_frame)
    options = {"small": True, "student": cropping_vit} if small else {}
    model = vlssl.fit(folder, output=tmp_path / "project", encoders=[cropping_vit], **options)
    assert accuracy(model) == 1 and is_right(vlssl.load(tmp_path / "project").predict(folder / "test"))


def test_an_encoder_keeps_its_crop_beside_one_that_sees_the_whole_frame(photos, vit, cropping_vit):
    model = vlssl.fit(photos, encoders=[vit, cropping_vit])
    assert [encoder.preprocess.resize for encoder in model.encoders] == [None, 36]
