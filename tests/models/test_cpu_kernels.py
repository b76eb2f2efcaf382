import pytest
import torch
import torch.nn.functional as F
from tiny import TIMM_VIT

from vlssl.models import cpu_kernels
from vlssl.models.encoders import load_encoder


@pytest.mark.parametrize(
    "options", [{}, {"scale": 0.1}, {"is_causal": True}, {"attn_mask": torch.eye(5) > 0}]
)
def test_plain_attention_has_the_fused_ones_values_and_gradients(options):
    inputs = torch.randn(3, 2, 3, 5, 8, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    inputs.requires_grad_()
    fused = F.scaled_dot_product_attention(*inputs, **options)
    with cpu_kernels._PlainAttention():
        plain = F.scaled_dot_product_attention(*inputs, **options)
    assert ("Flash" in plain.grad_fn.name()) == ("scale" not in options and bool(options))
    torch.testing.assert_close(plain, fused)
    torch.testing.assert_close(
        *(torch.autograd.grad(output.square().sum(), inputs) for output in (plain, fused))
    )


def test_an_encoder_takes_it_only_in_mixed_precision(monkeypatch):
    calls, attention = [], cpu_kernels._attention
    monkeypatch.setattr(cpu_kernels, "prefers_onednn", lambda: True)
    monkeypatch.setattr(cpu_kernels, "_attention", lambda *a, **k: calls.append(1) or attention(*a, **k))
    encoder = load_encoder(**TIMM_VIT).train()
    encoder.plain_attention = True
    exact = encoder(encoder.blank())
    assert not calls
    encoder.autocast = torch.bfloat16
    torch.testing.assert_close(encoder(encoder.blank()), exact, atol=0.1, rtol=0)
    assert len(calls) == 2
