import json
import shutil
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from reading import read_data

import vlssl
from vlssl.data.collection import NONE_OF_THESE
from vlssl.data.label_sets import format_label_set
from vlssl.project.project import Project
from vlssl.project.state import Answer
from vlssl.readers.evaluation_data import read_labelled
from vlssl.runtime.errors import VlsslError

EXPECTED = {"a": {"cat", "sea lake"}, "b": {"cat"}, "c": set(), "d": None}
LISTS = {"a.jpg": ["cat", "sea lake"], "b.jpg": ["cat"], "c.jpg": [], "d.jpg": None}


def seen(source, **options):
    images = vlssl.inspect(source, multi_label=True, **options).images
    return {Path(i.path).stem: None if i.labels is None else set(i.labels) for i in images}


@pytest.fixture
def table(put):
    root = put("a.jpg", "b.jpg", "c.jpg", "d.jpg")

    def write(text, name="t.csv"):
        (root / name).write_text(text if isinstance(text, str) else json.dumps(text))
        return root / name

    return write


def task(image, *answers):
    results = [[{"type": "choices", "value": {"choices": own}}] if own else [] for own in answers]
    return {"data": {"image": image}, "annotations": [{"id": 1, "result": result} for result in results]}


@pytest.mark.parametrize(
    "text",
    [
        "path,labels\na.jpg,cat; sea lake\nb.jpg,cat\nc.jpg,none\nd.jpg,",
        "path;tags\na.jpg;Sea Lake, cat,\nb.jpg;cat\nc.jpg;None of these\nd.jpg;",
        "Image,Finding Labels,age\na.jpg,cat|sea lake,4\nb.jpg,cat,5\nc.jpg,No Finding,6\nd.jpg,,7",
        "path,label\na.jpg,cat + sea lake\nb.jpg,cat\nc.jpg,none\nd.jpg,",
        "path,label\na.jpg,\"['cat', 'sea lake']\"\nb.jpg,['cat']\nc.jpg,[]\nd.jpg,",
        'path,label\na.jpg,"[cat, sea lake]"\nb.jpg,[cat]\nc.jpg,[]\nd.jpg,',
        "path,label\na.jpg,cat\nb.jpg,cat\na.jpg,sea lake\na.jpg,\nc.jpg,none\nd.jpg,",
        "path,cat,sea lake\na.jpg,1,1\nb.jpg,1,0\nc.jpg,0,0\nd.jpg,,",
        "path;cat;sea lake\na.jpg;1,00;1.000e+00\nb.jpg;1,00;0E+00\nc.jpg;0,00;0.0\nd.jpg;;",
        "path,labels\na.jpg,cat；sea lake\nb.jpg,cat\nc.jpg,none\nd.jpg,",
        "path,cat,sea lake,none,note\na.jpg,x,x,,dark\nb.jpg,x,,,\nc.jpg,,,x,\nd.jpg,,,,",
        "path,label_1,label_2\na.jpg,sea lake,cat\nb.jpg,cat,\nc.jpg,none,\nd.jpg,,",
    ],
)
def test_every_way_to_write_several_labels_reads_alike(table, text):
    found = seen(table(text), classes="cat,sea lake") if "Sea" in text else seen(table(text))
    assert found == EXPECTED == seen(table(text).parent, classes="cat,sea lake")


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("t.csv", "path,label\na.jpg,cat; sea lake\nb.jpg,cat\nc.jpg,sea lake"),
        ("t.csv", "path,label\na.jpg,cat\na.jpg,sea lake"),
        ("t.csv", "path,cat,dog\na.jpg,1,1\nb.jpg,0,1"),
        ("t.csv", "path,cat,dog,age\na.jpg,1,1,40\nb.jpg,0,1,50"),
        ("t.json", LISTS),
        ("t.json", [task("a.jpg", ["cat", "dog"])]),
    ],
)
def test_the_refusal_of_several_labels_names_the_option(table, name, content):
    with pytest.raises(VlsslError, match="--multi-label"):
        read_data(table(content, name))


def test_lists_in_json_label_studio_and_python(table):
    assert seen(table(LISTS, "t.json")) == EXPECTED
    tasks = [task("a.jpg", ["cat", "sea lake"]), task("b.jpg", ["sea lake"], ["cat"]), task("c.jpg", [])]
    file = table([*tasks, task("d.jpg")], "t.json")
    assert seen(file) == EXPECTED
    assert seen([(file.parent / name, own and set(own)) for name, own in LISTS.items()]) == EXPECTED
    a, b, c, d = (file.parent / name for name in LISTS)
    assert seen({"cat": [a, b], "sea lake": [a], "none": [c], None: [d]}) == EXPECTED


def test_numbers_spaces_and_vectors_follow_the_list_of_classes(table):
    for cells in (["0 2", "0"], ["cat sea lake", "cat"], ['"[1, 0, 1]"', '"[1, 0, 0]"']):
        file = table("path,label\na.jpg,{}\nb.jpg,{}\nc.jpg,none\nd.jpg,".format(*cells))
        assert seen(file, classes="cat,dog,sea lake") == EXPECTED


def test_a_doubtful_cell_is_refused_and_an_empty_column_is_no_class(table):
    text = "path,cat,dog,owl,notes\na.jpg,1,1,0,\nb.jpg,0,-1,1,\nc.jpg,0,0,0,"
    with pytest.raises(VlsslError, match="row 3, has '-1' under 'dog'"):
        seen(table(text))
    with pytest.raises(VlsslError, match="row 5, has '2' under 'cat'"):
        seen(table("path,cat,dog\na.jpg,1,1\nb.jpg,0,1\nc.jpg,1,0\nTotal,2,2"))
    assert seen(table(text), classes="cat,owl") == {"a": {"cat"}, "b": {"owl"}, "c": set()}
    assert read_data(table(text.replace("-1", "1")), multi_label=True).classes == ["cat", "dog", "owl"]


