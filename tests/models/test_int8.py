"""Integer layers against float32's, with the steps between them in float32 and in bfloat16."""

import os
import subprocess
import sys

import pytest
import torch
from torch import nn

from vlssl.models.int8 import Int8Linear, quantised
from vlssl.models.vit import Vit

pytestmark = pytest.mark.skipif(
    torch.backends.cpu.get_cpu_capability() not in ("AVX2", "AVX512"), reason="int8 needs an x86 processor"
)

# After the rotation, every input and every weight has the largest magnitude, and each product is positive.
WORST_CASE = """
import torch
from vlssl.models.int8 import Int8Linear
layer = torch.nn.Linear(32, 32, bias=False).requires_grad_(False)
layer.weight[:] = torch.eye(32)[0]
with Int8Linear([layer]):
    print(layer(torch.eye(32)[[0] * 8]).mean().item())
"""


@pytest.fixture(params=[False, True], ids=["float32", "bfloat16"])
def between_layers(request, monkeypatch):
    monkeypatch.setattr("vlssl.models.int8.has_bfloat16", lambda: request.param)
    torch.manual_seed(0)


def error(ours, exact):
    return float((ours - exact).norm() / exact.norm())


@torch.no_grad()
def test_the_largest_value_never_wraps_around_whichever_way_its_scale_is_rounded(between_layers):
    layer = nn.Linear(32, 32, bias=False)
    layer.weight[:] = torch.eye(32)
    tokens = torch.zeros(1024, 32)
    tokens[:, 0] = torch.linspace(-2, 2, 1024)
    with Int8Linear([layer]):
        ours = layer(tokens)
    torch.testing.assert_close(ours[:, 0], tokens[:, 0], rtol=0.01, atol=0)


@torch.no_grad()
def test_an_offset_that_all_channels_share_is_spread_out(between_layers):
    """Piled up in one channel it would be 32 times 10, and rounding alone would give an error of 0.13."""
    layer = nn.Linear(32, 64, bias=False)
    layer.weight -= layer.weight.mean(1, keepdim=True)
    tokens = torch.randn(256, 32)
    with Int8Linear([layer]):
        ours = layer(tokens + 10) - layer(torch.full((1, 32), 10.0))
    assert error(ours, layer(tokens)) < 0.07


@torch.no_grad()
def test_a_quantised_vit_is_close_and_no_image_depends_on_its_batch(between_layers):
    vit = Vit(width=64, depth=3, heads=2, hidden=128, patch=8, tokens=17, eps=1e-6).eval()
    pixels = torch.randn(3, 3, 32, 32) * torch.tensor([1.0, 100.0, 0.01])[:, None, None, None]
    fast = quantised(vit)
    ours = fast(pixels)
    assert ours.dtype == torch.float32
    assert all(0 < error(one, exact) < 0.02 for one, exact in zip(ours, vit(pixels), strict=True))
    assert error(fast(pixels[:1]), ours[:1]) < 0.005


def test_no_sum_saturates_on_a_processor_without_vnni():
    variables = os.environ | {"ONEDNN_MAX_CPU_ISA": "AVX2", "ATEN_CPU_CAPABILITY": "avx2"}
    printed = subprocess.check_output([sys.executable, "-c", WORST_CASE], env=variables)
    assert float(printed) == pytest.approx(1, abs=1e-4)
