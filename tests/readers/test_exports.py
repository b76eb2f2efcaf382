"""Labels as other tools export them, given as a table or as the folder that holds it."""

import io
import shutil
import tarfile
import zipfile

import openpyxl
import pytest
from reading import read_data

from vlssl.readers.common import archives
from vlssl.readers.streaming import iter_images
from vlssl.runtime.errors import VlsslError

IMAGES = "img/1.jpg img/2.jpg img/3.jpg"
PLAIN, TESTED = "1=cat 2=dog 3=", "1=cat 2=dog test:3=dog"


def rows(template, *thirds, head=""):
    cells = zip("123", ["cat", "dog", "dog" if thirds else ""], thirds or "   ", strict=True)
    return head + "\n" + "\n".join(template.format(*row) for row in cells)


def coco(*categories, name="{}.jpg"):
    return {
        "images": [{"id": n, "file_name": name.format(n)} for n in (1, 2, 3)],
        "annotations": [{"image_id": n, "category_id": c} for n, c in categories],
        "categories": [{"id": 0, "name": "pets"}, {"id": 5, "name": "cat"}, {"id": 2, "name": "dog"}],
    }


def task(number, *paths):
    result = [{"type": "taxonomy", "value": {"taxonomy": list(paths)}}]
    return {"data": {"image": f"/data/upload/1/0000aaaa-{number}.jpg"}, "annotations": [{"result": result}]}


def workbook(**sheets):
    book = openpyxl.Workbook()
    for name, lines in sheets.items():
        sheet = book.create_sheet(name)
        for line in lines:
            sheet.append(line)
    book.save(file := io.BytesIO())
    return file.getvalue()


TABLES = [
    ("t.csv", rows("{},{}", head="id,breed"), PLAIN),
    ("t.csv", rows("{},{}"), PLAIN),
    ("t.csv", rows("{}.jpg,{}", head="image_id,label"), PLAIN),
    ("t.csv", rows("L{0},{0},{1}", head="lesion_id,code,label"), PLAIN),
    ("t.csv", rows("D:\\pets\\img\\{}.jpg,{}"), PLAIN),
    ("t.csv", rows("/kaggle/input/old/{}.jpg,{}"), PLAIN),
    ("t.csv", rows("{2},gs://bucket/img/{0}.jpg,{1}", "TRAIN", "UNASSIGNED", "TEST"), TESTED),
    (
        "t.csv",
        rows("img/{}.jpg,{},{}", "Training", "Training", "PrivateTest", head="file,label,Usage"),
        TESTED,
    ),
    ("t.csv", rows("img/{}.jpg,{},{}", 1, 1, 0, head="file,label,is_training_image"), TESTED),
    (
        "t.csv",
        rows("img/{}.jpg,{},{}", "", "FALSE", "TRUE", head="name,breed,isValid"),
        "1=cat 2=dog val:3=dog",
    ),
    (
        "t.csv",
        rows("img/{}.jpg,{},{}", "valid", "valid", "bad", head="file,label,state"),
        "1=cat 2=dog 3=dog",
    ),
    ("t.csv", "path,label\n1,['cat']\n2,['dog']\n3,[]", PLAIN),
    ("t.csv", "filename, Unlabeled, cat, dog\n1.jpg, 0, 1, 0\n2.jpg, 0, 0, 1\n3.jpg, 1, 0, 0", PLAIN),
    ("t.csv", "image,cat,dog\n1,1.0,0.0\n2,0.0,1.0\n3,0.0,0.0", PLAIN),
    ("t.csv", "id,label\n1,pixel\n2,pixel 2\n3,2x", "1=pixel 2=pixel 2 3=2x"),
    ("t.txt", rows("img/{}.jpg {}"), PLAIN),
    ("t.txt", "1 cat\n2 dog\n3", PLAIN),
    ("t.txt", rows("{}.jpg\t{}\t0\t5\t9\t9"), PLAIN),
    ("annotations/t.json", coco((1, 5), (2, 2), (2, 2)), PLAIN),
    ("t.json", {"classes": ["dog", "cat"], "labels": {"1": 1, "2": {"label": 0}, "3": None}}, PLAIN),
    ("t.json", {"classes": None, "labels": {"1": "cat", "2": ["dog"], "3": None}}, PLAIN),
    ("t.json", {"1.jpg": "cat", "2.jpg": "dog", "3.jpg": None}, PLAIN),
    ("t.json", [task(1, ["pet"], ["pet", "cat"]), task(2, ["dog"]), task(3)], PLAIN),
    ("t.json", [task(1, ["a", "other"]), task(2, ["b", "other"]), task(3)], "1=a other 2=b other 3="),
    (
        "t.csv",
        'image,annotation_id,kind\n1.jpg,1,"[{""taxonomy"":[[""pet"",""cat""]]}]"\n2.jpg,2,dog\n3.jpg,,',
        PLAIN,
    ),
    (
        "t.xml",
        '<annotations><image name="1.jpg"><tag label="cat"/></image><image name="3.jpg"/>'
        '<image name="2.jpg" subset="default"><tag label="dog"/></image></annotations>',
        PLAIN,
    ),
    ("t.xlsx", workbook(a=[["Hi"]], b=[["Pets"], [], ["id", "label"], [1, "cat"], [2.0, "dog"], [3]]), PLAIN),
    ("t.xlsx", workbook(Train=[["1.jpg", "cat"], ["2.jpg", "dog"]], Test=[["3.jpg", "dog"]]), TESTED),
]


