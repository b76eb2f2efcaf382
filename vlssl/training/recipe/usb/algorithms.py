"""USB's algorithms and their keys, as the `method` section of a recipe."""

from collections.abc import Callable
from typing import Any, NamedTuple

from vlssl.methods import dash
from vlssl.training.recipe.usb.config import Config

EPASS_HEADS = 3
DASH_EPOCHS_A_STAGE = 10
REMIXMATCH_MOMENTUM = 0.999  # of its alignment, for which USB has no key
# For any other data set, USB's SimMatch fills its bank from the averaged encoder.
_SMALL_BANKS = ("cifar10", "cifar100", "eurosat", "stl10", "svhn", "tissuemnist")


class Key(NamedTuple):
    """A key of USB's that is one of ours under another name."""

    ours: str
    default: bool | int | float | str


class Fixed(NamedTuple):
    """A key of USB's of which vlssl has only the default."""

    default: bool | float
    instead: str  # what vlssl does


def _nothing_more(config: Config) -> dict[str, Any]:
    return {}


class Algorithm(NamedTuple):
    method: str | None  # None if it only changes keys of the algorithm below it
    keys: dict[str, Key | Fixed] = {}  # noqa: RUF012
    derived: Callable[[Config], dict[str, Any]] = _nothing_more  # the keys that need a calculation


def _first_epoch(config: Config) -> float:
    """As a share of the run."""
    return 1 / config["epoch"]


def _without_easing(config: Config) -> dict[str, Any]:
    return {"ease_in": None}


def _mean_teacher(config: Config) -> dict[str, Any]:
    return {"momentum": config["ema_m"]}


def _vat(config: Config) -> dict[str, Any]:
    config.cannot_honour("algorithm", "VAT probes its direction at a distance of 1, and USB at 1e-6.")
    return _without_easing(config)


def _uda(config: Config) -> dict[str, Any]:
    """USB reads the temperature `T`, but its targets stay as they are."""
    if config.option("tsa_schedule", "none") != "none":
        difference = "Annealing follows the labelled class's probability, and USB's the likeliest class's."
        config.cannot_honour("tsa_schedule", difference)
    return {"temperature": 1.0}


def _mixmatch(config: Config) -> dict[str, Any]:
    difference = "All mixes share one pass, where USB's BatchNorm sees a batch of them at a time."
    if not config["net"].startswith("vit"):
        config.cannot_honour("algorithm", difference)
    return _without_easing(config)


def _remixmatch(config: Config) -> dict[str, Any]:
    return _mixmatch(config) | {"momentum": REMIXMATCH_MOMENTUM}


def _dash(config: Config) -> dict[str, Any]:
    config.cannot_honour(
        "algorithm",
        "Dash's first bound comes from the labelled images, and USB's from the test set. "
        "Its warm-up is part of the run, where USB's comes before it.",
    )
    warmup_steps = config.option("num_wu_iter", 2048)
    if warmup_steps >= config["num_train_iter"]:
        raise config.fault("num_wu_iter", f"is {warmup_steps:,}, the whole run. Lower it.")
    stages = config["epoch"] / DASH_EPOCHS_A_STAGE
    return {"warmup": warmup_steps / config["num_train_iter"], "stages": stages}


def _smoothing_and_heads(config: Config) -> dict[str, Any]:
    """What CoMatch and SimMatch share."""
    return {
        "smoothing": round(1 - config.option("smoothing_alpha", 0.9), 12),
        "projection_heads": EPASS_HEADS if config.option("use_epass", False) else 1,
        "warmup": _first_epoch(config),
    }


def _comatch(config: Config) -> dict[str, Any]:
    queue_batches = config.option("queue_batch", 128)
    if config["dataset"] == "imagenet":  # whose queue USB measures in images
        batch = config["batch_size"] * (1 + config["uratio"])
        queue_batches = max(1, round(config.option("K", queue_batches * batch) / batch))
        config.cannot_honour("K", f"The queue holds whole batches: {queue_batches * batch:,} images.")
    return _smoothing_and_heads(config) | {"queue_batches": queue_batches}


