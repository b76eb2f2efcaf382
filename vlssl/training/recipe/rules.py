"""The rules between a recipe's settings: which have no effect, and which cannot go together.

An idle setting is one that would change nothing, such as a LoRA rank for a fully tuned encoder. A recipe that
gives one is refused, since its author expects an effect. Idle settings are also left out of a run's record.
"""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from importlib.util import find_spec
from typing import NamedTuple

from vlssl.data.view_makers import independent
from vlssl.models.encoders import library_of
from vlssl.models.encoders.request import is_address
from vlssl.models.encoders.wide_resnet import shape_of
from vlssl.objective.terms.base import pool_view
from vlssl.runtime.user_objects import is_object_name
from vlssl.training.recipe.settings import ERRORS_BY_NAMES, MOST_IMAGES, DataSettings, EncoderSettings, Recipe


class IdleSetting(NamedTuple):
    key: str
    reason: str  # it follows "KEY has no effect: "
    causes: Sequence[str]  # the keys whose values make it idle


class Conflict(NamedTuple):
    key: str
    problem: str  # it follows the key in a message, and ends with the cure


# Each key takes effect only while another key has one of these values.
_ONLY_WITH = {
    "encoder.blocks": ("encoder.tune", ["last_blocks"]),
    "encoder.lora_rank": ("encoder.tune", ["lora"]),
    "head.scale": ("head.kind", ["text"]),
    "head.residual": ("head.kind", ["text"]),
    "guidance.teds_weight": ("guidance.projector", ["trained", "held"]),
    "guidance.geometry_weight": ("guidance.projector", ["held"]),
    "optimizer.momentum": ("optimizer.name", ["sgd"]),
    "teacher.steps": ("teacher.kind", ["supervised"]),
    "teacher.path": ("teacher.kind", ["model", "table", "transition"]),
    "teacher.student": ("teacher.kind", ["supervised", "model"]),
    "teacher.accuracy": ("teacher.kind", ["synthetic"]),
    "teacher.errors": ("teacher.kind", ["synthetic"]),
    "teacher.text_model": ("teacher.errors", list(ERRORS_BY_NAMES)),
    "teacher.rank": ("teacher.errors", ["ranked"]),
    "teacher.encoder": ("teacher.errors", ["visual"]),
}
# The key that turns on each kind of token edit, and the key that only that kind reads.
_TOKEN_EDIT_DETAILS = {
    "mask_share": "mask_strength",
    "perturb_size": "perturb_direction",
    "inject_share": "inject_quantile",
}
# The keys that decide whether anything reads the class texts or the probe.
_TEXT_USERS = (
    *("guidance", "teacher", "teacher.kind", "teacher.errors"),
    *("head.init", "history", "history.names", "method.name"),
    *("head.kind", "distillation", "alignment"),
)
_CLASS_TEXT_KEYS = ("text.prompt", "text.descriptions", "text.pooling")
_LABEL_BUDGET = ("data.labels_per_class", "data.label_share")
# Limits far above real use, so that a typing error is refused before it exhausts the memory.
_MAX_TIMM_OPTION = {"depth": 256, "layers": 256, "mlp_ratio": 64, "num_classes": 2**20}
_MAX_TIMM_WIDTH = 16_384  # for any other option, each of which is a width or a size
_MAX_WRN_DEPTH = 1000
_MAX_WRN_WIDTH = 32
# The names of plain ViTs. RepViT, MobileViT, TinyViT and ViTamin are not. Others are judged once loaded.
_VIT_NAME = re.compile("(?<![a-z])(?<!tiny_)(vit(?!amin)|dinov2|siglip)")


def idle_settings(recipe: Recipe) -> Iterator[IdleSetting]:
    """The keys that would change nothing in this recipe, whether or not it gives them."""
    for key, (cause, values) in _ONLY_WITH.items():
        section_name, name = cause.split(".")
        section = getattr(recipe, section_name)
        if section and getattr(section, name) not in values:
            yield IdleSetting(key, f"{cause} is not {' or '.join(values)}", [cause])
    yield from _idle_in_teacher(recipe)
    yield from _idle_by_encoder(recipe)
    yield from _idle_in_data(recipe.data)
    yield from _idle_text_and_probe(recipe)
    yield from _idle_by_method(recipe)
    yield from _idle_by_architecture(recipe)
    if not recipe.train.ema:
        yield IdleSetting("train.ema_warmup", "train.ema is 0", ["train.ema"])


