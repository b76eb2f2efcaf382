import numpy as np
import pytest
from sklearn.metrics import precision_score

from vlssl.commands.fit.measurement import cross_validated
from vlssl.evaluation.calibration_check import calibration_error, check_calibration
from vlssl.evaluation.cross_validation import HeldOutPredictions
from vlssl.evaluation.scores import Scores, scores, scores_of_probabilities
from vlssl.evaluation.summary import Choice, CrossValidated, Summary
from vlssl.reports.verdict import verdict

CLASSES = ["ok", "crack"]


def answers(*parts):
    """Scores from parts of (predicted class, confidence, right answers, wrong answers)."""
    probabilities, labels = [], []
    for predicted, confidence, right, wrong in parts:
        probabilities += [np.roll([confidence, 1 - confidence], predicted)] * (right + wrong)
        labels += [predicted] * right + [1 - predicted] * wrong
    return scores_of_probabilities(np.array(probabilities), np.array(labels), CLASSES)


def test_precision_is_scikit_learns_and_is_recovered_from_an_earlier_summary():
    predicted, labels = np.random.default_rng(0).integers(4, size=(2, 60))
    found = scores(predicted, labels, "abcd")
    assert list(found.precision.values()) == pytest.approx(precision_score(labels, predicted, average=None))
    earlier = {key: value for key, value in found.as_json().items() if key != "precision"}
    assert Scores(**earlier).precision == pytest.approx(found.precision)
    assert Scores(**earlier).as_json() == earlier
    assert Scores(**earlier | {"confusions": earlier["confusions"][:2]}).precision == {}


def test_cross_validated_precision_is_weighted_to_the_pool():
    labels = np.repeat([0, 1], 10)
    predictions = np.repeat([0, 1, 1, 0], [8, 2, 9, 1])
    held_out = HeldOutPredictions(
        np.arange(20), labels, predictions, None, labels, None, np.array([0.9, 0.1])
    )
    estimate = cross_validated(held_out, CLASSES)
    assert estimate.precision == pytest.approx({"ok": 0.72 / 0.73, "crack": 0.09 / 0.27})
    assert estimate.recall == {"ok": 0.8, "crack": 0.9} and estimate.weakest(1) == ["crack"]
    earlier = {key: value for key, value in estimate.as_json().items() if key != "precision"}
    assert CrossValidated(**earlier).precision == {}


def test_a_class_that_is_found_but_mostly_wrong_is_called_weak():
    found = verdict(Summary(test=answers((0, 0.99, 940, 0), (1, 0.55, 20, 40))), CLASSES)
    assert found.trust == "partly"
    assert "It is weak on crack (recall 100%, precision 33%)." in found.reasons


def test_the_calibration_error_by_hand():
    confidence = np.array([0.9, 0.6, 0.8, 0.5])
    assert calibration_error(confidence, np.array([1, 0, 1, 0]), 2) == pytest.approx((1.1 + 0.3) / 4)
    assert calibration_error(np.full(4, 0.5), np.array([1, 1, 0, 0]), 2) == 0


@pytest.mark.parametrize(
    ("parts", "passed", "phrase"),
    [
        ([(0, 0.9, 90, 10), (1, 0.7, 70, 30)], True, "calibrated: on 200 test images, it was 0.0 points"),
        ([(0, 0.98, 90, 10), (1, 0.78, 70, 30)], False, "not calibrated: on 200 test images, it was 8.0"),
        ([(0, 0.9, 45, 5)], None, "not checked, since that takes 100 images and there were 50 test"),
        ([(0, 0.99, 20, 20)], False, "not calibrated: on 40 test images, the answer ok had"),
        (
            [(0, 0.99, 970, 10), (1, 0.9, 5, 15)],
            False,
            "not calibrated: on 1,000 test images, the answer crack",
        ),
    ],
)
def test_only_a_check_that_was_passed_makes_a_model_calibrated(parts, passed, phrase):
    summary = Summary(kind="fit", calibrated_on="held-out labels", test=answers(*parts))
    result, words = Summary.of(summary.as_json()).calibration()
    assert result is passed and words.startswith(phrase)


def test_fitting_a_temperature_is_no_check():
    good = answers((0, 0.9, 90, 10))
    assert Summary(kind="fit", calibrated_on="held-out labels").calibration() == (
        None,
        "fitted to the held-out labels, but not checked on other images",
    )
    assert Summary(kind="fit", val=good).calibration()[0] is True
    assert Summary(kind="train", val=good).calibration()[0] is None
    assert Summary(kind="fit", val=good, choice=Choice(kept="tuned", images=100)).calibration()[0] is None


def test_a_truly_calibrated_model_with_many_classes_passes_as_a_rule():
    rng = np.random.default_rng(0)
    passes = []
    for _ in range(50):
        confidence, predicted = rng.beta(4, 1, 500), rng.integers(50, size=500)
        labels = np.where(rng.random(500) < confidence, predicted, -1)
        passes.append(check_calibration(confidence, predicted, labels, list(map(str, range(50)))).passed)
    assert np.mean(passes) >= 0.9
