"""Settings that cannot take effect, and settings that cannot go together."""

import os
import re
from collections.abc import Iterator
from importlib.util import find_spec
from typing import NamedTuple

from vlssl.data.view_makers import independent
from vlssl.models.encoders import library_of
from vlssl.models.encoders.request import is_address
from vlssl.models.encoders.wide_resnet import shape_of
from vlssl.runtime.user_objects import is_object_name
from vlssl.training.recipe.settings import MOST_IMAGES, DataSettings, EncoderSettings, Recipe


class Idle(NamedTuple):
    key: str
    reason: str
    causes: tuple[str, ...]  # the keys whose values make it so


# Keys that take effect only while another key has one of some values.
_ONLY_WITH = {
    "encoder.blocks": ("encoder.tune", "last_blocks"),
    "encoder.lora_rank": ("encoder.tune", "lora"),
    "optimizer.momentum": ("optimizer.name", "sgd"),
    "teacher.steps": ("teacher.kind", "supervised"),
    "teacher.path": ("teacher.kind", "model", "table", "transition"),
    "teacher.student": ("teacher.kind", "supervised", "model"),
    "teacher.accuracy": ("teacher.kind", "synthetic"),
    "teacher.errors": ("teacher.kind", "synthetic"),
    "teacher.text_model": ("teacher.errors", "near"),
}
# Each stage of the token edits, by the key that turns it on, with a key that only it reads.
_STAGES = {
    "mask_share": "mask_strength",
    "perturb_size": "perturb_direction",
    "inject_share": "inject_quantile",
}
# The most that a timm option may be. Any that is not listed is a width or a size.
_LARGEST_OPTION = {"depth": 256, "layers": 256, "mlp_ratio": 64, "num_classes": 2**20}
_WIDEST, _DEEPEST_WRN, _WIDEST_WRN = 16_384, 1000, 32
# At the start of a word, since RepViT, MobileViT and TinyViT are no ViTs. Others are judged once loaded.
_VIT = re.compile("(?<![a-z])(?<!tiny_)(vit(?!amin)|dinov2|siglip)")
# The keys that decide whether anything reads the class texts.
_TEXT_USERS = "guidance teacher teacher.kind teacher.errors head.init history history.names method.name"


def _idle(keys: str, reason: str, causes: str) -> list[Idle]:
    """`keys` and `causes` are lists of dotted keys, with spaces between them."""
    return [Idle(key, reason, tuple(causes.split())) for key in keys.split()]


def _idle_in_data(data: DataSettings) -> Iterator[Idle]:
    fixed = ""  # the key that fixes which images are labelled, if one does
    if data.chosen_labels:
        fixed = "data.chosen_labels"
    elif data.labelled_indices:
        fixed = "data.labelled_indices"
    budget = "data.labels_per_class data.label_share"
    if fixed:
        yield from _idle(budget, f"{fixed} fixes the labels", fixed)
    if data.unlabelled_indices:
        keys = "data.pool_imbalance data.pool_per_class"
        yield from _idle(keys, "data.unlabelled_indices fixes the pool", "data.unlabelled_indices")
    thinned = data.pool_ratio and not data.unlabelled_indices
    if (fixed or not data.labels_per_class) and not (thinned and data.pool_imbalance in ("same", "reversed")):
        reason = f"{fixed} fixes the labels" if fixed else "data.labels_per_class gives no head to fall from"
        yield from _idle("data.label_imbalance", reason, f"{budget} {fixed}")
    if not data.outside and not data.outside_classes:
        reason = "neither data.outside nor data.outside_classes is set"
        yield from _idle("data.outside_share", reason, "data.outside data.outside_classes")
    if not data.label_noise:
        yield from _idle("data.label_errors", "data.label_noise is 0", "data.label_noise")
    drawn = thinned or data.label_noise or data.outside_share is not None
    if not drawn and (fixed or not (data.labels_per_class or data.label_share)):
        reason = f"{fixed} fixes the labels" if fixed else "every label is used"
        yield from _idle("data.split_seed", reason, fixed or budget)


