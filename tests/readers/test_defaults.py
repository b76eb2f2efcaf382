"""With default settings, the reader does the right thing or refuses."""

import json
import shutil
import stat

import numpy as np
import openpyxl
import pytest
from reading import read_data

import vlssl
from vlssl.commands.sorting import SortedFolder
from vlssl.commands.suggest.earlier_rounds import rounds_so_far
from vlssl.options.data import DataOptions
from vlssl.project.project import Project
from vlssl.readers.evaluation_data import read_labelled
from vlssl.readers.migration import migrate_options
from vlssl.readers.reading import read_labels, read_source
from vlssl.runtime.errors import VlsslError

PLAIN, TESTED = "1=cat 2=dog 3=", "1=cat 2=dog test:3=dog"
FOLDERS, FLAT = "cat/1.jpg dog/2.jpg", "1.jpg 2.jpg 3.jpg"
GUESSES = "Path,Label,Confidence,Error,Guess,Confirmed\n"
GUESSES += "1.jpg,cat,.9,,dog,no\n2.jpg,dog,.9,,dog,yes\n3.jpg,dog,.9,,dog,no"


@pytest.mark.parametrize("pool", ["unsorted", "To Sort", "unlabeled_images"])
def test_a_pool_is_no_class(lay, reading, pool, put):
    assert reading(put("cat/1.jpg", "dog/2.jpg", f"{pool}/3.jpg")) == PLAIN


@pytest.mark.parametrize(
    ("images", "table", "expected"),
    [
        (FLAT, "path,label\n1.jpg,cat\n2.jpg,dog\n3.jpg,?", PLAIN),
        (FLAT, GUESSES, PLAIN),
        ("train/1.jpg train/2.jpg test/3.jpg", "train/1.jpg,cat\ntrain/2.jpg,dog\ntest/3.jpg,dog", TESTED),
        ("a/1.jpg b/1.jpg", "File,RelativePath,Class\n1.jpg,a,cat\n1.jpg,b,dog", "1=cat 1=dog"),
        (
            "1.jpg 2.jpg",
            "/storage-data/uploaded/?filepath=upload/7/0000aaaa-1.jpg,cat\n2.jpg,dog",
            "1=cat 2=dog",
        ),
    ],
)
def test_tables(lay, reading, images, table, expected):
    assert reading(lay(images, {"t.csv": table}) / "t.csv") == expected


def test_a_folder_that_the_list_omits_is_unlabelled(lay, reading):
    assert reading(lay(f"{FOLDERS} misc/3.jpg"), classes="cat,dog") == PLAIN


@pytest.mark.parametrize(
    ("images", "files", "options", "message"),
    [
        (f"{FOLDERS} test/3.jpg", {}, {}, "named like a split.*--unlabelled"),
        (FOLDERS, {"train.txt": "cat/1.jpg\ndog/2.jpg", "test.txt": "dog/2.jpg"}, {}, "splits overlap"),
        (FOLDERS, {}, {"label_column": "breed"}, "no table was found"),
        (FLAT, {"t.csv": "path,label\n1.jpg,cat\n2.jpg,dog"}, {"label_column": "lable"}, "column 'lable'"),
        (FLAT, {"t.csv": "1.jpg,猫\n2.jpg,狗".encode("gbk")}, {"classes": "a,b"}, "--encoding"),
    ],
)
def test_refusals(lay, images, files, options, message):
    with pytest.raises(VlsslError, match=message):
        read_data(lay(images, files), **options)


def test_recognised_groups_are_used(put):
    root = put("ill/patient0/1.jpg", "ill/patient1/2.jpg", "well/patient1/3.jpg")
    assert read_data(root).train.groups.tolist() == [0, 1, 1]
    assert "Folders give the groups: patient0, patient1." in repr(vlssl.inspect(root))
    assert not read_data(root, group_column="none").group_names


@pytest.mark.parametrize("place", ["facts.csv", "../facts.csv"])
def test_a_table_of_patients_groups_class_folders(lay, place):
    root = lay(f"{FOLDERS} dog/3.jpg", {place: "image,patient_id\n1.jpg,7\n2.jpg,7\n3.jpg,8"})
    assert read_data(root).train.groups.tolist() == [0, 0, 1]


def test_a_misspelt_label_is_refused_and_others_come_as_records(lay, tmp_path):
    root, table = lay("Bobolink/1.jpg Wren/2.jpg 3.jpg"), tmp_path / "l.csv"
    table.write_text("path,label\n3.jpg,Bobolnk")
    with pytest.raises(VlsslError, match="did you mean 'Bobolink'"):
        read_data(root, labels=table)
    table.write_text("path,label\n3.jpg,wren")
    (record,) = read_labels(table, read_source(root, DataOptions()))
    assert (record.image, record.labels, record.origin) == (str(root / "3.jpg"), ("Wren",), str(table))