def _all_idle(keys: Iterable[str], reason: str, causes: Sequence[str]) -> list[IdleSetting]:
    return [IdleSetting(key, reason, causes) for key in keys]


def _idle_in_teacher(recipe: Recipe) -> Iterator[IdleSetting]:
    teacher = recipe.teacher
    if teacher and teacher.kind != "synthetic":
        keys = ["teacher.rank", "teacher.text_model", "teacher.encoder"]
        yield from _all_idle(keys, "teacher.kind is not synthetic", ["teacher.kind"])
    if teacher and teacher.wrong_labels == "classification_only" and not recipe.guidance:
        yield IdleSetting("teacher.wrong_labels", "without guidance there is no other loss", ["guidance"])


def _idle_by_encoder(recipe: Recipe) -> Iterator[IdleSetting]:
    encoder = recipe.encoder
    if encoder.tune == "frozen":
        keys = [
            "encoder.drop_path",
            "optimizer.layer_decay",
            "optimizer.head_lr",
            "train.gradient_checkpointing",
        ]
        yield from _all_idle(
            keys, "the encoder is frozen, and optimizer.lr is the head's rate", ["encoder.tune"]
        )
    if encoder.tune == "frozen" or recipe.optimizer.layer_decay == 1:
        yield IdleSetting(
            "optimizer.decay_final_norm",
            "there is no layer-wise decay of the learning rate",
            ["optimizer.layer_decay", "encoder.tune"],
        )

    library = library_of(encoder.name)
    if library != "timm":
        yield IdleSetting("encoder.options", "only timm's encoders take options", ["encoder.name"])
    if library == "python" and encoder.weights in ("pretrained", "random"):
        yield IdleSetting("encoder.weights", "your module has the weights that you gave it", ["encoder.name"])
    if library == "wide_resnet":
        yield IdleSetting("encoder.drop_path", "a wide ResNet has no drop path", ["encoder.name"])
    else:
        yield IdleSetting("encoder.norm_momentum", "it is for a wide ResNet", ["encoder.name"])

    if encoder.cached_views:
        keys = ["train.device_views", "train.decoded_gib"]
        yield from _all_idle(keys, "the cached mode trains on features", ["encoder.cached_views"])
    if not recipe.train.device_views:
        yield IdleSetting("train.decoded_gib", "train.device_views is off", ["train.device_views"])


def _idle_in_data(data: DataSettings) -> Iterator[IdleSetting]:
    fixed_by = []  # the key that fixes which images are labelled, if one does
    if data.chosen_labels:
        fixed_by = ["data.chosen_labels"]
    elif data.labelled_indices:
        fixed_by = ["data.labelled_indices"]
    labels_are_fixed = f"{fixed_by[0]} fixes the labels" if fixed_by else ""
    if fixed_by:
        yield from _all_idle(_LABEL_BUDGET, labels_are_fixed, fixed_by)
    if data.unlabelled_indices:
        keys = ["data.pool_imbalance", "data.pool_per_class"]
        yield from _all_idle(keys, "data.unlabelled_indices fixes the pool", ["data.unlabelled_indices"])

    thins_pool = data.pool_ratio and not data.unlabelled_indices
    labels_have_tail = data.labels_per_class and not fixed_by
    pool_follows_labels = thins_pool and data.pool_imbalance in ("same", "reversed")
    if not labels_have_tail and not pool_follows_labels:
        reason = labels_are_fixed or "it scales data.labels_per_class, which is not set"
        yield IdleSetting("data.label_imbalance", reason, [*_LABEL_BUDGET, *fixed_by])

    if not data.outside and not data.outside_classes:
        reason = "neither data.outside nor data.outside_classes is set"
        yield IdleSetting("data.outside_share", reason, ["data.outside", "data.outside_classes"])
    if not data.label_noise:
        yield IdleSetting("data.label_errors", "data.label_noise is 0", ["data.label_noise"])

    draws_labels = (data.labels_per_class or data.label_share) and not fixed_by
    draws_corruption = thins_pool or data.label_noise or data.outside_share is not None
    if not draws_labels and not draws_corruption:
        yield IdleSetting(
            "data.split_seed", labels_are_fixed or "every label is used", fixed_by or _LABEL_BUDGET
        )


