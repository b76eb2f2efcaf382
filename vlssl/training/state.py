"""Everything that changes during a run. What is frozen is rebuilt from its source instead of saved."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.swa_utils import get_ema_multi_avg_fn

from vlssl.models.network import Network
from vlssl.objective.loss import Objective
from vlssl.runtime.errors import VlsslError
from vlssl.storage.migrations.runs import migrate_checkpoint

EMA_WARMUP_STEPS = 10  # the average then remembers about the last tenth of the steps so far


_OBJECTIVE = "learner/"  # the prefix of the objective's keys in a checkpoint


def shapes_of(tensors: dict[str, Tensor]) -> dict[str, torch.Size]:
    return {name: tensor.shape for name, tensor in tensors.items()}


def changing(module: nn.Module) -> dict[str, Tensor]:
    """The trainable parameters and the buffers, sharing memory with the module's."""
    return {
        name: tensor.detach()
        for name, tensor in module.state_dict(keep_vars=True).items()
        if tensor.requires_grad or not isinstance(tensor, nn.Parameter)
    }


def _checkpointed(objective: Objective) -> dict[str, Tensor]:
    """All but the teacher and the encoder's frozen weights. A method may move frozen parameters itself."""
    tensors = objective.state_dict()
    outside_model = {name: tensors[name] for name in tensors if not name.startswith(("model.", "teacher."))}
    return outside_model | _with_prefix("model.", changing(objective.model))


def _with_prefix(prefix: str, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    return {prefix + name: tensor for name, tensor in tensors.items()}


def _under_prefix(prefix: str, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    return {name.removeprefix(prefix): tensor for name, tensor in tensors.items() if name.startswith(prefix)}


def _copies(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    return {name: tensor.detach().clone() for name, tensor in tensors.items()}


def _assign(live: dict[str, Tensor], values: dict[str, Tensor]) -> None:
    for name, value in values.items():
        live[name].copy_(value)


@dataclass
class TrainState:
    """What a checkpoint holds. `tensors` and `values` give it, and `restore` takes it back."""

    objective: Objective
    predictor: Network  # what is scored: the objective's model, unless the method has a head for that
    optimiser: torch.optim.Optimizer
    scaler: torch.amp.GradScaler
    origin: str  # a hash of the weights that the encoder started from
    ema_decay: float = 0.0
    ema_warmup: bool = True
    step: int = 0
    seconds: float = 0.0  # wall time, evaluations included
    # The time in steps alone, by `cost_clock`, and what it was at each evaluation, by step.
    cost: float = 0.0
    cost_at: list[tuple[int, float]] = field(default_factory=list)
    best: dict[str, Tensor] = field(default_factory=dict)  # the weights of `best_step`, for train.select=best
    best_step: int = 0
    best_accuracy: float = -1.0

    def __post_init__(self) -> None:
        trainable: dict[str, Any] = {
            name: p for name, p in self.predictor.named_parameters() if p.requires_grad
        }
        self._averaged_parameters = list(trainable.values())
        self.ema = _copies(trainable) if self.ema_decay else {}

    @cached_property
    def parameters(self) -> list[nn.Parameter]:
        """The trainable parameters, in the optimiser's order."""
        return [parameter for group in self.optimiser.param_groups for parameter in group["params"]]

    @torch.no_grad()
    def after_update(self) -> None:
        self.objective.after_update()
        if self.ema:
            decay = self.ema_decay
            if self.ema_warmup:  # or a short run's average would still be mostly its first weights
                decay = min(decay, (1 + self.step) / (EMA_WARMUP_STEPS + self.step))
            get_ema_multi_avg_fn(decay)(list(self.ema.values()), self._averaged_parameters, None)

    @contextmanager
    def averaged(self) -> Iterator[None]:
        """The model in evaluation mode, with the averaged weights if there are any.

        Its buffers are put back afterwards too, so BatchNorm's statistics may be recomputed meanwhile.
        """
        live = changing(self.predictor)
        buffers = dict(self.predictor.named_buffers())
        backup = _copies({name: live[name] for name in live if name in self.ema or name in buffers})
        _assign(live, self.ema)
        self.objective.eval()
        try:
            yield
        finally:
            _assign(live, backup)
            self.objective.train()

    def keep_if_best(self, accuracy: float) -> None:
        """Keep a copy of the present weights, if their validation `accuracy` is the best so far."""
        if accuracy >= self.best_accuracy:
            self.best = _copies(changing(self.predictor))
            self.best_step = self.step
            self.best_accuracy = accuracy

    def adopt_result(self) -> None:
        """Leave the model with the weights that the run ends on."""
        _assign(changing(self.predictor), self.best or self.ema)
        self.objective.eval()

    def tensors(self) -> dict[str, Tensor]:
        tensors = _with_prefix(_OBJECTIVE, _checkpointed(self.objective))
        tensors |= _with_prefix("ema/", self.ema)
        tensors |= _with_prefix("best/", self.best)
        for name, parameter in self.objective.named_parameters():
            for key, moment in self.optimiser.state.get(parameter, {}).items():
                if moment is not None:
                    tensors[f"optimiser/{name}/{key}"] = moment
        return tensors

    def values(self) -> dict[str, Any]:
        names = ("origin", "step", "seconds", "cost", "cost_at", "best_step", "best_accuracy")
        return {name: getattr(self, name) for name in names} | {"scaler": self.scaler.state_dict()}

    def restore(self, tensors: dict[str, Tensor], values: dict[str, Any]) -> None:
        method_parameters = self.objective.method.named_parameters("method")
        frozen = {_OBJECTIVE + name: p.detach() for name, p in method_parameters if not p.requires_grad}
        tensors, values = migrate_checkpoint(tensors, values, frozen)

        live = _checkpointed(self.objective)
        saved = _under_prefix(_OBJECTIVE, tensors)
        if shapes_of(live) != shapes_of(saved) or values["origin"] != self.origin:
            raise VlsslError(
                "The encoder's weights or layout are not those that this run began with. Restore them and "
                "the library versions in run.json, or start a new run with output=ANOTHER_FOLDER."
            )
        _assign(live, saved)
        _assign(self.ema, _under_prefix("ema/", tensors))
        self.best = _copies(_under_prefix("best/", tensors))
        self._restore_optimiser(tensors)
        if values["scaler"]:
            self.scaler.load_state_dict(values["scaler"])
        self.step = values["step"]
        self.seconds = values["seconds"]
        self.cost = values["cost"]
        self.cost_at = values["cost_at"]
        self.best_step = values["best_step"]
        self.best_accuracy = values["best_accuracy"]

    def _restore_optimiser(self, tensors: dict[str, Tensor]) -> None:
        """A checkpoint keys the moments by parameter name, and the optimiser by position."""
        names = {parameter: name for name, parameter in self.objective.named_parameters()}
        moments_by_position = {}
        for position, parameter in enumerate(self.parameters):
            moments = _under_prefix(f"optimiser/{names[parameter]}/", tensors)
            if moments:
                moments_by_position[position] = _copies(moments)
        self.optimiser.load_state_dict(self.optimiser.state_dict() | {"state": moments_by_position})
