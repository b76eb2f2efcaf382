import os
import pickle
import shutil
import subprocess
import sys

import pytest
from PIL import Image
from reading import read_data

from vlssl.readers import checks
from vlssl.readers.evaluation_data import read_labelled
from vlssl.readers.streaming import iter_images
from vlssl.runtime.errors import VlsslError


@pytest.mark.parametrize(
    "pool", ["unlabelled", "Unlabeled", "_unlabeled", "UNLABELLED/2024/may", "cat/unlabelled"]
)
def test_class_folders_and_a_pool(put, named, pool):
    data = read_data(put("cat/a.JPG", "dog/puppies/b.Jpeg", f"{pool}/c.webp"))
    assert named(data.train, data.classes) == {"a.JPG": "cat", "b.Jpeg": "dog", "c.webp": None}
    assert data.summary().splitlines() == [
        "Found 2 classes: 2 labelled, 1 unlabelled, 0 test and 0 skipped images.",
        "Classes, with their labelled images: cat (1), dog (1).",
    ]


def test_inner_folders_named_for_another_purpose_are_no_classes(put, named):
    root = put("cat/a.jpg", "dog/b.jpg", "rest/trip/c.jpg", "held/dog/d.jpg")
    data = read_data(root, unlabelled=root / "rest", test=root / "held")
    assert named(data.train, data.classes) == {"a.jpg": "cat", "b.jpg": "dog", "c.jpg": None}
    assert named(data.test, data.classes) == {"d.jpg": "dog"}


def test_a_pool_that_holds_the_other_images_takes_none_of_them(put, named):
    root = put("sorted/cat/a.jpg", "sorted/dog/b.jpg", "held/dog/d.jpg", "c.jpg")
    data = read_data(root / "sorted", unlabelled=root, test=root / "held")
    assert named(data.train, data.classes) == {"a.jpg": "cat", "b.jpg": "dog", "c.jpg": None}


@pytest.mark.parametrize("wrapper", ["", "download/"])
def test_splits_are_matched_by_name(put, named, wrapper):
    files = ["train/a/1.jpg", "train/b/2.jpg", "train/c/3.jpg", "train/unlabelled/4.jpg", "unlabelled/5.jpg"]
    files += ["Valid/c/6.jpg", "test/b/7.jpg", "test/c/8.jpg", "test/9.jpg"]
    data = read_data(put(*(wrapper + file for file in files)))
    assert sorted(data.train.labels) == [-1, -1, 0, 1, 2]
    assert named(data.val, data.classes) == {"6.jpg": "c"}
    assert data.test.labels.tolist() == [1, 2]
    assert [reason for _, reason in data.skipped] == ["a test image with no label"]


def test_a_test_class_that_train_lacks_is_named(put):
    with pytest.raises(VlsslError, match=r"test set.*'dgo'.*'fox'"):
        read_data(put("train/cat/a.jpg", "train/dog/b.jpg", "test/fox/c.jpg", "test/dgo/d.jpg"))


def test_train_and_bus_are_ordinary_classes(put):
    data = read_data(put("train/steam/a.jpg", "bus/b.jpg"))
    assert data.classes == ["bus", "train"]
    assert not read_data(put("train/a.jpg", "bus/b.jpg", root="flat")).notes
    assert read_data(
        put("train/train/a.jpg", "train/bus/b.jpg", "test/train/c.jpg", root="split")
    ).test.labels == [1]


def test_a_folder_stands_in_for_a_hub_id(put):
    root = put("train/SeaLake/a.jpg", "train/annual crop/b.jpg", "test/SeaLake/c.jpg")
    hub = {"train_split": "train+validation", "test_split": "validation", "label_column": "fine_label"}
    data = read_data(root, classes="eurosat", path_column="img", **hub)
    assert (data.train.labels.tolist(), data.test.labels.tolist(), len(data.descriptions)) == (
        [9, 0],
        [9],
        10,
    )
    assert len(read_data(root / "train", **hub).train) == 2
    with pytest.raises(VlsslError, match=r"no split 'trian'. Did you mean 'train'"):
        read_data(root, train_split="trian")


def test_names_that_are_codes_stay_strings_with_a_note(put):
    data = read_data(put(*(f"{name}/a.jpg" for name in ["1", "01", "10", "NA", "None"])))
    assert data.classes == ["01", "1", "10", "NA", "None"]
    assert "cannot guide the model" in data.summary()


