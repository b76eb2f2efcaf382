import re
import tracemalloc

import numpy as np
import pytest
from tiny import tiny_recipe

import vlssl
from vlssl.evaluation.scores import scores
from vlssl.reports import laboratory, laboratory_student
from vlssl.reports.figures import similarity_figure
from vlssl.training.label_history import HISTORY, TURN, History
from vlssl.training.run import train

# Each image's true class, and its (label, weight) in three periods. None is no turn.
STORIES = [
    (0, [(0, 1), (0, 1), (0, 1)]),  # always right
    (0, [(1, 0), (1, 0.25), (1, 0)]),  # wrong, but never used
    (0, [(1, 1), (0, 0), None]),  # corrected
    (1, [(2, 1), (2, 1), (2, 0)]),  # dropped
    (1, [(2, 1), None, (2, 1)]),  # locked in
    (1, [(0, 1), (1, 1), (0, 1)]),  # unsettled
    (2, [None, None, (0, 1)]),  # seen once
    (-2, [(2, 1), (2, 1), (2, 1)]),  # an outsider
    (-1, [(0, 1), (0, 1), (0, 1)]),  # nobody knows
]


@pytest.fixture
def history():
    turns = np.zeros((3, len(STORIES)), TURN)
    for image, (_, story) in enumerate(STORIES):
        for period, turn in enumerate(story):
            turns[period, image] = (period + 1, turn[0], 0.9, turn[1], -1) if turn else 0
    return History(list("abc"), 3, 9, np.arange(9), np.array([truth for truth, _ in STORIES]), turns)


def test_fates_flows_quantity_and_quality_by_hand(history):
    assert laboratory.fates(history) == {"corrected": 1, "dropped": 1, "locked": 1, "unsettled": 1, "once": 1}
    flows = list(zip(*laboratory.flows(history), strict=True))
    assert flows == [(0, 1, 1.25), (1, 0, 2), (1, 2, 4), (2, 0, 1)]
    quantity, quality = laboratory.by_class(history, 3)
    np.testing.assert_allclose(quantity, np.array([[3, 2, 4], [1, 1.25, 0], [3, 2, 2]]) / [8, 7, 8])
    np.testing.assert_allclose(quality, [[1 / 2, 1, 1 / 3], [0, 0.8, np.nan], [0, 0, 0]])


def test_the_students_answers_by_hand(history):
    assert laboratory_student.student_answers(history) is None  # as for a history of format 1
    history.turns["student"] = [[1] * 9, [0] * 9, [0, 2, 0, 1, 2, 1, 0, 0, 0]]
    assert laboratory_student.final_answers(history) == {
        "Wrong, used": (1, 2, 0),  # right, repeated and another class
        "Wrong, not used": (1, 0, 1),
        "Right": (1, 0, 0),
    }
    curves = laboratory_student.answers_over_time(history)
    assert curves["right"] == ([1, 2, 3], [3 / 5, 1 / 2, 2 / 5])
    assert curves["repeats it"][1] == [2 / 5, 0, 2 / 5]


def test_errors_are_set_beside_the_nearest_names(history):
    bank = np.array([[1, 0], [1, 1], [0.1, 1]])  # b is nearest to a, c to b, and b to c
    found = laboratory.errors(laboratory.flows(history), history.classes, np.arange(3), bank)
    assert found["near"] == (1, pytest.approx(5.25 / 8.25), 0.5)
    assert [(f.truth + f.label, f.rank) for f in found["flows"]] == [
        ("bc", 1),
        ("ba", 2),
        ("ab", 1),
        ("ca", 2),
    ]


def test_10_000_classes_need_no_class_by_class_matrix():
    classes, truth = [f"class {n}" for n in range(10_000)], np.arange(0, 10_000, 50)
    bank = np.random.default_rng(0).standard_normal((10_000, 16))
    bank[truth + 1] = bank[truth] + 0.01
    turns = np.array([[(1, label, 0.9, 1, -1) for label in truth + 1]], TURN)
    history = History(classes, 1, len(truth), truth, truth, turns)
    tracemalloc.start()
    try:
        found = laboratory.errors(laboratory.flows(history), classes, np.arange(20), bank)
        figure = similarity_figure({"texts": bank}, classes)
        measured = scores(truth + 1, truth, classes)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < len(classes) ** 2  # a byte a pair
    assert found["near"][:2] == (3, pytest.approx(1)) and found["flows"][1][:2] == ("class 50", "class 51")
    assert figure.axes[0].get_xlabel() == "class number (one class in 20)"
    assert measured.confusions[0] == ("class 0", "class 1", 1)


def test_one_confusion_cannot_fill_the_pictures():
    sure = [(1, 1, confidence, 1) for confidence in (0.96, 0.97, 0.98, 0.99)]
    last = np.array(
        [(*turn, -1) for turn in (*sure, (1, 2, 0.6, 1), (1, 2, 1, 0), (1, 0, 1, 1), (0, 0, 0, 0))], TURN
    )
    assert laboratory.surest_mistakes(last, np.array([0, 0, 0, 0, 0, 0, 0, 1])) == [3, 2, 1, 4, 0, 5]


def test_the_report_shows_a_teachers_errors(colour_photos, text_model, tmp_path, capsys):
    (tmp_path / "m.csv").write_text("0,1,0\n0,1,0\n0,0,1\n")
    taught = [
        "teacher.kind=transition",
        f"teacher.path={tmp_path}/m.csv",
        "train.batch_size=24",
        "train.steps=2",
    ]
    recipe = tiny_recipe(colour_photos, tmp_path / "run", *taught, "history=on", f"text.model={text_model}")
    run = train(recipe).folder
    vlssl.report(run)
    section = (run / "report.html").read_text(encoding="utf-8").partition('id="pseudo-labels"')[2]
    text = " ".join(re.sub("<[^>]*>", " ", section).split())
    assert "6 of 18 images were used under a wrong" in text and "as at the turn before 6 100.0%" in text
    assert "the student saw 6 of the images that have a wrong pseudo-label. It overcame" in text
    assert "from a frozen teacher" in text and "Corrected" not in text and "Locked in" not in text
    assert "blue green 100.0%" in text and 'alt="Cosine of the class names"' in section
    pictured = re.findall(r'alt="Taken for green 100%\nTruly blue" title="(.*?)"', section)
    assert len(set(pictured)) == 6 and all("/blue/" in path for path in pictured)
    (run / HISTORY).write_bytes(b"")
    assert laboratory.laboratory(run, None) is None and "missing or damaged" in capsys.readouterr().err


def test_images_that_were_seen_once_have_no_fate(colour_photos, tmp_path):
    taught = ["teacher.kind=synthetic", "teacher.accuracy=0", "history.names=false"]
    run = train(tiny_recipe(colour_photos, tmp_path, *taught, "train.batch_size=24", "train.steps=1")).folder
    text = " ".join(vlssl.report(run, sample=4).read_text(encoding="utf-8").split())
    assert "18 of them had only one turn" in text and "Unsettled" not in text