def _simmatch(config: Config) -> dict[str, Any]:
    difference = "SimMatch's bank starts empty and keeps each entry at length 1, unlike USB's."
    if config["dataset"] not in _SMALL_BANKS:
        difference += " It is a moving average of the student's embeddings, not the averaged encoder's."
    config.cannot_honour("algorithm", difference)
    return _smoothing_and_heads(config)


def _abc(config: Config) -> dict[str, Any]:
    difference = (
        "ABC's head starts as a copy of the first, and its thinning grows by the step, not the epoch."
    )
    config.cannot_honour("imb_algorithm", difference)
    return {}


def _darp(config: Config) -> dict[str, Any]:
    if config["algorithm"] in ("mixmatch", "remixmatch"):
        difference = f"DARP refines the targets, which in USB it never does for {config['algorithm']}."
    else:
        difference = "The threshold sees the refined probabilities, and USB's the original ones."
    config.cannot_honour("imb_algorithm", difference)
    waiting_epochs = config.option("darp_warmup_epochs", 200) + 1  # USB starts after that epoch
    return {"darp_warmup": min(1.0, waiting_epochs * _first_epoch(config))}


def _debiaspl(config: Config) -> dict[str, Any]:
    difference = "Each class is debiased by its own mean probability. USB's one mean for all changes nothing."
    config.cannot_honour("imb_algorithm", difference)
    return {}


_HARD = {"hard_label": Fixed(True, "The pseudo-labels are hard.")}
_THRESHOLD = {"p_cutoff": Key("threshold", 0.95)}
_MOMENTUM = {"ema_p": Key("momentum", 0.999)}
_FIXED_RAMP = {"unsup_warm_up": Fixed(0.4, "The loss ramps up over 0.4 of the run.")}
_MIXING: dict[str, Key | Fixed] = {
    "T": Key("temperature", 0.5),
    "unsup_warm_up": Key("ramp", 1 / 64),
    "mixup_manifold": Fixed(False, "Pixels are mixed, not features."),
}
_EMBEDDING: dict[str, Key | Fixed] = {
    **_THRESHOLD,
    "T": Key("temperature", 0.5),
    "proj_size": Key("projection", 128),
    "da_len": Key("align_batches", 256),
}

