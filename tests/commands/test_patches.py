"""The patch model in every command. The class is a small striped spot, on frames of any colour and shape."""

import json
import runpy

import numpy as np
import pytest
import torch
from fastapi.testclient import TestClient
from PIL import Image

import vlssl
from vlssl.data.collection import ImageSet
from vlssl.data.conversion import WITHOUT_SCALE
from vlssl.data.stores import Memory
from vlssl.features import encoder_choice
from vlssl.probe.solvers.patch_blend import BlendPrior
from vlssl.runtime.errors import VlsslError
from vlssl.web.access import Access
from vlssl.web.label.opening import open_session
from vlssl.web.serve.app import Limits, service

SHAPES = [(96, 64), (64, 96), (80, 80)]


def frame(number, has_spot):
    rng = np.random.default_rng([number, has_spot])
    width, height = SHAPES[number % 3]
    coarse = rng.integers(60, 200, (4, 4, 1)) + rng.integers(-25, 25, 3)
    image = Image.fromarray(coarse.astype(np.uint8)).resize((width, height), Image.Resampling.BICUBIC)
    if has_spot:
        left, top = 2 * int(rng.integers(width // 2 - 8)), int(rng.integers(height - 16))
        image.paste(Image.fromarray(np.tile(np.uint8([0, 255]), (16, 8))), (left, top))
    return image


@pytest.fixture(scope="module")
def spots(tmp_path_factory):
    folder = tmp_path_factory.mktemp("spots")
    for has_spot, name in enumerate(["clean", "spot"]):
        for number, part in enumerate(
            [f"train/{name}"] * 6 + ["train/unlabelled"] * 10 + [f"test/{name}"] * 6
        ):
            (folder / part).mkdir(parents=True, exist_ok=True)
            frame(number, has_spot).save(folder / part / f"{number}-{name}.png")
    return folder


def use_tiny_defaults(monkeypatch, vit):
    monkeypatch.setattr(encoder_choice, "PROBE_ENCODERS", [vit])
    monkeypatch.setattr(encoder_choice, "PROBE_DETAILS", f"details:{vit}")
    monkeypatch.setattr(encoder_choice, "PATCHES_ENCODER", vit)
    monkeypatch.setattr(encoder_choice, "PATCH_RESOLUTION", 80)
    monkeypatch.setattr(encoder_choice, "ALIKE_DISTANCE", 2)
    monkeypatch.setattr(encoder_choice, "WHOLLY_SEEN", 0)


@pytest.fixture(autouse=True)
def tiny_defaults(monkeypatch, vit, common_cache):
    use_tiny_defaults(monkeypatch, vit)


@pytest.fixture(scope="module")
def project(tmp_path_factory, spots, vit):
    folder = tmp_path_factory.mktemp("patches") / "run"
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("VLSSL_CACHE", str(tmp_path_factory.getbasetemp() / "common-cache"))
        use_tiny_defaults(patch, vit)
        vlssl.fit(spots, encoders=[vit], output=folder)
    return folder


def kind_of(path):
    return str(path).removesuffix(".png").rpartition("-")[2]


def test_fit_chooses_the_patches_unasked_and_a_refit_embeds_nothing(project, spots, vit, embedded, capsys):
    model = vlssl.load(project)
    assert model.encoders[-1].name == f"patches:80:{vit}"
    assert model.info["patches"]["resolution"] == 80 and model.info["test"]["accuracy"] == 1
    again = vlssl.fit(project)
    assert not embedded and "scores every patch" in capsys.readouterr().out
    assert torch.equal(again.head.patches.detectors, model.head.patches.detectors)
    assert vlssl.fit(spots, encoders=[vit], patches=False).info["test"]["accuracy"] < 0.9

    fresh = model.predict([frame(number, number % 2) for number in range(30, 40)])
    assert [each.label for each in fresh] == ["clean", "spot"] * 5
    sizes = [encoder.preprocess.size for encoder in model.encoders]
    assert model(*(torch.zeros(1, 3, size, size) for size in sizes)).shape == (1, 2)


def test_small_frames_pay_nothing(spots, vit, monkeypatch, embedded, tmp_path, capsys):
    monkeypatch.setenv("VLSSL_CACHE", str(tmp_path))
    monkeypatch.setattr(encoder_choice, "WHOLLY_SEEN", 80)
    assert "patches" not in vlssl.fit(spots, encoders=[vit]).info and set(embedded) == {vit, f"details:{vit}"}
    assert "looks at their details." in capsys.readouterr().out
    embedded.clear()
    monkeypatch.setenv("VLSSL_CACHE", str(tmp_path / "other"))
    monkeypatch.setattr(encoder_choice, "ALIKE_DISTANCE", 0)
    assert "patches" not in vlssl.fit(spots, encoders=[vit]).info and set(embedded) == {vit}
    embedded.clear()
    model = vlssl.fit(spots, encoders=[vit], patch_resolution=192)  # in two tiles
    assert set(embedded) == {f"patches:192:{vit}"}  # so the other encoder's features stay as they were
    assert model.info["patches"]["resolution"] == 192


@pytest.fixture
def varied_scenes(monkeypatch, tmp_path):
    monkeypatch.setenv("VLSSL_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(encoder_choice, "ALIKE_DISTANCE", 0)
    monkeypatch.setattr(encoder_choice, "MIN_SCENE", 0)


def test_varied_scenes_get_patches_if_a_trial_succeeds(varied_scenes, spots, vit, capsys):
    model = vlssl.fit(spots, encoders=[vit])
    assert [encoder.library for encoder in model.encoders] == ["transformers", "patches"]
    assert model.info["test"]["accuracy"] == 1 and "A small part of the frame" in capsys.readouterr().out
    assert "patches" not in vlssl.fit(spots, encoders=[vit], patches=False).info
    assert all(each.guess == kind_of(each.path) for each in vlssl.suggest(spots, encoders=[vit], number=10))


def test_patches_that_have_helped_are_weighed_again_without_a_trial(
    varied_scenes, spots, vit, monkeypatch, tmp_path
):
    folder = tmp_path / "run"
    vlssl.fit(spots, encoders=[vit], output=folder)
    monkeypatch.setattr("vlssl.probe.patch_need.GOOD_SKILL", -np.inf)  # as if more labels had come
    assert "patches" not in vlssl.fit(spots, encoders=[vit]).info
    assert vlssl.fit(folder).info["test"]["accuracy"] == 1
    assert "patches" not in vlssl.fit(folder, patches=False).info
    assert "patches" not in vlssl.fit(folder, forget="patches").info


def test_a_fit_weighs_the_patches_that_helped_on_the_page(varied_scenes, spots, vit, monkeypatch, tmp_path):
    folder = tmp_path / "run"
    with monkeypatch.context() as patch:
        patch.setattr("vlssl.probe.patch_need.GOOD_SKILL", -np.inf)
        assert "patches" not in vlssl.fit(spots, encoders=[vit], output=folder).info
    session = open_session(str(folder), None, "cpu")
    try:
        session.start()
        session.wait()
    finally:
        session.close()
    monkeypatch.setattr("vlssl.probe.patch_need.GOOD_SKILL", -np.inf)
    assert "patches" in vlssl.fit(folder).info


def test_a_failed_trial_embeds_only_its_own_images(varied_scenes, spots, vit, monkeypatch, embedded):
    monkeypatch.setattr("vlssl.probe.solvers.patch_trial.TRIAL_POOL", 3)
    monkeypatch.setattr("vlssl.probe.patch_need.MIN_EVIDENCE", np.inf)
    assert "patches" not in vlssl.fit(spots, encoders=[vit]).info
    assert embedded.count(f"patches:80:{vit}") == 12 + 3


def test_photos_that_the_whole_image_tells_apart_pay_nothing(varied_scenes, photos, vit, embedded):
    assert "patches" not in vlssl.fit(photos, encoders=[vit]).info and set(embedded) == {vit}


def test_a_model_that_gives_the_patches_no_weight_leaves_their_encoder_out(photos, vit, monkeypatch, capsys):
    all_but_certain = BlendPrior(1 - 2e-9, 1e-9).log()
    monkeypatch.setattr(BlendPrior, "log", lambda _: all_but_certain)
    model = vlssl.fit(photos, encoders=[vit])
    assert "did no better" in capsys.readouterr().out
    assert [encoder.library for encoder in model.encoders] == ["transformers", "details"]
    assert vlssl.fit(photos, encoders=[vit], patches=True, fast=True).encoders[-1].library == "patches"


def test_the_resolution_follows_the_size_of_the_frames(monkeypatch):
    monkeypatch.setattr(encoder_choice, "PATCH_RESOLUTION", 280)

    def resolution(*sizes):
        images = ImageSet.of(Memory([Image.new("RGB", size) for size in sizes], "image"))
        return encoder_choice.suitable_resolution(encoder_choice.typical_side(images, WITHOUT_SCALE))

    sizes = [(64, 64), (800, 600), (4000, 3000), (300, 2400)]
    assert list(map(resolution, sizes)) == [168, 280, 420, 420]
    assert encoder_choice.suitable_resolution(2000, fast=True) == 350


def test_an_encoder_of_patches_cannot_stand_alone(spots, vit):
    with pytest.raises(VlsslError, match="beside another encoder"):
        vlssl.fit(spots, encoders=[f"patches:80:{vit}"])


def test_several_labels_an_image(spots, vit):
    def pairs(part):
        return [(path, ["spot"] * (kind_of(path) == "spot") + ["any"]) for path in sorted(spots.glob(part))]

    model = vlssl.fit(
        pairs("train/[cs]*/*"), multi_label=True, encoders=[vit], unlabelled=spots / "train/unlabelled"
    )
    assert model.encoders[-1].library == "patches"
    assert all(
        ("spot" in each.labels) == (kind_of(each.path) == "spot") for each in model.predict(spots / "test")
    )


def test_suggest_guesses_by_the_patches(project):
    assert all(each.guess == kind_of(each.path) for each in vlssl.suggest(project, number=10))


@pytest.mark.parametrize("are_alike", [True, False])
def test_the_page_guesses_by_the_patches(project, are_alike, request):
    if not are_alike:
        request.getfixturevalue("varied_scenes")
    session = open_session(str(project), None, "cpu")
    try:
        session.start()
        session.wait()
        cards = session.next()
        assert len(cards) > 5 and all(card.guesses[0].name == kind_of(card.file) for card in cards)
    finally:
        session.close()


def test_heat_maps_among_other_names_show_the_patches_too(spots, siglip, vit):
    model = vlssl.fit(spots, encoders=[siglip, f"patches:80:{vit}"])
    file = spots / "test/spot/16-spot.png"
    peak = model.heatmap(file, "spot").peak
    for names in (["spot", "clean"], ["zebra", "clean", "spot"]):
        assert model.among(names).heatmap(file, "spot").peak == pytest.approx(peak, abs=0.03)


def test_serve_answers_as_predict_does(project, spots):
    model, file = vlssl.load(project), spots / "test/spot/16-spot.png"
    with TestClient(service(model, "spots", Access(), Limits()), "http://127.0.0.1") as client:
        (answer,) = client.post("/predict", files={"files": file.read_bytes()}).json()
    assert (answer["label"], answer["confidence"]) == (
        "spot",
        pytest.approx(model.predict(file)[0].confidence, abs=1e-4),
    )


def test_the_export_takes_frames_of_any_shape(spots, vit, tmp_path):
    pytest.importorskip("onnxruntime", reason="needs the onnx extra")
    model = vlssl.fit(spots, encoders=[vit], details=False, patches=True)
    vlssl.export(model, onnx=True, output=tmp_path / "onnx")
    assert json.loads((tmp_path / "onnx/classifier.json").read_text())["inputs"][-1]["patch"] == 8
    files = sorted(map(str, spots.glob("test/*/*")))
    exported = runpy.run_path(tmp_path / "onnx/classify.py")["Classifier"](tmp_path / "onnx")
    zeros = {each.name: np.zeros([1, *each.shape[1:]], np.uint8) for each in exported.session.get_inputs()}
    assert np.isfinite(exported.session.run(None, zeros)[0]).all()
    found = exported.probabilities(files)
    expected = np.stack([each.probabilities for each in model.predict(files)])
    differences = np.abs(np.log(found / expected)).max(1)
    assert np.median(differences) < 1e-3 and differences.max() < 0.5  # a rare rounding to two bits differs


def test_max_loss_keeps_the_patch_model_beside_the_small_encoder(spots, vit, tmp_path):
    options = {"encoders": [vit], "max_loss": 10, "student": vit, "student_size": 16}
    info = vlssl.fit(spots / "train", output=tmp_path / "run", **options).info
    (stage,) = info["fast"]["stages"]
    assert stage["encoders"] == [vit, f"patches:80:{vit}"] and not stage["is_probe"]
    assert info["estimate"]["accuracy"] >= 0.9
    model = vlssl.load(tmp_path / "run")
    assert all(each.label == kind_of(each.path) for each in model.predict(spots / "test"))
    file = spots / "test/spot/16-spot.png"
    probe_map = vlssl.load(tmp_path / "run/probe").heatmap(file, "spot").values
    assert model.heatmap(file, "spot").values.argmax() == probe_map.argmax()


def test_the_first_estimate_covers_the_patches_that_may_be_tried(spots, vit, monkeypatch, capsys, tmp_path):
    monkeypatch.setenv("VLSSL_CACHE", str(tmp_path))
    monkeypatch.setattr(encoder_choice, "ALIKE_DISTANCE", 0)
    monkeypatch.setattr(encoder_choice, "MIN_SCENE", 0)
    monkeypatch.setattr("vlssl.commands.fit.waiting.MIN_NEW_IMAGES", 5)
    vlssl.fit(spots, encoders=[vit], max_loss=1)
    assert "patches, if the probe does badly without: up to" in " ".join(capsys.readouterr().out.split())
