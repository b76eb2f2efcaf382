"""What users stored opens in every later release, and opening it runs nothing from it."""

import json
import os
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from tiny import TIMM_VIT, tiny_vit

import vlssl
from vlssl.models.encoders import load_encoder
from vlssl.models.heads import LinearHead

FORMAT_1 = Path(__file__).parents[1] / "fixtures" / "format_1"


class Payload:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


def saved(folder, **encoder):
    encoder = load_encoder(**encoder)
    vlssl.Classifier([encoder], LinearHead(encoder.width, 2), "ab").save(folder)
    return folder


def edit_json(path, change):
    content = json.loads(path.read_text())
    change(content)
    path.write_text(json.dumps(content))


def test_remote_code_and_pickles_in_a_model_folder_are_not_run(tmp_path):
    folder, mark = saved(tmp_path / "model", name=tiny_vit(tmp_path / "vit")), tmp_path / "ran"
    encoder = folder / "encoder_0"
    (encoder / "own.py").write_text(f"import os; os.mkdir({str(mark)!r})")
    asks = {"auto_map": {"AutoModel": "own.Model", "AutoConfig": "own.Config"}, "attn_implementation": "own"}
    edit_json(encoder / "config.json", lambda config: config.update(asks))
    assert vlssl.load(folder).classes == ["a", "b"]
    (encoder / "model.safetensors").unlink()
    (encoder / "pytorch_model.bin").write_bytes(pickle.dumps(Payload(mark)))
    with pytest.raises(vlssl.VlsslError):
        vlssl.load(folder)
    with pytest.raises(vlssl.VlsslError, match="tensors only"):
        load_encoder(**TIMM_VIT | {"weights": str(encoder / "pytorch_model.bin")})
    assert not mark.exists()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda m: m["encoders"][0].update(library="os"), "does not know"),
        (lambda m: m["encoders"][0]["config"].update(architecture="local-dir:."), "timm has no model"),
        (
            lambda m: m["encoders"][0]["config"]["options"].update(checkpoint_path="x"),
            "no key 'checkpoint_path'",
        ),
        (lambda m: m["head"].update(kind="os.system"), "damaged"),
        (lambda m: m.update(format=4), "Upgrade vlssl"),
    ],
)
def test_a_manifest_cannot_name_code_or_files(tmp_path, change, message):
    edit_json(saved(tmp_path / "model", **TIMM_VIT) / "model.json", change)
    with pytest.raises(vlssl.VlsslError, match=message):
        vlssl.load(tmp_path / "model")


def test_saving_replaces_a_model_and_nothing_else(tmp_path):
    folder = saved(saved(tmp_path / "model", **TIMM_VIT), name="wrn-10-1", weights="random")
    assert vlssl.load(folder).encoders[0].name == "wrn-10-1"
    assert len({path.stat().st_mode for path in folder.rglob("*.*")}) == 1
    (folder / "model.notes.txt").write_text("mine")
    with pytest.raises(vlssl.VlsslError, match=r"model\.notes\.txt"):
        saved(folder, **TIMM_VIT)


def test_a_moved_model_needs_no_cache_and_no_network(tmp_path):
    shutil.copytree(FORMAT_1 / "probe", tmp_path / "moved")
    environment = os.environ | {"HF_HOME": str(tmp_path / "empty"), "HF_HUB_OFFLINE": "1"}
    command = [sys.executable, "-m", "vlssl", "predict", tmp_path / "moved", FORMAT_1 / "photos" / "test"]
    rows = subprocess.run(
        command, env=environment, check=True, capture_output=True, text=True
    ).stdout.splitlines()
    expected = json.loads((FORMAT_1 / "confidences.json").read_text())["probe"]
    assert [float(row.split(",")[2]) for row in rows[1:]] == pytest.approx(list(map(max, expected)), abs=1e-3)


def test_help_imports_no_heavy_library():
    code = "import sys, vlssl.cli; sys.exit(bool({'torch', 'numpy', 'transformers'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
