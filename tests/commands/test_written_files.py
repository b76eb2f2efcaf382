"""What the commands write is no more open than the images, and reads back rightly."""

import io
import os
import shutil
import tempfile
from pathlib import Path

import pandas
import pillow_heif
import pytest
from tiny import write_scenes

import vlssl
from vlssl.commands.sorting import SortedFolder
from vlssl.storage.csv_files import write_csv
from vlssl.storage.permissions import mode_of


@pytest.fixture
def open_folder():
    """A folder that other users can enter, which pytest's are not."""
    umask = os.umask(0o022)
    with tempfile.TemporaryDirectory() as folder:
        Path(folder).chmod(0o755)
        yield Path(folder)
    os.umask(umask)


@pytest.mark.parametrize(("folder_mode", "copy_mode"), [(0o755, 0o644), (0o700, 0o600)])
def test_copies_are_as_private_as_their_images(
    cli, fitted, flawed_photos, open_folder, common_cache, folder_mode, copy_mode
):
    photos = shutil.copytree(flawed_photos / "train", open_folder / "photos")
    photos.chmod(folder_mode)
    cli("predict", fitted, photos / "red", "--sort-into", open_folder / "sorted")
    cli(
        "suggest",
        photos,
        "--encoder",
        vlssl.load(fitted).encoders[1].name,
        "-n",
        2,
        "-o",
        open_folder / "round",
    )
    cli("inspect", photos, "--sheet", open_folder / "sheet.png")
    copies = [
        *open_folder.glob("sorted/*/*.png"),
        *open_folder.glob("round/*/*.png"),
        open_folder / "sheet.png",
    ]
    assert [mode_of(copy) for copy in copies] == [copy_mode] * 8


def test_heic_bytes_are_sorted_as_privately_as_the_file_that_held_them(picture, open_folder):
    content, container = io.BytesIO(), open_folder / "images.parquet"
    pillow_heif.from_pillow(picture()).save(content)
    container.touch(0o600)
    (copy,) = SortedFolder(open_folder / "s", containers=[container]).add(
        "train/0", content.getvalue(), ["cat"]
    )
    assert copy.stem == "train_0" and mode_of(copy) == 0o600
    assert len(vlssl.inspect(open_folder / "s", allow_no_classes=True).images) == 1


@pytest.mark.parametrize("encoding", [None, "cp1252", "gbk"])
def test_our_tables_read_back_under_any_encoding_and_in_pandas(put, tmp_path, encoding):
    source, table = put("a.png", "b.png"), tmp_path / "t.csv"
    write_csv(table, ["path", "label"], [(source / "a.png", "Vögel"), (source / "b.png", "猫")])
    assert vlssl.inspect(source, labels=table, encoding=encoding).classes == ["Vögel", "猫"]
    assert list(pandas.read_csv(table)) == ["path", "label"]
    write_csv(table, ["path", "label"], [("a.png", "bird")])
    assert table.read_bytes() == b"path,label\r\na.png,bird\r\n"


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252", "gbk"])
@pytest.mark.parametrize("name", ["bird", "Vögel"])
def test_our_tables_without_a_byte_order_mark_are_utf_8_under_any_encoding(put, tmp_path, encoding, name):
    source, table = put("a.png", "b.png"), tmp_path / "t.csv"
    table.write_bytes(
        f"path,label,guess,confidence\n{source}/a.png,{name},,\n{source}/b.png,zebra,,\n".encode()
    )
    assert vlssl.inspect(source, labels=table, encoding=encoding).classes == [name, "zebra"]


def test_our_table_that_a_spreadsheet_saved_is_read_in_the_stated_encoding(put, tmp_path):
    source, table = put("a.png", "b.png"), tmp_path / "t.csv"
    rows = f"path,label,guess,confidence\n{source}/a.png,кот,,\n{source}/b.png,пёс,,\n"
    table.write_bytes(rows.encode("cp1251"))
    assert vlssl.inspect(source, labels=table, encoding="cp1251").classes == ["кот", "пёс"]
    with pytest.raises(vlssl.VlsslError, match="--encoding"):
        vlssl.inspect(source, labels=table)


def test_a_refit_keeps_a_report_private(cli, vit, open_folder):
    photos, run = write_scenes(open_folder / "photos"), open_folder / "run"
    cli("fit", photos, "-o", run, "--encoder", vit)
    assert mode_of(run / "report.html") == mode_of(run / "pool.csv") == 0o644
    (run / "report.html").chmod(0o600)
    vlssl.fit(run)  # which writes no report
    cli("fit", run)
    assert mode_of(run / "report.html") == 0o600

    photos.chmod(0o700)
    cli("fit", run)
    assert mode_of(run / "pool.csv") == mode_of(run / ".pool-as-written.csv") == 0o600


@pytest.mark.parametrize("name", ["data/train.parquet", "data"])
def test_thumbnails_are_as_private_as_the_file_that_holds_the_images(cli, vit, picture, open_folder, name):
    import datasets

    rows = datasets.Dataset.from_dict({"image": [picture() for _ in range(4)], "label": ["cat", "dog"] * 2})
    (open_folder / "data").mkdir()
    rows.to_parquet(open_folder / "data/train.parquet")
    (open_folder / "data/train.parquet").chmod(0o600)
    cli("fit", open_folder / name, "-o", open_folder / "run", "--encoder", vit)
    cli("inspect", open_folder / name, "--sheet", open_folder / "sheet.png")
    assert mode_of(open_folder / "run/report.html") == mode_of(open_folder / "sheet.png") == 0o600
