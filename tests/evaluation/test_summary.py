import json
from pathlib import Path

import numpy as np
import pytest

from vlssl import VlsslError
from vlssl.evaluation.scores import scores
from vlssl.evaluation.summary import FitSummary, Summary, TrainSummary
from vlssl.studies.results import Results, write_results

RELEASED = Path(__file__).parents[1] / "fixtures" / "format_1"


@pytest.mark.filterwarnings("error")
def test_scores_by_hand():
    odd = "\udcff"  # a folder's name need not be valid UTF-8
    found = scores(np.array([0, 3, 1, 1, 1, 0]), np.array([0, 0, 0, 0, 1, 2]), ["a", odd, "c", "d"])
    assert found.as_json() == {
        "images": 6,
        "accuracy": 2 / 6,
        "balanced_accuracy": 1.25 / 3,
        "recall": {"a": 0.25, odd: 1, "c": 0},
        "precision": {"a": 0.5, odd: 1 / 3, "d": 0},
        "counts": {"a": 4, odd: 1, "c": 1},
        "confusions": [["a", odd, 2], ["a", "d", 1], ["c", "a", 1]],
        "correct": "iA==",
    }
    assert found.outcomes().tolist() == [True, False, False, False, True, False]
    assert Summary.of({"test": found.as_json()}).test == found
    assert scores(np.arange(40), np.arange(40), list(map(str, range(40)))).accuracy == 1


def test_released_results_are_written_back_as_they_were(tmp_path):
    paths = list(RELEASED.rglob("summary.json"))
    assert paths
    for path in paths:
        stored = json.loads(path.read_text())
        assert {"fit": FitSummary, "train": TrainSummary}[stored["kind"]].read(path, 1).as_json() == stored
    results = RELEASED / "studies/study/results.json"
    write_results(Results.read(results, 1), tmp_path / "results.json")
    assert (tmp_path / "results.json").read_text() == results.read_text()


def test_a_damaged_summary_is_refused_and_a_users_info_is_not(tmp_path):
    (tmp_path / "summary.json").write_text('{"format": 1, "test": 3}')
    with pytest.raises(VlsslError, match="Restore it"):
        Summary.read(tmp_path / "summary.json", 1)
    assert Summary.of({"test": "passed"}).comparisons() == []