def _conflicts_in_data(data: DataSettings) -> Iterator[tuple[str, str]]:
    if data.labels_per_class and data.label_share:
        yield "data.label_share", "and data.labels_per_class both choose the labels. Set one of them to null"
    for key, view in (("data.weak", data.weak), ("data.strong", data.strong)):
        if view and not is_object_name(view):
            yield key, "must be a function of a PIL image. Give it in Python, to vlssl.run_recipe"
    if data.chosen_labels and data.labelled_indices:
        yield "data.labelled_indices", "and data.chosen_labels both fix the labels. Set one of them to null"
    if data.unlabelled_indices and not data.labelled_indices:
        yield "data.unlabelled_indices", "needs data.labelled_indices, the other file of its split"
    if data.labels_per_class and data.labels_per_class < data.label_imbalance:
        yield "data.label_imbalance", "leaves the last class no label. Raise data.labels_per_class"
    if isinstance(data.pool_imbalance, float) and abs(data.pool_imbalance) < 1:
        yield "data.pool_imbalance", "must be a ratio of 1 or more, or of -1 or less to reverse the tail"


def idle_settings(recipe: Recipe) -> Iterator[Idle]:
    """The keys that would change nothing in this recipe, whether or not it gives them."""
    encoder, method = recipe.encoder, recipe.method.kind
    for key, (cause, *values) in _ONLY_WITH.items():
        section, inner = cause.split(".")
        settings = getattr(recipe, section)
        if settings and getattr(settings, inner) not in values:
            yield from _idle(key, f"{cause} is not {' or '.join(values)}", cause)
    if encoder.tune == "frozen":
        keys = "encoder.drop_path optimizer.layer_decay optimizer.head_lr train.gradient_checkpointing"
        yield from _idle(keys, "the encoder is frozen, and optimizer.lr is the head's rate", "encoder.tune")
    if encoder.tune == "frozen" or recipe.optimizer.layer_decay == 1:
        yield from _idle("optimizer.decay_final_norm", "no rate decays", "optimizer.layer_decay encoder.tune")
    library = library_of(encoder.name)
    if library != "timm":
        yield from _idle("encoder.options", "only timm's encoders take options", "encoder.name")
    if library == "python" and encoder.weights in ("pretrained", "random"):
        yield from _idle("encoder.weights", "your module has the weights that you gave it", "encoder.name")
    if library == "wide_resnet":
        yield from _idle("encoder.drop_path", "a wide ResNet has no drop path", "encoder.name")
    else:
        yield from _idle("encoder.norm_momentum", "it is for a wide ResNet", "encoder.name")
    if encoder.cached_views:
        keys = "train.device_views train.decoded_gib"
        yield from _idle(keys, "the cached mode trains on features", "encoder.cached_views")
    if not recipe.train.device_views:
        yield from _idle("train.decoded_gib", "train.device_views is off", "train.device_views")
    yield from _idle_in_data(recipe.data)
    reads_names = recipe.needs_bank or (recipe.history and recipe.history.names and method.uses_pool())
    if not reads_names:
        yield from _idle("text.model", "nothing uses the text bank; turn guidance on", _TEXT_USERS)
    if not reads_names and recipe.head.init != "names":
        yield from _idle(
            "text.prompt text.descriptions text.shuffle", "nothing uses the class texts", _TEXT_USERS
        )
    if not recipe.needs_probe:
        keys = "probe.encoders probe.prompt probe.fast"
        yield from _idle(keys, "neither head.init nor teacher.kind is probe", _TEXT_USERS)
    if not method.uses_pool():
        keys = "method.weight method.debias train.unlabelled_ratio train.compare history.rows history.names"
        keys += " data.labelled_in_pool"
        yield from _idle(keys, f"{recipe.method.name} uses no unlabelled images", "method.name")
    if recipe.teacher or method.student_view != "strong":
        reason = "it needs a model that pseudo-labels its own strong views"
        yield from _idle("guidance.weak_rows", reason, "teacher method.name")
    for stage, detail in _STAGES.items():
        if recipe.token_edits and not getattr(recipe.token_edits, stage):
            yield from _idle(f"token_edits.{detail}", f"token_edits.{stage} is 0", f"token_edits.{stage}")
    if _VIT.search(encoder.name.rpartition("/")[2].lower()):
        yield from _idle("token_edits.stage", "a ViT's tokens are its patches", "encoder.name")
        yield from _idle("train.norm_batches", "a ViT has no BatchNorm", "encoder.name")
        yield from _idle("train.channels_last", "it is for convolutional networks", "encoder.name")
    elif encoder.tune in ("frozen", "lora"):
        yield from _idle("train.norm_batches", "frozen BatchNorm keeps its statistics", "encoder.tune")
    if not recipe.train.ema:
        yield from _idle("train.ema_warmup", "train.ema is 0", "train.ema")


