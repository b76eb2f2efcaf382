import json
import shutil

import pytest
from reading import read_data

from vlssl.runtime.errors import VlsslError
from vlssl.storage.csv_files import write_csv

BEFORE = {"a.jpg": "cat", "b.jpg": "dog", "c d.jpg": None, "e.jpg": None, "f.jpg": None}


@pytest.fixture
def root(put):
    pool = [f"unlabelled/{name}" for name, label in BEFORE.items() if not label]
    return put("train/cat/a.jpg", "train/dog/b.jpg", "test/cat/t.jpg", *pool)


def answer(*choices, cancelled=False):
    result = [{"type": "choices", "from_name": "kind", "value": {"choices": [choice]}} for choice in choices]
    return {"was_cancelled": cancelled, "result": [{"type": "textarea", "value": {"text": ["hm"]}}, *result]}


def test_tables_add_and_correct_labels_in_order(root, tmp_path, named, put):
    pool, extra = root / "unlabelled", put("new.jpg", root="extra") / "new.jpg"
    first = [(pool / "e.jpg", "Cat", "dog"), (pool / "f.jpg", "", "dog"), (pool / "c d.jpg", "fox", "cat")]
    write_csv(tmp_path / "1.csv", ["path", "label", "guess"], first)
    write_csv(
        tmp_path / "2.csv",
        ["path", "label"],
        [(pool / "e.jpg", "dog"), (extra, "cat"), (root / "test/cat/t.jpg", "dog")],
    )
    data = read_data(root, labels=[tmp_path / "1.csv", tmp_path / "2.csv"])
    assert named(data.train, data.classes) == BEFORE | {"e.jpg": "dog", "c d.jpg": "fox", "new.jpg": "cat"}
    assert named(data.test, data.classes) == {"t.jpg": "cat"}
    for words in ("from 'cat' to 'dog'", "adds to the classes: 'fox'", "stay as they are", "1 new image"):
        assert words in data.summary()


def test_sorted_copies_are_matched_by_content(root, named):
    for folder, name, copy in [
        ("dog", "e.jpg", "renamed.jpg"),
        ("dog", "f.jpg", "1.jpg"),
        ("cat", "f.jpg", "2.jpg"),
    ]:
        (root / "sorted" / folder).mkdir(parents=True, exist_ok=True)
        shutil.copy(root / "unlabelled" / name, root / "sorted" / folder / copy)
    data = read_data(root, labels=[root / "sorted"])
    assert named(data.train, data.classes) == BEFORE | {"e.jpg": "dog"}
    assert "neither is used" in data.summary()


def test_labels_alone_give_a_flat_folder_its_classes(root, tmp_path):
    (tmp_path / "l.csv").write_text("path,label\n/moved/away/e.jpg,cat\nf.jpg,dog\n")
    assert read_data(root / "unlabelled", labels=tmp_path / "l.csv").train.labels.tolist() == [-1, 0, 1]


def test_images_without_files_are_labelled_by_name(picture, tmp_path):
    (tmp_path / "l.csv").write_text("path,label\ntrain/1,dog\n")
    data = read_data([picture(), picture()], classes="cat,dog", labels=[tmp_path / "l.csv"])
    assert data.train.labels.tolist() == [-1, 1]


def test_label_studio_json(root, tmp_path, named):
    tasks = [
        {"data": {"pic": "/data/upload/1/3fa85f64-c_d.jpg"}, "annotations": [answer("dog"), answer("cat")]},
        {
            "data": {"pic": "/data/local-files/?d=photos/unlabelled/e.jpg"},
            "annotations": [answer("dog"), answer()],
        },
        {"data": {"pic": "/data/upload/1/0000aaaa-f.jpg"}, "annotations": [answer("cat", cancelled=True)]},
        {"data": {"pic": "/data/upload/1/0000aaaa-b.jpg"}, "predictions": [answer("cat")]},
    ]
    (tmp_path / "export.json").write_text(json.dumps(tasks))
    data = read_data(root, labels=[tmp_path / "export.json"])
    assert named(data.train, data.classes) == BEFORE | {"c d.jpg": "cat", "e.jpg": "dog"}
    assert "the latest stands" in data.summary()


@pytest.mark.parametrize("control", ["choice", "kind"])
@pytest.mark.parametrize("ours", [True, False])
def test_label_studio_flat_exports(root, tmp_path, named, control, ours):
    def row(name, label, time):
        data = {"image": f"/data/local-files/?d=unlabelled/{name.replace(' ', '%20')}"}
        data |= {"image": "served.jpg", "path": str(root / "unlabelled" / name)} if ours else {}
        return data | {
            "id": 1,
            control: label,
            "annotator": 1,
            "annotation_id": 2,
            "updated_at": time,
            "lead_time": 3,
        }

    rows = [row("c d.jpg", "cat", "2025-02"), row("c d.jpg", "dog", "2025-01"), row("e.jpg", "", "2025-01")]
    (tmp_path / "min.json").write_text(json.dumps(rows))
    write_csv(tmp_path / "flat.csv", list(rows[0]), [list(record.values()) for record in rows])
    for export in ("min.json", "flat.csv"):
        data = read_data(root, labels=[tmp_path / export])
        assert named(data.train, data.classes) == BEFORE | {"c d.jpg": "cat"}


@pytest.mark.parametrize(
    ("reference", "message"),
    [
        ("/data/upload/1/3fa85f64-e.jpg", "row 2.*could be any of"),
        ("z.jpg", "cannot be found: row 2"),
        ("photos/train/cat/f.jpg", "cannot be found: row 2"),
    ],
)
def test_a_label_is_never_guessed_onto_an_image(root, put, tmp_path, reference, message):
    put("unlabelled/deep/e.jpg")
    (tmp_path / "l.csv").write_text(f"image,label\n{reference},cat\n")
    with pytest.raises(VlsslError, match=message):
        read_data(root, labels=[tmp_path / "l.csv"])
