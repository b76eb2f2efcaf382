"""The ViT that needs only torch, against transformers' own networks."""

import json
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
import transformers
from safetensors.torch import load_file, save_file
from tiny import TEXT, VISION, save_model, tiny_clip

from vlssl.features.encoder_choice import load_frozen
from vlssl.models.cpu_kernels import inference_attention
from vlssl.models.encoders import load_encoder, restore_encoder, store_encoder
from vlssl.models.encoders.plain import PlainEncoder, open_plain, plain_form, vit_of
from vlssl.models.encoders.vit_weights import DEFAULTS
from vlssl.models.fast import Approximated, fast_arithmetic
from vlssl.models.int8 import Int8Linear, quantised

x86 = pytest.mark.skipif(
    torch.backends.cpu.get_cpu_capability() not in ("AVX2", "AVX512"), reason="int8 needs an x86 processor"
)
KINDS = ["ViTModel", "ViTForImageClassification", "Dinov2Model", "Dinov2WithRegistersModel", "SiglipModel"]


def pretrained(folder, kind, **changes):
    """A tiny model whose biases, norms and layer scales are random too, so that none can be mixed up."""
    model_class = getattr(transformers, kind)
    values = VISION | {"num_hidden_layers": 3} | changes
    values = {"text_config": TEXT, "vision_config": values} if kind == "SiglipModel" else values
    save_model(folder, model_class, model_class.config_class(**values))
    weights = load_file(folder / "model.safetensors")
    shaken = {name: weight + 0.1 * torch.randn_like(weight) for name, weight in weights.items()}
    save_file(shaken, folder / "model.safetensors", {"format": "pt"})
    return str(folder)


def noise(encoder, images=3):
    return torch.randint(256, (images, *encoder.blank().shape[1:]), generator=torch.manual_seed(0)).byte()


def assert_rounding_apart(ours, theirs):
    torch.testing.assert_close(ours, theirs, atol=2e-5, rtol=1e-5)


@pytest.mark.parametrize(
    ("kind", "prefix", "size"),
    [(kind, "", size) for kind in KINDS for size in (None, 24)]
    + [("ViTModel", "details:", None), ("Dinov2WithRegistersModel", "details:", None)],
)
@torch.no_grad()
def test_features_and_key_are_the_librarys(tmp_path, kind, prefix, size):
    folder = pretrained(tmp_path / "source", kind)
    library = load_encoder(prefix + folder, image_size=size)
    store_encoder(library, tmp_path / "stored")
    source, stored = (
        open_plain(library.name, library.library, tmp_path / name, library.preprocess)
        for name in ("source", "stored")
    )
    for plain in (plain_form(library), source.encoder, stored.encoder):
        assert isinstance(plain, PlainEncoder) and plain.width == library.width
        assert_rounding_apart(plain(noise(library)), library(noise(library)))
    assert stored.find_key() == library.feature_key()


@pytest.mark.parametrize("kind", ["ViTModel", "Dinov2WithRegistersModel", "SiglipModel"])
@torch.no_grad()
def test_the_tokens_after_each_block_of_an_oblong_image(tmp_path, kind):
    library = load_encoder(pretrained(tmp_path, kind))
    vit, pixels = vit_of(library), torch.randn(2, 3, 16, 56)
    output = library.net(pixel_values=pixels, output_hidden_states=True, interpolate_pos_encoding=True)
    states = vit.states(pixels)
    assert_rounding_apart(states[:-1], list(output.hidden_states[:-1]))
    assert_rounding_apart(vit.norm(states[-1]), output.last_hidden_state)
    assert_rounding_apart(vit.pool(states[-1]), vit(pixels))
    assert len(vit.states(pixels, 1)) == 2 and states[0].shape[1] == vit.leading + 2 * 7


@pytest.mark.parametrize("model_type", DEFAULTS)
def test_the_defaults_are_the_librarys(model_type):
    assert DEFAULTS[model_type].items() <= transformers.CONFIG_MAPPING[model_type]().to_dict().items()


