import numpy as np
import pytest
import torch
import torch.nn.functional as F

import vlssl
from vlssl.data.collection import ImageSet
from vlssl.data.stores import Files
from vlssl.features.encoder_choice import EncoderChoice
from vlssl.models.cpu_kernels import onednn_linear, onednn_linear_layers
from vlssl.models.encoders import load_encoder
from vlssl.models.int8 import Int8Linear
from vlssl.runtime.defaults import PROBE_ENCODERS

x86 = pytest.mark.skipif(
    torch.backends.cpu.get_cpu_capability() not in ("AVX2", "AVX512"), reason="int8 needs an x86 processor"
)


def error(ours, exact):
    return float((ours - exact).norm() / exact.norm())


@x86
@torch.no_grad()
def test_int8_keeps_small_channels_beside_a_huge_one(vit):
    encoder = load_encoder(vit)
    layer = next(module for module in encoder.blocks()[0].modules() if isinstance(module, torch.nn.Linear))
    tokens = torch.randn(3, 50, 32, generator=torch.Generator().manual_seed(0))
    tokens[..., 7], layer.weight[:, 7] = 30, 0
    tokens[0] *= 1000
    tokens[1, 0] = 0
    with Int8Linear(encoder.blocks()):
        ours, alone = layer(tokens), layer(tokens[2])
    assert all(0 < error(ours[i], layer(tokens[i])) < 0.1 for i in range(3))
    assert torch.equal(alone, ours[2])
    assert torch.equal(ours[1, 0], layer.bias)


@x86
def test_fast_features_have_their_own_cache_and_the_saved_model_is_float32(
    photos, siglip, embedded, tmp_path
):
    exact = vlssl.fit(photos, encoders=[siglip], device="cpu")
    quick = vlssl.fit(photos, encoders=[siglip], device="cpu", fast=True, output=tmp_path / "out")
    vlssl.fit(photos, encoders=[siglip], device="cpu", fast=True)
    assert len(embedded) == 2 * 27
    loaded = vlssl.load(tmp_path / "out", "cpu")
    assert loaded.encoders[0].feature_key() == exact.encoders[0].feature_key()
    before, after = ([p.probabilities for p in model.predict(photos / "test")] for model in (quick, loaded))
    np.testing.assert_array_equal(before, after)
    assert quick.info["test"]["accuracy"] == 1


@x86
def test_real_encoders_in_int8_stay_close_to_the_reference(shared):
    stored = np.load(shared / "features" / "birds.npz")
    images = ImageSet.of(Files(shared / "data" / "birds" / path for path in stored["paths"][[0, 500]]))
    extractor = EncoderChoice(PROBE_ENCODERS, fast=True, device="cpu").extractor()
    assert [encoder.preprocess.size for encoder in extractor.encoders] == [224, 140]
    for key, ours, least in zip(
        ("siglip2", "dinov2"), extractor.extract(images).complete().arrays, (0.995, 0.85), strict=True
    ):
        cosines = F.cosine_similarity(torch.from_numpy(ours), torch.from_numpy(stored[key][[0, 500]]).float())
        assert cosines.min() > least


@pytest.mark.skipif(
    not (torch.backends.mkl.is_available() and torch.backends.mkldnn.is_available()),
    reason="needs MKL and oneDNN",
)
def test_onednn_products_are_float32s_and_leave_training_alone(monkeypatch):
    layer, tokens = torch.nn.Linear(256, 256), torch.randn(2, 64, 256).transpose(0, 1)
    exact, results = layer(tokens).detach(), []
    monkeypatch.setattr(
        "vlssl.models.cpu_kernels.onednn_linear", lambda *x: results.append(True) or onednn_linear(*x)
    )
    for intel in (True, False):
        name = "Intel Xeon" if intel else "AMD EPYC"
        monkeypatch.setattr("vlssl.models.cpu_kernels.cpu_capabilities", lambda name=name: {"cpu_name": name})
        with torch.no_grad(), onednn_linear_layers(tokens, training=False):
            ours = layer(tokens)
        assert results == ([] if intel else [True])
    assert ours.dtype == torch.float32 and error(ours, exact) < 1e-6

    for gradient, training in ((True, False), (False, True), (True, True)):
        with torch.set_grad_enabled(gradient), onednn_linear_layers(tokens, training=training):
            ours = layer(tokens)
        assert results == [True]
        assert ours.requires_grad == gradient and error(ours.detach(), exact) < 1e-6


@torch.no_grad()
def test_the_quicker_tanh_gelu_is_pytorchs_within_rounding(monkeypatch):
    monkeypatch.setattr("vlssl.models.cpu_kernels.prefers_onednn", lambda: True)
    values = torch.cat([torch.linspace(-12, 12, 1001), torch.tensor([-1e30, -1e4, 1e4, 1e30])])
    with onednn_linear_layers(values, training=False):
        ours = torch.nn.GELU("tanh")(values)
    torch.testing.assert_close(
        ours, F.gelu(values.double(), approximate="tanh").float(), rtol=1e-6, atol=1e-7
    )
    assert not torch.equal(ours, F.gelu(values, approximate="tanh"))
