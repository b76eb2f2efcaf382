"""`predict` and `suggest` write the format that the name asks for, and every picture or video has a row."""

import json
import shutil
import sys
import zipfile
from functools import partial

import openpyxl
import pandas
import pytest
from reading import read_data

import vlssl
from vlssl import VlsslError
from vlssl.storage import tables

# For each format, how pandas reads and writes it.
FORMATS = {
    "csv": (pandas.read_csv, lambda frame, path: frame.to_csv(path, index=False)),
    "tsv": (pandas.read_table, lambda frame, path: frame.to_csv(path, sep="\t", index=False)),
    "XLSX": (pandas.read_excel, lambda frame, path: frame.to_excel(path, index=False, engine="openpyxl")),
    "json": (pandas.read_json, lambda frame, path: frame.to_json(path, orient="records")),
    "jsonl": (
        lambda path: pandas.read_json(path, lines=True),
        lambda frame, path: frame.to_json(path, orient="records", lines=True),
    ),
    "parquet": (pandas.read_parquet, lambda frame, path: frame.to_parquet(path)),
}
UNSUPPORTED = {
    "a.CR3": "RAW",
    "b.raf": "RAW",
    "c.orf": "RAW",
    "d.RW2": "RAW",
    "e.MOV": "a video",
    "f.mp4": "a video",
    "g.psd": "export it",
}


@pytest.fixture
def new(flawed_photos, tmp_path, common_cache):
    """Three red images, a text file, and files that vlssl does not decode."""
    folder = shutil.copytree(flawed_photos / "test/red", tmp_path / "new")
    for name in [*UNSUPPORTED, "notes.txt"]:
        (folder / name).write_bytes(b"\0\0\0\x18ftypcrx " + name.encode())
    return folder


@pytest.mark.parametrize("is_zipped", [False, True])
def test_raw_files_and_videos_have_error_rows(cli, fitted, new, tmp_path, capsys, is_zipped):
    source = shutil.make_archive(new, "zip", new) if is_zipped else new
    cli("predict", fitted, source, "-o", tmp_path / "p.json")
    rows = json.loads((tmp_path / "p.json").read_text())
    errors = {row["path"].rpartition("/")[2]: row["error"] for row in rows if row["error"]}
    assert errors.keys() == UNSUPPORTED.keys() and len(rows) == 10
    assert all(UNSUPPORTED[name] in error for name, error in errors.items())
    assert "Could not read 7 files" in capsys.readouterr().err


@pytest.mark.parametrize("suffix", FORMATS)
def test_each_format_holds_the_table_and_only_its_edits_are_labels(cli, fitted, new, tmp_path, named, suffix):
    read, write = FORMATS[suffix]
    table = tmp_path / f"p.{suffix}"
    for _ in range(2):
        cli("predict", fitted, new, "-o", table)
    assert list(tmp_path.glob("p*")) == [table]
    frame, expected = read(table), vlssl.load(fitted).predict(new).to_frame()
    assert list(frame) == list(expected) and list(frame.path) == list(expected.path)
    assert list(frame.confidence) == pytest.approx(list(expected.confidence), abs=2e-4, nan_ok=True)

    def labels():
        data = read_data(new, labels=table, classes=["red", "blue"])
        return sorted(filter(None, named(data.train, data.classes).values()))

    assert labels() == []
    corrected, confirmed, _ = frame.index[frame.label == "red"]
    frame.loc[corrected, "label"], frame.loc[confirmed, "confirmed"] = "blue", "yes"
    write(frame, table)
    assert labels() == ["blue", "red"]
    edited = table.read_bytes()
    with pytest.raises(VlsslError, match="another file name"):
        cli("predict", fitted, new, "-o", table)
    assert table.read_bytes() == edited


@pytest.mark.parametrize("name", ["p.xls", "p.html", "p.csv.gz"])
def test_an_unknown_format_is_refused_before_the_model_is_read(cli, tmp_path, name):
    with pytest.raises(VlsslError, match=r"Cannot write a \.\w+ file.*\.xlsx"):
        cli("predict", "no-model", tmp_path, "-o", tmp_path / name)


@pytest.mark.parametrize(
    ("command", "name", "cure"),
    [
        ("evaluate no-model . -o", "scores.csv", r"scores\.csv with \.json"),
        ("report no-model -o", "report.PDF", r"report\.PDF with \.html"),
        ("bank --classes a,b --page", "bank.png", r"bank\.png with \.html"),
        ("inspect . --sheet", "sheet.jpg", r"sheet\.jpg with \.png"),
        ("export no-model --onnx -o", "model.onnx", r"leave \.onnx off"),
    ],
)
def test_no_command_writes_under_the_name_of_another_format(cli, tmp_path, command, name, cure):
    with pytest.raises(VlsslError, match=cure):
        cli(*command.split(), tmp_path / name)


