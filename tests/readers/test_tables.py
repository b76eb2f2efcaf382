import csv
import json

import pyarrow
import pyarrow.parquet
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from reading import read_data

from vlssl.readers.common.text import tidy
from vlssl.readers.context import Context
from vlssl.readers.resolve.paths import PathMatcher
from vlssl.readers.tables.table import read_table
from vlssl.runtime.errors import VlsslError
from vlssl.storage.csv_files import write_csv

EXPECTED = {"a.jpg": "café", "b.jpg": "dog, big", "c.jpg": None}
CLEAN = 'path,label\nimg/a.jpg,café\nimg/b.jpg,"dog, big"\nimg/c.jpg,\n'
RECORDS = [{"path": f"img/{name}", "label": label} for name, label in EXPECTED.items()]
quick = settings(derandomize=True, deadline=None, suppress_health_check=[HealthCheck.function_scoped_fixture])


@pytest.fixture
def table(put):
    root = put("img/a.jpg", "img/b.jpg", "img/c.jpg")

    def write(text, name="t.csv", encoding="utf-8"):
        (root / name).write_bytes(text.encode(encoding))
        return root / name

    return write


@pytest.mark.parametrize(
    "text",
    [
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        f"```csv\n{CLEAN}```\n",
        "path;label\nimg/a.jpg;café\nimg/b.jpg;dog, big\nimg/c.jpg;\n",
        "Image\tClass\nimg/a.jpg\tcafé\nimg/b.jpg\tdog, big\nimg/c.jpg\n",
        "Images,\nExported on Monday, by me\n\n" + CLEAN.replace("\n", "\n,\n\n"),
        "Label;n;FileName\ncafé;1;img/a.jpg\ndog, big;2;img/b.jpg\n;3;img/c.jpg\n",
        CLEAN.replace("path,label", "snap,species"),
        CLEAN.removeprefix("path,label\n"),
        CLEAN.replace("path,label", "My labels"),
        CLEAN.replace("img/a", ".\\img\\a").replace("img/b", "./img/b"),
        CLEAN + "path,label\n./img/a.jpg,\nimg/a.jpg,café\n",
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_every_spelling_gives_the_clean_result(table, named, text, encoding):
    data = read_data(table(text, encoding=encoding), encoding="cp1252" if encoding == "cp1252" else None)
    assert named(data.train, data.classes) == EXPECTED


def test_json_and_parquet(table, named):
    lines = table("\n".join(map(json.dumps, RECORDS)) + "\n\n", "t.jsonl")
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(RECORDS), lines.with_suffix(".parquet"))
    for path in (lines, lines.with_suffix(".parquet"), table(json.dumps(RECORDS, indent=1), "t.json")):
        data = read_data(path)
        assert named(data.train, data.classes) == EXPECTED


def test_labels_stay_strings_and_numbers_lose_pandas_decimals(table):
    data = read_data(table("file,label\nimg/a.jpg,01\nimg/b.jpg,1\nimg/c.jpg,NA\n"))
    assert data.classes == ["01", "1"] and "Read 'NA' as unlabelled" in data.summary()
    rows = [
        {"path": f"img/{n}.jpg", "label": v} for n, v in zip("abc", [0.0, 1.0, float("nan")], strict=True)
    ]
    assert read_data(table(json.dumps(rows), "t.json")).classes == ["0", "1"]


def test_spellings_of_one_class_are_merged_with_a_note(table):
    path = table('path,label\nimg/a.jpg,Cat\nimg/b.jpg,cat\nimg/c.jpg,"cat "\n')
    data = read_data(path, allow_no_classes=True)
    assert data.classes == ["cat"] and "'Cat' as 'cat'" in data.summary()
    assert read_data(path, classes="Cat,cat").train.labels.tolist() == [0, 1, 1]


def test_columns_can_be_chosen(table):
    path = table("photo,breed,colour\nimg/a.jpg,pug,red\nimg/b.jpg,collie,tan\n")
    with pytest.raises(VlsslError, match=r"photo, breed, colour.*--label-column"):
        read_data(path)
    with pytest.raises(VlsslError, match=r"no column 'pic'.*--path-column"):
        read_data(path, path_column="pic")
    assert read_data(path, label_column="Colour").classes == ["red", "tan"]


def test_a_split_column_keeps_test_rows_out_of_training(table, named):
    data = read_data(table("path,label,split\nimg/a.jpg,x,train\nimg/b.jpg,y,\nimg/c.jpg,y,Test\n"))
    assert len(data.train) == 2 and named(data.test, data.classes) == {"c.jpg": "y"}


def test_a_folder_with_a_metadata_table(table, named):
    data = read_data(table(CLEAN.replace("path", "file_name").replace("img/", ""), "img/metadata.csv").parent)
    assert named(data.train, data.classes) == EXPECTED


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("t.csv", "", "no rows"),
        ("t.csv", "path,taken\nimg/a.jpg,2024-01-02\n", "path, taken.*--label-column"),
        ("t.csv", "path,label\n", "no rows"),
        ("t.csv", CLEAN + "\nimg/z.jpg,dog\n", r"row 6 \(/.*photos/img/z.jpg\)"),
        ("t.csv", CLEAN + "./img/a.jpg,tea\n", r"/photos/img/a.jpg is 'café' in row 2 and 'tea' in row 5"),
        ("t.csv", CLEAN.replace('"', ""), "row 3, has 3 cells"),
        ("t.csv", CLEAN.replace('big"', "big"), "row 3, runs on"),
        ("t.csv", CLEAN + ",dog\n", "row 5, has a label but no path"),
        ("t.jsonl", '{"path": "img/a.jpg"}\n{"path": \n', "line 2, is not valid JSON"),
        ("t.json", '[{"path": "img/a.jpg", "label": ["x", "y"]}]', "several labels"),
        ("t.parquet", "PAR1", "not a readable Parquet"),
        ("t.xlsx", "PK", "save it as CSV"),
    ],
)
def test_faults_are_named(table, name, text, message):
    with pytest.raises(VlsslError, match=message):
        read_data(table(text, name))