def test_one_table_reads_alike_as_a_source_and_as_labels(lay, reading, tmp_path):
    root = lay("a/1.png a/2.png b/1.png", {"t.csv": "id,label\n1,cat\n2,dog"})
    assert reading(root / "t.csv") == "1=cat 2=dog"
    assert reading(root, classes="cat,dog", labels=root / "t.csv") == "1= 1=cat 2=dog"


def test_a_guess_is_never_the_truth(lay):
    assert len(read_labelled(lay(FLAT, {"t.csv": GUESSES}) / "t.csv", ["cat", "dog"])[0]) == 2


def test_only_moved_copies_in_a_sorted_folder_are_labels(lay, reading):
    root = lay(f"{FOLDERS} 3.jpg")
    (copy,) = SortedFolder(root / "sorted").add("3.jpg", root / "3.jpg", ["cat"])
    assert reading(root) == reading(root, labels=root / "sorted") == PLAIN
    assert reading(root / "sorted", allow_no_classes=True) == "3="
    copy.rename(SortedFolder(root / "sorted").class_folder("dog") / copy.name)
    assert reading(root) == reading(root, labels=root / "sorted") == "1=cat 2=dog 3=dog"


def test_only_marked_ids_go_to_the_hub(monkeypatch, tmp_path):
    asked = []
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("vlssl.readers.formats.hugging_face._load", lambda name: asked.append(name) or {})
    for source in ("patients/jane_doe", "hf://some/set", "ethz/food101"):
        with pytest.raises(VlsslError):
            read_data(source)
    assert asked == ["some/set", "ethz/food101"]


def test_an_unpacked_archive_is_private(lay, tmp_path):
    image = read_data(shutil.make_archive(tmp_path / "a", "zip", lay(FOLDERS))).train.path(0)
    assert stat.S_IMODE(image.parents[1].stat().st_mode) == 0o700


def test_a_released_project_keeps_its_encoding_and_its_hub_id(lay, tmp_path):
    root = lay(FLAT, {"t.csv": "1.jpg,café\n2.jpg,thé".encode("cp1252")})
    with pytest.raises(VlsslError, match="--encoding"):
        Project.create(tmp_path / "run", root)
    project = Project.create(tmp_path / "run", root, encoding="cp1252")
    record = json.loads((project.folder / "run.json").read_text())
    del record["project"]["format"], record["project"]["options"]["encoding"]
    (project.folder / "run.json").write_text(json.dumps(record))
    assert project.read().classes == ["café", "thé"]
    record["project"]["options"]["source"] = "some/set"
    (project.folder / "run.json").write_text(json.dumps(record))
    assert project.remembered.source == "hf://some/set"


def test_an_answered_round_may_be_a_workbook(lay, tmp_path):
    root, book = lay(FLAT), openpyxl.Workbook()
    for row in (["Round 1"], ["Path", "Label", "Guess", "Confidence"], [str(root / "2.jpg"), None, "cat", 1]):
        book.active.append(row)
    book.save(tmp_path / "r.xlsx")
    images = read_data(root, allow_no_classes=True).train
    assert rounds_so_far(images, [str(tmp_path / "r.xlsx")])[1].tolist() == [False, True, False]


def test_an_unsorted_folder_gets_a_sheet(lay, cli, tmp_path):
    cli("inspect", lay(FLAT), "--sheet", tmp_path / "s.png")
    assert (tmp_path / "s.png").is_file()


@pytest.mark.parametrize("encoding", ["western", "utf-8,gbk"])
def test_an_encoding_is_one_codec(lay, encoding):
    with pytest.raises(VlsslError, match="no text encoding"):
        read_data(lay(FOLDERS), encoding=encoding)


@pytest.mark.parametrize("highest", [(0.9, 1.5), (40, 300)])
def test_arrays_that_would_get_different_scales_are_refused(highest):
    first, second = (np.linspace(0, high, 64).reshape(8, 8) for high in highest)
    with pytest.raises(VlsslError, match="different scales"):
        read_data({"a": [first], "b": [second]})
    assert len(read_data({"a": [first, first * 0], "b": [first * 0.5]}).train) == 3
    assert len(read_data({"a": [first], "b": [second]}, scale_each_array=True).train) == 2


def test_a_released_project_keeps_the_classes_that_its_table_added_to_the_list(put):
    table = put("a.png", "b.png", "c.png") / "labels.csv"
    table.write_text("path,label\na.png,cat\nb.png,dog\nc.png,heron\n")
    options = {"classes": ["cat", "dog"]}
    with pytest.raises(VlsslError, match="heron"):
        read_data(table, **options)
    assert read_data(table, **migrate_options(options)).classes == ["cat", "dog", "heron"]