def test_an_empty_folder_is_a_class_and_a_folder_of_other_files_is_not(put):
    root = put("cat/a.jpg", "dog/", "model/inner/", "loose.jpg")
    (root / "model" / "config.json").write_text("{}")
    data = read_data(root)
    assert data.classes == ["cat", "dog"]
    for words in ("No image is labelled 'dog'", "config.json", "1 image outside the class folders"):
        assert words in data.summary()


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (["cat/a.jpg", "cat/b.jpg"], "2 images and only the class 'cat'"),
        (["cat/", "dog/"], "no images"),
        (["a.jpg"], "1 image and no classes"),
    ],
)
def test_too_little_says_what_was_found(put, files, message):
    with pytest.raises(VlsslError, match=message):
        read_data(put(*files))


def test_no_labels_with_and_without_classes(put):
    root = put("a.jpg", "b.jpg")
    assert read_data(root, classes="dog,cat").classes == ["dog", "cat"]
    assert read_data(root, allow_no_classes=True).train.labels.tolist() == [-1, -1]
    albums = read_data(put("2023/a.jpg", "holiday/b.jpg", root="albums"), classes="dog,cat")
    assert (albums.classes, albums.train.labels.tolist()) == (["dog", "cat"], [-1, -1])


def test_given_classes_meet_the_folders(put):
    root = put("cat/a.jpg", "Sea_Lion/b.jpg")
    assert read_data(root, classes="sea lion,dog,cat").train.labels.tolist() == [0, 2]
    assert read_data(root, classes={"cat": "furry"}, allow_no_classes=True).train.labels.tolist() == [-1, 0]
    with pytest.raises(VlsslError, match=r"'cat' \(did you mean 'cats'"):
        read_data(root, classes="cats,sea lion")
    assert read_data(
        put("0/a.jpg", "2/b.jpg", root="places"), classes="ant,bee,cow"
    ).train.labels.tolist() == [0, 2]


def test_copies_are_found_by_content(put):
    root = put("train/cat/a.jpg", "train/cat/d.jpg", "train/dog/b.jpg", "test/cat/c.jpg")
    shutil.copy(root / "train/cat/a.jpg", root / "test/cat/leak.jpg")
    shutil.copy(root / "train/dog/b.jpg", root / "train/cat/twin.jpg")
    data = read_data(root)
    twin, _, leak = data.notes
    assert data.train.labels.tolist() == [0, -1, -1]
    assert "Left out 1 training image" in leak
    assert data.skipped == [(f"{root}/train/cat/a.jpg", f"a copy of a test image ({root}/test/cat/leak.jpg)")]
    assert "twin.jpg ('cat')" in twin and "b.jpg ('dog')" in twin


def test_clutter_is_ignored_even_under_a_dot_folder(put):
    clutter = [
        ".DS_Store",
        "cat/._a.jpg",
        "cat/Thumbs.db",
        "__MACOSX/cat/x.jpg",
        "dog/.ipynb_checkpoints/y.jpg",
    ]
    data = read_data(put("cat/a.jpg", "dog/no-suffix", *clutter, root=".cache/photos"))
    assert data.totals() == "Found 2 classes: 2 labelled, 0 unlabelled, 0 test and 0 skipped images."
    assert not data.remarks()


def test_bad_files_are_skipped_in_training_and_yielded_for_prediction(put):
    root = put("cat/a.jpg", "dog/b.jpg", "dog/half.jpg")
    (root / "dog/half.jpg").write_bytes((root / "dog/half.jpg").read_bytes()[:45])
    (root / "cat/empty.jpg").touch()
    (root / "cat/page.jpg").write_text("<html>")
    (root / "cat/gone.jpg").symlink_to("nowhere")
    for _ in range(2):
        data = read_data(root)
        reasons = {os.path.basename(path): reason[:11] for path, reason in data.skipped}
        assert len(data.train) == 2 and set(reasons) == {"half.jpg", "empty.jpg", "page.jpg", "gone.jpg"}
        assert reasons["gone.jpg"] == "a dead link" and "gone.jpg" in data.summary()
    assert len(list(iter_images(root))) == 6


def test_links_are_walked_once(put, named):
    root = put("cat/a.jpg")
    (root / "cat/loop").symlink_to(root)
    (root / "cat/above").symlink_to(root.parent)
    (root / "alias").symlink_to(root / "cat")
    (root / "dog").symlink_to(outside := put("b.jpg", root="elsewhere"))
    (outside / "loop").symlink_to(outside)
    data = read_data(root)
    assert named(data.train, data.classes) == {"a.jpg": "cat", "b.jpg": "dog"}


