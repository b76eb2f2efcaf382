import pytest
import torch
from tiny import TIMM_VIT

from vlssl.data.batches import Batch
from vlssl.models.encoders import load_encoder
from vlssl.models.heads import LinearHead
from vlssl.models.network import Network


@pytest.fixture
def model(request):
    """A tiny ViT, or the encoder that an indirect parameter describes."""
    torch.manual_seed(0)
    encoder = load_encoder(**getattr(request, "param", TIMM_VIT))
    return Network([encoder], LinearHead(encoder.width, 3), "abc").train()


@pytest.fixture
def batch():
    torch.manual_seed(1)
    names = ("labelled", "labelled_strong", "weak", "second_weak", "strong", "second_strong")
    views = {name: torch.rand(6, 3, 16, 16) * 255 for name in names}
    return Batch(0, 0, torch.arange(6) % 3, torch.arange(6), views, labelled_index=torch.arange(6))
