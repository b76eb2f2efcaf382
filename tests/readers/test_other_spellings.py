"""Groups, placeholders, guesses and copies are read rightly however they are spelt."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from tiny import scene

import vlssl
from vlssl import VlsslError
from vlssl.commands.sorting import SortedFolder

LABELS = ["cat"] * 4 + ["dog"] * 4
PAIRS = [f"g{row // 2}" for row in range(8)]


def labels(source, **options):
    found = vlssl.inspect(source, allow_no_classes=True, **options)
    return {Path(image.path).stem: image.label for image in found.images if image.split == "train"}


@pytest.fixture
def table(put):
    """Writes a table of these columns, with a new image for each row."""

    def write(name="train", **columns):
        files = [f"{name}{row}.png" for row in range(len(columns["label"]))]
        path = put(*files) / f"{name}.csv"
        rows = [["path", *columns], *zip(files, *columns.values(), strict=True)]
        path.write_text("\n".join(",".join(map(str, row)) for row in rows))
        return path

    return write


@pytest.mark.parametrize("heading", ["patient_id", "plot"])
@pytest.mark.parametrize("tested", [["g0", "g3"], ["g0", "g0"]])
def test_a_test_table_shares_groups_even_if_it_gathers_no_images(table, heading, tested):
    train = table(label=LABELS, **{heading: PAIRS})
    test = table("test", label=["cat", "dog"], **{heading: tested})
    expected = [group for group in PAIRS if group not in tested]
    sources = [vlssl.inspect(train, test=test), *([vlssl.inspect(train.parent)] * (heading == "patient_id"))]
    for found in sources:
        assert [image.group for image in found.images if image.split == "train"] == expected


def test_patients_with_one_image_each_outrank_sessions(table):
    found = vlssl.inspect(table(label=LABELS, patient_id=list("abcdefgh"), session=[1, 2] * 4))
    assert found.data.group_names == list("abcdefgh")


@pytest.mark.parametrize("heading", ["StudyInstanceUID", "patient identifier", "pid", "MRN", "mouse_id"])
def test_plain_headings_of_groups(table, heading):
    assert vlssl.inspect(table(label=LABELS, **{heading: PAIRS})).data.group_names == ["g0", "g1", "g2", "g3"]


def test_named_patients_are_groups_only_beside_classes(put):
    nested = put("cat/patient_ann/1.png", "dog/patient_bob/2.png")
    assert vlssl.inspect(nested).data.group_names == ["patient_ann", "patient_bob"]
    flat = put("patient_ill/1.png", "patient_well/2.png", root="flat")
    assert labels(flat) == {"1": "patient_ill", "2": "patient_well"}


@pytest.mark.parametrize(
    "column", [{"session": LABELS}, {"batch": [1] * 4 + [2] * 4}, {"site": ["a"] * 8}, {"seq": range(8)}]
)
def test_a_column_that_follows_the_labels_or_the_rows_is_no_group(table, column):
    data = vlssl.inspect(table(label=LABELS, split=["train", "train", "train", "test"] * 2, **column)).data
    assert (data.group_names, len(data.train), len(data.test)) == ([], 6, 2)


def test_a_guess_at_groups_never_takes_most_of_a_split(table):
    cameras = ["Canon", "Nikon", "Canon", "Canon"] * 2
    path = table(label=LABELS, split=["train", "train", "train", "test"] * 2, camera=cameras)
    with pytest.raises(VlsslError, match=r"4 of the 6 labelled.*name them with --group-column.*column none"):
        vlssl.inspect(path)
    assert len(labels(path, group_column="none")) == 6 and len(labels(path, group_column="camera")) == 2


@pytest.mark.parametrize(
    "folder", ["unsorted_2024", "unlabeled2", "not sorted", "needs_label", "unreviewed", "cat/unsorted"]
)
def test_placeholder_folders(put, folder):
    assert labels(put("cat/1.png", "dog/2.png", f"{folder}/3.png")) == {"1": "cat", "2": "dog", "3": None}


@pytest.mark.parametrize("cell", ["--", "n.a.", "#VALUE!", "NA", "-1"])
def test_placeholder_cells(table, cell):
    assert list(labels(table(label=["cat", "dog", cell])).values()) == ["cat", "dog", None]


def test_minus_one_beside_several_numbers_is_no_label(table):
    assert list(labels(table(label=[0, 1, 2, -1])).values()) == ["0", "1", "2", None]


@pytest.mark.parametrize(
    ("as_folders", "names"),
    [
        *((True, ["cat", "dog", name]) for name in ("test_images", "test2", "holdout", "eval", "inbox")),
        (True, ["doing", "done", "todo"]),
        *((False, ["cat", "dog", name]) for name in ("unsure", "skip")),
        (False, ["EU", "SA", "NA"]),
        (False, ["+", "++", "-"]),
        (False, ["0", "1", "-1"]),
    ],
)
def test_a_name_that_may_be_a_class_is_refused_and_the_list_settles_it(put, table, as_folders, names):
    files = [f"{name}/{row}.png" for row, name in enumerate(names)]
    source = put(*files) if as_folders else table(label=names)
    with pytest.raises(VlsslError, match="--classes"):
        vlssl.inspect(source)
    assert [label for _, label in sorted(labels(source, classes=names).items())] == names
    assert [label for _, label in sorted(labels(source, classes=names[:2]).items())] == [*names[:2], None]


def test_a_class_that_only_mentions_a_split_stays(put):
    assert vlssl.inspect(put("flask/1.png", "test tube/2.png")).classes == ["flask", "test tube"]


def test_a_label_that_the_list_omits_is_refused(table):
    with pytest.raises(VlsslError, match=r"'fox'.*add them to --classes.*empty those cells"):
        vlssl.inspect(table(label=["cat", "dog", "fox"]), classes="cat,dog")


@pytest.mark.parametrize("headings", ["filename,label", "path,class", "path,species"])
def test_guesses_stay_guesses_under_other_headings(put, headings):
    path = put("1.png", "2.png") / "t.csv"
    path.write_text(
        f"{headings},confidence,guess,error,confirmed\n1.png,cat,.9,cat,,no\n2.png,dog,.9,cat,,no"
    )
    assert labels(path, label_column=headings.partition(",")[2]) == {"1": None, "2": "dog"}


def test_a_test_set_of_guesses_is_refused(put):
    path = put("1.png", root="test") / "t.csv"
    path.write_text("path,label,confidence,guess,error,confirmed\n1.png,cat,.9,cat,,no")
    with pytest.raises(VlsslError, match="only vlssl's guesses"):
        vlssl.inspect(put("cat/2.png", "dog/3.png"), test=path)


def test_sorted_guesses_stay_guesses_when_recapitalised_or_copied(put, tmp_path):
    root, old, new = put("1.png", "2.png", "3.png"), tmp_path / "old", tmp_path / "new"
    for name, guess in (("1.png", "cat"), ("2.png", "cat"), ("3.png", "dog")):
        SortedFolder(old).add(name, root / name, [guess])
    (old / "cat/2.png").rename(old / "dog/2.png")
    (old / "cat").rename(old / "Cat")
    for folder in ("Cat", "dog"):
        shutil.copytree(old / folder, new / folder)
    assert labels(old) == labels(new) == {"1": None, "2": "dog", "3": None}


def test_moving_the_original_outranks_its_sorted_copy(put):
    root = put("cat/1.png", "dog/2.png", "unlabelled/3.png")
    for file in (root / "cat/1.png", root / "unlabelled/3.png"):
        (copy,) = SortedFolder(root / "sorted").add(file.name, file, ["cat"])
        copy.rename(SortedFolder(root / "sorted").class_folder("dog") / copy.name)
    assert labels(root) == {"1": "dog", "2": "dog", "3": "dog"}
    (root / "unlabelled/3.png").rename(root / "cat/3.png")
    assert labels(root) == {"1": "dog", "2": "dog", "3": "cat"}


@pytest.mark.parametrize("suffix", ["bmp", "jpg"])
def test_one_picture_in_two_formats_and_two_classes_has_no_label(put, suffix):
    root = put("cat/", "dog/")
    for number in range(6):
        scene(number).save(root / ("cat", "dog")[number % 2] / f"{number}.png")
    Image.open(root / "cat/0.png").save(root / f"dog/twin.{suffix}", quality=90)
    Image.open(root / "cat/2.png").save(root / f"cat/agrees.{suffix}", quality=90)
    assert {name for name, label in labels(root).items() if label is None} == {"0", "twin"}


def ramp(low, high, dtype=np.float32):
    return np.linspace(low, high, 64).reshape(8, 8).astype(dtype)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (ramp(0.2, 0.9), ramp(0.2, 1.5)),
        (ramp(0.2, 1.4), ramp(0.2, 1.5)),
        (ramp(20, 40), ramp(20, 300)),
        (ramp(20, 40, np.int32), ramp(20, 300, np.int32)),
    ],
)
def test_arrays_are_never_read_on_different_scales(first, second):
    with pytest.raises(VlsslError, match="would be read"):
        vlssl.inspect({"a": [first], "b": [second]})
    with pytest.raises(VlsslError, match="would be read"):
        vlssl.inspect({"a": [first], "b": [first.T]}, unlabelled=[second])


def test_arrays_whose_types_tell_their_scales_mix():
    arrays = [ramp(0, 1), ramp(0, 0), ramp(0, 200, np.uint8), ramp(0, 99, np.int64), ramp(0, 999, np.uint16)]
    assert len(vlssl.inspect({"a": arrays[:2], "b": arrays[2:]}).images) == 5
