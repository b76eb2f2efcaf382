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
from vlssl.objective.learner import Learner
from vlssl.runtime.errors import VlsslError

EMA_WARMUP_STEPS = 10  # the average then remembers about the last tenth of the steps so far


def changing(module: nn.Module) -> dict[str, Tensor]:
    """The parameters that learn and the buffers, as the live tensors."""
    return {
        name: tensor.detach()
        for name, tensor in module.state_dict(keep_vars=True).items()
        if tensor.requires_grad or not isinstance(tensor, nn.Parameter)
    }


def _saved(learner: Learner) -> dict[str, Tensor]:
    """All but the teacher and the encoder's frozen weights. A method may move frozen parameters itself."""
    own = {name: t for name, t in learner.state_dict().items() if not name.startswith(("model.", "teacher."))}
    return own | {f"model.{name}": tensor for name, tensor in changing(learner.model).items()}


def _copies(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    return {name: tensor.detach().clone() for name, tensor in tensors.items()}


def _assign(live: dict[str, Tensor], values: dict[str, Tensor]) -> None:
    for name, value in values.items():
        live[name].copy_(value)


@dataclass
class State:
    learner: Learner
    predictor: Network  # what is scored: the learner's model, unless the method has a head for that
    optimiser: torch.optim.Optimizer
    scaler: torch.amp.GradScaler
    origin: str  # a hash of the weights that the encoder started from
    ema_decay: float = 0.0
    ema_warmup: bool = True
    step: int = 0
    seconds: float = 0.0
    # The time in steps alone, by `cost_clock`, and what it was at each evaluation, by step.
    cost: float = 0.0
    cost_at: list[tuple[int, float]] = field(default_factory=list)
    best: dict[str, Tensor] = field(default_factory=dict)
    best_step: int = 0
    best_accuracy: float = -1.0

    def __post_init__(self) -> None:
        learning = {name: p for name, p in self.predictor.named_parameters() if p.requires_grad}
        self._learning = list(learning.values())
        self.ema = _copies(dict(learning)) if self.ema_decay else {}

    @cached_property
    def parameters(self) -> list[nn.Parameter]:
        """Those that learn, in the optimiser's order."""
        return [parameter for group in self.optimiser.param_groups for parameter in group["params"]]

    @torch.no_grad()
    def after_update(self) -> None:
        self.learner.after_update()
        if self.ema:
            decay = self.ema_decay
            if self.ema_warmup:  # or a short run's average would still be mostly its first weights
                decay = min(decay, (1 + self.step) / (EMA_WARMUP_STEPS + self.step))
            get_ema_multi_avg_fn(decay)(list(self.ema.values()), self._learning, None)

    @contextmanager
    def averaged(self) -> Iterator[None]:
        """The model in evaluation mode, with the averaged weights if there are any.

        Its buffers are put back afterwards too, so BatchNorm's statistics may be recomputed meanwhile.
        """
        live, buffers = changing(self.predictor), dict(self.predictor.named_buffers())
        held = _copies({name: live[name] for name in live if name in self.ema or name in buffers})
        _assign(live, self.ema)
        self.learner.eval()
        try:
            yield
        finally:
            _assign(live, held)
            self.learner.train()

    def offer_best(self, accuracy: float) -> None:
        if accuracy >= self.best_accuracy:
            self.best = _copies(changing(self.predictor))
            self.best_step, self.best_accuracy = self.step, accuracy

    def adopt_result(self) -> None:
        """Leave the model with the weights that the run ends on."""
        _assign(changing(self.predictor), self.best or self.ema)
        self.learner.eval()

    def tensors(self) -> dict[str, Tensor]:
        parts = {"learner": _saved(self.learner), "ema": self.ema, "best": self.best}
        parts["optimiser"] = {
            f"{name}/{key}": value
            for name, parameter in self.learner.named_parameters()
            for key, value in self.optimiser.state.get(parameter, {}).items()
            if value is not None
        }
        return {f"{part}/{name}": value for part, named in parts.items() for name, value in named.items()}

    def values(self) -> dict[str, Any]:
        names = ("origin", "step", "seconds", "cost", "cost_at", "best_step", "best_accuracy")
        return {name: getattr(self, name) for name in names} | {"scaler": self.scaler.state_dict()}

    def restore(self, tensors: dict[str, Tensor], values: dict[str, Any]) -> None:
        def part(prefix: str) -> dict[str, Tensor]:
            return {name.removeprefix(prefix): t for name, t in tensors.items() if name.startswith(prefix)}

        live, saved = _saved(self.learner), part("learner/")
        # The first release left a method's frozen parameters out, so they keep their first values.
        method = self.learner.method.named_parameters("method")
        saved = {
            name: parameter.detach() for name, parameter in method if not parameter.requires_grad
        } | saved
        shapes = [{name: tensor.shape for name, tensor in named.items()} for named in (live, saved)]
        if shapes[0] != shapes[1] or values["origin"] != self.origin:
            raise VlsslError(
                "The encoder's weights or layout are not those that this run began with. Restore them and "
                "the library versions in run.json, or start a new run with output=ANOTHER_FOLDER."
            )
        _assign(live, saved)
        _assign(self.ema, part("ema/"))
        self.best = _copies(part("best/"))
        names = {parameter: name for name, parameter in self.learner.named_parameters()}
        moments = {
            i: _copies(part(f"optimiser/{names[parameter]}/")) for i, parameter in enumerate(self.parameters)
        }
        self.optimiser.load_state_dict(
            self.optimiser.state_dict() | {"state": {i: held for i, held in moments.items() if held}}
        )
        if values["scaler"]:
            self.scaler.load_state_dict(values["scaler"])
        self.step, self.seconds = values["step"], values["seconds"]
        self.cost, self.cost_at = values.get("cost", self.seconds), values.get("cost_at", [])
        self.best_step, self.best_accuracy = values["best_step"], values["best_accuracy"]