def _oversized(encoder: EncoderSettings) -> Iterator[tuple[str, str]]:
    for option, value in encoder.options.items():
        most = _LARGEST_OPTION.get(option, _WIDEST)
        numbers = [] if isinstance(value, str) else value if isinstance(value, list) else [value]
        if not all(0 <= number <= most for number in numbers):
            yield "encoder.options", f"must keep {option} from 0 to {most:,}"
    shape = shape_of(encoder.name)
    if shape and (shape.depth > _DEEPEST_WRN or shape.width > _WIDEST_WRN):
        yield "encoder.name", f"must be no deeper or wider than wrn-{_DEEPEST_WRN}-{_WIDEST_WRN}"


def conflicts(recipe: Recipe) -> Iterator[tuple[str, str]]:
    """Each key that is at odds with another or with this machine, and the cure."""
    encoder, edits, teacher, train = recipe.encoder, recipe.token_edits, recipe.teacher, recipe.train
    method = recipe.method.kind
    yield from _oversized(encoder)
    if train.unlabelled_batch_size > MOST_IMAGES:
        yield "train.unlabelled_ratio", f"makes batches of over {MOST_IMAGES:,} images. Lower it"
    for key in ("token_edits", "teacher"):
        if getattr(recipe, key) and method.student_view != "strong":
            need = "needs a method that trains a strong view towards a pseudo-label"
            yield (
                key,
                f"{need}, and {recipe.method.name} does not. Set {key}=null, or use one such as fixmatch",
            )
    if recipe.guidance and encoder.tune == "frozen" and not recipe.head.adapter:
        yield "guidance", "cannot move the features of a frozen encoder. Set head.adapter, or guidance=null"
    least = 1 + max((view.draw for view in independent(method.views).values()), default=0)
    if encoder.cached_views and encoder.cached_views < least:
        yield "encoder.cached_views", f"must be {least} or more, since {recipe.method.name} compares views"
    yield from _conflicts_in_data(recipe.data)
    if train.device_views and not encoder.cached_views and (recipe.data.weak or recipe.data.strong):
        yield "train.device_views", "renders only vlssl's own views. Turn it off"
    if encoder.cached_views and encoder.tune != "frozen":
        yield "encoder.cached_views", "needs encoder.tune=frozen"
    if encoder.cached_views and (edits or method.needs_pixels):
        what = "token edits" if edits else recipe.method.name
        yield "encoder.cached_views", f"keeps features only, and {what} cannot work on those. Set it to null"
    if encoder.weights not in ("pretrained", "random"):
        if not (is_address(encoder.weights) or os.path.isfile(encoder.weights)):
            yield "encoder.weights", f"must be pretrained, random or a file, and {encoder.weights} is no file"
        elif library_of(encoder.name) == "transformers":
            yield "encoder.weights", "cannot be a file for transformers. Point encoder.name at a local folder"
    elif encoder.weights == "pretrained" and library_of(encoder.name) == "wide_resnet":
        yield "encoder.weights", f"must be random or a file: {encoder.name} has no pretrained weights"
    if edits and edits.shuffle_window == 1:
        yield "token_edits.shuffle_window", "of 1 moves nothing. Use 2 or more, or 0 for no shuffle"
    if teacher and teacher.kind == "model" and not teacher.path:
        yield "teacher.path", "is needed by teacher.kind=model. Give the folder of a saved model or run"
    if teacher and teacher.kind in ("table", "transition") and not teacher.path:
        yield "teacher.path", f"is needed by teacher.kind={teacher.kind}. Give its file"
    if teacher and teacher.kind == "synthetic" and teacher.accuracy is None:
        yield "teacher.accuracy", "is needed by a synthetic teacher. Give a share such as 0.5"
    if train.warmup >= 1 and (train.warmup_steps > train.steps or train.warmup % 1):
        yield "train.warmup", f"must be a share below 1, or whole steps up to train.steps ({train.steps})"
    if train.select == "best" and not train.eval_every:
        yield "train.select", "can pick the best only among evaluations. Set train.eval_every"
    if train.batch_size % train.accumulate or (
        method.uses_pool() and train.unlabelled_batch_size % train.accumulate
    ):
        yield "train.accumulate", "must divide the labelled and the unlabelled batch size"
    for tracker in train.trackers:
        if find_spec(tracker) is None:
            yield "train.trackers", f"names {tracker}, which is not installed. Run: pip install {tracker}"
