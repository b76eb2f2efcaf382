"""A saved model's text side: `embed`, `embed_text`, `classes=`, `predict --classes` and the exports."""

import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file, save_file
from simulated_device import simulated
from tiny import tiny_recipe

import vlssl
from vlssl import VlsslError
from vlssl.inference.by_name import NamedHead
from vlssl.inference.shared_space import name_vectors
from vlssl.training.run import train

pytestmark = pytest.mark.usefixtures("common_cache")
RELEASED = Path(__file__).parents[1] / "fixtures" / "format_2"
NEW = ["a photo", "is of"]  # in the tiny text models' vocabulary


@pytest.fixture(scope="module")
def student(colour_photos, text_model, tmp_path_factory):
    """An aligned student that has seen green pictures, but neither their labels nor their name."""
    folder = tmp_path_factory.mktemp("student")
    settings = [
        "method.name=supervised",
        "alignment=on",
        "head.kind=text",
        "head.init=fitted",
        "head.adapter=4",
    ]
    settings += [f"text.model={text_model}", "data.outside_classes=[green]", "optimizer.lr=1e-6"]
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("VLSSL_CACHE", str(folder / "cache"))
        return train(tiny_recipe(colour_photos, folder / "run", "train.steps=1", *settings)).folder


@pytest.fixture
def images(colour_photos):
    return sorted(colour_photos.glob("test/*/*.png"))


def probabilities(predictions):
    return np.stack([prediction.probabilities for prediction in predictions])


def softmax(logits):
    return torch.from_numpy(logits).softmax(1).numpy()


def change_weights(folder, tower):
    weights = load_file(folder / "model.safetensors")
    changed = {key: value + 0.01 * key.startswith(tower) for key, value in weights.items()}
    save_file(changed, folder / "model.safetensors", {"format": "pt"})


def test_known_and_new_names_are_mixed_by_hand():
    own = torch.tensor([[1.0, 50, 3]])
    head = NamedHead(lambda _: own, lambda _: torch.tensor([[7.0, 6, 2]]), known={0: 0, 2: 2})
    # The best known text has 7, which goes to the model's favourite. Its class 1 was not asked for.
    assert head(None).tolist() == [[5, 6, 7]]


def test_a_probe_embeds_as_its_image_text_model_does(vit, siglip, photos, images):
    from transformers import AutoImageProcessor, AutoTokenizer, SiglipModel

    model = vlssl.fit(photos, encoders=[vit, siglip])
    pixels = AutoImageProcessor.from_pretrained(siglip)(
        [Image.open(path) for path in images], return_tensors="pt"
    )
    tokens = AutoTokenizer.from_pretrained(siglip)(
        NEW, padding="max_length", max_length=16, return_tensors="pt"
    )
    with torch.no_grad():
        expected = SiglipModel.from_pretrained(siglip)(tokens.input_ids, pixels.pixel_values)
    np.testing.assert_allclose(model.embed(images), expected.image_embeds, atol=1e-4)
    np.testing.assert_allclose(model.embed_text(NEW), expected.text_embeds, atol=1e-4)


def test_a_student_embeds_as_its_teacher_did_and_its_names_as_its_head_does(student, colour_photos):
    model = vlssl.load(student)
    taught = load_file(student / "embeddings.safetensors")["rows"].numpy()
    embedded = model.embed(colour_photos / "train/green")
    assert (embedded @ taught.T).max(1).min() > 0.9
    np.testing.assert_allclose(model.embed_text(model.classes), model.head.texts.cpu(), atol=1e-5)
    np.testing.assert_allclose(model.embed_text("green"), model.embed_text(["green", "red"])[:1], atol=1e-5)


@pytest.mark.parametrize(
    ("kind", "scale", "prompt"), [("fitted", 100, "this is a photo of {}"), ("student", 20, "{}")]
)
def test_new_names_go_by_the_cosines_and_known_ones_by_the_model(request, images, kind, scale, prompt):
    model = vlssl.load(request.getfixturevalue(kind))
    vectors = model.embed(images), model.embed_text([prompt.format(name) for name in NEW])
    for rows in vectors:
        np.testing.assert_allclose(np.linalg.norm(rows, axis=1), 1, atol=1e-5)
    found = model.predict(images, classes=NEW)
    np.testing.assert_allclose(probabilities(found), softmax(scale * vectors[0] @ vectors[1].T), atol=1e-4)
    assert list(found[0].classes) == NEW and found[0].outsider is None

    own = probabilities(model.predict(images))[:, [model.classes.index("red"), model.classes.index("blue")]]
    known = probabilities(model.predict(images, classes=["RED", "blue"]))
    np.testing.assert_allclose(known, own / own.sum(1, keepdims=True), atol=1e-4)
    mixed = probabilities(model.predict(images, classes=["red", NEW[0], "blue"]))[:, [0, 2]]
    np.testing.assert_allclose(mixed / mixed.sum(1, keepdims=True), known, atol=1e-3)


