"""Python does what the commands do, and takes arrays and DataFrames."""

import inspect
import json
import os

import numpy as np
import pandas as pd
import pytest
import torch
import typer
from PIL import Image
from reading import read_data

import vlssl
from vlssl import VlsslError
from vlssl.cli import app
from vlssl.data.images import open_image
from vlssl.readers.streaming import iter_images

RGB = np.random.default_rng(0).integers(256, size=(2, 6, 5, 3), dtype=np.uint8)
GREY = np.random.default_rng(1).integers(256, size=(2, 6, 5), dtype=np.uint8)


@pytest.fixture(scope="module")
def model(fitted):
    return vlssl.load(fitted, "cpu")


@pytest.mark.parametrize("name", ["fit", "evaluate", "suggest", "report", "export"])
def test_every_option_of_a_command_is_an_argument(name):
    options = {own.name for own in typer.main.get_command(app).commands[name].params}
    missing = options - set(inspect.signature(getattr(vlssl, name)).parameters)
    assert not missing


def test_the_functions_give_what_the_commands_write(cli, fitted, model, flawed_photos, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    cli("evaluate", fitted, flawed_photos / "test", "-o", "scores.json")
    scores = vlssl.evaluate(model, flawed_photos / "test")
    assert {"format": 1, **scores.as_json()} == json.loads((tmp_path / "scores.json").read_text())
    assert (scores.images, scores.accuracy) == (9, 1)

    picks = vlssl.suggest(str(fitted), number=4).to_frame()
    assert sorted(os.listdir()) == ["scores.json", "vlssl-cache"]
    cli("suggest", fitted, "-n", 4)
    table = pd.read_csv("suggestions.csv")
    assert list(table) == list(picks) and table[["path", "guess"]].equals(picks[["path", "guess"]])
    picks.loc[0, "label"] = "green"
    assert vlssl.fit(fitted, labels=picks, output="copy").info["labelled"] == 19
    assert picks.path[0] not in [own.path for own in vlssl.suggest("copy", number=99, output="s.json")]
    assert len(json.loads((tmp_path / "s.json").read_text())) == 17

    cli("export", fitted, "--arrays", "a.npz")
    assert vlssl.export(model, arrays="b.npz", data=flawed_photos)[1:] == (
        len(np.load("a.npz")["paths"]),
        None,
    )
    assert np.allclose(np.load("a.npz")["probabilities"], np.load("b.npz")["probabilities"], atol=1e-6)
    assert "wrong.png" in vlssl.report(model, data=flawed_photos).read_text()


def test_predictions_as_json_and_as_a_frame(cli, fitted, model, flawed_photos, tmp_path):
    pool = flawed_photos / "train/unlabelled"
    cli("predict", fitted, pool, "--top-k", 2, "-o", tmp_path / "p.csv")
    results, table = model.predict(pool), pd.read_csv(tmp_path / "p.csv")
    assert isinstance(results, list) and results == list(model.stream(pool))
    table["outsider"] = table["outsider"].map({"yes": True, "no": False}).astype("boolean")
    assert table["outsider"].count() == 18
    pd.testing.assert_frame_equal(results.to_frame(top_k=2), table)
    assert [own["label"] for own in json.loads(results.to_json())] == [own.label for own in results]
    columns = results.to_frame(probabilities=True).filter(like="probability_").dropna()
    assert list(columns) == [f"probability_{name}" for name in model.classes] and len(columns) == 18
    assert np.allclose(columns.sum(axis=1), 1) and "label" in model.predict([]).to_frame()
    with_guesses = read_data(flawed_photos, labels=results.to_frame())
    assert with_guesses.fingerprint() == read_data(flawed_photos).fingerprint()


@pytest.mark.parametrize(
    ("given", "wanted"),
    [
        (RGB, RGB),
        (RGB[0], RGB[:1]),
        (list(RGB.astype(np.int64)), RGB),
        (RGB.astype(np.float32), RGB),
        (RGB[:, ::-1] / 255, RGB[:, ::-1]),
        ((torch.tensor(RGB).permute(0, 3, 1, 2) / 255).requires_grad_(), RGB),
        (torch.tensor(RGB[0]).permute(2, 0, 1), RGB[:1]),
        (GREY, GREY),
        (tuple(GREY), GREY),
        (tuple(RGB), RGB),
        (GREY[0], GREY[:1]),
        (GREY[..., None], GREY),
        (GREY > 99, (GREY > 99) * 255),
        (np.array([[0, 1000], [4000, 4000]], np.uint16), [[[0, 64], [255, 255]]]),
        (pd.DataFrame({"id": [1, 2], "picture": list(RGB)}), RGB),
    ],
)
def test_arrays_become_the_pictures_that_they_hold(given, wanted):
    assert np.array_equal(
        [
            np.asarray(image if isinstance(image, Image.Image) else open_image(image).convert("L"))
            for _, image in iter_images(given)
        ],
        wanted,
    )
    assert len(read_data(given, allow_no_classes=True).train) == len(wanted)


@pytest.mark.parametrize(
    "source",
    [
        (RGB, ["b", None]),
        (GREY, pd.Series(["b", None], index=[7, 3], dtype="string")),
        (torch.tensor(RGB), torch.tensor([0, -1])),
        ([Image.fromarray(own) for own in RGB], np.array([0.0, np.nan])),
        ((RGB[0], "b"), (RGB[1], None)),
        [(RGB[0], "b"), RGB[1]],
        {"b": RGB[0], None: RGB[1:]},
        pd.DataFrame({"image": list(RGB), "Label": ["b", None]}),
    ],
)
def test_arrays_with_labels(source):
    assert read_data(source, classes=["b", "a"]).train.labels.tolist() == [0, -1]


def test_a_matrix_of_several_labels():
    data = read_data((RGB, np.array([[1, 1, 0], [0, 0, 1]])), classes=["a", "b", "c"], multi_label=True)
    assert data.train.class_mask.tolist() == [[True, True, False], [False, False, True]]


def test_the_whole_loop_on_arrays(flawed_photos, vit):
    files = sorted(flawed_photos.glob("test/*/*"))
    x = np.stack([np.asarray(Image.open(file).convert("RGB").resize((16, 16))) for file in files])
    y = [file.parent.name for file in files]
    model = vlssl.fit((x[::2], y[::2]), unlabelled=x[1::2], encoders=[vit])
    assert [own.label for own in model.predict(x)] == y
    new = np.stack(
        [
            np.asarray(Image.open(file).resize((16, 16)))
            for file in sorted(flawed_photos.glob("train/green/*"))
        ]
    )
    scores = vlssl.evaluate(model, (np.concatenate([x, new]), y + ["green"] * len(new)))
    assert (scores.images, scores.accuracy, scores.left_out.total()) == (6, 1, 9)
    picks = vlssl.suggest(model, data=x, number=3) + vlssl.suggest(x, encoders=vit, number=1)
    assert [y[int(own.path.removeprefix("train/"))] for own in picks[:3]] == [own.guess for own in picks[:3]]
    assert picks[3].guess is None


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda model: model.predict(np.zeros(9)), r"shape \(9,\)"),
        (lambda model: model.predict(np.zeros((2, 9, 9, 9))), r"shape \(9, 9, 9\)"),
        (lambda model: model.predict(RGB / 128 - 1), "before any normalising"),
        (lambda model: model.predict(RGB).to_json(top_k=0), "top_k"),
        (lambda model: vlssl.evaluate(model, (RGB, ["red"])), "2 images and 1 label"),
        (lambda model: vlssl.evaluate(model, (RGB, np.eye(2))), "A label is a list"),
        (lambda model: vlssl.evaluate(model, pd.DataFrame({"x": list(RGB), "split": "test"})), "splits"),
        (lambda model: vlssl.suggest(model), "does not record where"),
        (lambda model: vlssl.suggest(model, number=0), "number cannot be 0"),
        (lambda model: vlssl.export(model, onnx=True), "Name one as `output`"),
    ],
)
def test_what_is_refused(model, call, words):
    with pytest.raises(VlsslError, match=words):
        call(model)
