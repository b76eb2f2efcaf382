import numpy as np
import pytest
import torch
from tiny import tiny_siglip, tiny_vit

from vlssl import VlsslError
from vlssl.models.text_bank import class_texts, embed_texts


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