def test_several_descriptions_of_a_new_name_are_averaged_as_fit_does(fitted, images):
    model = vlssl.load(fitted)
    texts = model.embed_text([f"this is a photo of {text}" for text in ("fox, red", "fox, a blue", "owl")])
    fox = (texts[0] + texts[1]) / np.linalg.norm(texts[0] + texts[1])
    expected = softmax(100 * model.embed(images) @ np.stack([fox, texts[2]]).T)
    found = model.predict(images, classes={"fox": ["red", "a blue"], "owl": []})
    np.testing.assert_allclose(probabilities(found), expected, atol=1e-4)


@pytest.mark.parametrize("setting", ["text.pooling=max", "text.centre=true"])
def test_a_student_embeds_names_as_it_did_in_training_from_any_folder(
    colour_photos, text_model, tmp_path, monkeypatch, setting
):
    (tmp_path / "texts.txt").write_text("red: a\nred: photo\ngreen: of\nblue: is\n")
    monkeypatch.chdir(Path(text_model).parent)
    settings = ["alignment=on", "guidance=on", "head.kind=text", f"text.model={Path(text_model).name}"]
    settings += ['text.prompt=["{}", "this is {}"]', f"text.descriptions={tmp_path / 'texts.txt'}", setting]
    train(tiny_recipe(colour_photos, tmp_path / "run", "train.steps=1", *settings))

    monkeypatch.chdir(tmp_path)
    model = vlssl.load("run")
    vectors = name_vectors(model, model.classes, model.text_side.descriptions)
    torch.testing.assert_close(vectors, model.head.texts, atol=1e-4, rtol=0)


def test_the_command_takes_a_file_with_descriptions(cli, fitted, images, tmp_path):
    (tmp_path / "names.txt").write_text("fox: a red photo\nowl: this is blue\n")
    (tmp_path / "broken.png").write_text("no image")
    paths = [*images, tmp_path / "broken.png"]
    cli("predict", fitted, *paths, "--classes", tmp_path / "names.txt", "-o", tmp_path / "table.csv")
    with open(tmp_path / "table.csv", encoding="utf-8-sig") as file:
        *rows, broken = csv.DictReader(file)
    model = vlssl.load(fitted)
    texts = model.embed_text(["this is a photo of fox, a red photo", "this is a photo of owl, this is blue"])
    expected = softmax(100 * model.embed(images) @ texts.T)
    assert [row["label"] for row in rows] == [["fox", "owl"][best] for best in expected.argmax(1)]
    assert [float(row["confidence"]) for row in rows] == pytest.approx(expected.max(1), abs=1e-3)
    assert broken["error"] and "outsider" not in broken
    assert "--classes" in (fitted / "model/README.md").read_text()


@pytest.mark.parametrize("kind", ["fitted", "student"])
def test_only_a_new_name_needs_the_text_model(cli, request, kind, images, tmp_path, monkeypatch):
    folder = shutil.copytree(request.getfixturevalue(kind) / "model", tmp_path / "model")
    manifest = json.loads((folder / "model.json").read_text())
    place = manifest["text"]["model"]
    manifest["text"]["model"] = str(tmp_path / "gone")
    (folder / "model.json").write_text(json.dumps(manifest))
    with pytest.raises(VlsslError, match=r"gone.*--text-model-folder"):
        cli("predict", folder, images[0], "--classes", "red,fox")
    cli("predict", folder, images[0], "--classes", "red,fox", "--text-model-folder", place)
    with pytest.raises(VlsslError, match=r"no folder .*mistyped"):
        vlssl.load(folder, text_model_folder="mistyped")

    monkeypatch.setattr("vlssl.inference.shared_space._in_shared_space", lambda *_: pytest.fail("embedded"))
    cli("predict", folder, images[0])
    cli("predict", folder, images[0], "--classes", "red,blue")
    assert len(vlssl.load(folder).embed(images)) == len(images)


