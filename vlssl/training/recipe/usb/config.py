"""The values of one of USB's configs, with a record of what became of each key."""

import reprlib
from collections.abc import Collection
from typing import Annotated, Any

from pydantic import Field, TypeAdapter, ValidationError

from vlssl.runtime.errors import VlsslError
from vlssl.training.recipe.layers import Setting

Count = Annotated[int, Field(ge=1)]
NonNegative = Annotated[int, Field(ge=0)]
Number = Annotated[float, Field(allow_inf_nan=False)]

# The keys that USB's train.py reads for every algorithm, each with its type and its default there.
COMMON_KEYS: dict[str, tuple[Any, Any]] = {
    "algorithm": (str, "fixmatch"),
    "imb_algorithm": (str | None, None),
    "epoch": (Count, 1),
    "num_train_iter": (Count, 20),
    "num_warmup_iter": (NonNegative, 0),
    "num_eval_iter": (Count, 10),
    "batch_size": (Count, 8),
    "uratio": (Count, 1),
    "ema_m": (Number, 0.999),
    "ulb_loss_ratio": (Number, 1.0),
    "optim": (str, "SGD"),
    "lr": (Number, 0.03),
    "momentum": (Number, 0.9),
    "weight_decay": (Number, 5e-4),
    "layer_decay": (Number, 1.0),
    "clip_grad": (Number, 0.0),
    "amp": (bool, False),
    "use_cat": (bool, True),
    "net": (str, "wrn_28_2"),
    "net_from_name": (bool, False),
    "use_pretrain": (bool, False),
    "pretrain_path": (str | None, None),
    "data_dir": (str, "./data"),
    "dataset": (str, "cifar10"),
    "num_classes": (Count, 10),
    "num_labels": (Count, 400),
    "include_lb_to_ulb": (bool, True),
    "lb_imb_ratio": (Number, 1.0),
    "ulb_imb_ratio": (Number, 1.0),
    "ulb_num_labels": (Count | None, None),
    "train_sampler": (str, "RandomSampler"),
    "img_size": (Count, 32),
    "crop_ratio": (Number, 0.875),
    "world_size": (int, 1),
    "seed": (NonNegative, 1),
}


class Config:
    """`config[key]` gives the value of one of `COMMON_KEYS`, or USB's default, and marks the key as read.

    Args:
        given: USB's keys, from its file and any overrides.
        overridden: The recipe's keys that the user sets on top of the config.
    """

    def __init__(self, given: dict[str, Setting], overridden: Collection[str]) -> None:
        self.given = given
        self.overridden = overridden
        self.read: set[str] = set()
        self.unhonoured: dict[str, str] = {}  # by key, how the run will differ from USB's

    def __getitem__(self, key: str) -> Any:
        return self._value(key, *COMMON_KEYS[key])

    def option(self, key: str, default: bool | int | float | str) -> Any:
        """One of an algorithm's own keys, which has the type of its default."""
        kind = Number if isinstance(default, float) else type(default)
        return self._value(key, kind, default)

    def _value(self, key: str, kind: Any, default: Any) -> Any:
        self.read.add(key)
        if key not in self.given:
            return default
        value = self.given[key].value
        try:
            return TypeAdapter(kind).validate_python(None if value == "None" else value)  # as USB writes null
        except ValidationError as error:
            wanted = error.errors()[0]["msg"]
            raise self.error(key, f"cannot be {reprlib.repr(value)}: {wanted.lower()}.") from None

    def error(self, key: str, problem: str) -> VlsslError:
        """An error that names the place of `key`, then the key, then `problem`."""
        place = f"In {self.given[key].origin}" if key in self.given else "By USB's default"
        return VlsslError(f"{place}, {key} {problem}")

    def cannot_honour(self, key: str, difference: str) -> None:
        """Note how the run will differ from USB's in `key`. The user gets it as a warning."""
        self.unhonoured[key] = f"{self.unhonoured.get(key, '')} {difference}".strip()
