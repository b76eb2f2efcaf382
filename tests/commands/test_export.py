import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import vlssl
from vlssl import VlsslError
from vlssl.commands.export import graph
from vlssl.models.frozen import with_weights

WITHOUT_TORCH = """
import json, sys
sys.modules["torch"] = sys.modules["vlssl"] = None
sys.path.insert(0, sys.argv[1])
from classify import Classifier
classifier, paths = Classifier(), sys.argv[2:]
batches = [paths[start : start + size] for size in (1, 3) for start in range(0, len(paths), size)]
rows = [row for batch in batches for row in classifier.probabilities(batch).tolist()]
print(json.dumps([classifier.classes, rows]))
"""


@pytest.fixture
def pictures(tmp_path):
    """Oblong, turned, transparent, grey, and large enough to be shrunk early."""
    base = Image.fromarray(np.random.default_rng(0).integers(256, size=(7, 9, 4), dtype=np.uint8))
    turned = Image.Exif()
    turned[274] = 6
    base.convert("RGB").resize((61, 40)).save(tmp_path / "0.png")
    base.convert("RGB").resize((61, 40)).save(tmp_path / "1.jpg", exif=turned)
    base.resize((33, 50)).save(tmp_path / "2.png")
    base.convert("L").save(tmp_path / "3.png")
    base.convert("RGB").resize((901, 703)).save(tmp_path / "4.jpg", exif=turned)
    base.convert("RGB").resize((901, 703)).save(tmp_path / "5.png", exif=turned)
    return sorted(tmp_path.glob("?.*"))


@pytest.mark.parametrize("kind", ["fitted", "trained"])
def test_onnx_runtime_alone_agrees(cli, kind, request, pictures, tmp_path):
    pytest.importorskip("onnxscript", reason="needs the onnx extra")
    model = vlssl.load(request.getfixturevalue(kind), "cpu")
    model.encoders = torch.nn.ModuleList(map(with_weights, model.encoders))
    last = model.encoders[-1]
    last.preprocess = replace(last.preprocess, resize=last.preprocess.size + 5, interpolation="bicubic")
    model.temperature = 2.0
    model.save(tmp_path / "model")
    cli("export", tmp_path / "model", "--onnx")
    folder = tmp_path / "model/onnx"
    assert len(json.loads((folder / "classifier.json").read_text())["inputs"]) == len(model.encoders)
    command = [sys.executable, "-c", WITHOUT_TORCH, folder, *pictures]
    classes, found = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    expected = [prediction.probabilities for prediction in model.predict(pictures)] * 2
    assert classes == model.classes
    np.testing.assert_allclose(found, expected, atol=1e-4)

    snippet = (Path(__file__).parents[2] / "docs/export.md").read_text(encoding="utf-8").split("```")[1]
    snippet = snippet.removeprefix("python").replace("birds/model/onnx", folder.as_posix())
    exec(snippet.replace("a.jpg", pictures[0].as_posix()), names := {})
    np.testing.assert_allclose(names["probabilities"], expected[0], atol=1e-4)

    graph.check_onnx_folder(folder)  # an earlier export may be replaced
    content = (folder / "model.onnx").read_bytes()
    assert not any(str(Path(module.__file__).parents[1]).encode() in content for module in (vlssl, torch))

    (folder / "mine.txt").write_text("mine")
    model.save(tmp_path / "model")
    assert (folder / "model.onnx").read_bytes() == content
    model.temperature = 3.0
    model.save(tmp_path / "model")
    assert not folder.exists() and (tmp_path / "model-onnx-stale/mine.txt").read_text() == "mine"


def test_arrays_load_without_pickle_and_match_predict(cli, fitted, tmp_path):
    for _ in range(2):
        cli("export", fitted, "--arrays", tmp_path / "a.npz")
    arrays = dict(np.load(tmp_path / "a.npz", allow_pickle=False))
    expected = [
        prediction.probabilities for prediction in vlssl.load(fitted).predict(arrays["paths"].tolist())
    ]
    np.testing.assert_allclose(arrays["probabilities"], expected, atol=1e-3)
    np.testing.assert_allclose(np.linalg.norm(arrays["features"].reshape(45, 2, 32), axis=2), 1, atol=1e-5)
    for path, split, label in zip(arrays["paths"], arrays["splits"], arrays["labels"], strict=True):
        assert f"/{split}/{arrays['classes'][label] if label >= 0 else 'unlabelled'}/" in path


def test_the_users_files_are_not_replaced(cli, fitted, tmp_path):
    pytest.importorskip("onnxscript", reason="needs the onnx extra")
    np.savez(tmp_path / "mine.npz", features=[1])
    with pytest.raises(VlsslError, match="not an earlier export"):
        cli("export", fitted, "--arrays", tmp_path / "mine.npz")
    with pytest.raises(VlsslError, match="holds other files"):
        cli("export", fitted, "--onnx", "-o", tmp_path)