def test_another_text_model_under_the_same_name_is_refused(siglip, photos, tmp_path):
    encoder = shutil.copytree(siglip, tmp_path / "siglip")
    model = vlssl.fit(photos, encoders=[str(encoder)], fast=True)
    assert model.embed_text("red").shape == (1, 32)
    change_weights(encoder, "text_model")
    with pytest.raises(VlsslError, match="does not have the weights"):
        model.embed_text("red")


def test_a_released_probe_is_asked_by_name_while_its_image_tower_matches(images, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(RELEASED / "siglip", "siglip")
    model = vlssl.load(RELEASED / "projects/levels/model")
    cosines = model.embed(images) @ model.embed_text([f"this is a photo of {name}" for name in NEW]).T
    np.testing.assert_allclose(
        probabilities(model.predict(images, classes=NEW)), softmax(100 * cosines), atol=1e-4
    )
    change_weights(tmp_path / "siglip", "vision_model")
    with pytest.raises(VlsslError, match="does not have the weights"):
        model.predict(images, classes=NEW)


def test_other_models_refuse_and_say_why(trained, vit, photos, images):
    models = {
        "without alignment": vlssl.load(trained),
        "is an image-text model": vlssl.fit(photos, encoders=[vit]),
        "small student.*probe/": vlssl.load(RELEASED / "projects/small/model"),
    }
    for reason, model in models.items():
        with pytest.raises(VlsslError, match=reason):
            model.predict(images, classes=NEW)
        with pytest.raises(VlsslError, match=reason):
            model.embed(images)
    assert "--classes" not in (trained / "model/README.md").read_text()
    with pytest.raises(VlsslError, match="no threshold"):
        vlssl.load(RELEASED / "projects/tags/model").predict(images, classes=NEW)


def test_bad_input_is_explained(fitted, images, tmp_path, capsys):
    model = vlssl.load(fitted)
    for classes, message in (
        (["fox"], "two or more"),
        ("red,Red,fox", "both the class 'red'"),
        ("hot_dog,red,Hot Dog", "'hot_dog' and 'Hot Dog' are the same words"),
    ):
        with pytest.raises(VlsslError, match=message):
            model.predict(images, classes=classes)
    for texts in ([], [""], [3], None):
        with pytest.raises(VlsslError, match="takes a text"):
            model.embed_text(texts)
    (tmp_path / "broken.png").write_text("no image")
    with pytest.raises(VlsslError, match=r"broken\.png"):
        model.embed([images[0], tmp_path / "broken.png"])
    assert model.predict(images[0], classes={"Fox": "a photo", "fox": "is of"})[0].label
    model.predict(images[0], classes=["red", "gren"])
    assert "did you mean 'green'" in capsys.readouterr().err


@pytest.mark.parametrize("kind", ["fitted", "student"])
def test_the_arrays_hold_the_same_embedding(request, kind, tmp_path):
    folder = request.getfixturevalue(kind)
    for _ in range(2):  # the second replaces the first
        vlssl.export(folder, arrays=tmp_path / "arrays.npz")
    arrays = np.load(tmp_path / "arrays.npz")
    np.testing.assert_allclose(
        arrays["embeddings"], vlssl.load(folder).embed(arrays["paths"].tolist()), atol=1e-4
    )


def test_the_graph_gives_the_same_embedding(student, images, tmp_path):
    pytest.importorskip("onnxscript", reason="needs the onnx extra")
    import onnxruntime

    graph = vlssl.export(student, onnx=True, output=tmp_path / "onnx").onnx.graph
    model = vlssl.load(student)
    small = [np.asarray(Image.open(path).resize((16, 16))) for path in images]
    session = onnxruntime.InferenceSession(graph)
    (embedding,) = session.run(["image_embedding"], {"pixels": np.stack(small)})
    np.testing.assert_allclose(embedding, model.embed(small), atol=1e-4)
    assert [output.name for output in session.get_outputs()] == ["probabilities", "image_embedding"]


@pytest.mark.parametrize("kind", ["fitted", "student"])
@pytest.mark.parametrize("device", ["cuda", "mps"])
def test_the_simulated_devices_agree_with_the_cpu(request, images, kind, device):
    folder = request.getfixturevalue(kind)

    def answers(model):
        predictions = model.predict(images[:2], classes=["red", "blue", *NEW])
        return probabilities(predictions), model.embed(images[:2]), model.embed_text(NEW)

    expected = answers(vlssl.load(folder, "cpu"))
    with simulated(device):
        found = answers(vlssl.load(folder, device))
    for rows, expected_rows in zip(found, expected, strict=True):
        np.testing.assert_allclose(rows, expected_rows, atol=1e-3)
