import json

import numpy as np
import pytest
import torch
from tiny import TEXT, save_model, tiny_clip, tiny_siglip, tiny_vit

from vlssl import VlsslError
from vlssl.text.bank import class_texts, embed_texts, pieces


def test_texts_from_names_prompts_and_descriptions():
    assert class_texts(["SeaLake", "017.Red_winged_Blackbird"], "a {}", {"SeaLake": "open water"}) == [
        "a sea lake, open water",
        "a red winged blackbird",
    ]
    with pytest.raises(VlsslError, match="has no"):
        class_texts(["a"], "a photo")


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
    rows = embed_texts(
        "google/siglip2-base-patch16-224", class_texts(stored["classes"].tolist(), "this is a photo of {}")
    )
    assert torch.cosine_similarity(rows, torch.tensor(stored["text"]).float()).min() > 0.999
