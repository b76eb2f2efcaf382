import json

import numpy as np
import pytest
import torch
from tiny import TEXT, save_model, tiny_clip, tiny_siglip, tiny_vit

from vlssl import VlsslError
from vlssl.readers.classes.lists import read_classes
from vlssl.text.bank import BankSettings, build_bank, centred, pool_texts, texts_by_class
from vlssl.text.geometry import class_mean_cosines, cosine_matrix, nearest_classes, rank_correlation
from vlssl.text.models import embed_texts, pieces, pool_tokens


def test_texts_from_names_prompts_and_descriptions():
    classes = ["SeaLake", "017.Red_winged_Blackbird"]
    assert texts_by_class(classes, ["a {}"], {"SeaLake": "open water"}) == [
        ["a sea lake, open water"],
        ["a red winged blackbird"],
    ]
    with pytest.raises(VlsslError, match="has no"):
        texts_by_class(["a"], ["a photo"])


SEVERAL = {
    "a.txt": "cat: furry\ndog\ncat: small, with claws\n",
    "b.csv": 'id;name;description\n1;cat;furry\n2;dog;\n1;cat;"small,\nwith claws"\n',
    "c.yaml": "cat:\n  - furry\n  - small, with claws\ndog: []\n",
    "d.json": '[{"name": "cat", "description": ["furry", "", "small, with claws"]}, "dog"]',
}


@pytest.mark.parametrize("name", SEVERAL)
def test_a_class_file_may_give_several_descriptions(name, tmp_path):
    (tmp_path / name).write_text(SEVERAL[name])
    classes, descriptions = read_classes(tmp_path / name)
    assert texts_by_class(classes, ["{}", "a {}"], descriptions) == [
        ["cat, furry", "cat, small, with claws", "a cat, furry", "a cat, small, with claws"],
        ["dog", "a dog"],
    ]
    joined = texts_by_class(classes, ["a {}"], descriptions, joined=True)
    assert joined == [["a cat, furry; small, with claws"], ["a dog"]]


@pytest.mark.parametrize(
    "rows", ["1,cat,a\n1,cat,a", "1,cat,a\n1,cat,", "1,cat,\n1,cat,a", "1,cat,a\n2,cat,b"]
)
def test_a_repeated_name_needs_a_new_description_and_the_same_id(rows, tmp_path):
    (tmp_path / "classes.csv").write_text(f"id,name,description\n{rows}")
    with pytest.raises(VlsslError, match="'cat' is there twice"):
        read_classes(tmp_path / "classes.csv")


def test_descriptions_that_are_not_read_are_named(tmp_path, capsys):
    (tmp_path / "classes.csv").write_text("name,description,Description 2\ncat,a,b\n")
    assert read_classes(tmp_path / "classes.csv")[1] == {"cat": "a"}
    assert "'Description 2' is not read" in capsys.readouterr().err


def test_one_of_several_texts_may_be_a_prompt_of_its_own():
    classes, descriptions = read_classes({"Cat": ["a {} asleep", "furry"], "dog": "prints like {}"})
    assert texts_by_class(classes, ["the {}"], descriptions) == [
        ["the cat, furry", "a cat asleep"],
        ["the dog, prints like {}"],
    ]


def test_pooling_over_texts_weighs_them_alike():
    rows = torch.tensor([[8.0, 0.0], [0.0, -2.0]])
    torch.testing.assert_close(pool_texts(rows, "mean"), torch.tensor([5.0, -5.0]) / 2**0.5)
    torch.testing.assert_close(pool_texts(rows, "max"), torch.tensor([5.0, 0.0]))


@pytest.mark.parametrize(("pooling", "expected"), [("first", 1), ("last", 2), ("mean", 3), ("max", 6)])
def test_pooling_over_tokens_ignores_padding(pooling, expected):
    states = torch.tensor([[[1.0], [6.0], [2.0], [9.0]]])
    assert pool_tokens(states, torch.tensor([[1, 1, 1, 0]]), pooling).tolist() == [[expected]]


def test_centring_removes_what_the_directions_share():
    rows = centred(torch.tensor([[3.0, 4.0], [-9.0, 12.0]]))
    torch.testing.assert_close(rows, torch.tensor([[10.0, 0.0], [-10.0, 0.0]]))


def test_a_bank_follows_its_settings(tmp_path, text_model):
    model, classes = tiny_bert(tmp_path), ["red", "green", "blue"]
    plain = build_bank(classes, None, BankSettings(model))
    assert torch.equal(plain.vectors, embed_texts(model, classes))

    bank = build_bank(classes, {"red": "a\nphoto"}, BankSettings(model, token_pooling="max", centre=True))
    rows = embed_texts(model, ["red, a", "red, photo", "green", "blue"], token_pooling="max")
    assert not torch.allclose(rows[2:], plain.vectors[1:], atol=1e-3)
    expected = centred(torch.stack([pool_texts(rows[:2], "mean"), *rows[2:]]))
    torch.testing.assert_close(bank.vectors, expected)
    with pytest.raises(VlsslError, match="own pooling"):
        build_bank(classes, None, BankSettings(text_model, token_pooling="mean"))