@pytest.mark.parametrize(
    ("kind", "changes"),
    [
        ("ViTModel", {"hidden_act": "relu"}),
        ("ViTModel", {"qkv_bias": False}),
        ("Dinov2Model", {"use_swiglu_ffn": True}),
        ("SiglipModel", {"vision_use_head": False}),
        ("CLIP", {}),
    ],
)
@torch.no_grad()
def test_other_architectures_are_left_to_the_library(tmp_path, kind, changes):
    folder = tiny_clip(tmp_path / "m") if kind == "CLIP" else pretrained(tmp_path / "m", kind, **changes)
    library = load_encoder(folder)
    assert open_plain(folder, "transformers", Path(folder), library.preprocess) is None
    frozen = load_frozen(folder, "cpu")
    assert frozen.runner() is frozen.load()
    assert torch.equal(frozen.runner()(noise(library)), library(noise(library)))


@pytest.mark.parametrize("change", [{"num_hidden_layers": 2}, {"patch_size": 4}, {"hidden_size": "x"}])
def test_a_configuration_that_does_not_fit_its_weights_is_left_to_the_library(tmp_path, change):
    library = load_encoder(pretrained(tmp_path, "ViTModel"))
    file = tmp_path / "config.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | change))
    assert open_plain("m", "transformers", tmp_path, library.preprocess) is None


@pytest.mark.parametrize("folder", ["format_1/probe", "format_1/fit/model"])
@torch.no_grad()
def test_a_released_model(folder):
    folder = Path(__file__).parents[1] / "fixtures" / folder
    entry = json.loads((folder / "model.json").read_text())["encoders"][0]
    library = restore_encoder(entry, folder / "encoder_0")
    plain = open_plain(entry["name"], entry["library"], folder / "encoder_0", library.preprocess)
    assert_rounding_apart(plain.encoder(noise(library)), library(noise(library)))
    assert plain.find_key() == library.feature_key()


@x86
@pytest.mark.parametrize("kind", ["Dinov2Model", "SiglipModel"])
@torch.no_grad()
def test_the_quantised_vit_has_the_scheme_of_any_librarys_blocks(tmp_path, kind, monkeypatch):
    monkeypatch.setattr("vlssl.models.int8.has_bfloat16", lambda: False)  # the two round to it at other steps
    library = load_encoder(pretrained(tmp_path, kind, num_hidden_layers=1))
    pixels = torch.randn(3, 3, 32, 32)
    exact, vit = library.pool(pixels), vit_of(library)
    with Int8Linear(library.blocks()):
        general = library.pool(pixels)
    ours = quantised(vit)(pixels)
    assert (ours - general).norm() < 0.3 * (general - exact).norm() < 0.02 * exact.norm()
    assert_rounding_apart(vit(pixels), exact)  # the original is as it was


@x86
@torch.no_grad()
def test_int8_at_a_width_that_is_no_multiple_of_the_rotation(tmp_path):
    library = load_encoder(pretrained(tmp_path, "ViTModel", hidden_size=40, intermediate_size=50))
    ours, exact = Approximated(library, "int8")(noise(library)), library(noise(library))
    assert F.cosine_similarity(ours, exact).min() > 0.999 and not torch.allclose(ours, exact, atol=1e-4)


@x86
@torch.no_grad()
def test_a_processor_with_bfloat16_uses_it_for_attention_and_for_other_networks(vit, monkeypatch):
    transformer, convolutional = load_encoder(vit), load_encoder("wrn-10-1", weights="random")
    types = []
    monkeypatch.setattr(
        "vlssl.models.int8.inference_attention",
        lambda *x: types.append(x[0].dtype) or inference_attention(*x),
    )
    monkeypatch.setattr("torch.backends.cpu.get_cpu_capability", lambda: "AVX512")
    for has_it in (False, True):
        monkeypatch.setattr("vlssl.models.cpu_kernels.cpu_capabilities", lambda x=has_it: {"avx512_bf16": x})
        assert fast_arithmetic(transformer) == "int8"
        assert fast_arithmetic(convolutional) == ("bfloat16" if has_it else None)
        types.clear()
        features = Approximated(transformer, "int8")(noise(transformer))
        assert set(types) == {torch.bfloat16 if has_it else torch.float32}
        assert F.cosine_similarity(features, plain_form(transformer)(noise(transformer))).min() > 0.999
    ours, exact = (
        Approximated(convolutional, "bfloat16")(noise(convolutional)),
        convolutional(noise(convolutional)),
    )
    assert ours.dtype == torch.float32 and 0 < (ours - exact).norm() < 0.02 * exact.norm()
