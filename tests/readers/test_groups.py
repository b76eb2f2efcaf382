import json
from pathlib import Path

import numpy as np
import pytest
from reading import read_data
from typer.testing import CliRunner

import vlssl
from vlssl.cli import app
from vlssl.commands.inspect import Inspection
from vlssl.data.collection import ImageSet
from vlssl.runtime.errors import VlsslError


def seen(source, **options):
    """Before any group that lies on both sides leaves the training images."""
    found = Inspection(read_data(source, check_overlap=False, **options))
    return {Path(i.path).stem: (i.split, i.label, i.group) for i in found.images}


EXPECTED = {
    "a": ("train", "cat", "p1"),
    "b": ("train", "dog", "p1"),
    "c": ("train", "dog", "p2"),
    "d": ("train", None, "p3"),
    "e": ("test", "cat", "p2"),
}


@pytest.mark.parametrize(
    ("level", "paths"),
    [
        (1, "train/cat/p1/a train/dog/p1/b train/dog/p2/c train/unlabelled/p3/d test/cat/p2/e"),
        (1, "train/cat/p1/a train/dog/P1/b train/dog/p2/visit/c unlabelled/p3/d test/cat/p2/e"),
        (1, "cat/train/p1/a dog/train/p1/b dog/train/p2/c unlabelled/p3/d cat/test/p2/e"),
        (2, "train/p1/cat/a train/p1/dog/b train/p2/dog/c train/p3/unlabelled/d test/p2/cat/e"),
        (2, "train/p1/cat/a train/p1/dog/b train/p2/dog/c train/p3/d test/p2/cat/e"),
        (2, "seg_train/p1/cat/a seg_train/p1/dog/b seg_train/p2/dog/c unlabelled/p3/d seg_test/p2/cat/e"),
        (2, "all/train/p1/cat/a all/train/p1/dog/b all/train/p2/dog/c all/unlabelled/p3/d all/test/p2/cat/e"),
    ],
)
def test_a_level_of_folders_gives_the_groups_and_is_no_class(put, level, paths):
    root = put(*(f"{path}.jpg" for path in paths.split()))
    assert seen(root, group_level=level) == EXPECTED
    [(path, reason)] = read_data(root, group_level=level).skipped
    assert Path(path).stem == "c" and reason.startswith("in the group of a test image")


@pytest.mark.parametrize(("level", "layout"), [(1, "{0}/{1}/{2}.jpg"), (2, "{1}/{0}/{2}.jpg")])
def test_other_sources_share_the_groups_or_have_none(put, level, layout):
    root = put(*(layout.format(*row) for row in [("cat", "p1", "a"), ("dog", "p1", "b"), ("dog", "p2", "c")]))
    more = {
        "unlabelled": put("p3/d.jpg", root="pool"),
        "test": put(layout.format("cat", "p2", "e"), root="t"),
    }
    assert seen(root, group_level=level, **more) == EXPECTED
    plain = put("cat/e.jpg", "dog/f.jpg", root="plain")
    assert seen(root, group_level=level, test=plain)["e"] == ("test", "cat", None)
    assert seen(root, group_level=level, labels=[plain])["f"] == ("train", "dog", None)


def test_an_image_directly_in_its_class_has_no_group(put):
    root = put("cat/p1/a.jpg", "cat/p2/b.jpg", "dog/c.jpg")
    assert seen(root, group_level=1)["c"] == ("train", "dog", None)
    assert any("No group is known for 1 labelled image" in n for n in read_data(root, group_level=1).notes)


def test_nested_folders_get_a_note_that_names_the_option(put):
    root = put("cat/ann/a.jpg", "cat/bob/b.jpg", "dog/ann/c.jpg")
    assert any("--group-level 1" in note for note in read_data(root).notes)
    assert not any("--group-level" in note for note in read_data(root, group_level=1).notes)


ROWS = [
    "a.jpg,cat,train,p1",
    "b.jpg,dog,train,p1",
    "c.jpg,dog,train,p2",
    "d.jpg,,train,p3",
    "e.jpg,cat,test,p2",
]


@pytest.fixture
def table(put):
    root = put(*(f"{name}.jpg" for name in "abcde"))
    (root / "t.csv").write_text("\n".join(["path,finding,split,Patient ID", *ROWS]))
    return root / "t.csv"