def test_the_geometry_of_points_on_a_circle():
    def cosines(*degrees):
        angles = torch.tensor(degrees).deg2rad()
        return cosine_matrix(torch.stack([angles.cos(), angles.sin()], 1))

    assert nearest_classes(cosines(0.0, 10, 50), 5).tolist() == [[1, 2], [0, 2], [1, 0]]
    assert rank_correlation(cosines(0.0, 10, 50), cosines(0.0, 40, 170)) == pytest.approx(1)
    # The pairs' ranks are (3, 1, 2) and (2, 1, 3).
    assert rank_correlation(cosines(0.0, 10, 50), cosines(0.0, 40, 50)) == pytest.approx(0.5)
    assert np.isnan(rank_correlation(cosines(0.0, 10, 50), np.ones((3, 3))))

    features = torch.tensor([[5.0, 0, 0], [1, 0, 0], [0, 2, 0], [0, 0, 3]])
    visual = class_mean_cosines(features, torch.eye(3)[[0, 0, 1, 2]])
    np.testing.assert_allclose(visual, 1.5 * np.eye(3) - 0.5, atol=1e-6)


def test_siglip_text_loses_its_case_and_punctuation(tmp_path):
    rows = embed_texts(tiny_siglip(tmp_path), ["A photo, of RED.", "a photo of red", "a photo of blue"])
    assert torch.allclose(rows[0], rows[1], atol=1e-6)
    assert not torch.allclose(rows[1], rows[2], atol=1e-6)


def tiny_bert(folder):
    from transformers import BertConfig, BertModel

    return save_model(folder, BertModel, BertConfig(**TEXT), images=False, texts=True)


def tiny_open_clip(folder):
    open_clip = pytest.importorskip("open_clip")
    from safetensors.torch import save_file

    text = {"context_length": 17, "vocab_size": 49408, "width": 8, "heads": 1, "layers": 1}
    vision = {"image_size": 32, "patch_size": 16, "width": 64, "layers": 1}
    config = {"embed_dim": 24, "vision_cfg": vision, "text_cfg": text}
    (folder / "open_clip_config.json").write_text(json.dumps({"model_cfg": config}))
    save_file(open_clip.CLIP(**config).state_dict(), folder / "open_clip_model.safetensors")
    return str(folder)


@pytest.mark.parametrize("make", [tiny_clip, tiny_siglip, tiny_bert, tiny_open_clip])
def test_every_word_of_a_text_beyond_the_models_length_counts(make, tmp_path):
    """Each of these models has room for 15 words."""
    model = make(tmp_path)
    full, half = " ".join(["red"] * 15), " ".join(["red"] * 8)
    other_half = " ".join(["red"] * 7 + ["of"])
    texts = [full, f"{full} of", half, other_half, f"{full} {full} green", f"{full} {full} photo"]
    rows = embed_texts(model, texts)
    assert not torch.allclose(rows[0], rows[2], atol=1e-4)
    shares = torch.tensor([len(half), len(other_half)]) / (len(half) + len(other_half))
    torch.testing.assert_close(rows[1], shares @ rows[2:4], atol=1e-5, rtol=0)
    assert not torch.allclose(rows[4], rows[5], atol=1e-4)


def test_pieces_are_cut_between_words_if_there_are_any():
    def fits(text):
        return len(text) <= 7

    assert pieces("one two", fits) == ["one two"]
    assert pieces("one two  three four", fits) == ["one two", "three", "four"]
    assert pieces("猫" * 10, fits) == ["猫" * 5] * 2


def test_an_image_model_is_no_text_model(tmp_path):
    with pytest.raises(VlsslError, match="reads images, not text"):
        embed_texts(tiny_vit(tmp_path), ["cat"])


@pytest.mark.download
@pytest.mark.parametrize(
    "model", ["sentence-transformers/all-MiniLM-L6-v2", "google-t5/t5-small", "distilbert/distilgpt2"]
)
def test_real_text_models_keep_meaning_and_ignore_padding(model):
    rows = embed_texts(
        model, ["a small dog", "a small puppy", "an old diesel railway locomotive in the rain"]
    )
    assert torch.cosine_similarity(rows[0], rows[1], 0) > torch.cosine_similarity(rows[0], rows[2], 0)
    torch.testing.assert_close(embed_texts(model, ["a small dog"])[0], rows[0], atol=1e-3, rtol=1e-3)


@pytest.mark.download
def test_siglip2_matches_the_shared_text_features(shared):
    stored = np.load(shared / "features" / "eurosat.npz")
    settings = BankSettings("google/siglip2-base-patch16-224", ("this is a photo of {}",))
    rows = build_bank(stored["classes"].tolist(), None, settings).vectors
    assert torch.cosine_similarity(rows, torch.tensor(stored["text"]).float()).min() > 0.999
