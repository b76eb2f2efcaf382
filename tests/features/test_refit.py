"""A fit from the cache touches no encoder, and is never served what another encoder made."""

import copy
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import huggingface_hub
import numpy as np
import pytest
import torch
from disk import contents
from PIL import Image
from safetensors.torch import load_file, save_file
from tiny import write_photos

import vlssl
from vlssl import VlsslError
from vlssl.features.encoder_choice import load_frozen
from vlssl.models import revisions
from vlssl.models.encoders import from_transformers
from vlssl.models.encoders.base import Encoder
from vlssl.text.models import embed_texts

HEAVY = ["transformers", "timm", "open_clip", "torchvision", "accelerate", "datasets", "sklearn"]
HEAVY += ["scipy.stats", "torch._dynamo", "huggingface_hub", "matplotlib"]
COMMANDS = """
import json, sys
from vlssl.cli import app
for command in json.loads(sys.argv[1]):
    app(command, standalone_mode=False)
print(json.dumps(list(sys.modules)))
"""
WEIGHTS = "model/encoder_0/model.safetensors"


@pytest.fixture
def touched(monkeypatch):
    """Each time that the library's encoder is built, hashed or written."""
    calls = []
    for kind, name in [
        (from_transformers.TransformersEncoder, "__init__"),
        (Encoder, "identity"),
        (from_transformers.TransformersEncoder, "store"),
    ]:
        real = getattr(kind, name)
        monkeypatch.setattr(
            kind, name, lambda *given, real=real, name=name: calls.append(name) or real(*given)
        )
    return calls


def negate(folder):
    """Other weights, in a file of the same size and modification time."""
    file = Path(folder) / "model.safetensors"
    before = file.stat()
    save_file(
        {key: -value for key, value in load_file(file).items()},
        other := file.with_name("x"),
        {"format": "pt"},
    )
    file.write_bytes(other.read_bytes())
    other.unlink()
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert file.stat().st_size == before.st_size


def answers(model, photos):
    return np.array([result.probabilities for result in model.predict(photos / "test")])


