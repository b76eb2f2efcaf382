"""A run beside its controls: in Python, in the report and in the model card."""

import re

import numpy as np
import pytest
from tiny import tiny_recipe

import vlssl
from vlssl.evaluation.differences import difference
from vlssl.evaluation.scores import scores
from vlssl.training.description import describe_training
from vlssl.training.recipe import resolved


def scored(right):
    return scores(np.where(right, 0, 1), np.zeros(len(right), int), "ab")


def test_a_difference_is_paired_by_image_where_it_can_be():
    """Of 1,600 images, 150 are right only for the first model, and 86 only for the second."""
    counts = [794, 150, 86, 570]
    first, second = scored(np.repeat([1, 1, 0, 0], counts)), scored(np.repeat([1, 0, 1, 0], counts))
    assert difference(first, second) == pytest.approx((0.04, 0.0212, 0.0587, True), abs=1e-4)
    stored_earlier = second.model_copy(update={"correct": None})
    assert difference(first, stored_earlier) == pytest.approx((0.04, 0.0057, 0.0742, False), abs=1e-4)
    assert not difference(first, scored(np.ones(1599))).paired


@pytest.mark.parametrize(
    ("overrides", "words"),
    [
        ([], "freematch"),
        (["guidance=on", "token_edits=on"], "freematch, text guidance with TEDS, token edits"),
        (
            ["method.name=fixmatch", "guidance.teds_weight=0", "text.shuffle=true", "teacher=on"],
            "fixmatch, text guidance without TEDS, shuffled names, frozen teacher trained on the labels",
        ),
        (["method.name=supervised", "data.all_labels=true"], "supervised, hidden labels revealed"),
    ],
)
def test_what_a_run_was_trained_with(overrides, words):
    assert describe_training(resolved(tiny_recipe("photos", "run", *overrides))) == words


def test_every_control_is_in_the_result_the_report_and_the_card(colour_photos, tmp_path):
    settings = ["train.compare=true", "train.report=true", "token_edits=on"]
    run = vlssl.run_recipe(resolved(tiny_recipe(colour_photos, tmp_path / "run", *settings)))
    card = (run.folder / "model/README.md").read_text(encoding="utf-8")
    page = " ".join(re.sub("<[^>]*>", " ", (run.folder / "report.html").read_text(encoding="utf-8")).split())
    assert "Method freematch, token edits" in page and "This model freematch, token edits; 6 labels" in page
    controls = {
        "labels_only": ("Labels alone", "on the weak views of 6 labels"),
        "labels_strong": ("Labels alone, strong augmentation", "on the weak and strong views of 6 labels"),
        "all_labels": ("Every label", "on the hidden labels too"),
    }
    for control, (title, words) in controls.items():
        own = getattr(run, control)
        assert f"| {title} | {own.accuracy:.1%} | {own.balanced_accuracy:.1%} | supervised, {words}" in card
        assert run.load().info[control] == own.as_json()
        gain = f"{100 * (run.test.accuracy - own.accuracy):+.1f}".replace("-", "−")
        assert f"{title} supervised, {words}" in page
        assert re.search(rf"{title} {re.escape(gain)} \S+ to \S+ paired by image", page)
    ceiling = (run.folder / "all_labels/model/README.md").read_text(encoding="utf-8")
    assert "read the hidden labels" in ceiling and "teacher" not in ceiling and "read the hidden" not in card
