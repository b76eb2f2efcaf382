"""Sorting into a folder again: a person's work stands, and an untouched copy follows the model."""

import os
import shutil

import pytest
from reading import read_data

from vlssl.commands import sorting
from vlssl.commands.sorting import SortedFolder
from vlssl.readers.streaming import iter_images

GUESSES = {"a.png": ["cat"], "b.png": ["cat"], "c.png": ["dog"], "d.png": [None]}
AS_SORTED = {"cat/a.png", "cat/b.png", "dog/c.png", "unlabelled/d.png"}


@pytest.fixture
def root(tmp_path):
    return tmp_path / "sorted"


@pytest.fixture(params=[False, True], ids=["copies", "links"])
def sort(put, root, request):
    """Runs a sorting, and gives the files that the folder then holds."""
    photos = put(*GUESSES)

    def run(**changes):
        folder = SortedFolder(root, link=request.param)
        for name, labels in GUESSES.items():
            folder.add(name, photos / name, changes.get(name[0], labels))
        return {str(file.relative_to(root)) for file in root.rglob("*.png")}

    return run


@pytest.fixture
def labels(root, named):
    def read():
        data = read_data(root, allow_no_classes=True)
        return {name: label for name, label in named(data.train, data.classes).items() if label}

    return read


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("cat/a.png", "dog/a.png"),
        ("cat/a.png", "dog/renamed.png"),
        ("cat/a.png", "cat/checked/a.png"),
        ("cat/a.png", "owl/a.png"),
        ("cat/a.png", "unlabelled/a.png"),
        ("unlabelled/d.png", "cat/d.png"),
        ("cat/a.png", "../elsewhere/a.png"),
        ("unlabelled/d.png", "../elsewhere/d.png"),
    ],
)
def test_a_move_stands_whatever_the_model_says_next(sort, root, old, new):
    assert sort() == sort() == AS_SORTED
    _move(root / old, root / new)
    expected = AS_SORTED - {old} | (set() if new.startswith("..") else {new})
    assert sort() == expected
    assert sort(**{old[-5]: ["fox"]}) == expected


def _move(old, new):
    new.parent.mkdir(exist_ok=True)
    old.rename(new)


def test_a_renamed_class_stands_and_a_deleted_folder_is_filled_anew(sort, root):
    sort()
    (root / "cat").rename(root / "kitten")
    shutil.rmtree(root / "dog")
    assert sort() == sort() == {"kitten/a.png", "kitten/b.png", "dog/c.png", "unlabelled/d.png"}


def test_an_edited_copy_is_kept_and_gains_no_twin(sort, root, picture):
    sort()
    (root / "cat/a.png").unlink()
    picture().save(root / "cat/a.png")
    assert sort() == sort(a=["dog"]) == AS_SORTED


def test_an_untouched_copy_follows_a_new_guess_and_can_be_moved_back(sort, root, labels):
    sort()
    assert sort(a=["dog"], d=["cat"]) == {"dog/a.png", "cat/b.png", "dog/c.png", "cat/d.png"}
    assert labels() == {}
    (root / "dog/a.png").rename(root / "cat/a.png")
    assert "dog/a.png" not in sort(a=["dog"], d=["cat"])
    assert labels() == {"a.png": "cat"}


def test_a_label_that_a_person_took_from_a_set_stays_away(sort, root):
    sort(a=["cat", "dog"])
    (root / "dog/a.png").unlink()
    assert sort(a=["cat", "dog"]) == AS_SORTED


def test_a_copy_that_was_interrupted_is_made_next_time(sort, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(sorting.SortedFolder, "_write", interrupt)
        sort()
    assert sort() == AS_SORTED


def test_the_image_that_is_being_sorted_is_never_removed(sort, root):
    sort()
    SortedFolder(root, link=True).add("d.png", root / "unlabelled/d.png", ["cat"])
    assert (root / "cat/d.png").is_file()


def test_nor_is_the_copy_that_it_is_a_link_to(put, root, tmp_path):
    photos = put("a.png")
    (copy,) = SortedFolder(root).add("a.png", photos / "a.png", ["cat"])
    (link,) = SortedFolder(tmp_path / "links", link=True).add("a.png", copy, ["cat"])
    SortedFolder(root, link=True).add("a.png", link, ["dog"])
    assert copy.is_file() and link.is_file()


def test_a_move_counts_where_another_picture_once_had_that_name(put, root, labels):
    photos, folder = put("card1/1.png", "card2/1.png"), SortedFolder(root)
    (first,) = folder.add("1.png", photos / "card1/1.png", ["cat"])
    (second,) = folder.add("1.png", photos / "card2/1.png", ["dog"])
    first.unlink()
    second.rename(first)
    assert labels() == {"1.png": "cat"}


def test_the_command_keeps_dates_and_says_what_it_left(cli, fitted, flawed_photos, root, tmp_path, capsys):
    new = shutil.copytree(flawed_photos / "test/red", tmp_path / "new")
    original = min(new.iterdir())
    os.utime(original, (1e9, 1e9))
    cli("predict", fitted, new, "--sort-into", root)
    (copy,) = root.glob(f"*/{original.name}")
    assert copy.stat().st_mtime == 1e9
    _move(copy, root / "blue" / copy.name)
    cli("predict", fitted, new, "--sort-into", root)
    assert not copy.exists() and "Did not sort 1 image again" in capsys.readouterr().err


@pytest.mark.parametrize("kind", ["zip", "tar"])
def test_copies_from_an_archive_keep_their_dates(put, root, kind):
    photos = put("a.png")
    os.utime(photos / "a.png", (1e9, 1e9))
    ((name, image),) = iter_images(shutil.make_archive(photos, kind, photos))
    (copy,) = SortedFolder(root).add(name, image, ["cat"])
    assert copy.stat().st_mtime == 1e9


def test_long_names_are_cut_and_read_back_whole(put, root, named):
    first, second, file = "猫" * 100, "猫" * 99 + "犬", "鳥" * 83 + ".png"
    photos = put(f"1/{file}", f"2/{file}", "c.png")
    folder = SortedFolder(root)
    (moved,), (twin,) = (folder.add(file, photos / part / file, [first]) for part in "12")
    folder.add("c.png", photos / "c.png", [first])
    assert moved != twin
    moved.rename(folder.class_folder(second) / "moved.png")
    data = read_data(root)
    assert sorted(data.classes) == sorted([first, second])
    assert named(data.train, data.classes) == {"moved.png": second, twin.name: None, "c.png": None}
    data = read_data(photos / "1", labels=root, classes=[first, second])
    assert named(data.train, data.classes)[file] == second