def test_formulas_stay_text(tmp_path):
    write_csv(
        tmp_path / "o.csv", ["path", "label", "n"], iter([("=a.jpg", "@<script>", -1.5), ("'b", "'=c", 2)])
    )
    with open(tmp_path / "o.csv", newline="") as file:
        assert list(csv.reader(file))[1:] == [["'=a.jpg", "'@<script>", "-1.5"], ["'b", "''=c", "2"]]


def test_a_failed_write_keeps_the_old_file(tmp_path):
    (tmp_path / "o.csv").write_text("old")
    with pytest.raises(ZeroDivisionError):
        write_csv(tmp_path / "o.csv", ["n"], ([1 / n] for n in (1, 0)))
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


awkward = st.text("=+-@'\",;|# <>aé猫1", min_size=1, max_size=6).map(tidy).filter(bool)


@quick
@given(st.dictionaries(awkward, awkward, min_size=1, max_size=4))
def test_our_own_csv_reads_back(tmp_path, labels):
    rows = [(f"{name}.jpg", label) for name, label in labels.items()]
    write_csv(tmp_path / "o.csv", ["path", "label", "guess", "confidence"], [(*row, "", 0.5) for row in rows])
    assert [
        (row.reference, *row.labels)
        for row in read_table(tmp_path / "o.csv", Context(), PathMatcher(tmp_path / "t")).rows
    ] == rows


@quick
@given(
    st.lists(
        st.sampled_from(
            ["path", "label", "a.jpg", ",", ";", "\t", "\n", '"', "#", "é", "{", "}", "[", "]", "\0"]
        )
    ),
    st.sampled_from(["t.csv", "t.json"]),
)
def test_any_text_gives_rows_or_our_error(tmp_path, pieces, name):
    (tmp_path / name).write_text("".join(pieces), encoding="utf-8")
    try:
        assert all(
            row.reference for row in read_table(tmp_path / name, Context(), PathMatcher(tmp_path / "t")).rows
        )
    except VlsslError as error:
        assert name in str(error)
