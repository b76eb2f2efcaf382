"""`fit` on pools that hold outsiders, bursts or images that look alike."""

import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from tiny import write_photos

import vlssl
from vlssl import VlsslError
from vlssl.features import encoder_choice
from vlssl.models.encoders import load_encoder


def stripes(folder, count, seed):
    rng = np.random.default_rng(seed)
    folder.mkdir(parents=True, exist_ok=True)
    for number in range(count):
        pixels = rng.normal(255 * (np.arange(32) // 4 % 2)[:, None, None], 30, (32, 32, 3))
        Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(folder / f"stripes-{seed}-{number}.png")


def rows_of(file):
    with file.open(encoding="utf-8") as opened:
        return list(csv.DictReader(opened))


@pytest.fixture
def photos(tmp_path):
    return write_photos(tmp_path / "photos", train=4, unlabelled=10)


@pytest.mark.parametrize(("name", "options"), [("None of these", []), ("junk", ["--other", "Junk"])])
def test_outsiders_are_flagged_and_keep_their_columns(cli, photos, encoders, tmp_path, name, options, capsys):
    for seed, (part, count) in enumerate(
        {f"train/{name}": 2, "train/unlabelled": 9, f"test/{name}": 2}.items()
    ):
        stripes(photos / part, count, seed)
    cli("fit", photos, "-o", run := tmp_path / "run", *encoders, *options)
    assert "leaves out 2 held-out images" in capsys.readouterr().out
    cli("predict", run, photos / "test", "-o", tmp_path / "new.csv")
    cli("predict", run, photos / "test", "-o", tmp_path / "new.csv")  # it knows its own table again
    for rows, count in ((rows_of(run / "pool.csv"), 39), (rows_of(tmp_path / "new.csv"), 11)):
        assert len(rows) == count and {row["label"] for row in rows} <= {"red", "green", "blue"}
        flagged = {row["path"] for row in rows if row["outsider"] == "yes"}
        outside = {row["path"] for row in rows if "stripes" in row["path"]}
        assert flagged >= outside and len(flagged - outside) <= count // 10
    cli("predict", run, photos / "test", "--sort-into", tmp_path / "sorted")
    sorted_into = {path.name: path.parent.name for path in (tmp_path / "sorted").glob("*/*.png")}
    assert sorted_into == {
        Path(row["path"]).name: "none of these" if row["outsider"] == "yes" else row["label"] for row in rows
    }
    scores = vlssl.evaluate(run, photos, device="cpu")
    assert (scores.images, scores.accuracy) == (9, 1)


def test_a_class_called_other_stays_one_unless_it_is_named(photos, encoders, capsys):
    stripes(photos / "train/other", 3, 0)
    assert "other" in vlssl.fit(photos, encoders=encoders[1::2]).classes
    assert "name it with --other" in capsys.readouterr().out
    with pytest.raises(VlsslError, match="--other names 'rest'"):
        vlssl.fit(photos, encoders=encoders[1::2], other="rest")


def test_shares_are_estimated_or_taken_as_stated(photos, encoders):
    for file in write_photos(photos.parent / "more", train=60, test=0, seed=1).glob("train/red/*"):
        shutil.move(file, photos / "train/unlabelled")
    found = vlssl.fit(photos, encoders=encoders[1::2]).info["shares"]
    assert found == pytest.approx({"red": 74 / 102, "green": 14 / 102, "blue": 14 / 102}, abs=0.05)
    stated = vlssl.fit(photos, encoders=encoders[1::2], shares="red=50%").info["shares"]
    assert stated == {"red": 0.5, "green": 0.25, "blue": 0.25}


def test_details_come_from_the_whole_and_its_middle_upright_and_turned(encoders):
    encoder = load_encoder(f"details:{encoders[3]}").eval()
    seen = []
    encoder.net.register_forward_pre_hook(
        lambda _, __, named: seen.append(named["pixel_values"]), with_kwargs=True
    )
    pixels = torch.randn(2, 3, 128, 128)
    with torch.no_grad():
        both, alone = encoder.pool(pixels), encoder.pool(pixels[1:])
    assert both.shape == (2, encoder.width) and torch.allclose(both[1:], alone, atol=1e-5)
    whole, middle = pixels[0].reshape(3, 64, 2, 64, 2).mean((2, 4)), pixels[0, :, 32:96, 32:96]
    expected = [whole, middle, whole.rot90(1, (1, 2)), middle.rot90(1, (1, 2))]
    torch.testing.assert_close(seen[0][:4], torch.stack(expected))


def test_details_join_when_the_images_look_alike(cli, photos, encoders, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(encoder_choice, "PROBE_ENCODERS", names := encoders[1::2])
    monkeypatch.setattr(encoder_choice, "PROBE_DETAILS", f"details:{names[1]}")
    monkeypatch.setattr("vlssl.features.encoder_choice.ALIKE_DISTANCE", 0)
    assert len(vlssl.fit(photos, encoders=names).encoders) == 2
    monkeypatch.setattr("vlssl.features.encoder_choice.ALIKE_DISTANCE", 2)
    assert len(vlssl.fit(photos, encoders=names, details=False).encoders) == 2
    assert "look alike" not in capsys.readouterr().out
    fitted = vlssl.fit(photos, encoders=names, output=tmp_path / "run")
    assert "look alike" in capsys.readouterr().out and fitted.info["test"]["accuracy"] == 1
    assert json.loads((tmp_path / "run/model/model.json").read_text())["format"] == 3

    pool = rows_of(tmp_path / "run/pool.csv")
    loaded = vlssl.load(tmp_path / "run", "cpu").predict([row["path"] for row in pool])
    assert [p.confidence for p in loaded] == pytest.approx(
        [float(row["confidence"]) for row in pool], abs=2e-3
    )
    assert [p.outsider_score for p in loaded] == pytest.approx(
        [float(r["outsider_score"]) for r in pool], abs=0.05
    )
    assert len(vlssl.suggest(tmp_path / "run", number=3, device="cpu")) == 3
    pytest.importorskip("onnxscript", reason="needs the onnx extra")
    cli("export", tmp_path / "run", "--onnx")  # which refuses a graph that differs from the model
    assert len(json.loads((tmp_path / "run/model/onnx/classifier.json").read_text())["inputs"]) > 1
