"""The defaults of a method's keys that depend on whether the encoder starts from pretrained weights."""

from typing import Any

from vlssl.methods import OnTop
from vlssl.training.recipe.settings import MethodSettings, Recipe

# USB's classic configs, which train from scratch. The classes hold the values of its pretrained ones.
_FROM_SCRATCH: dict[str, dict[str, Any]] = {
    "mixmatch": {"weight": 100.0},
    "comatch": {"queue_batches": 5},
}

# These methods train on mixed, attacked or strong views from the first step, whatever the model's confidence.
# A pretrained encoder has a high loss on such views, and lowers it fastest by collapsing its features.
# USB's pretrained configs warm the learning rate up over 5,120 steps, which a short run cannot.
EASE_IN_STEPS = 500
_PRETRAINED: dict[str, dict[str, Any]] = {
    name: {"ease_in": EASE_IN_STEPS} for name in ("adamatch", "defixmatch", "mixmatch", "remixmatch", "vat")
}


def base_method(method: MethodSettings) -> str:
    """The name of the method below one that sits on top of another, and otherwise its own."""
    kind = method.kind
    return method.options.get("base", kind.default_base) if issubclass(kind, OnTop) else method.name


def method_defaults(recipe: Recipe) -> dict[str, Any]:
    """Keys under `method`, with the values that stand in for the class's own defaults in this recipe."""
    if recipe.encoder.tune == "frozen":
        return {}
    table = _FROM_SCRATCH if recipe.encoder.weights == "random" else _PRETRAINED
    return table.get(base_method(recipe.method), {})