def test_accents_and_scripts_in_an_ascii_locale(put):
    root = put("cafe\u0301/a.jpg", "猫/b.jpg")
    (root / "t.csv").write_text("path,label\ncafé/a.jpg,café\n猫/b.jpg,猫\n", encoding="utf-8")
    script = (
        "import sys; from vlssl.readers.reading import read_data\n"
        "from vlssl.options.data import DataOptions\n"
        "data = read_data(sys.argv[1], DataOptions(test=sys.argv[1] + '/t.csv'), check_overlap=False)\n"
        "print(ascii(data.classes), 'torch' in sys.modules)"
    )
    ascii_locale = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    result = subprocess.run(
        [sys.executable, "-c", script, root], env=ascii_locale, capture_output=True, text=True
    )
    assert result.stdout.strip() == f"{['café', '猫']!a} False", result.stderr


def test_a_second_read_decodes_only_what_changed(put, monkeypatch):
    root = put("cat/a.jpg", "dog/b.jpg")
    before = read_data(root).fingerprint()
    decoded = []
    open_image = checks.open_image
    monkeypatch.setattr(
        checks, "open_image", lambda source, side: decoded.append(source) or open_image(source, side)
    )
    assert read_data(root).fingerprint() == before and not decoded
    put("dog/b.jpg")
    after = read_data(root).fingerprint()
    assert decoded == [str(root / "dog/b.jpg")]
    assert [key for key in before if before[key] != after[key]] == ["train images"]


def test_a_broken_cache_is_only_slower(put, tmp_path):
    root = put("cat/a.jpg", "dog/b.jpg")
    before = read_data(root).fingerprint()
    next((tmp_path / "vlssl-cache").glob("*.sqlite")).write_text("rubbish" * 500)
    assert read_data(root).fingerprint() == before


def test_the_fingerprint_survives_a_move(put, tmp_path):
    root = put("train/cat/a.jpg", "train/dog/b.jpg", "test/dog/c.jpg")
    before = read_data(root).fingerprint()
    assert read_data(root.rename(tmp_path / "moved")).fingerprint() == before


def test_lists_pairs_and_dicts(put, picture, tmp_path):
    root = put("a.jpg", "cats/b.jpg", "cats/c.jpg")
    image = picture()
    data = read_data([(root / "a.jpg", "dog"), (image, "cat"), (picture(), None)], unlabelled=[picture()])
    train = pickle.loads(pickle.dumps(data.train.subset([1, 0, 3])))
    assert train.labels.tolist() == [0, 1, -1] and train.open(0).tobytes() == image.tobytes()
    assert [train.name(i) for i in range(3)] == ["train/1", str(root / "a.jpg"), "unlabelled/0"]
    assert (train.path(0), train.path(1)) == (None, root / "a.jpg")
    assert read_data({"dog": [image], "cat": root / "cats", "fox": []}).train.labels.tolist() == [1, 0, 0]
    assert len(read_data([str(root / "a.jpg"), tmp_path / "gone.jpg"], classes="a,b").skipped) == 1
    with pytest.raises(VlsslError, match="but got int"):
        read_data([1, 2])


@pytest.mark.parametrize("source", ["phots", "photos/trian", "tables/labels.csv", "", "sklearn:digit"])
def test_a_mistyped_source_is_not_sought_on_the_hub(put, monkeypatch, source):
    monkeypatch.chdir(put("a.jpg").parent)
    monkeypatch.setattr("vlssl.readers.formats.hugging_face._load", None)
    with pytest.raises(VlsslError, match="There is no"):
        read_data(source)


def test_evaluation_takes_the_test_part_by_name(put):
    root = put("train/cat/a.jpg", "train/fox/b.jpg", "test/dog/c.jpg")
    for source in (root, root / "test", root / "test/dog"):
        images, skipped, _ = read_labelled(source, ["cat", "cow", "dog"])
        assert images.labels.tolist() == [2] and not skipped
    assert read_labelled(root, ["cat", "dog"], split="train")[0].labels.tolist() == [0, 2]
    with pytest.raises(VlsslError, match="the model lacks: 'cat', 'fox'"):
        read_labelled(root, ["bee", "dog"], split="train")
    with pytest.raises(VlsslError, match="no labelled image"):
        read_labelled(put("a.jpg", root="flat"), ["cat", "dog"])


def test_prediction_streams_every_kind_of_input(put, monkeypatch):
    monkeypatch.chdir(put("new/b.jpg", "new/deep/a.jpg", "new/.hidden.jpg"))
    with open("list.csv", "w") as table:
        table.write("width,file,height\n1,new/b.jpg,2\n3,lost.jpg,4\n")
    image = Image.new("RGB", (2, 2))
    names = [os.path.relpath(name) for name, _ in iter_images(iter(["new", "list.csv", "gone.jpg", image]))]
    assert names == ["new/b.jpg", "new/deep/a.jpg", "new/b.jpg", "lost.jpg", "gone.jpg", "image/3"]
    assert list(iter_images(image)) == [("image/0", image)]
