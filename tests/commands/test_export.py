import json
import runpy
import subprocess
import sys
from dataclasses import replace
from itertools import product
from pathlib import Path

import imagecodecs
import numpy as np
import pytest
import torch
from PIL import Image
from scientific import dicom, tiff

import vlssl
from vlssl import VlsslError
from vlssl.commands.export import graph
from vlssl.data.conversion import Conversion
from vlssl.data.images import open_image
from vlssl.models.frozen import with_weights
from vlssl.storage.migrations.pixels import EARLIER_CONVERSION

SCALED = Conversion((0.0, 4096.0), (0.0, 4096.0))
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
    """Oblong, turned, transparent, grey, deep, CMYK, with a palette, and large enough to be shrunk early."""
    base = Image.fromarray(np.random.default_rng(0).integers(256, size=(7, 9, 4), dtype=np.uint8))
    turned = Image.Exif()
    turned[274] = 6
    base.convert("RGB").resize((61, 40)).save(tmp_path / "0.png")
    base.convert("RGB").resize((61, 40)).save(tmp_path / "1.jpg", exif=turned)
    base.resize((33, 50)).save(tmp_path / "2.png")
    base.convert("L").save(tmp_path / "3.png")
    base.convert("RGB").resize((901, 703)).save(tmp_path / "4.jpg", exif=turned)
    base.convert("RGB").resize((901, 703)).save(tmp_path / "5.png", exif=turned)
    Image.fromarray(np.asarray(base)[..., 0].astype(np.uint16) + 3000).save(tmp_path / "6.png")
    base.convert("CMYK").save(tmp_path / "7.jpg")
    base.convert("P").save(tmp_path / "8.png")
    Image.merge("LA", [Image.new("L", base.size, 255), base.getchannel("A")]).save(tmp_path / "9.png")
    return sorted(tmp_path.glob("?.*"))


@pytest.mark.parametrize("kind", ["fitted", "trained"])
def test_onnx_runtime_alone_agrees(cli, kind, request, pictures, tmp_path):
    pytest.importorskip("onnxscript", reason="needs the onnx extra")
    model = vlssl.load(request.getfixturevalue(kind), "cpu")
    model.encoders = torch.nn.ModuleList(map(with_weights, model.encoders))
    last = model.encoders[-1]
    if kind == "fitted":
        last.preprocess = replace(last.preprocess, resize=last.preprocess.size + 5, interpolation="bicubic")
    else:
        assert last.preprocess.resize is None  # as the framing `uncropped` leaves it
    model.conversion = SCALED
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

    pictures[0].with_name("notes.txt").write_text("no image")
    (tmp_path / "inbox").mkdir()
    for file in (pictures[6], tmp_path / "notes.txt"):
        (tmp_path / "inbox" / file.name).write_bytes(file.read_bytes())
    done = subprocess.run(
        [sys.executable, folder / "classify.py", tmp_path / "inbox"], capture_output=True, text=True
    )
    assert done.returncode == 1 and done.stdout.split("\t")[1] == model.predict(pictures[6])[0].label
    assert "notes.txt: not an image" in done.stderr and "Traceback" not in done.stderr

    page = (Path(__file__).parents[2] / "docs/predict.md").read_text(encoding="utf-8")
    snippet = page.partition("### ONNX")[2].split("```")[1]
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


def awkward_files(folder):
    """Yields each file, and whether the script must read it. It may refuse the others."""
    bands = np.random.default_rng(0).integers(256, size=(44, 52, 4), dtype=np.uint8)
    deep = bands.astype(np.uint16) * 9
    image, file = Image.fromarray(bands), folder / "image"
    for orientation in range(1, 9):
        exif = Image.Exif()
        exif[274] = orientation
        for kind, mode in product(["JPEG", "PNG", "WEBP", "TIFF"], ["RGB", "L"]):
            image.convert(mode).save(file, kind, exif=exif)
            yield file, True
        for kind in ("PNG", "TIFF"):
            Image.fromarray(deep[..., 0]).save(file, kind, exif=exif)
            yield file, True
    for kind, modes in {"PNG": "1 P LA RGBA", "GIF": "P", "JPEG": "CMYK", "TIFF": "1 P CMYK RGBA LA"}.items():
        for mode in modes.split():
            image.convert(mode).save(file, kind)
            yield file, True
    contents = [dicom(deep[..., 0]), dicom(deep[..., 0], preamble=tiff(bands[:1, :1, 0])[:128])]
    contents += [imagecodecs.png_encode(deep[..., :count].copy()) for count in (2, 3, 4)]
    contents += [tiff(bands, photometric="rgb", extrasamples=[kind]) for kind in (0, 1)]
    for content in contents:
        file.write_bytes(content)
        yield file, False
    layouts = [("minisblack", 0), ("miniswhite", 0), ("rgb", slice(3))]
    dtypes = ["u1", "i1", "u2", "i2", "u4", "i4", "f2", "f4", "f8"]
    for dtype, (photometric, band), order, compression in product(dtypes, layouts, "<>", [None, "zlib"]):
        samples = (deep[..., band].astype(int) - (100 if dtype[0] != "u" else 0)).astype(dtype)
        file.write_bytes(tiff(samples, photometric=photometric, byteorder=order, compression=compression))
        yield file, dtype in ("u2", "i2", "f4") and photometric == "minisblack" and order == "<"


@pytest.mark.parametrize("conversion", [SCALED, Conversion.from_json(EARLIER_CONVERSION)])
def test_the_script_reads_the_pixels_that_vlssl_does_or_refuses_the_file(conversion, tmp_path):
    pytest.importorskip("onnxruntime", reason="needs the onnx extra")
    (tmp_path / "classify.py").write_text(graph.standalone_script(), encoding="utf-8")
    script = runpy.run_path(tmp_path / "classify.py")
    copied = script["Conversion"].from_json(conversion.as_json())
    for number, (file, must_read) in enumerate(awkward_files(tmp_path)):
        try:
            read = script["read"](file, 100, copied)
        except script["UnsupportedImage"] as error:
            assert not must_read and "vlssl predict" in str(error), number
        else:
            assert np.array_equal(read, open_image(file, 100, conversion)), number


def test_the_script_has_help_and_shows_escape_codes_as_text(tmp_path, capsys, monkeypatch):
    pytest.importorskip("onnxruntime", reason="needs the onnx extra")
    (tmp_path / "classify.py").write_text(graph.standalone_script(), encoding="utf-8")
    script = runpy.run_path(tmp_path / "classify.py")
    monkeypatch.setattr(sys, "argv", ["classify.py", "--help"])
    with pytest.raises(SystemExit, match="0"):
        script["main"]()
    assert "IMAGE_OR_FOLDER" in capsys.readouterr().out
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    script["_print"](sys.stdout, "a\x1b[2J.png", "Vögel")
    assert capsys.readouterr().out == "a\\x1b[2J.png\tVögel\n"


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