def test_a_refit_its_report_and_suggestions_import_no_encoders_library(photos, siglip, vit, tmp_path):
    out, new = tmp_path / "out", min((photos / "train/unlabelled").iterdir())
    vlssl.fit(photos, encoders=[siglip, vit], output=out)
    file = (out / WEIGHTS).stat().st_ino
    (tmp_path / "new.csv").write_text(f"path,label\n{new},red\n")
    refit = [
        "fit",
        photos,
        "-o",
        out,
        "--labels",
        tmp_path / "new.csv",
        "--encoder",
        siglip,
        "--encoder",
        vit,
    ]
    commands = json.dumps([refit, ["suggest", out, "-n", "2", "-o", tmp_path / "next.csv"]], default=str)
    done = subprocess.run([sys.executable, "-c", COMMANDS, commands], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert not set(HEAVY) & set(json.loads(done.stdout.splitlines()[-1]))
    assert ((out / WEIGHTS).stat().st_ino, (out / WEIGHTS).stat().st_nlink) == (file, 1)
    assert (out / "report.html").exists() and vlssl.load(out).info["labelled"] == 10


def test_refits_write_the_same_model_without_its_encoder_and_share_no_file(photos, siglip, touched, tmp_path):
    first, second, link = (tmp_path / name for name in ("first", "second", "link"))
    vlssl.fit(photos, encoders=[siglip], output=first)
    assert touched == ["__init__", "identity", "store"]
    written = contents(first / "model")
    for _ in range(2):
        vlssl.fit(photos, encoders=[siglip], output=first)
        assert contents(first / "model") == written
    assert len(touched) == 3
    vlssl.fit(photos, encoders=[siglip], output=second)  # from the encoder's source, and not from `first`
    assert contents(second / "model") == written and touched[3:] == ["__init__", "store"]
    shutil.copytree(first, link, ignore=shutil.ignore_patterns("model"))
    (link / "model").symlink_to(first / "model")
    vlssl.fit(photos, encoders=[siglip], output=link)
    assert [(folder / WEIGHTS).stat().st_nlink for folder in (first, second, link)] == [1, 1, 1]


def test_weights_are_copied_where_they_cannot_be_linked(photos, vit, touched, tmp_path, monkeypatch):
    def refuse(*paths):
        raise PermissionError("this file system has no hard links")

    vlssl.fit(photos, encoders=[vit], output=tmp_path / "out")
    written = contents(tmp_path / "out/model")
    monkeypatch.setattr(os, "link", refuse)
    vlssl.fit(photos, encoders=[vit], output=tmp_path / "out")
    assert contents(tmp_path / "out/model") == written and touched.count("store") == 1


@pytest.mark.parametrize("change", ["edited", "backed up by a link"])
def test_saved_weights_that_were_touched_are_written_anew(photos, vit, tmp_path, change):
    out = tmp_path / "out"
    vlssl.fit(photos, encoders=[vit], output=out)
    written = contents(out / "model")
    negate((out / WEIGHTS).parent) if change == "edited" else os.link(out / WEIGHTS, tmp_path / "backup")
    vlssl.fit(photos, encoders=[vit], output=out)
    assert contents(out / "model") == written and (out / WEIGHTS).stat().st_nlink == 1


def test_the_model_of_a_refit_builds_its_encoders_at_their_first_use(photos, siglip, touched, tmp_path):
    first = vlssl.fit(photos, encoders=[siglip])
    models = [vlssl.fit(photos, encoders=[siglip]) for _ in range(3)]
    answers(models[0], photos)  # from the cache
    assert touched.count("__init__") == 1
    new = Image.new("RGB", (9, 9), "red")
    right = first.predict(new)[0].probabilities
    models[0].save(tmp_path / "saved")
    for model in (vlssl.load(tmp_path / "saved"), copy.deepcopy(models[1])):
        np.testing.assert_array_equal(model.predict(new)[0].probabilities, right)
    with torch.inference_mode():
        np.testing.assert_array_equal(models[2].predict(new)[0].probabilities, right)
    encoder = models[2].encoders[0].load()
    assert not encoder.training and not encoder.mean.is_inference()


def test_nothing_that_is_done_to_a_model_reaches_its_frozen_weights(photos, siglip):
    model = vlssl.fit(photos, encoders=[siglip]).double().train().requires_grad_()
    encoder = model.encoders[0].load()
    assert {(weight.dtype, weight.requires_grad) for weight in encoder.parameters()} == {
        (torch.float32, False)
    }
    assert not encoder.training and encoder.feature_key() == model.encoders[0].spec.key


def test_predict_reads_what_fit_cached_and_keeps_only_the_features_of_files(
    cli, photos, vit, embedded, tmp_path
):
    out, new = tmp_path / "out", write_photos(tmp_path / "new", train=1, test=0, seed=1)
    vlssl.fit(photos, encoders=[vit], output=out)
    model, cache = vlssl.load(out), contents(tmp_path / "vlssl-cache/features-2")
    embedded.clear()
    cli("predict", out, photos)
    assert len(model.predict(photos)) == 27 and not embedded
    model.predict([new, Image.new("RGB", (9, 9)), min(new.rglob("*.png")).read_bytes()])
    assert len(embedded) == 5 and contents(tmp_path / "vlssl-cache/features-2") == cache
    for _ in range(2):
        cli("predict", out, new)
    assert len(embedded) == 5 + 3


def test_a_stored_model_whose_weights_changed_gets_no_features_of_the_old_ones(photos, vit, tmp_path):
    out = tmp_path / "out"
    before = answers(vlssl.fit(photos, encoders=[vit], output=out), photos)
    negate((out / WEIGHTS).parent)
    model = vlssl.load(out)
    uncached = model.predict([path.read_bytes() for path in sorted((photos / "test").rglob("*.png"))])
    np.testing.assert_allclose(
        answers(model, photos), [result.probabilities for result in uncached], atol=1e-5
    )
    assert not np.allclose(answers(model, photos), before, atol=1e-3)


def test_a_changed_folder_has_its_own_features_and_spoils_no_earlier_model(
    photos, siglip, embedded, tmp_path
):
    folder = str(shutil.copytree(siglip, tmp_path / "encoder"))
    first = vlssl.fit(photos, encoders=[folder], output=tmp_path / "out")
    early, late = (vlssl.fit(photos, encoders=[folder]) for _ in range(2))
    right = answers(first, photos)
    early.encoders[0].load()
    negate(folder)
    np.testing.assert_array_equal(answers(early, photos), right)
    changed = vlssl.fit(photos, encoders=[folder], output=tmp_path / "out")
    assert len(embedded) == 2 * 27 and not torch.equal(changed.head.direct, first.head.direct)
    np.testing.assert_array_equal(answers(vlssl.load(tmp_path / "out"), photos), answers(changed, photos))
    with pytest.raises(VlsslError, match="changed while in use"):
        late.predict(Image.new("RGB", (9, 9)))


def test_a_new_revision_on_the_hub_has_its_own_features_and_texts(siglip, touched, tmp_path, monkeypatch):
    name, repository, hub, asked = "ours/tiny", tmp_path / "hub/models--ours--tiny", {"main": "a" * 40}, []

    def download(revision):
        (repository / "refs").mkdir(parents=True, exist_ok=True)
        (repository / "refs/main").write_text(revision)
        return shutil.copytree(siglip, repository / "snapshots" / revision)

    def metadata(url, timeout):
        asked.append(url)
        return SimpleNamespace(commit_hash=hub["main"])

    def command():
        revisions._latest_commit.cache_clear()
        touched.clear(), asked.clear()
        return load_frozen(name).feature_key(), embed_texts(name, ["red"]).tolist()

    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(huggingface_hub, "get_hf_file_metadata", metadata)
    monkeypatch.setattr(revisions, "HUB_ANSWER_SECONDS", 10**12)
    download(hub["main"]).joinpath("README.md").touch()
    old = command()
    assert command() == old and not touched and len(asked) == 1
    hub["main"] = "b" * 40
    assert command() == old and touched  # its download failed, so the old one is loaded and not remembered
    negate(download(hub["main"]))
    new = command()
    assert new[0] != old[0] and new[1] != old[1]
    hub.clear()  # out of reach
    assert command() == new and not touched


@pytest.mark.parametrize(
    "damage", [lambda text: text[:-9], lambda text: "[]", lambda text: text.replace("32", "16")]
)
def test_damaged_facts_are_learnt_again(vit, tmp_path, damage):
    facts = load_frozen(vit).spec
    (file,) = (tmp_path / "vlssl-cache/facts-2").iterdir()
    file.write_text(damage(file.read_text()))
    assert load_frozen(vit).spec == facts
