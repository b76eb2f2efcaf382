import json
import shutil

import pytest
from tiny import tiny_recipe

import vlssl
from vlssl.inference.model_card import card
from vlssl.models.encoders import load_encoder
from vlssl.models.heads import LinearHead
from vlssl.training.run import train


def test_the_card_holds_counts_and_figures(fitted):
    text, info = (fitted / "model/README.md").read_text(encoding="utf-8"), vlssl.load(fitted).info
    assert "| Labelled images | 18 |" in text and "| Unlabelled images | 18 |" in text
    assert "On 9 test images" in text and f"| Labels alone | {info['labels_only']['accuracy']:.1%} |" in text
    assert text.count("not known") == 2


def test_the_card_of_fixmatch_f_with_text_says_so(colour_photos, text_model, tmp_path):
    settings = ["method.name=fixmatch", "teacher=on", "guidance.teds_weight=0", f"text.model={text_model}"]
    run = train(tiny_recipe(colour_photos, tmp_path, *settings))
    method = "fixmatch, text guidance without TEDS, frozen teacher trained on the labels"
    assert f"| Method | {method} |" in (tmp_path / "model/README.md").read_text(encoding="utf-8")
    assert [step for step, _ in run.summary.cost_at] == [4]


def test_scores_from_an_earlier_release_are_replaced(cli, fitted, flawed_photos, tmp_path):
    earlier = {"format": 1} | vlssl.load(fitted).info["test"]
    del earlier["correct"]
    (path := tmp_path / "scores.json").write_text(json.dumps(earlier))
    cli("evaluate", fitted, flawed_photos, "-o", path)
    assert "correct" in json.loads(path.read_text())


@pytest.mark.parametrize(
    ("readme", "licence"),
    [
        ("---\nlicense: cc-by-nc-4.0\n---\n# A model\n---\n", "cc-by-nc-4.0"),
        ("---\nlicense: other\nlicense_name: our-terms\n---\n", "our-terms"),
        ("---\ntags: [vision]\n---\nlicense: mit\n", None),
        ("Text\n---\nlicense: mit\n---\n", None),
        ("---\n[\n---\n", None),
    ],
)
def test_a_licence_is_read_and_never_guessed(encoders, tmp_path, readme, licence):
    source = shutil.copytree(encoders[-1], tmp_path / "encoder")
    (source / "README.md").write_text(readme)
    encoder = load_encoder(str(source))
    assert load_encoder(str(source), weights="random").licence is None
    shutil.rmtree(source)
    vlssl.Classifier([encoder], LinearHead(encoder.width, 2), ["<b>|", "*"]).save(tmp_path / "model")
    text = card(vlssl.load(tmp_path / "model"))
    assert text == (tmp_path / "model/README.md").read_text(encoding="utf-8")
    assert f"| 32 px | {licence or 'not known'} |" in text
    assert "Not measured" in text and r"\<b\>\|, \*." in text
