"""One-sided SOAP (Vyas et al., 2024): AdamW in the eigenbasis of the gradient's covariance."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

BETAS = (0.9, 0.99)  # the second also averages the covariance
EPSILON = 1e-8
STEPS_PER_BASIS = 10


class Soap(torch.optim.Optimizer):
    """Adam scales each entry of a gradient G. This scales each entry of Qᵀ G, and rotates the result back.

    G is taken as a matrix (shorter side, longer side), and Q holds the eigenvectors of the moving average of
    G Gᵀ. So a few dominant directions no longer set the size of the step in all the others. A vector, such as
    a bias, gets plain AdamW.

    Args:
        groups: The parameters, each group with its `lr` and `weight_decay`.
    """

    def __init__(self, groups: Iterable[dict[str, Any]]) -> None:
        super().__init__(groups, {})

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for parameter in group["params"]:
                if parameter.grad is None:
                    continue
                direction = _direction(parameter.grad, self.state[parameter])
                parameter.mul_(1 - group["lr"] * group["weight_decay"])
                parameter.sub_(direction, alpha=group["lr"])


def _direction(gradient: Tensor, state: dict[str, Tensor]) -> Tensor:
    """The update at a learning rate of 1, in the shape of `gradient`. It advances `state`."""
    if gradient.ndim < 2:
        return _adam_direction(gradient, state)
    matrix = gradient.flatten(1)
    is_tall = matrix.shape[0] >= matrix.shape[1]
    matrix = matrix.T if is_tall else matrix

    if not state:
        state["covariance"] = matrix @ matrix.T
        state["basis"] = _eigenvectors(state["covariance"])
    else:
        state["covariance"].addmm_(matrix, matrix.T, beta=BETAS[1])
        if int(state["step"]) % STEPS_PER_BASIS == 0:
            _change_basis(state)
    basis = state["basis"]
    rotated = _adam_direction(basis.T @ matrix, state)
    direction = rotated.T @ basis.T if is_tall else basis @ rotated
    return direction.view(gradient.shape)


def _adam_direction(gradient: Tensor, state: dict[str, Tensor]) -> Tensor:
    """Adam's first moment over the root of its second, both corrected for their start at zero."""
    if "step" not in state:
        state["step"] = torch.zeros(())
        state["exp_avg"] = torch.zeros_like(gradient)
        state["exp_avg_sq"] = torch.zeros_like(gradient)
    step = int(state["step"].add_(1))
    first = state["exp_avg"].lerp_(gradient, 1 - BETAS[0])
    second = state["exp_avg_sq"].lerp_(gradient.square(), 1 - BETAS[1])
    root = (second / (1 - BETAS[1] ** step)).sqrt_().add_(EPSILON)
    return (first / (1 - BETAS[0] ** step)).div_(root)


def _change_basis(state: dict[str, Tensor]) -> None:
    """Move to the present covariance's eigenvectors, and carry both moments over.

    The second is carried as the variances of uncorrelated entries would be. The paper does not rotate it.
    """
    basis = _eigenvectors(state["covariance"])
    rotation = basis.T @ state["basis"]
    state["basis"] = basis
    state["exp_avg"] = rotation @ state["exp_avg"]
    state["exp_avg_sq"] = rotation.square() @ state["exp_avg_sq"]


def _eigenvectors(covariance: Tensor) -> Tensor:
    """As columns. They are found in float64, because float32 may not converge for a matrix of low rank."""
    finite = covariance.nan_to_num()  # a run that diverges is reported from its loss
    if not finite.is_cuda:  # MPS has no float64
        finite = finite.cpu()
    return torch.linalg.eigh(finite.double()).eigenvectors.to(covariance).contiguous()