@pytest.mark.parametrize(("name", "content", "expected"), TABLES, ids=range(len(TABLES)))
def test_a_table_its_folder_and_the_folder_below_read_alike(lay, reading, name, content, expected):
    root = lay(IMAGES, {name: content})
    for source in (root / name, root, *([] if "/" in name else [root / "img"])):
        assert reading(source) == expected


FAULTS = [
    ("t.csv", rows("img/{}.jpg,{},{}", "train", "train", "tset", head="file,label,split"), "'tset' in row 4"),
    ("t.csv", rows("{2},img/{0}.jpg,{1}", "TRAIN", "TRAIN", "TSET"), "'TSET'"),
    ("t.csv", rows("img/{}.jpg,{},{}", 0, 1, "ture", head="file,label,is_valid"), "'ture'"),
    *(
        ("t.csv", f'id,label\n1,cat\n2,dog\n3,"cat{gap}dog"', "row 4.*cat, dog")
        for gap in (" ", ", ", "|", ";")
    ),
    ("t.csv", "id,cat,dog\n1,1,0\n2,1,1", "row 3, has several labels"),
    ("t.txt", "img/1.jpg 0\nimg/2.jpg 1 2", "row 2.*several labels"),
    ("t.csv", "id,label\n1,cat\n2,dog\n9,dog", "cannot be found: row 4"),
    ("t.json", coco((1, 5), (1, 2)), "several labels"),
    ("t.json", coco((1, 99)), "COCO"),
    ("t.xlsx", workbook(a=[["1.jpg", "cat"]], b=[["2.jpg", "dog"]]), "several sheets: a, b"),
    ("t.xlsx", "PK", "not a readable workbook"),
    ("t.json", "[" * 100_000, "t.json is nested"),
    ("t.json", '[{"path": "img/1.jpg", "label": ' + "9" * 5000 + "}]", "t.json holds a number"),
    ("t.json", '[{"path": "img/1.jpg", "label": "\\ud800"}]', "row 1, has half a Unicode character"),
    ("t.json", '[{"path": "\\ud800.jpg", "label": "cat"}]', "row 1, has a path that no file can have"),
    ("t.csv", "a" * 5000 + ".jpg,cat", "cannot be found: row 1"),
    ("t.csv", "version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
]


@pytest.mark.parametrize(("name", "content", "message"), FAULTS, ids=range(len(FAULTS)))
def test_faults_name_their_cause(lay, name, content, message):
    root = lay(IMAGES, {name: content})
    for source in (root / name, root):
        with pytest.raises(VlsslError, match=message):
            read_data(source)


def test_a_listed_name_is_one_class(lay, reading):
    root = lay(IMAGES, {"t.csv": "id,label\n1,hot\n2,dog\n3,hot dog"})
    assert reading(root, classes="hot,dog,hot dog") == "1=hot 2=dog 3=hot dog"


def test_numbers_from_pandas(lay, reading):
    root = lay(IMAGES, {"t.csv": "id,label\n1,0.0\n2,1.0\n3,-1.0"})
    assert reading(root, classes="cat,dog") == PLAIN


HEAD = "file_name,label\n"
FOLDERS = [
    (
        "train_images/1.jpg train_images/2.jpg test_images/1.jpg",
        {
            "train.csv": "id,label\n1,cat\n2,dog",
            "test.csv": "id\n1",
            "sample_submission.csv": "id,label\n1,ox",
        },
        "1=cat 2=dog",
    ),
    (IMAGES, {"train_list.txt": "img/1.jpg cat\nimg/2.jpg dog", "test_list.txt": "img/3.jpg dog"}, TESTED),
    ("cat/1.jpg dog/2.jpg dog/3.jpg", {"train.txt": "cat/1.jpg\ndog/2.jpg", "test.txt": "dog/3.jpg"}, TESTED),
    ("cat/1.jpg dog/2.jpg dog/3.jpg", {"t.csv": "id,label,split\n1,0,train\n2,1,train\n3,1,test"}, TESTED),
    (
        "train/1.jpg train/2.jpg test/3.jpg",
        {"metadata.csv": HEAD + "train/1.jpg,cat\ntrain/2.jpg,dog\ntest/3.jpg,dog"},
        TESTED,
    ),
    (
        "train/1.jpg train/2.jpg test/3.jpg",
        {
            "train/_classes.csv": "filename,cat,dog\n1.jpg,1,0\n2.jpg,0,1",
            "test/_classes.csv": "filename,dog\n3.jpg,1",
        },
        TESTED,
    ),
    (
        "a/1.jpg b/2.jpg b/3.jpg",
        {"a/metadata.csv": HEAD + "1.jpg,cat", "b/metadata.csv": HEAD + "2.jpg,dog"},
        PLAIN,
    ),
    (
        "cat/1.jpg dog/2.jpg 3.jpg",
        {"metadata.csv": "file_name,text\ncat/1.jpg,a nap\ndog/2.jpg,a run"},
        PLAIN,
    ),
    ("cat/1.jpg dog/2.jpg 3.jpg", {"metadata.csv": HEAD + "cat/1.jpg,0\ndog/2.jpg,1"}, PLAIN),
    ("cat/1.jpg dog/2.jpg 3.jpg", {"fixes.csv": HEAD + "cat/1.jpg,dog\n3.jpg,cat"}, "1=dog 2=dog 3=cat"),
    ("train/cat/1.jpg train/dog/2.jpg test/images/3.jpg", {"test/answers.txt": "3.jpg\tdog\t1\t2"}, TESTED),
    (f"{IMAGES} masks/1.png masks/2.png", {"labels.csv": "id,label\n1,cat\n2,dog"}, PLAIN),
    ("1.jpg 2.jpg 3.jpg", {"metadata.csv": HEAD + "1.jpg,cat\n2.jpg,dog", "old.csv": "1.jpg,ox"}, PLAIN),
    ("1.jpg 2.jpg 3.jpg", {"1.cls": "cat", "2.json": {"label": "dog"}}, PLAIN),
]


@pytest.mark.parametrize(("images", "files", "expected"), FOLDERS, ids=range(len(FOLDERS)))
def test_folders_with_tables(lay, reading, images, files, expected):
    assert reading(lay(images, files)) == expected


def test_folders_and_a_table_that_disagree(lay, reading):
    root = lay("a/1.jpg b/2.jpg b/3.jpg", {"labels.csv": "id,label\n1,cat\n2,dog\n3,cat"})
    with pytest.raises(VlsslError, match=r"labels.csv.*different classes.*--classes"):
        read_data(root)
    assert reading(root, classes="a,b") == "1=a 2=b 3=b"
    assert reading(root / "labels.csv") == "1=cat 2=dog 3=cat"


@pytest.mark.parametrize(
    ("images", "table", "message"),
    [
        (
            "cat/1.jpg cat/3.jpg dog/2.jpg",
            "D:/p/cat/1.jpg,cat\nD:/p/cat/2.jpg,cat\nD:/p/dog/2.jpg,dog",
            "row 2",
        ),
        ("cat/1.jpg dog/2.jpg", "cat/1.jpg,cat\ncat/2.jpg,dog", "row 2"),
        ("train/1.jpg test/2.jpg", "id,label\n1,cat\n2,dog", "row 3"),
        ("a/1.jpg b/1.jpg", "id,label\n1,cat", "could be any of"),
    ],
)
def test_a_namesake_never_stands_in(lay, images, table, message):
    with pytest.raises(VlsslError, match=message):
        read_data(lay(images, {"t.csv": table}) / "t.csv")


def test_a_table_above_does_not_label_namesakes(lay, reading):
    root = lay("old/1.jpg old/2.jpg new/1.jpg new/2.jpg", {"t.csv": "old/1.jpg,cat\nold/2.jpg,dog"})
    assert reading(root / "new", classes="cat,dog") == "1= 2="


def test_what_is_not_used_is_named(lay):
    files = {"train.csv": "id,label,fold\n1,cat,0\n2,dog,1", "test.csv": "id,label\n3,dog"}
    summary = read_data(lay(IMAGES, files) / "train.csv").summary()
    assert "column 'fold'" in summary and "test.csv" in summary


def test_ids_work_for_added_labels_and_prediction(lay, reading):
    root = lay(IMAGES, {"t.csv": "id,label\n1,cat\n2,dog"})
    assert reading(root / "img", labels=[root / "t.csv"]) == PLAIN
    assert [name for name, _ in iter_images(root / "t.csv")] == [str(root / f"img/{n}.jpg") for n in (1, 2)]


def test_a_dataframe_is_a_table(lay, reading, monkeypatch):
    pandas = pytest.importorskip("pandas")
    monkeypatch.chdir(lay(IMAGES))
    frame = pandas.DataFrame({"path": IMAGES.split(), "label": pandas.Categorical(["cat", "dog", None])})
    assert reading(frame) == reading(frame.set_index("path")) == reading("img", labels=frame) == PLAIN
    assert reading(frame.assign(label=[0, 1, None]), classes="cat,dog") == PLAIN
    assert len(list(iter_images(frame))) == 3


def test_webdataset_shards(lay, reading, tmp_path):
    root = lay("1.jpg 2.jpg 3.jpg 1.seg.png", {"1.cls": "0", "2.cls": "1", "3.json": {"label": 1}})
    (shards := tmp_path / "shards").mkdir()
    (shards / "classnames.txt").write_text("cat\ndog\n")
    for name, pattern in (("pets-train-000.tar", "[12].*"), ("pets-test-000.tar", "3.*")):
        with tarfile.open(shards / name, "w") as shard:
            for file in root.glob(pattern):
                shard.add(file, file.name)
    assert reading(shards) == TESTED
    assert reading(shards / "pets-train-000.tar", classes="cat,dog") == "1=cat 2=dog"


def test_other_encodings_are_named_and_can_be_chosen(lay, reading, tmp_path):
    root = lay(IMAGES, {"t.csv": "img/1.jpg,猫\nimg/2.jpg,狗".encode("gbk"), "u.csv": "img/3.jpg,狗"})
    with pytest.raises(VlsslError, match="--encoding"):
        read_data(root / "t.csv")
    mixed = {"labels": [root / "u.csv"], "encoding": "gbk", "utf8_first": True}  # as in a release's project
    assert reading(root / "t.csv", **mixed) == "1=猫 2=狗 3=狗"
    with zipfile.ZipFile(archive := tmp_path / "a.zip", "w") as zipped:
        zipped.write(root / "img/1.jpg", "%%/1.jpg")
        zipped.write(root / "img/2.jpg", "&&/2.jpg")
    archive.write_bytes(
        archive.read_bytes().replace(b"%%/", "猫/".encode("gbk")).replace(b"&&/", "狗/".encode("gbk"))
    )
    for _ in range(2):
        with pytest.raises(VlsslError, match="--encoding"):
            read_data(archive)
        assert reading(archive, encoding="gbk") == "1=猫 2=狗"
    for name in ("klingon", "hex"):
        with pytest.raises(VlsslError, match="no text encoding"):
            read_data(root, encoding=name)


@pytest.mark.parametrize("kind", ["zip", "gztar"])
def test_an_archive_that_expands_enormously_is_refused(lay, tmp_path, monkeypatch, kind):
    monkeypatch.setattr(archives, "ALWAYS_ALLOWED", 10**5)
    archive = shutil.make_archive(tmp_path / "big", kind, lay("", {"zeros.jpg": bytes(10**6)}))
    with pytest.raises(VlsslError, match="100 times its own size"):
        read_data(archive)
    assert not list((tmp_path / "vlssl-cache").rglob("*.jpg"))


@pytest.mark.parametrize("path", ["a" * 300 + ".csv", "a/" + "b" * 300, "a/" * 3000])
def test_a_path_too_long(lay, path):
    for options in ({"source": path}, {"source": lay(IMAGES), "labels": [path]}):
        with pytest.raises(VlsslError, match="too long"):
            read_data(**options)


def test_a_label_in_merged_cells_holds_for_all_of_their_rows(put, named):
    folder, book = put("a.png", "b.png", "c.png", "d.png"), openpyxl.Workbook()
    for row in (["file", "label"], ["a.png", "cat"], ["b.png"], ["c.png", "dog"], ["d.png"]):
        book.active.append(row)
    book.active.merge_cells("B2:B3")
    book.save(folder / "t.xlsx")
    data = read_data(folder / "t.xlsx")
    assert named(data.train, data.classes) == {"a.png": "cat", "b.png": "cat", "c.png": "dog", "d.png": None}
