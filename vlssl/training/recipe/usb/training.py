"""USB's optimiser and loop, as the `optimizer` and `train` sections of a recipe."""

from typing import Any

from vlssl.training.recipe.usb.algorithms import uses_pool
from vlssl.training.recipe.usb.config import Config

_OPTIMISERS = {"SGD": "sgd", "AdamW": "adamw"}


def _has_schedule(config: Config) -> bool:
    """Whether the rate warms up and decays. Under a long-tail algorithm USB mostly keeps it constant."""
    if not config["imb_algorithm"] or config["dataset"] in ("imagenet", "imagenet127"):
        return True
    return "vit" in config["net"] and config["dataset"] in ("cifar100", "semi_aves")


def optimizer_section(config: Config) -> dict[str, Any]:
    if config["optim"] not in _OPTIMISERS:
        raise config.error("optim", f"is {config['optim']}. Write SGD or AdamW.")
    section = {key: config[key] for key in ("lr", "weight_decay", "layer_decay")}
    section["name"] = _OPTIMISERS[config["optim"]]
    section["clip"] = config["clip_grad"] or None
    section["schedule"] = "cosine" if _has_schedule(config) else "constant"
    if section["name"] == "sgd":
        section["momentum"] = config["momentum"]
    if section["layer_decay"] != 1 and not config["net"].startswith("vit"):
        config.cannot_honour("layer_decay", "A CNN's rate decays by the stage, and USB's by the block.")
    return section


def _note_unhonoured_keys(config: Config) -> None:
    """Note the keys for which vlssl's loop has no setting, or keeps its own default."""
    if not config["amp"] and "train.precision" not in config.overridden:
        difference = (
            "Mixed precision is used where it is faster. For USB's float32, pass train.precision=fp32."
        )
        config.cannot_honour("amp", difference)
    if not config["use_cat"] and not config["net"].startswith("vit"):
        config.cannot_honour("use_cat", "BatchNorm sees all the views as one batch.")
    if config["train_sampler"] != "RandomSampler":
        config.cannot_honour("train_sampler", "Every image is drawn equally often.")
    if config["world_size"] != 1:
        difference = "train.batch_size is shared among the processes, where each of USB's has a whole batch."
        config.cannot_honour("world_size", difference)


def train_section(config: Config) -> dict[str, Any]:
    _note_unhonoured_keys(config)
    steps = config["num_train_iter"]
    warmup_steps = config["num_warmup_iter"] if _has_schedule(config) else 0
    if warmup_steps >= steps:
        raise config.error("num_warmup_iter", f"is {warmup_steps:,}, and the run has {steps:,}. Lower it.")
    section = {
        "steps": steps,
        "warmup": warmup_steps / steps,  # a share, so that it follows train.steps
        "batch_size": config["batch_size"],
        "ema": config["ema_m"],
        "eval_every": config["num_eval_iter"],
        "save_every": config["num_eval_iter"],
    }
    if uses_pool(config):
        section["unlabelled_ratio"] = config["uratio"]
    return section