def _idle_text_and_probe(recipe: Recipe) -> Iterator[IdleSetting]:
    history_uses_bank = recipe.history and recipe.history.names and recipe.has_pseudo_labels
    if not recipe.needs_bank and not history_uses_bank:
        yield IdleSetting("text.model", "nothing uses the text bank; turn guidance on", _TEXT_USERS)
        yield from _all_idle(
            ["text.token_pooling", "text.vectors"], "nothing uses the text bank", _TEXT_USERS
        )
        if recipe.head.init != "names":
            keys = [*_CLASS_TEXT_KEYS, "text.centre", "text.shuffle"]
            yield from _all_idle(keys, "nothing uses the class texts", _TEXT_USERS)
    elif recipe.text.vectors:
        keys = ["text.token_pooling", *(() if recipe.head.init == "names" else _CLASS_TEXT_KEYS)]
        teacher = recipe.teacher
        if not (teacher and teacher.errs_by_names and not teacher.text_model):
            keys.append("text.model")
        yield from _all_idle(keys, "text.vectors gives the bank", ["text.vectors"])
    if not recipe.needs_probe:
        keys = ["probe.prompt"] if recipe.alignment else ["probe.encoders", "probe.prompt", "probe.fast"]
        reason = "neither head.init nor teacher.kind is probe, and distillation is off"
        yield from _all_idle(keys, reason, _TEXT_USERS)


def _idle_by_method(recipe: Recipe) -> Iterator[IdleSetting]:
    method = recipe.method.kind
    if not method.uses_pool():
        reason = f"{recipe.method.name} uses no unlabelled images"
        yield from _all_idle(["method.weight", "method.debias"], reason, ["method.name"])
        causes = ["method.name", "distillation", "alignment"]
        if not recipe.uses_pool:
            keys = ["train.unlabelled_ratio", "train.compare", "data.labelled_in_pool"]
            yield from _all_idle(keys, reason, causes)
        if not recipe.has_pseudo_labels:
            yield from _all_idle(["history.rows", "history.names"], reason, causes)
    if recipe.teacher or method.student_view != "strong":
        reason = "it needs a model that pseudo-labels its own strong views"
        yield IdleSetting("guidance.weak_rows", reason, ["teacher", "method.name"])
    for switch, detail in _TOKEN_EDIT_DETAILS.items():
        if recipe.token_edits and not getattr(recipe.token_edits, switch):
            yield IdleSetting(
                f"token_edits.{detail}", f"token_edits.{switch} is 0", [f"token_edits.{switch}"]
            )


def _idle_by_architecture(recipe: Recipe) -> Iterator[IdleSetting]:
    model_name = recipe.encoder.name.rpartition("/")[2].lower()
    if _VIT_NAME.search(model_name):
        yield IdleSetting("token_edits.stage", "a ViT's tokens are its patches", ["encoder.name"])
        yield IdleSetting("train.norm_batches", "a ViT has no BatchNorm", ["encoder.name"])
        yield IdleSetting("train.channels_last", "it is for convolutional networks", ["encoder.name"])
    elif recipe.encoder.tune in ("frozen", "lora"):
        yield IdleSetting("train.norm_batches", "frozen BatchNorm keeps its statistics", ["encoder.tune"])


