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
from safetensors.torch import load_file, save_file

import vlssl
from vlssl import VlsslError
from vlssl.models import origins
from vlssl.models.encoders import from_transformers
from vlssl.models.encoders.base import Encoder
from vlssl.probe.pipeline import load_frozen
from vlssl.text.bank import embed_texts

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
    """Each time that an encoder is built, hashed or written."""
    calls = []
    for kind, name in [
        (Encoder, "__init__"),
        (Encoder, "identity"),
        (from_transformers.TransformersEncoder, "store"),
    ]:
        own = getattr(kind, name)
        monkeypatch.setattr(kind, name, lambda *given, own=own, name=name: calls.append(name) or own(*given))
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
    return np.array([own.probabilities for own in model.predict(photos / "test")])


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
    for folder in (first, first, second, first):
        vlssl.fit(photos, encoders=[siglip], output=folder)
        assert contents(folder / "model") == written
    shutil.copytree(first, link, ignore=shutil.ignore_patterns("model"))
    (link / "model").symlink_to(first / "model")
    vlssl.fit(photos, encoders=[siglip], output=link)
    assert len(touched) == 3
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
    models = [vlssl.fit(photos, encoders=[siglip]) for _ in range(6)]
    assert touched.count("__init__") == 1
    right = answers(first, photos)
    models[0].save(tmp_path / "saved")
    models[1].load_state_dict(first.state_dict())
    for model in (vlssl.load(tmp_path / "saved"), models[1], copy.deepcopy(models[2])):
        np.testing.assert_array_equal(answers(model, photos), right)
    assert models[3].state_dict().keys() == first.state_dict().keys()
    kinds = [(own.dtype, own.requires_grad) for own in models[4].double().parameters()]
    assert kinds == [(torch.float64, False)] * len(list(first.parameters()))
    with torch.inference_mode():
        np.testing.assert_array_equal(answers(models[5], photos), right)
    assert not models[5].encoders[0].training and not models[5].encoders[0].mean.is_inference()


def test_a_changed_folder_has_its_own_features_and_spoils_no_earlier_model(
    photos, siglip, embedded, tmp_path
):
    folder = str(shutil.copytree(siglip, tmp_path / "encoder"))
    first = vlssl.fit(photos, encoders=[folder], output=tmp_path / "out")
    early, late = (vlssl.fit(photos, encoders=[folder]) for _ in range(2))
    right = answers(first, photos)
    negate(folder)
    np.testing.assert_array_equal(answers(early, photos), right)
    changed = vlssl.fit(photos, encoders=[folder], output=tmp_path / "out")
    assert len(embedded) == 2 * 27 and not torch.equal(changed.head.direct, first.head.direct)
    np.testing.assert_array_equal(answers(vlssl.load(tmp_path / "out"), photos), answers(changed, photos))
    with pytest.raises(VlsslError, match="changed while in use"):
        late.predict(photos / "test")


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
        origins._latest.cache_clear()
        touched.clear(), asked.clear()
        return load_frozen([name])[0].feature_key(), embed_texts(name, ["red"]).tolist()

    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(huggingface_hub, "get_hf_file_metadata", metadata)
    monkeypatch.setattr(origins, "HUB_SECONDS", 10**12)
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
    facts = load_frozen([vit])[0].facts()
    (file,) = (tmp_path / "vlssl-cache/facts-1").iterdir()
    file.write_text(damage(file.read_text()))
    assert load_frozen([vit])[0].facts() == facts
