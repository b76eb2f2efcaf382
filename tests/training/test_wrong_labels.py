"""Where synthetic errors go, the controls of wrong pseudo-labels, and the student's own predictions."""

import numpy as np
import pyarrow.parquet
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file
from tiny import same_weights, tiny_recipe, write_photos

from vlssl import VlsslError
from vlssl.methods.base import Targets
from vlssl.objective.teachers import synthetic_labels
from vlssl.objective.wrong_labels import WrongLabelControl
from vlssl.training.label_history import HISTORY, read_history
from vlssl.training.metrics import read_metrics
from vlssl.training.precomputed import TEACHER_TABLE
from vlssl.training.run import train

ANGLES = torch.arange(9) ** 2 / 30  # on a half circle, no two equally far from a third
BANK = torch.stack([ANGLES.cos(), ANGLES.sin()], 1)
TRUTH = np.arange(450) % 9
TAUGHT = ["method.name=fixmatch", "teacher.kind=synthetic", "teacher.accuracy=0.5", "train.steps=2"]


@pytest.mark.parametrize(
    ("errors", "rank", "of_first", "of_last"),
    [
        ("near", None, {1, 2, 3}, {7, 6, 5}),
        ("far", None, {8, 7, 6}, {0, 1, 2}),
        ("ranked", 1, {1}, {7}),
        ("ranked", 5, {5}, {3}),
        ("ranked", 8, {8}, {0}),
    ],
)
def test_the_same_images_go_wrong_wherever_their_errors_go(errors, rank, of_first, of_last):
    labels = synthetic_labels(TRUTH, 9, 0.2, errors, BANK, np.random.default_rng(0), rank)
    control = synthetic_labels(TRUTH, 9, 0.2, "fixed", None, np.random.default_rng(0))
    assert np.array_equal(labels != TRUTH, control != TRUTH)
    assert set(labels[TRUTH == 0]) - {0} == of_first and set(labels[TRUTH == 8]) - {8} == of_last


def test_visual_errors_go_to_the_classes_that_look_alike(vit, tmp_path):
    rng = np.random.default_rng(0)
    for number in range(8):  # the even classes are dark, and the odd ones light
        for image in range(6):
            path = tmp_path / f"photos/class{number}/{image}.png"
            path.parent.mkdir(parents=True, exist_ok=True)
            pixels = rng.normal(200 if number % 2 else 50, 10, (16, 16, 3))
            Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(path)
    visual = [*TAUGHT, "teacher.accuracy=0", "teacher.errors=visual", f"teacher.encoder={vit}"]
    run = train(tiny_recipe(tmp_path / "photos", tmp_path / "run", *visual))
    labels = load_file(run.folder / TEACHER_TABLE)["rows"].numpy()
    assert (labels != run.split.truth).all() and (labels % 2 == run.split.truth % 2).all()
    assert "0% right with errors to classes that look alike" in run.summary.trained_with


def test_a_correction_by_hand():
    control = WrongLabelControl(torch.tensor([0, 1, 1, -2]), "correct")  # the last image is of no class
    soft = torch.tensor([[0.7, 0.3]] * 4)
    given = Targets(torch.zeros(4, dtype=torch.long), torch.tensor([1, 0.5, 0, 1]), soft)
    labels, weights, corrected = control.for_any_loss(given, torch.arange(4))
    assert (labels.tolist(), weights.tolist()) == ([0, 1, 1, 0], [1, 0.5, 0, 0])
    assert corrected[:, 1].tolist() == pytest.approx([0.3, 1, 1, 0.3])


