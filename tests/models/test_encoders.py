"""Every library's encoder: its features, each way of tuning it, its tokens, and a round trip to disk."""

import json

import numpy as np
import pytest
import torch
import transformers
from PIL import Image
from safetensors.torch import save_file
from tiny import TIMM_VIT, VISION, save_model, tiny_clip, tiny_siglip, tiny_vit

import vlssl
from vlssl.data.views import plain_view
from vlssl.models.encoders import load_encoder
from vlssl.models.heads import LinearHead
from vlssl.models.tuning import add_lora, depths, merge_lora, tune_last_blocks
from vlssl.text.models import embed_texts, has_text_tower


def open_clip_folder(folder, vision):
    open_clip = pytest.importorskip("open_clip")
    text = {"context_length": 77, "vocab_size": 49408, "width": 8, "heads": 1, "layers": 1}
    config = {"embed_dim": 24, "vision_cfg": {"image_size": 32, **vision}, "text_cfg": text}
    (folder / "open_clip_config.json").write_text(json.dumps({"model_cfg": config}))
    save_file(open_clip.CLIP(**config).state_dict(), folder / "open_clip_model.safetensors")
    return {"name": str(folder)}


def from_transformers(kind, **config):
    model = getattr(transformers, kind)
    return lambda folder: {"name": save_model(folder, model, model.config_class(**config))}


ENCODERS = {
    "vit": lambda folder: {"name": tiny_vit(folder), "image_size": 48},
    "mae": from_transformers("ViTMAEModel", **VISION),
    "dinov2": from_transformers("Dinov2Model", **VISION),
    "registers": from_transformers("Dinov2WithRegistersModel", **VISION),
    "clip": lambda folder: {"name": tiny_clip(folder), "image_size": 16},
    "siglip": lambda folder: {"name": tiny_siglip(folder), "image_size": 16},
    "resnet": from_transformers("ResNetModel", embedding_size=8, hidden_sizes=[8, 16], depths=[1, 1]),
    "convnext": from_transformers("ConvNextModel", num_stages=2, hidden_sizes=[8, 16], depths=[1, 1]),
    "timm vit": lambda _: TIMM_VIT,
    "timm cnn": lambda _: {"name": "timm:test_resnet", "weights": "random", "image_size": 48},
    "open_clip vit": lambda f: (
        open_clip_folder(f, {"layers": 2, "width": 32, "head_width": 16, "patch_size": 8})
        | {"image_size": 48}
    ),
    "open_clip resnet": lambda f: open_clip_folder(
        f, {"layers": [1, 1, 1, 1], "width": 8, "patch_size": None}
    ),
    "open_clip timm": lambda f: open_clip_folder(f, {"timm_model_name": "test_vit", "timm_pool": "token"}),
    "wrn": lambda _: {"name": "wrn-10-1", "weights": "random"},
}


@pytest.fixture(params=ENCODERS, scope="module")
def spec(request, tmp_path_factory):
    return ENCODERS[request.param](tmp_path_factory.mktemp("encoder"))


def noise(encoder):
    return torch.rand(3, 3, encoder.preprocess.size, encoder.preprocess.size) * 255


def test_tokens_can_be_read_and_replaced(spec):
    encoder = load_encoder(**spec)
    pixels = noise(encoder)
    tokens = encoder.tokens(pixels)
    torch.testing.assert_close(encoder.from_tokens(tokens), encoder(pixels))
    assert not torch.equal(encoder.from_tokens(tokens.flip(2)), encoder(pixels))


def test_last_blocks_tunes_the_top_only(spec):
    encoder = load_encoder(**spec)
    tune_last_blocks(encoder, 1)
    assert [all(p.requires_grad for p in block.parameters()) for block in encoder.blocks()][-2:] == [
        False,
        True,
    ]
    stem = next(module for module in encoder.modules() if isinstance(module, torch.nn.Conv2d)).weight
    assert depths(encoder)[stem] <= 1
    assert not stem.requires_grad
    positions = [p for name, p in encoder.named_parameters() if "pos" in name and "embed" in name]
    assert not encoder.is_vit or (positions and not any(p.requires_grad for p in positions))


def test_a_lora_model_merges_saves_and_loads(spec, tmp_path):
    encoder = load_encoder(**spec).requires_grad_(False)
    pixels = noise(encoder)
    before = encoder(pixels)
    add_lora(encoder, 2)
    assert all("lora_" in name for name, p in encoder.named_parameters() if p.requires_grad)
    for parameter in encoder.parameters():
        if parameter.requires_grad:
            torch.nn.init.normal_(parameter, std=0.2)
    model = vlssl.Classifier([encoder], LinearHead(encoder.width, 2), ["猫", "no"])
    assert not torch.equal(encoder(pixels), before)
    expected = model(pixels)
    merge_lora(encoder)
    model.save(tmp_path / "model")
    loaded = vlssl.load(tmp_path / "model", "cpu")
    torch.testing.assert_close(loaded(pixels), expected, atol=1e-3, rtol=1e-3)
    assert loaded.classes == ["猫", "no"]
    assert loaded.encoders[0].preprocess == encoder.preprocess


def test_drop_path_works_or_is_refused(spec):
    if load_encoder(**spec).train().mixes_images and not spec["name"].startswith("timm"):
        with pytest.raises(vlssl.VlsslError, match="no drop path"):
            load_encoder(**spec, drop_path=0.5)
        return
    encoder = load_encoder(**spec, drop_path=0.5)
    for parameter in encoder.parameters():  # some networks start with their branches at zero
        torch.nn.init.normal_(parameter, std=0.2)
    pixels = noise(encoder).repeat(4, 1, 1, 1)
    assert torch.equal(encoder(pixels), encoder(pixels))
    assert not torch.equal(encoder.train()(pixels), encoder(pixels))


