"""Programs that read data as the docs show: `inspect`, layouts, class names, groups and arrays."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from released.common import cli, labels_of, restore, write_rows
from torchvision.datasets import ImageFolder

import vlssl

RED, GREEN, POOL = "photos/red/r0.png", "photos/green/g0.png", "photos/unlabelled/b4.png"
TABLE = pd.DataFrame({"path": [RED, GREEN, POOL], "label": ["red", "green", None]})


def test_inspect_prints_json_and_draws_a_sheet(capsys):
    Path("photos/red/broken.png").write_text("not a picture")
    cli("inspect photos/ --unlabelled more --test checked --json --sheet sheet.png")
    found = json.loads(capsys.readouterr().out)
    assert found["classes"] == ["blue", "green", "red"]
    assert (found["counts"]["train"]["red"], found["counts"]["test"]["red"]) == (4, 2)
    assert (found["unlabelled"], found["duplicates"]) == (25, [])
    assert [Path(path).name for path in found["skipped"]] == ["broken.png"]
    assert {"layout", "notes"} <= found.keys()
    with Image.open("sheet.png") as sheet:
        assert sheet.format == "PNG"


def test_an_inspection_has_its_documented_fields():
    Path("photos/red/broken.png").write_text("not a picture")
    found = vlssl.inspect("photos/", classes=None)
    assert str(found.layout)
    assert found.classes == ["blue", "green", "red"]
    assert found.counts["train"] == {"blue": 4, "green": 4, "red": 4}
    assert (found.unlabelled, found.duplicates, found.groups["train"]) == (22, [], {})
    assert [Path(path).name for path in found.skipped] == ["broken.png"]
    assert all(str(note) for note in found.notes)
    image = found.images[0]
    assert (Path(image.path).name, image.split, image.label, image.group) == ("b0.png", "train", "blue", None)
    assert (image.open().mode, image.open().size) == ("RGB", (20, 16))
    found.save_sheet("sheet.png")
    assert Path("sheet.png").stat().st_size


def test_bad_input_raises_a_vlssl_error():
    with pytest.raises(vlssl.VlsslError):
        vlssl.inspect("./no-such-folder")


WRITERS = {
    "table.csv": lambda path: TABLE.to_csv(path, index=False),
    "table.tsv": lambda path: TABLE.to_csv(path, index=False, sep="\t"),
    "table.xlsx": lambda path: TABLE.to_excel(path, index=False),
    "table.json": lambda path: TABLE.to_json(path, orient="records"),
    "table.jsonl": lambda path: TABLE.to_json(path, orient="records", lines=True),
    "table.parquet": lambda path: TABLE.to_parquet(path),
}


@pytest.mark.parametrize("name", WRITERS)
def test_a_table_is_a_source(name):
    WRITERS[name](name)
    found = vlssl.inspect(name)
    assert (labels_of(found), found.unlabelled) == ({"r0.png": "red", "g0.png": "green"}, 1)


@pytest.mark.parametrize("kind", ["zip", "gztar"])
def test_an_archive_is_read_as_its_folder(kind):
    archive = shutil.make_archive("packed", kind, "photos")
    assert labels_of(vlssl.inspect(archive)) == labels_of(vlssl.inspect("photos"))


def test_folders_give_splits():
    shutil.move("photos", "set/train")
    shutil.move("checked", "set/test")
    counts = vlssl.inspect("set").counts
    assert (counts["train"]["red"], counts["test"]["red"]) == (4, 2)


def test_options_name_a_tables_columns_and_encoding(capsys):
    rows = ["照片,类别,别名,病人,split", f"{RED},猫,甲,p1,train", f"{GREEN},狗,乙,p2,train"]
    rows.append("checked/red/checked-r0.png,猫,甲,p3,test")
    Path("table.csv").write_text("\n".join(rows), encoding="gbk")
    cli("inspect table.csv --encoding gbk --path-column 照片 --label-column 类别 --group-column 病人 --json")
    found = json.loads(capsys.readouterr().out)
    assert (found["counts"]["train"], found["counts"]["test"]["猫"]) == ({"猫": 1, "狗": 1}, 1)
    assert (found["groups"]["train"], found["groups"]["test"]) == ({"p1": 1, "p2": 1}, {"p3": 1})


def test_a_folder_gives_groups():
    restore("plots")
    found = vlssl.inspect("plots", group_level=1)
    assert found.classes == ["blue", "green", "red"]
    assert all(image.group == Path(image.path).parent.name for image in found.images)


@pytest.mark.parametrize("classes", ["red,green,blue", "classes.txt", "classes.csv", "classes.json"])
def test_a_list_of_classes_sets_their_order(classes):
    Path("classes.txt").write_text("red: the colour of blood\ngreen\nblue\n")
    write_rows(
        "classes.csv", [{"name": name, "description": "a colour"} for name in ("red", "green", "blue")]
    )
    Path("classes.json").write_text('["red", "green", "blue"]')
    assert vlssl.inspect("photos", classes=classes).classes == ["red", "green", "blue"]


@pytest.mark.parametrize(
    ("name", "count"), [("food101", 101), ("eurosat", 10), ("cifar10", 10), ("cifar100", 100), ("stl10", 10)]
)
def test_a_shipped_list_gives_classes(name, count):
    assert len(vlssl.inspect("more", classes=name).classes) == count


def picture(path):
    return Image.open(path).convert("RGB")


IN_MEMORY = {
    "a dict": lambda: {"red": [RED], "green": [picture(GREEN)]},
    "pairs": lambda: [(RED, "red"), (Path(GREEN).read_bytes(), "green"), (POOL, None)],
    "an array": lambda: (np.stack([picture(path) for path in (RED, GREEN, POOL)]), [0, 1, -1]),
    "a DataFrame of paths": lambda: TABLE,
    "a DataFrame of images": lambda: pd.DataFrame({"image": TABLE.path.map(picture), "label": TABLE.label}),
}


@pytest.mark.parametrize("kind", IN_MEMORY)
def test_python_objects_are_sources(kind):
    found = vlssl.inspect(IN_MEMORY[kind](), classes=["red", "green"])
    pixels = {image.label: image.open().tobytes() for image in found.images if image.label}
    assert pixels == {"red": picture(RED).tobytes(), "green": picture(GREEN).tobytes()}


def test_a_torch_dataset_names_its_classes():
    assert vlssl.inspect(ImageFolder("checked")).counts["train"] == {"blue": 2, "green": 2, "red": 2}


def test_every_form_of_an_image_gives_the_same_prediction(model):
    array = np.array(picture(RED))
    tensor = torch.from_numpy(array).permute(2, 0, 1) / 255
    first, *others = model.predict([RED, Path(RED).read_bytes(), picture(RED), array, tensor])
    for prediction in others:
        assert prediction.probabilities.tolist() == pytest.approx(first.probabilities.tolist(), abs=1e-4)
    assert others[2].path == "image/3"