ALGORITHMS = {
    "supervised": Algorithm("supervised"),
    "fullysupervised": Algorithm("supervised"),
    "pseudolabel": Algorithm("pseudo_label", {**_THRESHOLD, **_FIXED_RAMP}),
    "pimodel": Algorithm("pi_model", {**_FIXED_RAMP}),
    "meanteacher": Algorithm("mean_teacher", {"unsup_warm_up": Key("ramp", 0.4)}, _mean_teacher),
    "vat": Algorithm(
        "vat",
        {
            "vat_eps": Key("radius", 6.0),
            "ent_loss_ratio": Key("entropy_weight", 0.06),
            "unsup_warm_up": Key("ramp", 0.4),
            "vat_embed": Fixed(False, "Pixels are perturbed, not embeddings."),
        },
        _vat,
    ),
    "uda": Algorithm(
        "uda", {"p_cutoff": Key("threshold", 0.8), "tsa_schedule": Key("annealing", "none")}, _uda
    ),
    "mixmatch": Algorithm("mixmatch", {**_MIXING, "mixup_alpha": Key("alpha", 0.5)}, _mixmatch),
    "remixmatch": Algorithm(
        "remixmatch",
        {
            **_MIXING,
            "mixup_alpha": Key("alpha", 0.75),
            "kl_loss_ratio": Key("unmixed_weight", 0.5),
            "rot_loss_ratio": Key("rotation_weight", 0.5),
        },
        _remixmatch,
    ),
    "fixmatch": Algorithm("fixmatch", {**_HARD, **_THRESHOLD}),
    "flexmatch": Algorithm(
        "flexmatch", {**_HARD, **_THRESHOLD, "thresh_warmup": Fixed(True, "The thresholds warm up.")}
    ),
    "freematch": Algorithm(
        "freematch",
        {
            **_HARD,
            **_MOMENTUM,
            "ent_loss_ratio": Key("fairness_weight", 0.01),
            "use_quantile": Fixed(False, "The threshold follows the mean confidence."),
            "clip_thresh": Fixed(False, "The threshold may rise above 0.95."),
        },
    ),
    "softmatch": Algorithm(
        "softmatch",
        {
            **_HARD,
            **_MOMENTUM,
            "n_sigma": Key("n_sigma", 2.0),
            "dist_uniform": Fixed(True, "Probabilities are aligned towards even classes."),
            "per_class": Fixed(False, "All classes share one Gaussian."),
        },
    ),
    "adamatch": Algorithm("adamatch", {**_HARD, **_THRESHOLD, **_MOMENTUM}, _without_easing),
    "defixmatch": Algorithm("defixmatch", {**_HARD, **_THRESHOLD}, _without_easing),
    "dash": Algorithm(
        "dash",
        {
            "T": Fixed(dash.TEMPERATURE, f"Targets are sharpened at {dash.TEMPERATURE}."),
            "gamma": Fixed(dash.SHRINKING, f"The bound falls by {dash.SHRINKING}."),
            "C": Fixed(dash.MARGIN, f"The first bound is {dash.MARGIN} times the loss."),
            "rho_min": Fixed(dash.LOWEST_BOUND, f"The bound stops at {dash.LOWEST_BOUND}."),
        },
        _dash,
    ),
    "comatch": Algorithm(
        "comatch",
        {
            **_EMBEDDING,
            "contrast_p_cutoff": Key("graph_threshold", 0.8),
            "contrast_loss_ratio": Key("graph_weight", 1.0),
        },
        _comatch,
    ),
    "simmatch": Algorithm(
        "simmatch", {**_EMBEDDING, "in_loss_ratio": Key("instance_weight", 1.0)}, _simmatch
    ),
}
LONG_TAIL_ALGORITHMS = {
    "abc": Algorithm(
        "abc", {"abc_p_cutoff": Key("abc_threshold", 0.95), "abc_loss_ratio": Key("abc_weight", 1.0)}, _abc
    ),
    "darp": Algorithm(
        "darp",
        {
            "darp_alpha": Key("darp_keep", 2.0),
            "darp_num_refine_iter": Key("darp_every", 10),
            "darp_iter_T": Key("darp_rounds", 10),
        },
        _darp,
    ),
    "debiaspl": Algorithm(
        None,
        {
            "debiaspl_tau": Key("debias", 0.4),
            "debiaspl_ema_p": Fixed(0.999, "The momentum is 0.999, or less in a short run."),
        },
        _debiaspl,
    ),
}
# Every key that belongs to some algorithm: those in the tables, and those that a calculation reads.
ALGORITHM_KEYS = set[str]().union(*(entry.keys for entry in (ALGORITHMS | LONG_TAIL_ALGORITHMS).values()))
ALGORITHM_KEYS |= {"num_wu_iter", "smoothing_alpha", "use_epass", "queue_batch", "K", "darp_warmup_epochs"}


def uses_pool(config: Config) -> bool:
    return config["algorithm"] not in ("supervised", "fullysupervised")


def _algorithm(config: Config, key: str, table: dict[str, Algorithm]) -> Algorithm:
    name = config[key]
    if name not in table:
        raise config.fault(key, f"is {name}, which vlssl does not have. Choose from {', '.join(table)}.")
    return table[name]


def _options(config: Config, algorithm: Algorithm) -> dict[str, Any]:
    options = {}
    for name, key in algorithm.keys.items():
        value = config.option(name, key.default)
        if isinstance(key, Key):
            options[key.ours] = value
        elif value != key.default:
            config.cannot_honour(name, key.instead)
    return options | algorithm.derived(config)


def method_section(config: Config) -> dict[str, Any]:
    base = _algorithm(config, "algorithm", ALGORITHMS)
    section = {"name": base.method, **_options(config, base)}
    if uses_pool(config):
        section["weight"] = config["ulb_loss_ratio"]
    if config["imb_algorithm"]:
        top = _algorithm(config, "imb_algorithm", LONG_TAIL_ALGORITHMS)
        section |= _options(config, top)
        if top.method:
            section |= {"name": top.method, "base": base.method}
    return section
