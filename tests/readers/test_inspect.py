import json
import shutil
import subprocess
import sys

import pytest
from PIL import Image
from typer.testing import CliRunner

import vlssl
from vlssl.cli import app


@pytest.fixture
def root(lay, put):
    root = lay(
        "train/cat/1.jpg train/[b]dog/2.jpg train/3.jpg val/cat/4.jpg test/cat/", {"train/cat/bad.jpg": ""}
    )
    shutil.copy(put("train/cat/6.jpg") / "train/cat/6.jpg", root / "test/cat/5.jpg")
    return root


def test_the_result(root):
    found = vlssl.inspect(root)
    assert [(image.split, image.label) for image in found.images] == [
        *(("train", None), ("train", "[b]dog"), ("train", "cat"), ("val", "cat"), ("test", "cat"))
    ]
    assert found.images[-1].open().tobytes() == Image.open(root / "train/cat/6.jpg").tobytes()
    assert found.skipped == {
        str(root / "train/cat/bad.jpg"): "an empty file",
        str(root / "train/cat/6.jpg"): f"a copy of a test image ({root}/test/cat/5.jpg)",
    }
    assert found.duplicates == [
        (str(root / "test/cat/5.jpg"), "test", str(root / "train/cat/6.jpg"), "train")
    ]
    assert (found.counts["val"], found.unlabelled) == ({"[b]dog": 0, "cat": 1}, 1)


def test_the_command_and_its_sheet(root, tmp_path):
    for _ in range(2):
        text = CliRunner().invoke(app, ["inspect", str(root), "--sheet", str(tmp_path / "s.png")]).stdout
    assert all(words in text for words in ("split folders", "[b]dog", "an empty file", "Left out 1 training"))
    colours = {colour for _, colour in Image.open(tmp_path / "s.png").getcolors(10**6)}
    assert all(image.open().getpixel((0, 0)) in colours for image in vlssl.inspect(root).images)
    Image.new("RGB", (2, 2)).save(tmp_path / "mine.png")
    with pytest.raises(vlssl.VlsslError, match="not a contact sheet"):
        vlssl.inspect(root).save_sheet(tmp_path / "mine.png")


def test_json_is_all_that_is_printed_and_torch_is_not_imported(root, tmp_path):
    archive = shutil.make_archive(tmp_path / "all", "zip", root)
    command = [sys.executable, "-X", "importtime", "-m", "vlssl", "inspect", archive, "--json"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert json.loads(result.stdout)["counts"]["train"] == {"[b]dog": 1, "cat": 1}
    assert not {"torch", "datasets", "pandas"} & {line.split()[-1] for line in result.stderr.splitlines()}