def conflicts(recipe: Recipe) -> Iterator[Conflict]:
    """Each key that is at odds with another key or with this machine."""
    yield from _oversized_encoder(recipe.encoder)
    if recipe.train.unlabelled_batch_size > MOST_IMAGES:
        yield Conflict("train.unlabelled_ratio", f"makes batches of over {MOST_IMAGES:,} images. Lower it")
    yield from _conflicts_with_method(recipe)
    yield from _conflicts_in_data(recipe.data)
    yield from _conflicts_in_views(recipe)
    yield from _conflicts_in_weights(recipe.encoder)
    if recipe.token_edits and recipe.token_edits.shuffle_window == 1:
        yield Conflict("token_edits.shuffle_window", "of 1 moves nothing. Use 2 or more, or 0 for no shuffle")
    yield from _conflicts_in_teacher(recipe)
    yield from _conflicts_with_projection(recipe)
    yield from _conflicts_in_loop(recipe)


def _oversized_encoder(encoder: EncoderSettings) -> Iterator[Conflict]:
    for option, value in encoder.options.items():
        if isinstance(value, str):
            continue
        limit = _MAX_TIMM_OPTION.get(option, _MAX_TIMM_WIDTH)
        numbers = value if isinstance(value, list) else [value]
        if not all(0 <= number <= limit for number in numbers):
            yield Conflict("encoder.options", f"must keep {option} from 0 to {limit:,}")
    shape = shape_of(encoder.name)
    if shape and (shape.depth > _MAX_WRN_DEPTH or shape.width > _MAX_WRN_WIDTH):
        yield Conflict(
            "encoder.name", f"must be no deeper or wider than wrn-{_MAX_WRN_DEPTH}-{_MAX_WRN_WIDTH}"
        )


def _conflicts_with_method(recipe: Recipe) -> Iterator[Conflict]:
    method = recipe.method.kind
    name = recipe.method.name
    edits_serve_distillation = recipe.distillation and pool_view(method.views) == "strong"
    for key in ("teacher",) if edits_serve_distillation else ("token_edits", "teacher"):
        if getattr(recipe, key) and method.student_view != "strong":
            need = "needs a method that trains a strong view towards a pseudo-label"
            yield Conflict(key, f"{need}, and {name} does not. Set {key}=null, or use one such as fixmatch")
    if recipe.guidance and recipe.encoder.tune == "frozen" and not recipe.head.adapter:
        yield Conflict(
            "guidance", "cannot move the features of a frozen encoder. Set head.adapter, or guidance=null"
        )
    draws_needed = 1 + max((view.draw for view in independent(method.views).values()), default=0)
    if recipe.encoder.cached_views and recipe.encoder.cached_views < draws_needed:
        yield Conflict("encoder.cached_views", f"must be {draws_needed} or more, since {name} compares views")


def _conflicts_in_data(data: DataSettings) -> Iterator[Conflict]:
    if data.labels_per_class and data.label_share:
        yield Conflict(
            "data.label_share", "and data.labels_per_class both choose the labels. Set one of them to null"
        )
    for key, transform in (("data.weak", data.weak), ("data.strong", data.strong)):
        if transform and not is_object_name(transform):
            yield Conflict(key, "must be a function of a PIL image. Give it in Python, to vlssl.run_recipe")
    if data.chosen_labels and data.labelled_indices:
        yield Conflict(
            "data.labelled_indices", "and data.chosen_labels both fix the labels. Set one of them to null"
        )
    if data.unlabelled_indices and not data.labelled_indices:
        yield Conflict("data.unlabelled_indices", "needs data.labelled_indices, the other file of its split")
    if data.labels_per_class and data.labels_per_class < data.label_imbalance:
        yield Conflict("data.label_imbalance", "leaves the last class no label. Raise data.labels_per_class")
    if isinstance(data.pool_imbalance, float) and abs(data.pool_imbalance) < 1:
        yield Conflict(
            "data.pool_imbalance", "must be a ratio of 1 or more, or of -1 or less to reverse the tail"
        )