@pytest.mark.skipif(sys.platform != "linux", reason="other systems have no such names")
@pytest.mark.parametrize("suffix", ["csv", "json"])
def test_a_name_that_is_not_utf_8_reads_back(put, tmp_path, named, suffix):
    by_file = {"caf\udce9.png": "cat", "b.png": "dog"}
    source, table = put(*by_file), tmp_path / f"t.{suffix}"
    records = [{"path": str(source / file), "label": label, "guess": None} for file, label in by_file.items()]
    tables.write_table(table, dict.fromkeys(records[0], str), records, table.suffix)
    data = read_data(source, labels=table)
    assert named(data.train, data.classes) == by_file


@pytest.mark.parametrize("suffix", ["tsv", "XLSX", "jsonl", "parquet"])
def test_a_round_in_any_format_is_answered_and_not_asked_again(
    flawed_photos, vit, tmp_path, common_cache, suffix
):
    read, write = FORMATS[suffix]
    table = tmp_path / f"round.{suffix}"
    suggest = partial(vlssl.suggest, flawed_photos, encoders=[vit])
    asked = [suggestion.path for suggestion in suggest(number=3, output=table)]
    frame = read(table)
    assert list(frame.path) == asked and frame.label.isna().all()
    write(frame.assign(label=["red", None, None]), table)
    again = suggest(number=12, labels=table)
    assert len(again) == 12 and not set(asked) & {suggestion.path for suggestion in again}
    with pytest.raises(VlsslError, match="may hold your labels"):
        suggest(number=3, output=table)


def test_a_round_that_was_saved_as_a_workbook_is_found_by_its_name(
    flawed_photos, vit, tmp_path, common_cache, monkeypatch, cli, capsys
):
    monkeypatch.chdir(tmp_path)
    cli("suggest", flawed_photos, "--encoder", vit, "-n", 3)
    first = pandas.read_csv("suggestions.csv")
    first.assign(label=["red", None, None]).to_excel("suggestions.xlsx", index=False)
    cli("suggest", flawed_photos, "--encoder", vit, "-n", 12)
    assert not set(first.path) & set(pandas.read_csv("suggestions-2.csv").path)
    assert "--labels suggestions.xlsx --labels suggestions-2.csv" in capsys.readouterr().out


@pytest.mark.parametrize("suffix", FORMATS)
def test_any_text_reads_back_as_it_was_written(put, tmp_path, named, suffix):
    labels = ["=1+1", "'=x", "@a", "007", "1-2", "Vögel", 'a,"b"', "a_x0041_b", "<b>&"]
    by_file = {f"tile_x000{number}_y.png": label for number, label in enumerate(labels)}
    source, table = put(*by_file), tmp_path / f"t.{suffix}"
    records = [{"path": str(source / file), "label": label} for file, label in by_file.items()]
    tables.write_table(table, {"path": str, "label": str}, records, table.suffix)
    data = read_data(table)
    assert named(data.train, data.classes) == by_file


def test_a_workbook_holds_no_formula_and_nothing_that_excel_would_decode(tmp_path):
    texts = ["=1+1", "#N/A", "a_x0041_b", "red\x1b[31m", "caf\udce9"]
    tables.write_table(tmp_path / "t.xlsx", {"=a": str}, [{"=a": text} for text in texts], ".xlsx")
    (cells,) = openpyxl.load_workbook(tmp_path / "t.xlsx").active.columns
    assert {(cell.data_type, cell.number_format) for cell in cells} == {("s", "@")}
    assert [cell.value for cell in cells] == ["=a", *texts[:3], r"red\x1b[31m", r"caf\udce9"]
    with zipfile.ZipFile(tmp_path / "t.xlsx") as book:
        assert b"_x0041_" not in book.read("xl/worksheets/sheet1.xml")


def test_too_many_rows_for_a_workbook_leave_the_last_one(cli, fitted, new, tmp_path, monkeypatch):
    monkeypatch.setattr(tables, "WORKSHEET_ROWS", 11)
    cli("predict", fitted, new, "-o", tmp_path / "p.xlsx")
    with pytest.raises(VlsslError, match=r"holds 11 rows.*\.csv"):
        cli("predict", fitted, new, new / "f.mp4", "-o", tmp_path / "p.xlsx")
    assert len(pandas.read_excel(tmp_path / "p.xlsx")) == 10
