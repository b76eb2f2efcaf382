"""Recipes and studies from Python, with one's own module, augmentation, Dataset and method."""

import random
import re
import shutil
import signal
import statistics
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from tiny import same_weights, weights_of
from torch import nn
from torch.utils.data import DataLoader, Subset
from torchvision import datasets, transforms

import vlssl
from vlssl import VlsslError
from vlssl.cli import app
from vlssl.commands.research.object_hash import object_hash
from vlssl.methods import Method, Targets
from vlssl.readers.reading import read_data

PAGE = Path(__file__).parents[2] / "docs" / "python.md"


class Net(nn.Module):
    def __init__(self, width=4):
        super().__init__()
        self.first, self.second = nn.Conv2d(3, width, 3), nn.Conv2d(width, 6, 3)
        self.first.bias.requires_grad_(False)

    def forward(self, pixels):
        return self.second(self.first(pixels).relu())


def speckled(image):
    """Draws from all three global generators."""
    pixels = transforms.functional.to_tensor(image)
    return (pixels * torch.rand(3, 1, 1) * np.random.rand() + random.random()) / 2


@pytest.fixture
def recipe(colour_photos, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return {
        "data": {"source": colour_photos, "labels_per_class": 2},
        "encoder": {"name": Net, "image_size": 8},
        "train": {"steps": 4, "batch_size": 4, "precision": "fp32", "report": False},
        "optimizer.lr": 0.01,
    }


def test_the_docs_examples_run(colour_photos, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(colour_photos, "photos")
    Path("digits_small.yaml").write_text(
        "data: {source: photos, labels_per_class: 2}\n"
        "encoder: {name: wrn-10-1, weights: random, image_size: 4}\n"
        "train: {steps: 2, batch_size: 4, report: false}\nhistory: {names: false}"
    )
    text = PAGE.read_text(encoding="utf-8").partition("## Recipes and studies")[2]
    first, second = re.findall(r"```python\n(.*?)```", text, re.DOTALL)
    exec(first, names := {})
    assert names["study"].row("with text").figures["difference"].values == [0, 0, 0]  # this copy has no text
    assert set(names["run"].history().step) == {1, 2}
    exec(second.replace('"steps": 500', '"steps": 12, "report": False'), names := {"__name__": "docs"})
    assert names["run"].test.accuracy == 1 and names["model"].classes == ["blue", "green", "red"]
    assert vlssl.evaluate(names["model"], datasets.ImageFolder("photos/test")).accuracy == 1


def test_a_module_is_copied_and_stored_without_its_code(recipe, colour_photos):
    net = Net()
    before = {name: value.clone() for name, value in net.state_dict().items()}
    run = vlssl.run_recipe(recipe, {"encoder.name": net, "token_edits": True, "teacher.student": "teacher"})
    torch.testing.assert_close(net.state_dict(), before)
    stored = weights_of(run.folder)
    assert torch.equal(stored["encoder_0/first.bias"], before["first.bias"])
    assert not torch.equal(stored["encoder_0/first.weight"], before["first.weight"])
    assert {file.suffix for file in (run.folder / "model").rglob("*.*")} == {
        ".hashes",
        ".json",
        ".md",
        ".safetensors",
    }
    assert len(run.metrics()) == 4 and run.settings["encoder.mean"] == [0.485, 0.456, 0.406]

    model = vlssl.load(run.folder, encoder=Net)
    assert vlssl.evaluate(model, colour_photos) == run.test == vlssl.evaluate(run.load(), colour_photos)
    with pytest.raises(VlsslError, match=r"Net, whose code is not stored.*encoder="):
        app(["predict", str(run.folder), str(colour_photos)], standalone_mode=False)
    with pytest.raises(VlsslError, match="do not fit this module"):
        vlssl.load(run.folder, encoder=Net(5))
    with pytest.raises(VlsslError, match="Run that program again"):
        app(["train", str(run.folder / "recipe.yaml"), "output=again"], standalone_mode=False)
    with pytest.raises(VlsslError, match="give a module as its class"):
        vlssl.run_recipe(recipe, {"encoder.name": Net(), "token_edits": True, "teacher.student": "teacher"})


def test_the_module_gets_the_augmented_and_normalised_pixels(recipe):
    class Spy(Net):
        def forward(self, pixels):
            if self.training:
                Spy.__seen__ |= set(pixels.unique().tolist())
            return super().forward(pixels)

    Spy.__seen__ = set()
    views = {"weak": lambda _: Image.new("L", (3, 5), 255), "strong": lambda _: np.zeros((9, 9, 3), "u1")}
    scale = {"name": Spy, "mean": (0.5,) * 3, "std": np.full(3, 0.25)}
    vlssl.run_recipe(
        recipe, {"data": views, "encoder": scale, "method.name": "fixmatch", "method.threshold": 0}
    )
    assert Spy.__seen__ == {2, -2}


def test_an_own_augmentation_and_method_resume_exactly_after_ctrl_c(recipe):
    class Everything(Method):
        def select(self, probs, index, step):
            if step == 1 and Path("stop").exists():
                signal.raise_signal(signal.SIGINT)
            return Targets(probs.argmax(1), torch.ones(len(probs)))

    own = {"data.strong": speckled, "method.name": Everything}
    whole = vlssl.run_recipe(recipe, own, output="whole")
    Path("stop").touch()
    with pytest.raises(KeyboardInterrupt):
        vlssl.run_recipe(recipe, own, output="cut")
    assert vlssl.run_recipe(recipe, own | {"train.workers": 1}, output="cut").final["selected"] == 1
    assert same_weights("whole", "cut") and whole.folder == Path("whole").absolute()


def test_a_study_compares_objects_and_trains_only_what_changed(recipe, colour_photos, capsys):
    Path("base.yaml").write_text("format: 1")
    images = datasets.ImageFolder(colour_photos / "train", transforms.ToTensor())
    variants = {"narrow": {}, "wide": {"encoder.name": lambda: Net(8)}, "broken": {"encoder.name": nn.Linear}}
    study = {
        "title": "Nets / 1",
        "recipe": "base.yaml",
        "settings": recipe,
        "seeds": range(2),
        "variants": variants,
    }
    settings = {"data.source": images, "data.test": colour_photos / "test", "train.steps": 2}
    result = vlssl.run_study(study | {"axes": {"data.flip": [False]}}, settings, output="out")
    narrow, wide = (
        [r.result.test.accuracy for r in result.runs if r.variant == v] for v in ("narrow", "wide")
    )
    difference = result.row("wide", {"data.flip": "false"}).figures["difference"]
    assert difference.values == pytest.approx(np.subtract(wide, narrow), abs=1e-4)
    reach = 12.706 * statistics.stdev(difference.values) / 2**0.5
    assert difference.interval == pytest.approx((difference.mean - reach, difference.mean + reach), abs=1e-3)
    assert result.runs[1].result.load().encoders[0].net.first.out_channels == 8
    assert result.runs[2].status == "failed" and "no arguments" in result.runs[2].error
    assert result.folder == Path("out/nets-1") and "| wide |" in str(result)

    capsys.readouterr()
    variants["wide"], variants["broken"] = {"encoder.name": lambda: Net(7)}, {}
    same = settings | {"data.source": datasets.ImageFolder(colour_photos / "train"), "data.flip": False}
    vlssl.run_study(study, same, output="out")
    assert capsys.readouterr().out.count("Training python::") == 2
    with pytest.raises(VlsslError, match="no lambda"):
        vlssl.run_study(study, same, output="out", parallel=2)


def test_identity_follows_what_an_object_does():
    def made(source):
        exec(
            f"import torch\nfrom torchvision import transforms as T\n{source}", names := {"__name__": "mine"}
        )
        return object_hash(names["it"])

    module = "class it(torch.nn.Module):\n  def forward(self, x): return super().forward(x) + {}".format
    sources = [
        *(f"STRENGTH = {n}\ndef inner(x): return x * STRENGTH\nit = lambda x: inner(x)" for n in (1, 2)),
        *(f"it = (lambda k: lambda x: x + k)({n})" for n in (1, 2)),
        *(f"it = T.Compose([T.RandomRotation({n}), T.ToTensor()])" for n in (10, 20)),
        *(f"torch.manual_seed({n})\nit = torch.nn.Sequential(torch.nn.Linear(2, 2))" for n in (0, 1)),
        *(f"it = torch.nn.Sequential(torch.nn.{name}())" for name in ("ReLU", "GELU")),
        *map(module, (1, 2)),
    ]
    assert len({*map(made, sources)}) == len(sources)
    assert [*map(made, sources)] == [made(f"# a remark\n\n{source}") for source in sources]


class Items(torch.utils.data.Dataset):
    def __init__(self, make, **more):
        vars(self).update(make=make, **more)

    def __len__(self):
        return 4

    def __getitem__(self, row):
        return self.make(torch.full((3, 8, 8), 60 * row, dtype=torch.uint8), row)


@pytest.mark.parametrize(
    ("dataset", "classes", "labels"),
    [
        (
            Items(lambda x, n: (x, torch.tensor(n % 3 - 1), "more"), classes=["z", "a"]),
            ["z", "a"],
            [-1, 0, 1, -1],
        ),
        (
            Subset(Items(lambda x, n: (x / 255, n % 2), classes=["z", "a"]), range(4)),
            ["z", "a"],
            [0, 1, 0, 1],
        ),
        (
            Items(lambda x, n: {"image": x.permute(1, 2, 0).numpy(), "label": "ba"[n % 2]}),
            ["a", "b"],
            [1, 0, 1, 0],
        ),
        (Items(lambda x, n: x), [], [-1] * 4),
    ],
)
def test_a_dataset_gives_its_pictures_and_labels(dataset, classes, labels):
    data = read_data(dataset, allow_no_classes=True)
    assert (data.classes, data.train.labels.tolist()) == (classes, labels)
    assert data.train.open(2).getpixel((0, 0)) == (120, 120, 120)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"data.source": Items(lambda x, n: (torch.rand(3, 8, 8), n))}, "Remove its random transform"),
        ({"data.source": Items(lambda x, n: (x - 128.0, n))}, "before any normalising"),
        ({"data.source": Items(lambda x, n: (n, x))}, "Item 0 of the Dataset holds int"),
        ({"data.source": Items(lambda x, n: (x, n), classes="ab")}, "label 2, but 2 `classes`"),
        ({"data.source": DataLoader([])}, "loader's `dataset`"),
        ({"data.strong": lambda image: {"image": image}}, "data.strong gave a dict"),
        ({"data.weak": lambda image: -torch.ones(3, 8, 8)}, "data.weak gave no picture.*normalising"),
        ({"data.weak": "randaugment"}, "Give it in Python"),
        ({"data.weak": speckled, "train.device_views": True}, "only vlssl's own views"),
        ({"encoder.name": nn.Linear(5, 2)}, "Linear cannot take a batch of 1 × 3 × 8 × 8"),
        ({"encoder.name": nn.Flatten(0)}, r"the shape \(192,\)"),
        ({"encoder.name": 3}, "cannot be of type int"),
        ({"method.name": Net}, "must be a subclass"),
        ({"train.stpes": 1}, "Did you mean 'train.steps'"),
        (["train.steps=1"], "must be a dict"),
    ],
)
def test_misuse_is_named(recipe, settings, message):
    with pytest.raises(VlsslError, match=message):
        vlssl.run_recipe(recipe, settings)


def test_an_augmentation_with_its_own_generator_gets_a_warning(recipe, capsys):
    rng = np.random.default_rng(0)
    vlssl.run_recipe(recipe, {"data.weak": lambda image: image.rotate(rng.uniform(0, 90)), "train.steps": 1})
    assert "data.weak draws from a generator of its own" in capsys.readouterr().err
