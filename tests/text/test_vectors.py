"""Saved banks, and a user's own vectors in the forms that programs and people save."""

import json

import numpy as np
import pandas
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from safetensors import safe_open
from safetensors.torch import save_file

from vlssl import VlsslError
from vlssl.text.bank import Bank
from vlssl.text.vectors import read_vectors

CLASSES = ["Sea_Lion", "cat"]
EXPECTED = np.array([[0.5, -2, 0.25], [1, 0, 3]], np.float32)
# As a file may have them: in another order and spelling, and with a further class.
NAMES = ["Cat", "dog", "sea lion"]
ROWS = np.stack([EXPECTED[1], np.ones(3, np.float32), EXPECTED[0]])
FRAME = pandas.DataFrame(ROWS, index=NAMES)
WITH_NAMES = FRAME.rename(columns=str).rename_axis("name").reset_index()

WRITERS = {
    "plain.npy": lambda path: np.save(path, EXPECTED),
    "named.npz": lambda path: np.savez(path, classes=NAMES, text=ROWS, images=np.ones((9, 3))),
    "by_name.npz": lambda path: np.savez(path, **dict(zip(NAMES, ROWS, strict=True))),
    "plain.safetensors": lambda path: save_file({"rows": torch.tensor(EXPECTED).bfloat16()}, path),
    "by_name.safetensors": lambda path: save_file(
        dict(zip(NAMES, map(torch.tensor, ROWS), strict=True)), path
    ),
    "bank.safetensors": lambda path: Bank(NAMES, torch.tensor(ROWS)).save(path),
    "by_name.json": lambda path: path.write_text(json.dumps(dict(zip(NAMES, ROWS.tolist(), strict=True)))),
    "pandas.csv": FRAME.to_csv,
    "with_index.csv": WITH_NAMES.to_csv,
    "german.csv": lambda path: FRAME.to_csv(path, sep=";", decimal=",", header=False),
    "no_names.csv": lambda path: pandas.DataFrame(EXPECTED).to_csv(path, index=False),
    "title.tsv": lambda path: path.write_text("Our vectors\n\n" + WITH_NAMES.to_csv(sep="\t", index=False)),
    "numpy.txt": lambda path: np.savetxt(path, EXPECTED, header="made today"),
    "word2vec.txt": lambda path: path.write_text("2 3\ncat 1 0 3\nsea lion 0.5 -2 2.5e-1\n"),
    "lists.parquet": pandas.DataFrame({"label": NAMES, "embedding": ROWS.tolist()}).to_parquet,
    "sheet.xlsx": lambda path: WITH_NAMES.to_excel(path, index=False),
}


@pytest.mark.parametrize("name", WRITERS)
def test_every_form_gives_the_same_vectors(name, tmp_path):
    WRITERS[name](tmp_path / name)
    bank = read_vectors(tmp_path / name, CLASSES)
    assert (bank.classes, bank.vectors.tolist()) == (CLASSES, EXPECTED.tolist())


def test_classes_that_are_numbers_are_matched_by_name(tmp_path):
    (tmp_path / "digits.csv").write_text("7,0.5,2\n3,1,4\n")
    assert read_vectors(tmp_path / "digits.csv", ["3", "7"]).vectors.tolist() == [[1, 4], [0.5, 2]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("cats,1,0\nsea lion,0,1", r"no vector for 'cat' \(did you mean 'cats'"),
        ("cat,1,0\ncat,0,1\nsea lion,1,1", "2 vectors for 'cat'"),
        ("cat,1,0,2\nsea lion,0,1", "row 2, lacks a number"),
        ("cat,1,0,2\nsea lion,0,1,nan", "row 2, has 'nan'"),
        ("cat,1,0,\nsea lion,0,1,nan", "row 1, lacks a number"),
        ("cat,1,0\nsea lion,0,0", "'Sea_Lion' is all zeros"),
        ("cat,1,0\nsea lion,0,1e99", "not finite"),
        ("5,1\n3,2\n4,4", "3 rows and no names, and there are 2 classes"),
        ("id,x,y\n1,0.5,2\n0,3,1", "no vector for .* Its rows are named 1, 0"),
        ("cat: furry\nsea lion: wet", "no rows of numbers"),
    ],
)
@pytest.mark.filterwarnings("ignore:overflow")
def test_a_faulty_table_is_refused_with_the_cause(text, message, tmp_path):
    (tmp_path / "vectors.csv").write_text(text)
    with pytest.raises(VlsslError, match=message):
        read_vectors(tmp_path / "vectors.csv", CLASSES)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"a": ROWS, "b": ROWS}, "unclear which"),
        ({"vectors": ROWS, "classes": NAMES[:2]}, "2 names for 3 rows"),
        ({"vectors": ROWS, "classes": np.array(NAMES, object)}, "Python objects"),
        ({"vectors": np.ones((2, 2, 2))}, r"shape \(2, 2, 2\)"),
        ({"cat": np.ones(2), "sea lion": np.ones(3)}, "different lengths"),
    ],
)
def test_faulty_arrays_are_refused_with_the_cause(arrays, message, tmp_path):
    np.savez(tmp_path / "vectors.npz", **arrays)
    with pytest.raises(VlsslError, match=message):
        read_vectors(tmp_path / "vectors.npz", CLASSES)


@settings(derandomize=True, max_examples=100, deadline=None, database=None)
@given(st.lists(st.sampled_from(["cat", "sea lion", "name", "0", "1", ".5", ",", ";", " ", "\n", '"', "#"])))
def test_any_text_gives_vectors_or_a_message(tmp_path_factory, parts):
    path = tmp_path_factory.getbasetemp() / "any.csv"
    path.write_text("".join(parts))
    try:
        assert len(read_vectors(path, CLASSES).vectors) == 2
    except VlsslError as error:
        assert str(path) in str(error)


def test_a_saved_bank_keeps_its_texts_and_settings_and_has_a_version(tmp_path):
    path = tmp_path / "bank.safetensors"
    Bank(CLASSES, torch.tensor(EXPECTED), {"Sea_Lion": ["a", "é"], "cat": ["b"]}, {"model": "m"}).save(path)
    bank = read_vectors(path, None)
    assert (bank.classes, bank.texts["Sea_Lion"], bank.settings) == (CLASSES, ["a", "é"], {"model": "m"})

    with safe_open(path, "pt") as file:
        metadata = file.metadata()
    save_file({"vectors": bank.vectors}, path, metadata | {"format": "2"})
    with pytest.raises(VlsslError, match="Upgrade vlssl"):
        read_vectors(path, CLASSES)


def test_a_bank_replaces_only_a_bank(tmp_path):
    bank = Bank(CLASSES, torch.tensor(EXPECTED))
    for _ in range(2):
        bank.save(tmp_path / "bank.safetensors")
    save_file({"weight": torch.ones(2)}, tmp_path / "model.safetensors")
    with pytest.raises(VlsslError, match="is not a text bank"):
        bank.save(tmp_path / "model.safetensors")
