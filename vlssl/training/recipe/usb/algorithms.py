"""USB's algorithms and their keys, as the `method` section of a recipe."""

from collections.abc import Callable
from typing import Any, NamedTuple

from vlssl.methods import dash
from vlssl.training.recipe.usb.config import Config

EPASS_HEADS = 3  # the projection heads that `use_epass` averages
DASH_EPOCHS_PER_STAGE = 10  # USB lowers Dash's bound this often
REMIXMATCH_MOMENTUM = 0.999  # of its alignment, for which USB has no key
# For any other data set, USB's SimMatch fills its bank from the averaged encoder.
_SMALL_BANKS = ("cifar10", "cifar100", "eurosat", "stl10", "svhn", "tissuemnist")


class Renamed(NamedTuple):
    """A key of USB's that the method has under another name."""

    recipe_key: str
    default: bool | int | float | str  # USB's


class Fixed(NamedTuple):
    """A key of USB's for which vlssl has no setting. Any value but USB's default gives a warning."""

    default: bool | float
    behaviour: str  # what vlssl does, whatever the value


def _no_derived_keys(config: Config) -> dict[str, Any]:
    return {}


class Algorithm(NamedTuple):
    """How one of USB's algorithms becomes a method and its keys."""

    method: str | None  # None if it only changes keys of the algorithm below it
    keys: dict[str, Renamed | Fixed] = {}  # noqa: RUF012
    derived: Callable[[Config], dict[str, Any]] = _no_derived_keys  # the keys that need a calculation


def _epoch_share(config: Config) -> float:
    """The length of one epoch, as a share of the run."""
    return 1 / config["epoch"]


def _without_easing(config: Config) -> dict[str, Any]:
    """vlssl eases some methods in on a pretrained encoder, and USB does not."""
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
        raise config.error("num_wu_iter", f"is {warmup_steps:,}, the whole run. Lower it.")
    stages = config["epoch"] / DASH_EPOCHS_PER_STAGE
    return {"warmup": warmup_steps / config["num_train_iter"], "stages": stages}


