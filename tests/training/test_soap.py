"""SOAP against AdamW, which it equals in the right basis."""

import pytest
import torch
from torch import nn

from vlssl.training.soap import BETAS, EPSILON, STEPS_PER_BASIS, Soap

GROUP = {"lr": 0.1, "weight_decay": 0.05}
STEPS = 2 * STEPS_PER_BASIS + 3


def after_steps(make_optimiser, start, gradients):
    parameter = nn.Parameter(start.clone())
    optimiser = make_optimiser([{"params": [parameter], **GROUP}])
    for gradient in gradients:
        parameter.grad = gradient.clone()
        optimiser.step()
    return parameter.detach()


def adamw(groups):
    return torch.optim.AdamW(groups, betas=BETAS, eps=EPSILON)


def random(*shape):
    return torch.randn(shape, dtype=torch.float64, generator=torch.Generator().manual_seed(sum(shape)))


@pytest.mark.parametrize("shape", [(), (5,), (1, 4, 3)], ids=str)
def test_a_vector_gets_adamw(shape):
    start, gradients = random(*shape), random(STEPS, *shape)
    torch.testing.assert_close(after_steps(Soap, start, gradients), after_steps(adamw, start, gradients))


@pytest.mark.parametrize("is_tall", [False, True])
def test_a_matrix_gets_adamw_in_the_eigenbasis_even_as_its_order_changes(is_tall):
    basis = torch.linalg.qr(random(3, 3)).Q
    orthonormal_rows = torch.linalg.qr(random(STEPS, 7, 3)).Q.mT
    lengths = torch.tensor([1.0, 2, 3]).repeat(STEPS, 1)
    lengths[STEPS_PER_BASIS // 2 :, 0] = 9  # the smallest eigenvalue becomes the largest
    rotated = lengths[:, :, None] * orthonormal_rows
    start = random(3, 7)
    expected = basis @ after_steps(adamw, basis.T @ start, rotated)

    gradients = basis @ rotated
    if is_tall:
        start, gradients, expected = start.T, gradients.mT, expected.T
    torch.testing.assert_close(after_steps(Soap, start, gradients), expected)
    assert not torch.allclose(after_steps(adamw, start, gradients), expected, atol=0.01)


def test_the_basis_follows_the_gradients():
    parameter = nn.Parameter(torch.zeros(2, 3))
    optimiser = Soap([{"params": [parameter], **GROUP}])
    for column in [[0.001, 0]] + [[3.0, 4]] * STEPS_PER_BASIS:
        parameter.grad = torch.tensor(column)[:, None].repeat(1, 3)
        optimiser.step()
    torch.testing.assert_close(optimiser.state[parameter]["basis"][:, -1].abs(), torch.tensor([0.6, 0.8]))


def test_a_kernel_is_a_matrix_in_either_memory_layout():
    start, gradients = random(4, 3, 2, 2), random(STEPS, 4, 3, 2, 2)
    expected = after_steps(Soap, start.flatten(1), gradients.flatten(2))
    channels_last = [tensor.to(memory_format=torch.channels_last) for tensor in (start, *gradients)]
    torch.testing.assert_close(after_steps(Soap, channels_last[0], channels_last[1:]).flatten(1), expected)
