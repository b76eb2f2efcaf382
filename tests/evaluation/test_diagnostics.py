"""k-NN, the linear probe and the severity of mistakes: by hand, against scikit-learn, and in runs."""

import json

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier
from tiny import tiny_recipe

import vlssl
from vlssl.evaluation.feature_quality import LabelledFeatures, knn_accuracy, linear_accuracy
from vlssl.evaluation.scores import scores
from vlssl.evaluation.severity import mistake_severity
from vlssl.text.models import embed_texts
from vlssl.training import class_nearness
from vlssl.training.recipe import to_yaml
from vlssl.training.run import train


def test_both_probes_agree_with_scikit_learn():
    rng = np.random.default_rng(0)
    labels = np.arange(2040) % 5
    features = (3 + rng.normal(size=(5, 12))[labels] + 1.5 * rng.normal(size=(2040, 12))).astype("f4")
    known, new = LabelledFeatures(features[:40], labels[:40]), LabelledFeatures(features[40:], labels[40:])
    knn = KNeighborsClassifier(8, metric="cosine", weights=lambda distance: np.exp(-distance / 0.07))
    assert knn_accuracy(known, new, 5) == pytest.approx(knn.fit(*known).score(*new), abs=1e-3)

    centred = features - features[:40].mean(0)
    inputs = np.c_[centred / np.linalg.norm(centred[:40], axis=1).mean(), np.ones(2040)]
    linear = LogisticRegression(C=100, fit_intercept=False, tol=1e-8, max_iter=1000)
    expected = linear.fit(inputs[:40], labels[:40]).score(inputs[40:], labels[40:])
    assert linear_accuracy(known, new, 5) == pytest.approx(expected, abs=2e-3) and 0.4 < expected < 0.9


def test_severity_by_hand():
    def severity(predicted, truth, bank):
        classes = list("abcd")[: len(bank)]
        return mistake_severity(scores(np.array(predicted), np.array(truth), classes), classes, bank)

    angles = np.array([0, 0.1, 0.5, 1.5])
    bank = np.c_[np.cos(angles), np.sin(angles)] * [[1], [9], [1], [1]]  # only directions count
    assert severity([1, 0], [0, 0], bank) == 0 and severity([3], [0], bank) == 1
    assert severity([1, 2, 2, 0], [0, 0, 0, 3], bank) == (0 + 0.5 + 0.5 + 1) / 4
    assert severity([1], [0], np.ones((4, 2))) == 0.5  # names that say nothing are as good as chance
    assert severity([0], [0], bank) is None and severity([1], [0], bank[:2]) is None


def test_a_run_without_text_measures_its_features_and_loads_no_text_model(
    colour_photos, tmp_path, monkeypatch
):
    """The head is untrained and the given labels are all wrong, but the features tell the colours apart."""
    monkeypatch.setattr(class_nearness, "build_bank", None)
    misled = ["train.steps=1", "optimizer.lr=1e-9", "data.label_noise=1", "data.label_errors=next"]
    given = train(tiny_recipe(colour_photos, tmp_path / "given", *misled)).summary
    hidden = train(tiny_recipe(colour_photos, tmp_path / "hidden", *misled, "diagnostics.features=hidden"))
    assert given.test.accuracy < 1 and given.severity is None
    assert list(given.features.as_json().values()) == [0, 0, 6, False]
    assert list(hidden.summary.features.as_json().values()) == [1, 1, 24, True]
    assert "k-NN 100.0%, linear probe 100.0%" in (hidden.folder / "model/README.md").read_text("utf-8")


def test_a_study_ranks_all_rows_in_one_bank_and_contrasts_them(
    colour_photos, text_model, siglip, tmp_path, capsys
):
    recipe = tiny_recipe(colour_photos, "run", "train.steps=1", "optimizer.lr=1e-9", "method.name=fixmatch")
    (tmp_path / "r.yaml").write_text(to_yaml(recipe))
    variants = {
        "none": {},
        "CLIP": {"guidance": "on", "text.model": text_model, "text.shuffle": True},
        "SigLIP": {"guidance": "on", "text.model": siglip},
    }
    study = {"recipe": str(tmp_path / "r.yaml"), "seeds": [0], "variants": variants}
    study |= {"metrics": ["knn_accuracy", "severity"], "contrasts": {"text": {"variant": "SigLIP - none"}}}
    classes = ["blue", "green", "red"]
    for model, settings in ((text_model, {}), (siglip, {"diagnostics.text_model": siglip})):
        result = vlssl.run_study(study, settings, output=tmp_path)
        bank = embed_texts(model, classes).numpy()
        expected = [mistake_severity(run.result.test, classes, bank) for run in result.runs]
        assert [row.figures["severity"].mean for row in result.rows] == pytest.approx(expected, abs=1e-5)
        assert result.contrast("text").figures["severity"].mean == pytest.approx(expected[2] - expected[0])
        assert json.loads((result.folder / "results.json").read_text())["severity_model"] == model
    assert capsys.readouterr().out.count("Training timm") == 3  # another bank trains nothing again
    assert result.runs[2].result.severity == pytest.approx(expected[2])
    assert result.row("none").figures["knn_accuracy"].mean == result.runs[0].result.knn_accuracy == 1
    assert "fitted on each run's labelled images" in str(result)