def test_a_column_gives_the_groups_and_is_not_taken_for_the_labels(table):
    assert seen(table, group_column="patient_id") == seen(table.parent, group_column="Patient ID") == EXPECTED
    data = read_data(table, group_column="patient_id")
    assert data.group_names == ["p1", "p2", "p3"] and data.train.groups.dtype == np.int64
    assert ImageSet.join([data.test, data.train.subset([2, 0])]).groups.tolist() == [1, 2, 0]
    assert not any("--group-column" in note for note in data.notes)


def test_a_column_that_looks_like_groups_is_used(table):
    assert seen(table) == seen(table.parent) == EXPECTED


@pytest.mark.parametrize("place", ["facts.csv", "../facts.csv"])
def test_a_table_without_labels_groups_class_folders(put, place):
    root = put("cat/a.jpg", "dog/b.jpg", "dog/c.jpg")
    (root / place).write_text("image_id,lesion,sex,site\na,7.0,male,arm\nb,7,male,leg\nc,NA,female,arm")
    assert [group for _, _, group in seen(root, group_column="lesion").values()] == ["7", "7", None]


def test_added_labels_bring_groups_for_the_pool_too(put, tmp_path):
    root = put("a.jpg", "b.jpg", "c.jpg", root="deep/photos")
    (tmp_path / "l.csv").write_text(f"path,label,plot\na.jpg,cat,x\nb.jpg,dog,y\n{root}/c.jpg,,x")
    found = seen(root, labels=[tmp_path / "l.csv"], group_column="plot")
    assert [group for _, _, group in found.values()] == ["x", "y", "x"]


def test_a_tables_paths_have_levels(put):
    root = put("p1/a.jpg", "p2/b.jpg")
    (root / "t.csv").write_text("path,label\np1/a.jpg,cat\np2/b.jpg,dog")
    expected = {"a": ("train", "cat", "p1"), "b": ("train", "dog", "p2")}
    assert seen(root / "t.csv", group_level=1) == seen(root, group_level=1) == expected


def test_a_data_sets_column(picture):
    import datasets

    def rows(cameras):
        return datasets.Dataset.from_dict(
            {"image": [picture() for _ in cameras], "label": ["cat", "dog", "cat"], "camera": cameras}
        )

    both = datasets.DatasetDict(train=rows([4, 4, 9]), test=rows([9, None, 2]))
    data = read_data(both, group_column="camera")
    assert data.group_names == ["2", "4", "9"]
    assert (data.train.groups.tolist(), data.test.groups.tolist()) == ([1, 1], [2, -1, 0])
    assert read_data(both).group_names == data.group_names


def test_refusals_name_the_cure(table, put):
    folders = put("cat/a.jpg", "dog/b.jpg", root="folders")
    for source, options, message in [
        (table, {"group_column": "doctor", "label_column": "finding"}, "The columns are: .*Patient ID"),
        (folders, {"group_column": "doctor"}, "use --group-level"),
        (folders, {"group_level": 1}, "'cat' were read as groups"),
        (folders, {"group_level": 2}, "No image .* at --group-level 2"),
        (folders, {"group_level": 0}, "Give 1 for"),
        (folders, {"group_level": 1, "group_column": "x"}, "only one"),
    ]:
        with pytest.raises(VlsslError, match=message):
            read_data(source, **options)
    table.write_text(table.read_text() + "\na.jpg,cat,train,p9")
    with pytest.raises(VlsslError, match="in two groups: p1, p9"):
        read_data(table, group_column="patient_id")


def test_inspect_shows_the_groups(table):
    words = ["inspect", str(table), "--group-column", "patient_id"]
    assert "in 2 groups: p1 (2), p3 (1)" in CliRunner().invoke(app, words).output
    groups = json.loads(CliRunner().invoke(app, [*words, "--json"]).stdout)["groups"]
    assert groups == {"train": {"p1": 2, "p3": 1}, "val": {}, "test": {"p2": 1}}


def test_a_fit_records_its_groups_for_other_commands(table, vit, tmp_path):
    from vlssl.project.saved_model import model_data, open_saved_model

    vlssl.fit(table, group_column="patient_id", encoders=[vit], output=tmp_path / "run")
    assert model_data(open_saved_model(tmp_path / "run")).train.groups.tolist() == [0, 0, 2]