def _smoothing_and_heads(config: Config) -> dict[str, Any]:
    """What CoMatch and SimMatch share."""
    smoothing = 1 - config.option("smoothing_alpha", 0.9)
    return {
        "smoothing": round(smoothing, 12),  # so that the recipe shows 0.1, and not 0.09999999999999998
        "projection_heads": EPASS_HEADS if config.option("use_epass", False) else 1,
        "warmup": _epoch_share(config),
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
    return {"darp_warmup": min(1.0, waiting_epochs * _epoch_share(config))}


def _debiaspl(config: Config) -> dict[str, Any]:
    difference = "Each class is debiased by its own mean probability. USB's one mean for all changes nothing."
    config.cannot_honour("imb_algorithm", difference)
    return {}


# Keys that several algorithms share.
_HARD = {"hard_label": Fixed(True, "The pseudo-labels are hard.")}
_THRESHOLD = {"p_cutoff": Renamed("threshold", 0.95)}
_MOMENTUM = {"ema_p": Renamed("momentum", 0.999)}
_FIXED_RAMP = {"unsup_warm_up": Fixed(0.4, "The loss ramps up over 0.4 of the run.")}
_MIXING: dict[str, Renamed | Fixed] = {
    "T": Renamed("temperature", 0.5),
    "unsup_warm_up": Renamed("ramp", 1 / 64),
    "mixup_manifold": Fixed(False, "Pixels are mixed, not features."),
}
_EMBEDDING: dict[str, Renamed | Fixed] = {
    **_THRESHOLD,
    "T": Renamed("temperature", 0.5),
    "proj_size": Renamed("projection", 128),
    "da_len": Renamed("align_batches", 256),
}

ALGORITHMS = {
    "supervised": Algorithm("supervised"),
    "fullysupervised": Algorithm("supervised"),
    "pseudolabel": Algorithm("pseudo_label", {**_THRESHOLD, **_FIXED_RAMP}),
    "pimodel": Algorithm("pi_model", {**_FIXED_RAMP}),
    "meanteacher": Algorithm("mean_teacher", {"unsup_warm_up": Renamed("ramp", 0.4)}, _mean_teacher),
    "vat": Algorithm(
        "vat",
        {
            "vat_eps": Renamed("radius", 6.0),
            "ent_loss_ratio": Renamed("entropy_weight", 0.06),
            "unsup_warm_up": Renamed("ramp", 0.4),
            "vat_embed": Fixed(False, "Pixels are perturbed, not embeddings."),
        },
        _vat,
    ),
    "uda": Algorithm(
        "uda", {"p_cutoff": Renamed("threshold", 0.8), "tsa_schedule": Renamed("annealing", "none")}, _uda
    ),
    "mixmatch": Algorithm("mixmatch", {**_MIXING, "mixup_alpha": Renamed("alpha", 0.5)}, _mixmatch),
    "remixmatch": Algorithm(
        "remixmatch",
        {
            **_MIXING,
            "mixup_alpha": Renamed("alpha", 0.75),
            "kl_loss_ratio": Renamed("unmixed_weight", 0.5),
            "rot_loss_ratio": Renamed("rotation_weight", 0.5),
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
            "ent_loss_ratio": Renamed("fairness_weight", 0.01),
            "use_quantile": Fixed(False, "The threshold follows the mean confidence."),
            "clip_thresh": Fixed(False, "The threshold may rise above 0.95."),
        },
    ),
    "softmatch": Algorithm(
        "softmatch",
        {
            **_HARD,
            **_MOMENTUM,
            "n_sigma": Renamed("n_sigma", 2.0),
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
            "contrast_p_cutoff": Renamed("graph_threshold", 0.8),
            "contrast_loss_ratio": Renamed("graph_weight", 1.0),
        },
        _comatch,
    ),
    "simmatch": Algorithm(
        "simmatch", {**_EMBEDDING, "in_loss_ratio": Renamed("instance_weight", 1.0)}, _simmatch
    ),
}
# USB's `imb_algorithm`, which sits on top of its `algorithm`.
LONG_TAIL_ALGORITHMS = {
    "abc": Algorithm(
        "abc",
        {"abc_p_cutoff": Renamed("abc_threshold", 0.95), "abc_loss_ratio": Renamed("abc_weight", 1.0)},
        _abc,
    ),
    "darp": Algorithm(
        "darp",
        {
            "darp_alpha": Renamed("darp_keep", 2.0),
            "darp_num_refine_iter": Renamed("darp_every", 10),
            "darp_iter_T": Renamed("darp_rounds", 10),
        },
        _darp,
    ),
    "debiaspl": Algorithm(
        None,
        {
            "debiaspl_tau": Renamed("debias", 0.4),
            "debiaspl_ema_p": Fixed(0.999, "The momentum is 0.999, or less in a short run."),
        },
        _debiaspl,
    ),
}
# Every key that belongs to some algorithm: those in the tables, and those that a calculation reads.
ALGORITHM_KEYS = set[str]().union(*(entry.keys for entry in (ALGORITHMS | LONG_TAIL_ALGORITHMS).values()))
ALGORITHM_KEYS |= {"num_wu_iter", "smoothing_alpha", "use_epass", "queue_batch", "K", "darp_warmup_epochs"}


def uses_pool(config: Config) -> bool:
    """Whether the algorithm trains on unlabelled images."""
    return config["algorithm"] not in ("supervised", "fullysupervised")


def _algorithm(config: Config, key: str, table: dict[str, Algorithm]) -> Algorithm:
    name = config[key]
    if name not in table:
        raise config.error(key, f"is {name}, which vlssl does not have. Choose from {', '.join(table)}.")
    return table[name]


def _options(config: Config, algorithm: Algorithm) -> dict[str, Any]:
    """The method's keys for one algorithm."""
    options = {}
    for name, key in algorithm.keys.items():
        value = config.option(name, key.default)
        if isinstance(key, Renamed):
            options[key.recipe_key] = value
        elif value != key.default:
            config.cannot_honour(name, key.behaviour)
    return options | algorithm.derived(config)


def method_section(config: Config) -> dict[str, Any]:
    """The `algorithm`, with any `imb_algorithm` on top of it."""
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