def test_mae_sees_every_patch(tmp_path):
    name = ENCODERS["mae"](tmp_path)["name"]
    encoder, original = load_encoder(name), transformers.ViTMAEModel.from_pretrained(name, mask_ratio=0.0)
    pixels = noise(encoder)
    expected = original((pixels - encoder.mean) / encoder.std).last_hidden_state[:, 0]
    torch.testing.assert_close(encoder(pixels), expected, atol=1e-5, rtol=0)


def test_clip_images_and_texts_meet_in_one_space(text_model):
    encoder, clip = load_encoder(text_model), transformers.CLIPModel.from_pretrained(text_model)
    pixels, texts = noise(encoder), ["red", "a photo of blue"]
    tokens = transformers.AutoTokenizer.from_pretrained(text_model)(texts, padding=True, return_tensors="pt")
    expected = clip(pixel_values=(pixels - encoder.mean) / encoder.std, **tokens)
    unit = torch.nn.functional.normalize
    torch.testing.assert_close(unit(encoder(pixels)), expected.image_embeds)
    torch.testing.assert_close(unit(embed_texts(text_model, texts)), expected.text_embeds)


def test_open_clip_has_a_text_tower_and_gets_quickgelu(tmp_path):
    from vlssl.models.encoders.from_open_clip import resolve

    name = ENCODERS["open_clip vit"](tmp_path)["name"]
    assert has_text_tower(name)
    assert embed_texts(name, ["cat", "dog"]).shape == (2, load_encoder(name).width)
    assert resolve("open_clip:ViT-B-32/openai") == ("ViT-B-32-quickgelu", "openai")
    assert resolve("open_clip:ViT-B-32/laion2b_s34b_b79k")[0] == "ViT-B-32"


def test_timms_clip_keeps_its_projection_and_activation():
    small = {"embed_dim": 16, "depth": 1, "num_heads": 2}
    encoder = load_encoder("timm/vit_base_patch32_clip_224.openai", weights="random", options=small)
    assert encoder.width == 512
    assert type(encoder.blocks()[0].mlp.act).__name__ == "QuickGELU"
    assert (
        load_encoder("timm:vit_small_patch14_dinov2", weights="random", options=small).preprocess.size == 224
    )


def test_a_weights_file_is_loaded_at_another_size_or_refused(tmp_path):
    source = load_encoder(**TIMM_VIT)
    torch.save(
        {"model": {f"module.{k}": v for k, v in source.net.state_dict().items()}}, tmp_path / "vit.pth"
    )
    larger = load_encoder(**TIMM_VIT | {"weights": str(tmp_path / "vit.pth"), "image_size": 32})
    assert torch.equal(larger.blocks()[1].mlp.fc1.weight, source.blocks()[1].mlp.fc1.weight)
    with pytest.raises(vlssl.VlsslError, match="does not fit"):
        load_encoder("timm:test_resnet", weights=str(tmp_path / "vit.pth"))


def test_wrn_28_8_has_the_published_size():
    assert sum(p.numel() for p in load_encoder("wrn-28-8", weights="random").parameters()) // 10**5 == 233


def test_bad_encoders_get_short_errors(tmp_path):
    with pytest.raises(vlssl.VlsslError, match=r"Set encoder\.image_size to 32"):
        load_encoder(tiny_vit(tmp_path / "vit"), image_size=30)
    with pytest.raises(vlssl.VlsslError, match="Did you mean 'resnet18'"):
        load_encoder("timm:resnet18x")
    with pytest.raises(vlssl.VlsslError, match=r"^Could not load the model .* local copy\.$"):
        load_encoder(str(tmp_path / "absent"))


@pytest.mark.download
def test_real_encoders_match_the_shared_features(shared):
    stored = np.load(shared / "features" / "birds.npz")
    image = Image.open(shared / "data" / "birds" / stored["paths"][0]).convert("RGB")
    for key, name in (("dinov2", "facebook/dinov2-small"), ("siglip2", "google/siglip2-base-patch16-224")):
        encoder = load_encoder(name)
        features = encoder(plain_view(image, encoder.preprocess)[None])
        assert torch.cosine_similarity(features, torch.tensor(stored[key][:1]).float()) > 0.999


def test_a_timm_folder_keeps_its_own_arguments_when_saved(tmp_path):
    import timm

    arguments = {"output_stride": 8}
    timm.models.save_for_hf(timm.create_model("test_resnet", **arguments), tmp_path, model_args=arguments)
    encoder = load_encoder(str(tmp_path), image_size=32)
    vlssl.Classifier([encoder], LinearHead(encoder.width, 2), "ab").save(tmp_path / "model")
    loaded = vlssl.load(tmp_path / "model", "cpu").encoders[0]
    assert loaded.tokens(encoder.blank()).shape[1] == encoder.tokens(encoder.blank()).shape[1] == 4


@pytest.mark.parametrize("rate", [0, 0.5])
def test_a_librarys_default_drop_path_gives_way(rate):
    options = {"embed_dim": 24}
    swin = load_encoder(
        "timm:swin_tiny_patch4_window7_224", weights="random", drop_path=rate, options=options
    )
    assert max(getattr(module, "drop_prob", 0) for module in swin.modules()) == pytest.approx(rate)