def _conflicts_in_views(recipe: Recipe) -> Iterator[Conflict]:
    if recipe.data.mild_crop and (recipe.data.weak or recipe.data.strong):
        yield Conflict("data.mild_crop", "cannot go with your own data.weak or data.strong. Set it to null")
    if not recipe.encoder.cached_views:
        if recipe.train.device_views and (recipe.data.weak or recipe.data.strong):
            yield Conflict("train.device_views", "renders only vlssl's own views. Turn it off")
        return
    if recipe.encoder.tune != "frozen":
        yield Conflict("encoder.cached_views", "needs encoder.tune=frozen")
    if recipe.token_edits or recipe.method.kind.needs_pixels:
        needs_pixels = "token edits" if recipe.token_edits else recipe.method.name
        problem = f"keeps features only, and {needs_pixels} cannot work on those. Set it to null"
        yield Conflict("encoder.cached_views", problem)


def _conflicts_in_weights(encoder: EncoderSettings) -> Iterator[Conflict]:
    key = "encoder.weights"
    library = library_of(encoder.name)
    if encoder.weights in ("pretrained", "random"):
        if encoder.weights == "pretrained" and library == "wide_resnet":
            yield Conflict(key, f"must be random or a file: {encoder.name} has no pretrained weights")
    elif not is_address(encoder.weights) and not os.path.isfile(encoder.weights):
        yield Conflict(key, f"must be pretrained, random or a file, and {encoder.weights} is no file")
    elif library == "transformers":
        yield Conflict(key, "cannot be a file for transformers. Point encoder.name at a local folder")


def _conflicts_in_teacher(recipe: Recipe) -> Iterator[Conflict]:
    teacher = recipe.teacher
    if not teacher:
        return
    if teacher.kind == "model" and not teacher.path:
        yield Conflict(
            "teacher.path", "is needed by teacher.kind=model. Give the folder of a saved model or run"
        )
    if teacher.kind in ("table", "transition") and not teacher.path:
        yield Conflict("teacher.path", f"is needed by teacher.kind={teacher.kind}. Give its file")
    if teacher.kind == "synthetic" and teacher.accuracy is None:
        yield Conflict("teacher.accuracy", "is needed by a synthetic teacher. Give a share such as 0.5")
    if teacher.errors == "ranked" and teacher.rank is None:
        yield Conflict("teacher.rank", "is needed by teacher.errors=ranked. Give 1 for the nearest class")
    if teacher.wrong_labels != "keep" and recipe.distillation:
        problem = "does not reach the soft labels of distillation. Set distillation=null"
        yield Conflict("teacher.wrong_labels", f"{problem}, and teach with teacher.kind=probe")


def _conflicts_with_projection(recipe: Recipe) -> Iterator[Conflict]:
    if not recipe.has_projection:
        return
    if recipe.alignment and recipe.text.vectors:
        yield Conflict(
            "text.vectors", "cannot go with alignment, which needs text.model's own space. Remove one"
        )
    problem = "cannot start a head with a projection, which head.kind=text and alignment need"
    if recipe.head.init == "names":
        yield Conflict("head.init", f"of names {problem}. Set it to fitted")
    if recipe.teacher and recipe.teacher.student == "teacher":
        yield Conflict("teacher.student", f"of teacher {problem}. Set it to pretrained")


def _conflicts_in_loop(recipe: Recipe) -> Iterator[Conflict]:
    train = recipe.train
    counts_steps = train.warmup >= 1
    if counts_steps and (train.warmup_steps > train.steps or train.warmup % 1):
        yield Conflict(
            "train.warmup", f"must be a share below 1, or whole steps up to train.steps ({train.steps})"
        )
    if train.select == "best" and not train.eval_every:
        yield Conflict("train.select", "can pick the best only among evaluations. Set train.eval_every")
    unlabelled_batch_size = train.unlabelled_batch_size if recipe.uses_pool else 0
    if train.batch_size % train.accumulate or unlabelled_batch_size % train.accumulate:
        yield Conflict("train.accumulate", "must divide the labelled and the unlabelled batch size")
    for tracker in train.trackers:
        if find_spec(tracker) is None:
            yield Conflict(
                "train.trackers", f"names {tracker}, which is not installed. Run: pip install {tracker}"
            )