def test_an_empty_cell_beside_zeros_is_refused(table):
    with pytest.raises(VlsslError, match="row 3, is empty under 'dog'"):
        seen(table("path,cat,dog\na.jpg,1,1\nb.jpg,1,\nc.jpg,0,1\nd.jpg,,"))
    assert seen(table("path,cat,dog\na.jpg,x,x\nb.jpg,x,\nc.jpg,,x\nd.jpg,,"))["b"] == {"cat"}


def test_webdataset_samples(put):
    root = put("a.jpg", "b.jpg", "c.jpg", "d.jpg")
    for name, text in {
        "a.cls": "0\n1",
        "b.cls": "0",
        "c.json": '{"label": []}',
        "classnames.txt": "cat\nsea lake",
    }.items():
        (root / name).write_text(text)
    assert seen(root) == EXPECTED


def test_a_projects_single_answers_lie_over_the_tags(table, tmp_path):
    file = table(LISTS, "t.json")
    before = read_data(file, multi_label=True).train
    project = Project.create(tmp_path / "run", file, multi_label=True)
    answers = {0: NONE_OF_THESE, 3: "sea lake"}
    project.record(Answer(before.digest(index), "", label=name) for index, name in answers.items())
    after = project.read().train
    assert after.labels.tolist() == [0] * 4 and after.class_mask.tolist() == [[0, 0], [1, 0], [0, 0], [0, 1]]


def test_a_name_may_hold_a_separator(table):
    file = table('path,label\na.jpg,"dog, big; cat"\nb.jpg,"dog, big"')
    assert seen(file) == {"a": {"dog, big", "cat"}, "b": {"dog, big"}}
    file = table("path,label\na.jpg,a;b;none\nb.jpg,none")
    assert seen(file, classes=["a;b", "none"]) == {"a": {"a;b", "none"}, "b": {"none"}}


def test_a_picture_in_two_folders_has_both_classes(put):
    root = put("cat/a.jpg", "cat/b.jpg", "none/c.jpg", "unlabelled/d.jpg", "sea lake/")
    shutil.copy(root / "cat/a.jpg", root / "sea lake/a.jpg")
    assert seen(root) == EXPECTED and len(read_data(root, multi_label=True).train) == 4


def test_a_data_sets_lists(picture):
    import datasets

    kinds = {
        "image": datasets.Image(),
        "y": datasets.Sequence(datasets.ClassLabel(names=["cat", "dog", "owl"])),
    }
    rows = {"image": [picture() for _ in range(4)], "y": [[0, 2], [0], [], None]}
    dataset = datasets.Dataset.from_dict(rows, datasets.Features(kinds))
    data = read_data(dataset, multi_label=True)
    assert data.classes == ["cat", "dog", "owl"] and data.train.labels.tolist() == [0, 0, 0, -1]
    assert data.train.class_mask.tolist() == [[1, 0, 1], [1, 0, 0], [0, 0, 0], [0, 0, 0]]
    with pytest.raises(VlsslError, match="--multi-label"):
        read_data(dataset, label_column="y")


def test_a_torch_data_sets_vectors(picture):
    import torch

    class Tagged(torch.utils.data.Dataset):
        classes = ("cat", "dog", "owl")
        items = tuple((picture(), torch.tensor(row)) for row in ([1.0, 0, 1], [0, 1.0, 0], [0.0, 0, 0]))

        def __len__(self):
            return 3

        def __getitem__(self, index):
            return self.items[index]

    assert [i.label for i in vlssl.inspect(Tagged(), multi_label=True).images] == ["cat; owl", "dog", "none"]


def test_added_labels_replace_an_images_classes_and_may_add_one(table, tmp_path):
    first = table("path,label\na.jpg,cat; dog\nb.jpg,cat\nc.jpg,\nd.jpg,")
    (tmp_path / "more.csv").write_text("path,label\nphotos/a.jpg,cat; sea lake\nphotos/c.jpg,none")
    assert seen(first, labels=[tmp_path / "more.csv"]) == EXPECTED
    notes = read_data(first, labels=[tmp_path / "more.csv"], multi_label=True).notes
    assert any("from 'cat; dog' to 'cat; sea lake'" in note for note in notes)


def test_held_out_images_index_the_same_classes(table):
    file = table(
        "path,label,split\na.jpg,cat; dog,train\nb.jpg,owl,train\nc.jpg,owl; dog,test\nd.jpg,none,test"
    )
    data = read_data(file, multi_label=True)
    assert data.test.class_mask.tolist() == [[0, 1, 1], [0, 0, 0]] and data.val.class_mask.shape == (0, 3)
    images, *_ = read_labelled(file, ["owl", "cat", "dog"], multi_label=True)
    assert images.class_mask.tolist() == [[1, 0, 1], [0, 0, 0]]
    with pytest.raises(VlsslError, match="the model lacks: 'dog'"):
        read_labelled(file, ["owl", "cat"], multi_label=True)


@settings(derandomize=True, deadline=None)
@given(st.lists(st.text('ab; ["]none', min_size=1), max_size=3) | st.just(["none"]))
def test_spelling_can_be_undone(names):
    text = format_label_set(names)
    is_json = text.startswith("[")
    assert (json.loads(text) if is_json else [] if text == "none" else text.split("; ")) == names
