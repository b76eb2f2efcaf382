"""`vlssl predict --heatmaps`: its files, and what it leaves alone."""

import csv
import shutil
import stat
from pathlib import Path

import pytest
from disk import contents
from PIL import Image
from tiny import COLOURS

import vlssl
from vlssl import VlsslError

FIXTURES = Path(__file__).parents[1] / "fixtures"
RELEASED = [
    *(f"format_1/{name}" for name in ("probe", "fit", "run", "wide")),
    *(f"format_2/projects/{name}" for name in ("details", "small", "tuned", "other")),
]


@pytest.fixture
def batch(tmp_path):
    """Two red images with one name, a blue one, and a broken file."""
    for name, colour, size in (("a/x", "red", (40, 20)), ("b/x", "red", (20, 40)), ("b/y", "blue", (9, 9))):
        (tmp_path / "new" / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", size, COLOURS[colour]).save(tmp_path / "new" / f"{name}.png")
    (tmp_path / "new/b/z.png").write_text("no picture")
    return tmp_path / "new"


@pytest.fixture
def predict(cli, fitted, batch, tmp_path):
    def run(folder, *options, model=fitted):
        cli("predict", model, batch, "-o", tmp_path / "table.csv", "--heatmaps", folder, *options)
        with (tmp_path / "table.csv").open(encoding="utf-8-sig", newline="") as file:
            return list(csv.DictReader(file))

    return run


def test_each_image_gets_a_file_that_no_reader_takes_for_data(predict, batch, tmp_path):
    (batch / "b/y.png").chmod(0o600)
    rows = predict(batch / "maps")
    files = [Path(row["heatmap"]) for row in rows[:3]]
    assert [file.parent for file in files] == [batch / "maps" / row["label"] for row in rows[:3]]
    assert [Image.open(file).size for file in files] == [(256, 128), (128, 256), (256, 256)]
    assert stat.S_IMODE(files[2].stat().st_mode) == 0o600
    assert rows[3]["error"] and not rows[3]["heatmap"]

    before = contents(batch)
    assert predict(batch / "maps") == rows and contents(batch) == before
    assert [
        each.path for each in vlssl.load(FIXTURES / "format_1/probe").predict(tmp_path / "table.csv")
    ] == [row["path"] for row in rows]


def test_an_edited_map_stays_and_an_outdated_one_goes(predict, tmp_path):
    edited, outdated, _ = (Path(row["heatmap"]) for row in predict(tmp_path / "maps")[:3])
    edited.write_bytes(b"my drawing")
    (tmp_path / "maps/notes.txt").write_text("mine")
    assert predict(tmp_path / "maps")[0]["heatmap"] == str(edited.with_stem(f"{edited.stem}-2"))

    rows = predict(tmp_path / "maps", "--classes", "../a photo,this")
    assert {Path(row["heatmap"]).parent.parent for row in rows[:3]} == {tmp_path / "maps"}
    assert not outdated.exists()
    assert edited.read_bytes() == b"my drawing" and (tmp_path / "maps/notes.txt").read_text() == "mine"


def test_a_folder_with_other_files_is_refused(predict, batch, tmp_path):
    before = contents(batch)
    for folder, options, message in (
        (batch / "a", [], "other files that are not heat maps, such as x.png"),
        (batch / "a/x.png", [], "is a file"),
        (tmp_path / "out", ["--sort-into", tmp_path / "out/sorted"], "cannot also hold"),
    ):
        with pytest.raises(VlsslError, match=message):
            predict(folder, *options)
    assert contents(batch) == before and not (tmp_path / "out").exists()


def test_several_labels_give_several_maps(predict, colour_photos, vit, tmp_path):
    rows = [
        f"{path},{label}"
        for colour, label in {"red": "warm;bright", "green": "none", "blue": "cool"}.items()
        for path in (colour_photos / "train" / colour).iterdir()
    ]
    (tmp_path / "tags.csv").write_text("\n".join(["path,label", *rows]))
    vlssl.fit(tmp_path / "tags.csv", multi_label=True, encoders=[vit]).save(tmp_path / "tags")
    files = predict(tmp_path / "maps", model=tmp_path / "tags")[0]["heatmap"].split("; ")
    assert sorted(Path(file).parent.name for file in files if Path(file).is_file()) == ["bright", "warm"]


def test_the_documented_example(fitted, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("birds").symlink_to(fitted)
    Image.new("RGB", (300, 200), COLOURS["red"]).save("a.jpg")
    page = (Path(__file__).parents[2] / "docs/heatmaps.md").read_text(encoding="utf-8")
    exec(page.partition("```python")[2].partition("```")[0], variables := {})
    assert variables["heat_map"].label == "red" and Image.open("a-heat.png").size == (300, 200)


@pytest.mark.parametrize("name", RELEASED)
def test_a_released_model_draws_maps_of_its_own_answers(name, tmp_path):
    model = vlssl.load(shutil.copytree(FIXTURES / name, tmp_path / "model"))
    prediction = model.predict(FIXTURES / "format_1/photos/test/red")[0]
    heat_map = model.heatmap(prediction.path)
    assert heat_map.label == prediction.label and heat_map.peak
    assert heat_map.probability == pytest.approx(prediction.confidence, abs=1e-4)
