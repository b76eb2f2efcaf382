"""The history of pseudo-labels, and the teachers that are read from files."""

import shutil
from pathlib import Path

import numpy as np
import pyarrow.parquet
import pytest
from tiny import same_weights, tiny_recipe

from vlssl import VlsslError
from vlssl.data.collection import Data, ImageSet
from vlssl.data.stores import Memory
from vlssl.storage.csv_files import write_csv
from vlssl.training.hidden_labels import Split
from vlssl.training.label_history import HISTORY, HistoryRecorder, read_history
from vlssl.training.metrics import read_metrics
from vlssl.training.run import train

KEPT = ["history.names=false", "method.name=fixmatch", "method.threshold=0.7", "train.batch_size=8"]


def rows(folder):
    return pyarrow.parquet.read_table(folder / HISTORY).to_pylist()


def recorder(folder, truth, steps, limit, start=0):
    """The first image is labelled."""
    pool = ImageSet.of(Memory([b"%d" % n for n in range(len(truth))], "pool"), [0] + [-1] * (len(truth) - 1))
    data = Data(["a", "b"], {}, pool, pool.subset([]), pool.subset([]))
    return HistoryRecorder(
        folder, Split(data, np.array(truth), pool, np.arange(len(pool))), steps, limit, start
    )


def test_a_row_is_an_images_first_turn_in_a_period(tmp_path):
    kept = recorder(tmp_path, [0, 1, -1, -2], steps=100, limit=1000)
    for step, index, labels in [(1, [0, 1, 1], [0, 0, 1]), (2, [1, 2, 3], [1, 1, 1]), (3, [1], [1])]:
        confidences, students = np.full(len(index), step / 4), 1 - np.array(labels)
        kept.add(step, np.array(index), np.array(labels), confidences, np.ones(len(index)), students)
    kept.write()
    names = ("step", "period", "path", "label", "confidence", "truth", "correct", "student")
    assert [tuple(row[name] for name in names) for row in rows(tmp_path)] == [
        (1, 0, "pool/1", "a", 0.25, "b", False, "b"),
        (2, 0, "pool/2", "b", 0.5, None, None, "a"),
        (2, 0, "pool/3", "b", 0.5, None, False, "a"),
        (3, 1, "pool/1", "b", 0.75, "b", True, "a"),
    ]
    history = read_history(tmp_path / HISTORY)
    assert history.truth.tolist() == [1, -1, -2] and np.array_equal(history.turns, kept.turns)


@pytest.mark.parametrize(("limit", "shape"), [(100, (20, 5)), (900, (30, 30)), (10**6, (50, 30))])
def test_its_size_is_bounded(tmp_path, limit, shape):
    kept = recorder(tmp_path, [0] * 31, steps=200, limit=limit)
    for step in range(1, 201):
        kept.add(step, np.arange(31), np.zeros(31), np.ones(31), np.ones(31), np.zeros(31))
    kept.write()
    assert read_history(tmp_path / HISTORY).turns.shape == shape
    assert len(rows(tmp_path)) == np.prod(shape) <= limit


def test_a_history_of_format_1_opens_without_predictions():
    path = Path(__file__).parents[1] / "fixtures/format_2/runs/history"
    turns = read_history(path / HISTORY).turns
    recorded = turns[turns["step"] > 0]
    assert len(recorded) == len(rows(path)) > 0 and set(recorded["student"]) == {-1}


def test_a_damaged_or_newer_history_is_named_and_stops_no_run(tmp_path, capsys):
    recorder(tmp_path, [0, 1], 4, 100).write()
    table = pyarrow.parquet.read_table(tmp_path / HISTORY)
    pyarrow.parquet.write_table(table.replace_schema_metadata({"vlssl": '{"format": 3}'}), tmp_path / HISTORY)
    with pytest.raises(VlsslError, match="Upgrade vlssl"):
        read_history(tmp_path / HISTORY)
    (tmp_path / HISTORY).write_bytes(b"PAR1")
    assert not recorder(tmp_path, [0, 1], 4, 100, start=2).turns["step"].any()
    assert "starts again from step 2" in capsys.readouterr().err


def test_a_table_teaches_and_its_history_resumes_without_it(colour_photos, tmp_path):
    files = sorted(colour_photos.glob("train/*/*"))
    given = {str(file): ("red", 0.9 if number % 2 else 0.5) for number, file in enumerate(files)}
    write_csv(tmp_path / "t.csv", ["path", "label", "confidence"], [(f, *own) for f, own in given.items()])
    taught = [*KEPT, "teacher.kind=table", f"teacher.path={tmp_path}/t.csv", "train.save_every=2"]
    run = train(tiny_recipe(colour_photos, tmp_path / "run", *taught)).folder
    whole = rows(run)
    assert len({row["path"] for row in whole}) == 18
    for row in whole:
        assert (row["label"], pytest.approx(row["confidence"])) == given[row["path"]]
        assert (row["weight"], row["truth"]) == (row["confidence"] > 0.7, row["path"].split("/")[-2])
    for logged in read_metrics(run):
        right = [row["correct"] for row in whole if row["step"] == logged["step"]]
        assert logged["pseudo_label_accuracy"] == pytest.approx(np.mean(right), abs=1e-5)

    cut = shutil.copytree(run, tmp_path / "cut")
    for file in (cut / "summary.json", max(cut.glob("checkpoints/*")), tmp_path / "t.csv"):
        file.unlink()
    train(tiny_recipe(colour_photos, cut, *taught))
    assert rows(cut) == whole and same_weights(run, cut)


def test_a_matrix_teaches_and_the_history_changes_no_weight(colour_photos, tmp_path, capsys):
    (tmp_path / "m.csv").write_text(",blue,green\nblue,0,1\ngreen,0,1\n")
    taught = ["teacher.kind=transition", f"teacher.path={tmp_path}/m.csv", "data.outside_classes=[red]"]
    taught += [*KEPT[1:], "train.steps=3"]
    result = train(
        tiny_recipe(colour_photos, tmp_path / "run", *taught, f"text.model={tmp_path}", "history=on")
    )
    assert "will not compare the errors with the class names" in capsys.readouterr().err
    found = {(row["truth"], row["label"]) for row in rows(result.folder)}
    assert found == {("blue", "green"), ("green", "green"), (None, "blue"), (None, "green")}
    assert result.summary.read_hidden_labels
    assert same_weights(result.folder, train(tiny_recipe(colour_photos, tmp_path / "plain", *taught)).folder)