def test_each_control_gives_each_loss_the_labels_that_it_says(colour_photos, text_model, tmp_path):
    """In the cached mode, where the studies run."""
    cached = ["encoder.tune=frozen", "encoder.cached_views=2", "head.adapter=8"]

    def run(name, *settings):
        guided = [*TAUGHT, "guidance=on", f"text.model={text_model}", "train.batch_size=8", *settings]
        folder = train(tiny_recipe(colour_photos, tmp_path / name, *cached, *guided)).folder
        first = next(read_metrics(folder))
        return first["loss_unlabelled"], first["loss_contrastive"]

    treatments = ("keep", "drop", "correct", "classification_only", "contrastive_only")
    keep, drop, _, classification, contrastive = (
        run(name, f"teacher.wrong_labels={name}") for name in treatments
    )
    assert drop[0] < keep[0] and drop[1] != pytest.approx(keep[1])
    assert classification == pytest.approx((keep[0], drop[1]), rel=1e-5)
    assert contrastive == pytest.approx((drop[0], keep[1]), rel=1e-5)
    run("perfect", "teacher.accuracy=1")
    assert same_weights(tmp_path / "correct", tmp_path / "perfect")


def test_a_control_of_a_trained_teacher_is_marked_and_drops_only_errors(colour_photos, tmp_path):
    settings = ["method.name=fixmatch", "method.threshold=0", "teacher.steps=1", "optimizer.lr=1e-6"]
    settings += ["teacher.wrong_labels=drop", "history.names=false", "train.batch_size=8"]
    run = train(tiny_recipe(colour_photos, tmp_path, *settings))
    rows = pyarrow.parquet.read_table(tmp_path / HISTORY).to_pylist()
    assert {(row["correct"], row["weight"]) for row in rows} == {(True, 1), (False, 0)}
    assert run.summary.read_hidden_labels and "hidden labels and dropped" in run.summary.trained_with


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("teacher.errors=ranked", "teacher.rank is needed"),
        ("teacher.rank=2", "teacher.errors is not ranked"),
        ("teacher.errors=ranked teacher.rank=3", "teacher.rank must be from 1 to 2"),
        ("teacher.wrong_labels=classification_only", "there is no other loss"),
        ("teacher.wrong_labels=drop distillation=on", "does not reach the soft labels"),
    ],
)
def test_settings_that_would_mislead_are_refused(settings, message, colour_photos, tmp_path):
    with pytest.raises(VlsslError, match=message):
        train(tiny_recipe(colour_photos, tmp_path, *TAUGHT, *settings.split()))


def test_a_control_needs_the_true_labels(photos, tmp_path):
    with pytest.raises(VlsslError, match=r"teacher\.wrong_labels=drop needs every pool image's true label"):
        train(tiny_recipe(photos, tmp_path / "run", "teacher.wrong_labels=drop"))
    assert not (tmp_path / "run/teacher").exists()


def test_one_image_without_a_true_label_does_not_stop_an_experiment(tmp_path, capsys):
    photos = write_photos(tmp_path / "photos", train=34, test=1, unlabelled=1)
    for extra in sorted((photos / "train/unlabelled").glob("*.png"))[1:]:
        extra.unlink()
    settings = [*TAUGHT, "teacher.accuracy=1", "teacher.wrong_labels=drop"]
    run = train(tiny_recipe(photos, tmp_path / "run", *settings))
    assert "unknown for 1 image" in capsys.readouterr().err
    is_known = run.split.truth >= 0
    labels = load_file(run.folder / TEACHER_TABLE)["rows"].numpy()
    assert np.array_equal(labels[is_known], run.split.truth[is_known]) and (~is_known).sum() == 1


@pytest.mark.parametrize("encoder", ["encoder.drop_path=0.5", "encoder.name=wrn-10-1"])
def test_the_history_holds_the_students_prediction_and_changes_no_weight(encoder, colour_photos, tmp_path):
    """A fitted head tells these colours apart from the start, while the teacher is always wrong."""
    settings = [*TAUGHT, "teacher.accuracy=0", "head.init=fitted", "train.batch_size=8", encoder]
    train(tiny_recipe(colour_photos, tmp_path / "kept", *settings, "history.names=false"))
    train(tiny_recipe(colour_photos, tmp_path / "plain", *settings))
    assert same_weights(tmp_path / "kept", tmp_path / "plain")
    history = read_history(tmp_path / "kept" / HISTORY)
    seen = history.turns[0]["step"] > 0
    assert seen.any() and np.array_equal(history.turns[0]["student"][seen], history.truth[seen])
    first = next(read_metrics(tmp_path / "kept"))
    assert (first["student_overcomes"], first["student_repeats"]) == (1, 0)
