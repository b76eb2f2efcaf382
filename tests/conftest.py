import gc
import shutil
from itertools import count
from pathlib import Path

import pytest
from PIL import Image
from tiny import tiny_clip, tiny_recipe, tiny_siglip, tiny_vit, write_photos

from vlssl.cli import app
from vlssl.training.recipe import to_yaml

SHARED = Path(__file__).parents[2] / "shared"
# Workers are dealt whole files in this order, so that both end on short ones.
LONGEST = [
    "training/test_processes",
    "devices/",
    "training/test_combinations",
    "training/test_resume",
    "training/test_replay",
    "studies/",
    "web/",
    "commands/",
    "released/",
    "project/",
    "reports/",
    "training/",
    "methods/",
    "models/",
    "features/",
    "test_",
    "probe/",
    "",
]


def pytest_addoption(parser):
    parser.addoption(
        "--simulate-cuda",
        action="store_true",
        help="Run tests/training/test_cuda.py on the simulated device.",
    )


def pytest_collection_modifyitems(items):
    def rank(item):
        return next(
            i for i, start in enumerate(LONGEST) if item.nodeid.removeprefix("tests/").startswith(start)
        )

    items.sort(key=rank)


@pytest.fixture(autouse=True, scope="module")
def settled_imports():
    """Or every full collection of garbage would search all that was imported so far, for a second."""
    gc.collect()
    gc.freeze()


@pytest.fixture(scope="session")
def shared():
    """The folder of real images and features beside the checkout."""
    if not (SHARED / "data").is_dir():
        pytest.skip("needs the real images and features in ../shared, which is absent")
    return SHARED


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("VLSSL_CACHE", str(tmp_path / "vlssl-cache"))


@pytest.fixture
def common_cache(own_cache, tmp_path_factory, monkeypatch):
    """For tests that are not about the cache, so that they embed the same class names only once."""
    monkeypatch.setenv("VLSSL_CACHE", str(tmp_path_factory.getbasetemp() / "common-cache"))


@pytest.fixture(scope="session")
def colour_photos(tmp_path_factory):
    return write_photos(tmp_path_factory.mktemp("photos"))


@pytest.fixture(scope="session")
def text_model(tmp_path_factory):
    return tiny_clip(tmp_path_factory.mktemp("clip"))


@pytest.fixture
def picture():
    """Makes small images, each unlike the last."""
    numbers = count(1)

    def make():
        number = next(numbers)
        return Image.new("RGB", (8 + number % 7, 8), (number * 37 % 256, number * 91 % 256, number % 256))

    return make


@pytest.fixture
def put(tmp_path, picture):
    """Writes a distinct image at each path under `root`, or a folder for a path that ends in a slash."""

    def write(*paths, root="photos"):
        for name in paths:
            path = tmp_path / root / name
            (path if name.endswith("/") else path.parent).mkdir(parents=True, exist_ok=True)
            if not name.endswith("/"):
                picture().save(path, "PNG")
        return tmp_path / root

    return write


@pytest.fixture
def named():
    """A set's labels by file name, with None for no label."""

    def read(images, classes):
        names = [Path(images.name(index)).name for index in range(len(images))]
        assert len(set(names)) == len(names)
        return {
            n: classes[label] if label >= 0 else None for n, label in zip(names, images.labels, strict=True)
        }

    return read


@pytest.fixture(scope="session")
def siglip(tmp_path_factory):
    return tiny_siglip(tmp_path_factory.mktemp("siglip"))


@pytest.fixture(scope="session")
def vit(tmp_path_factory):
    return tiny_vit(tmp_path_factory.mktemp("vit"))


@pytest.fixture
def tiny_student(monkeypatch, vit):
    """Gives a large pool a small encoder, although the tests' encoders are too tiny to need one."""
    monkeypatch.setattr("vlssl.commands.fit.small.DEFAULT_STUDENT", vit)
    monkeypatch.setattr("vlssl.commands.fit.small.DEFAULT_SIZE", 16)
    monkeypatch.setattr("vlssl.commands.fit.small.SMALLER_SIZE", 8)
    monkeypatch.setattr("vlssl.commands.fit.plan.MIN_TEACHER_OPERATIONS", 0)
    monkeypatch.setattr("vlssl.commands.fit.small.images_per_second", lambda *_: 1.0)  # which would embed


@pytest.fixture
def photos(tmp_path):
    """Three classes with 3 labelled, 2 test and 4 unlabelled images each."""
    return write_photos(tmp_path / "photos", train=3, test=2, unlabelled=4)


@pytest.fixture
def embedded(monkeypatch):
    """The name of the encoder, once for each image that has gone through one."""
    from vlssl.features import extractor

    names, encode = [], extractor._encode

    def counting(spec, views):
        names.extend([spec.encoder.name] * len(views))
        return encode(spec, views)

    monkeypatch.setattr(extractor, "_encode", counting)
    return names


def _run(*arguments):
    app([str(argument) for argument in arguments], standalone_mode=False)


@pytest.fixture(scope="session")
def cli():
    """Runs a command in this process. A VlsslError comes through."""
    return _run


@pytest.fixture(scope="session")
def encoders(tmp_path_factory):
    folder = tmp_path_factory.mktemp("encoders")
    return ["--encoder", tiny_siglip(folder / "siglip"), "--encoder", tiny_vit(folder / "vit")]


@pytest.fixture(scope="session")
def flawed_photos(tmp_path_factory):
    """Six labels and six unlabelled images a class, one label that is wrong, and one bad file."""
    folder = write_photos(tmp_path_factory.mktemp("loop") / "photos", train=6, unlabelled=6)
    shutil.move(min((folder / "train/red").iterdir()), folder / "train/blue/wrong.png")
    (folder / "train/unlabelled/<b>broken.png").write_text("<html>")
    return folder


@pytest.fixture(scope="session")
def fitted(tmp_path_factory, flawed_photos, encoders):
    folder = tmp_path_factory.mktemp("fitted")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("VLSSL_CACHE", str(folder / "cache"))
        _run("fit", flawed_photos, "-o", folder / "run", *encoders)
    return folder / "run"


@pytest.fixture(scope="session")
def trained(tmp_path_factory, text_model):
    """A LoRA run that hid all but two labels a class, and named its images by a relative path."""
    folder = tmp_path_factory.mktemp("trained")
    write_photos(folder / "photos")
    settings = ["train.report=true", "encoder.tune=lora", "guidance.weight=1", f"text.model={text_model}"]
    (folder / "recipe.yaml").write_text(to_yaml(tiny_recipe("photos", "run", *settings)))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("VLSSL_CACHE", str(folder / "cache"))
        patch.chdir(folder)
        _run("train", "recipe.yaml")
    return folder / "run"
