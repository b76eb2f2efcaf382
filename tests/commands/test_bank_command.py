"""`vlssl bank`: the comparison with the images, the page, and model-written descriptions."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from scipy.stats import spearmanr
from tiny import TEXT, WORDS, save_model

import vlssl
from vlssl import VlsslError
from vlssl.readers.classes.lists import read_classes
from vlssl.text.describing import whole_sentences, write_class_file
from vlssl.text.models import embed_texts

pytestmark = pytest.mark.usefixtures("common_cache")
SHADES = {"blue": (30, 30, 220), "green": (30, 220, 30), "photo": (220, 90, 30), "red": (220, 30, 30)}


@pytest.fixture(scope="module")
def shades(tmp_path_factory):
    """Two labelled images and one test image of each of four classes."""
    folder, rng = tmp_path_factory.mktemp("shades"), np.random.default_rng(0)
    for name, colour in SHADES.items():
        for path in (f"train/{name}/0.png", f"train/{name}/1.png", f"test/{name}/2.png"):
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(rng.normal(colour, 30, (32, 32, 3)).clip(0, 255).astype(np.uint8)).save(
                folder / path
            )
    return folder


def test_banks_are_ranked_by_the_training_images_alone(shades, text_model, vit, tmp_path, embedded):
    np.save(tmp_path / "colours.npy", list(SHADES.values()))
    bank = vlssl.bank(shades, models=text_model, vectors=tmp_path / "colours.npy", encoder=vit)
    assert len(embedded) == bank.class_means.n_images == 8
    assert torch.equal(bank.vectors, embed_texts(text_model, list(SHADES)))

    pairs = np.triu_indices(4, 1)
    by_names, by_colours = bank.comparison
    assert by_names.correlation == pytest.approx(
        spearmanr(bank.cosines[pairs], bank.class_means.cosines[pairs])[0]
    )
    assert by_colours.texts == "vectors" and by_colours.centred_correlation > 0.7


def test_a_project_gives_its_labels_and_its_cached_features(
    shades, siglip, vit, tmp_path, embedded, cli, capsys
):
    project = tmp_path / "project"
    vlssl.fit(shades, output=project, encoders=[siglip, vit], classes=dict.fromkeys(SHADES, "a photo"))
    before = {path: path.read_bytes() for path in project.rglob("*") if path.is_file()}
    embedded.clear()
    capsys.readouterr()

    cli("bank", project, "--model", siglip, "--centre", "-o", tmp_path / "bank.safetensors")
    printed = capsys.readouterr().out
    assert not embedded and f"class means of {vit}, from 8 labelled" in printed
    assert "descriptions" in printed and "Cosines" in printed
    assert before == {path: path.read_bytes() for path in project.rglob("*") if path.is_file()}
    saved = vlssl.bank(vectors=tmp_path / "bank.safetensors")
    assert saved.texts["red"] == ["red, a photo"] and saved.settings["centre"]
    assert saved.comparison[0].mean_cosine < 0


def test_a_class_without_labels_is_left_out_of_the_comparison(shades, text_model, vit, tmp_path):
    page = tmp_path / "bank.html"
    bank = vlssl.bank(shades, classes=["a", *SHADES], models=text_model, encoder=vit, page=page)
    assert (len(bank.classes), bank.class_means.positions.tolist()) == (5, [1, 2, 3, 4])
    cosine = bank.class_means.cosines[2, 3]
    assert f'title="photo and red: {cosine:.2f}"' in page.read_text()

    shutil.copytree(shades, tmp_path / "three", ignore=shutil.ignore_patterns("red"))
    assert vlssl.bank(tmp_path / "three", models=text_model).comparison[0].correlation is None


@pytest.mark.parametrize("n_classes", [2, 40])
def test_the_page_keeps_names_as_text_and_replaces_only_itself(n_classes, tmp_path):
    np.save(tmp_path / "rows.npy", np.random.default_rng(0).normal(size=(n_classes, 5)))
    options = {"classes": [f"<b>{n}" for n in range(n_classes)], "vectors": tmp_path / "rows.npy"}
    for _ in range(2):
        vlssl.bank(page=tmp_path / "bank.html", **options)
    html = (tmp_path / "bank.html").read_text()
    assert "&lt;b&gt;1" in html and "<b>" not in html and ("data:image/png" in html) == (n_classes == 40)
    (tmp_path / "mine.html").write_text("<p>My notes</p>")
    with pytest.raises(VlsslError, match="is not the page of a bank"):
        vlssl.bank(page=tmp_path / "mine.html", **options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"classes": None}, "needs classes"),
        ({"classes": ["cat"]}, "two or more"),
        ({"encoder": "x"}, "--encoder has no effect without a source"),
        ({"per_class": 2}, "--per-class has no effect without --describe-with"),
        ({"vectors": "x.npy", "prompts": "a {}"}, "--prompt has no effect without --model"),
        ({"prompts": ["a {}", "a photo"]}, "'a photo' has no"),
        ({"output": "bank.npy"}, "Change the suffix"),
        ({"descriptions": {"cat": "furry"}}, "--descriptions lacks 'dog'"),
    ],
)
def test_bad_options_are_refused_before_any_model_loads(options, message):
    with pytest.raises(VlsslError, match=message):
        vlssl.bank(**{"classes": "cat,dog"} | options)


def tiny_causal(folder):
    from transformers import LlamaConfig, LlamaForCausalLM

    config = LlamaConfig(**TEXT | {"max_position_embeddings": 128, "eos_token_id": None})
    model = save_model(folder, LlamaForCausalLM, config, images=False, texts=True)
    (folder / "chat_template.jinja").write_text("this {{ messages[0].content }} is")
    return model


def tiny_encoder_decoder(folder):
    from transformers import T5Config, T5ForConditionalGeneration

    sizes = {"d_model": 16, "d_kv": 8, "d_ff": 16, "num_layers": 1, "num_heads": 2}
    config = T5Config(vocab_size=len(WORDS), decoder_start_token_id=0, eos_token_id=None, **sizes)
    return save_model(folder, T5ForConditionalGeneration, config, images=False, texts=True)


@pytest.mark.parametrize("make", [tiny_causal, tiny_encoder_decoder])
def test_written_descriptions_are_marked_read_back_and_never_replace_an_edit(
    make, text_model, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    instruction = "red green blue red green blue {}"
    options = {"classes": "no,label", "models": text_model, "instruction": instruction, "per_class": 2}
    options["describe_with"] = make(tmp_path / "writer")
    bank = vlssl.bank(**options)
    file = Path("descriptions.yaml")
    written = file.read_text()
    assert "model-written" in written.splitlines()[0]
    assert [len(texts) for texts in bank.texts.values()] == [2, 2]
    assert "red green blue red green blue" not in str(bank.texts)
    assert vlssl.bank(classes=file, models=text_model).texts == bank.texts
    assert vlssl.bank(**options).texts == bank.texts

    file.write_text(written + "- name: mine\n")
    with pytest.raises(VlsslError, match="may hold a person's work"):
        vlssl.bank(**options)
    # An edit that is saved while the model writes is kept too.
    assert write_class_file(file, {"a": ["b: c"]}, "model", "{}") == Path("descriptions-2.yaml")
    assert read_classes(file)[0] == ["no", "label", "mine"]


def test_a_model_that_cannot_write_is_refused(text_model, tmp_path):
    with pytest.raises(VlsslError, match="cannot write text"):
        vlssl.bank(classes="a,b", describe_with=text_model, describe_to=tmp_path / "texts.yaml")


def test_an_answer_loses_its_unfinished_sentence():
    assert whole_sentences(" It is 1.5 m long.\nIt is red! It has") == "It is 1.5 m long. It is red!"
    assert whole_sentences("a red bird") == "a red bird"


@pytest.mark.parametrize("name", ["birds", "cars"])
def test_the_shipped_descriptions_cover_their_classes(name, shared):
    names, descriptions = read_classes(f"{name}20")
    assert (
        names
        == list(descriptions)
        == sorted(path.name for path in (shared / "data" / name / "train").iterdir())
    )
