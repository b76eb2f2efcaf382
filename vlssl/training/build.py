"""Builds what a recipe describes: the model, the objective, the optimiser and the batches, at step 0."""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple, cast

import torch
from torch import Tensor, nn

from vlssl.data.batches import Batches
from vlssl.data.collection import Data
from vlssl.data.pixel_cache import PixelCache
from vlssl.data.view_makers import DeviceViewMaker, PixelViewMaker, ViewMaker
from vlssl.data.views import Augment
from vlssl.features.cached_views import CachedNetwork, ViewCache
from vlssl.inference.classifier import Classifier
from vlssl.methods import Method, Setup
from vlssl.methods.base import usual_momentum
from vlssl.models.encoders import Encoder, load_encoder
from vlssl.models.heads import Adapter, LinearHead
from vlssl.models.network import Network
from vlssl.models.tuning import add_lora, checkpoint_blocks, compile_blocks, freeze_unused, tune_last_blocks
from vlssl.objective.debias import Debias
from vlssl.objective.loss import Objective
from vlssl.objective.seeding import seed_host
from vlssl.objective.teachers import ModelTeacher, Teacher
from vlssl.objective.terms.base import LossTerm
from vlssl.objective.terms.text_guidance import Guidance
from vlssl.objective.token_edits import EditDraws, TokenEdits
from vlssl.objective.wrong_labels import WrongLabelControl
from vlssl.runtime import processes
from vlssl.runtime.console import say, warn
from vlssl.runtime.errors import VlsslError
from vlssl.runtime.user_objects import is_object_name, object_or_value
from vlssl.text.models import has_text_tower
from vlssl.training import replay
from vlssl.training.heads import random_head, start_head
from vlssl.training.hidden_labels import Split
from vlssl.training.lost_images import checked_pool
from vlssl.training.optimiser import build_optimiser
from vlssl.training.precision import autocast_type, choose_precision
from vlssl.training.precomputed import (
    frozen_teacher,
    image_embeddings,
    probe_probabilities,
    text_bank,
    text_side,
    uncentred_bank,
)
from vlssl.training.recipe import Recipe
from vlssl.training.state import TrainState, shapes_of
from vlssl.training.user_augmentation import build_augment

COMPILE_BUCKET = 8  # a compiled step rounds the selected images up to a multiple of this, to see few shapes


class Trainer(NamedTuple):
    """Everything that the loop works with."""

    model: Classifier  # the one to save; with cached features the state holds a stand-in
    state: TrainState
    batches: Batches
    precision: str
    probe: Tensor | None  # the probe's probabilities, (pool images, classes)


def build_trainer(
    recipe: Recipe,
    split: Split,
    folder: Path,
    device: torch.device,
    resuming: bool,
    train_teacher: Callable[[], object],
    cache: PixelCache | None = None,
) -> Trainer:
    """Build a run at step 0. The order of the random draws here is part of what a seed gives.

    Args:
        recipe: The settings.
        split: The data.
        folder: The run's folder, which keeps the text bank and the teacher.
        device: Where to train.
        resuming: Whether a checkpoint will replace the weights, so that the head need not be fitted.
        train_teacher: Trains a supervised teacher into `folder`. It is called once the encoder has loaded.
        cache: A cache of pixels to share with other runs.
    """
    settings, data = recipe.train, split.data
    augment = build_augment(recipe.data, data.train)
    precision = choose_precision(settings.precision, device)
    bank, head_bank = _banks(recipe, data, folder)

    encoder, origin, probe, teacher = _encoder_and_teacher(recipe, split, folder, bank, train_teacher)
    model_teacher = teacher if isinstance(teacher, ModelTeacher) else None
    embeddings = image_embeddings(recipe, data, folder, split.conversion) if recipe.alignment else None
    network = _build_network(recipe, encoder, split, head_bank).to(device)

    feature_cache = None
    if recipe.encoder.cached_views:
        feature_cache = ViewCache(encoder, recipe.encoder.cached_views, augment, split.conversion)
        view_maker = _cached_view_maker(feature_cache, split, model_teacher, precision)
        network = CachedNetwork(network, feature_cache)
    else:
        cache = cache or PixelCache()
        teacher_encoders = list(model_teacher.model.encoders) if model_teacher else []
        view_maker = _pixel_view_maker(recipe, split, encoder, teacher_encoders, augment, cache)
        for running_encoder in (encoder, *teacher_encoders):
            _choose_arithmetic(running_encoder, recipe, precision)

    with torch.random.fork_rng([]):  # loading a text tower may draw, and a resumed run does not load it
        if model_teacher and _student_starts_as_teacher(recipe):
            _copy_head(model_teacher, network)
        elif recipe.head.init != "random" and not resuming:
            start_head(recipe, network, data, probe, embeddings)

    labels = data.train.labels.tolist()
    objective, edit_draws = _build_objective(
        recipe, network, labels, bank, teacher, probe, embeddings, _wrong_label_control(recipe, split)
    )
    objective.to(device, torch.float64 if precision == "fp64" else torch.float32)
    is_replayed = objective.bucket is None
    if settings.compile or (is_replayed and encoder.is_vit and not feature_cache):
        compile_blocks(encoder, fixed_shapes=is_replayed)

    model, predictor = _model_and_predictor(objective, encoder, split, feature_cache)
    if recipe.alignment:
        model.text_side = text_side(recipe, data)
    optimiser = build_optimiser(objective, recipe.optimizer)
    scaler = torch.amp.GradScaler(device.type, enabled=precision == "fp16")
    state = TrainState(objective, predictor, optimiser, scaler, origin, settings.ema, settings.ema_warmup)
    batches = _build_batches(recipe, data, view_maker, objective, edit_draws, cache)
    return Trainer(model, state, batches, precision, probe)


def _banks(recipe: Recipe, data: Data, folder: Path) -> tuple[Tensor | None, Tensor | None]:
    """The text bank (classes, width), if the run needs one, and the bank for its head.

    A head with a projection centres its bank itself, since it keeps that centre for names that come later.
    """
    if not recipe.needs_bank:
        return None, None
    bank = text_bank(recipe.text, recipe.seed, data, folder, recipe.data.encoding)
    if recipe.alignment and not has_text_tower(recipe.text.model):
        raise VlsslError(
            f"alignment needs an image-text model, and text.model ({recipe.text.model}) reads only text. "
            "Set it to a CLIP or SigLIP model."
        )
    if recipe.has_projection and recipe.text.centre:
        return bank, uncentred_bank(recipe, data, folder)
    return bank, bank


def _student_starts_as_teacher(recipe: Recipe) -> bool:
    return recipe.teacher is not None and recipe.teacher.student == "teacher"


def _encoder_and_teacher(
    recipe: Recipe, split: Split, folder: Path, bank: Tensor | None, train_teacher: Callable[[], object]
) -> tuple[Encoder, str, Tensor | None, Teacher | None]:
    """The student's encoder, the hash of its first weights, any probe's probabilities, and any teacher.

    The encoder is prepared before the teacher is trained, so that a fault in its settings shows at once. A
    student that starts as its teacher is then prepared again, from the teacher's weights.
    """
    encoder = _load_encoder(recipe)
    unprepared_encoder = deepcopy(encoder) if _student_starts_as_teacher(recipe) else None
    rng_after_loading = torch.get_rng_state()
    encoder, origin = build_encoder(recipe, encoder)

    probe = None
    if recipe.needs_probe:
        probe = probe_probabilities(recipe, split.data, folder, split.conversion)
    if not recipe.teacher:
        return encoder, origin, probe, None
    if recipe.teacher.kind == "supervised":
        say("Training the teacher on the labels alone.")
        train_teacher()
    teacher = frozen_teacher(recipe, split, folder, bank, probe)

    if unprepared_encoder is not None and isinstance(teacher, ModelTeacher):
        teacher_encoders = teacher.model.encoders
        _copy_weights(teacher_encoders[0] if len(teacher_encoders) == 1 else None, unprepared_encoder)
        torch.set_rng_state(rng_after_loading)
        encoder, origin = build_encoder(recipe, unprepared_encoder)
    return encoder, origin, probe, teacher


def _load_encoder(recipe: Recipe) -> Encoder:
    settings = recipe.encoder
    torch.manual_seed(recipe.seed)
    is_user_module = is_object_name(settings.name)
    encoder = load_encoder(
        settings.name,
        weights=settings.weights,
        image_size=settings.image_size,
        drop_path=settings.drop_path,
        options=settings.model_dump(include={"mean", "std"}) if is_user_module else settings.options,
        mean=settings.mean,
        std=settings.std,
        module=object_or_value(settings.name, "encoder.name", recipe.objects) if is_user_module else None,
    )
    encoder.preprocess = Augment(recipe.data.framing).plain(encoder.preprocess)
    return encoder


def build_encoder(recipe: Recipe, loaded: Encoder | None = None) -> tuple[Encoder, str]:
    """The encoder, ready to be tuned, and a hash of the weights that it starts from.

    `loaded` is the recipe's encoder, if it has been loaded already. It is changed in place.
    """
    settings = recipe.encoder
    encoder = loaded or _load_encoder(recipe)
    if encoder.library == "wide_resnet":
        for module in encoder.modules():
            if isinstance(module, nn.BatchNorm2d):
                module.momentum = settings.norm_momentum or 1 - usual_momentum(recipe.train.steps)
    # A checkpoint of a fully tuned encoder holds all of it, so its origin no longer matters.
    origin = "" if settings.tune == "full" else encoder.identity()

    frozen_by_user = (
        [p for p in encoder.parameters() if not p.requires_grad] if is_object_name(settings.name) else []
    )
    encoder.requires_grad_(settings.tune == "full")
    if settings.tune == "lora":
        add_lora(encoder, settings.lora_rank)
    elif settings.tune == "last_blocks":
        tune_last_blocks(encoder, settings.blocks)
    for parameter in frozen_by_user:
        parameter.requires_grad_(False)
    freeze_unused(encoder.eval())

    if recipe.optimizer.layer_decay < 1 and not encoder.blocks():
        raise VlsslError(f"{settings.name} has no blocks or stages, so set optimizer.layer_decay=1.")
    if recipe.head.init == "names" and not has_text_tower(settings.name):
        raise VlsslError(
            f"head.init=names needs an image-text encoder, and {settings.name} has no text model. "
            "Set head.init=fitted."
        )
    if recipe.token_edits:
        if encoder.is_vit and recipe.token_edits.stage != encoder.token_stage:
            raise VlsslError("token_edits.stage has no effect: a ViT's tokens are its patches. Remove it.")
        encoder.token_stage = recipe.token_edits.stage
        encoder.token_source()  # refuses an encoder that has no tokens at that stage
    if recipe.train.gradient_checkpointing:
        checkpoint_blocks(encoder)
    return encoder, origin


def _build_network(recipe: Recipe, encoder: Encoder, split: Split, bank: Tensor | None) -> Network:
    """The encoder with a random head and any adapter."""
    torch.manual_seed(recipe.seed)
    classes = split.data.classes
    head = random_head(recipe, encoder, len(classes), bank)
    adapter = Adapter(encoder.width, recipe.head.adapter) if recipe.head.adapter else None
    return Network([encoder], head, classes, adapter=adapter, conversion=split.conversion)


def _copy_weights(teacher: nn.Module | None, student: nn.Module | None) -> None:
    """Copy one part of the teacher into the student, for teacher.student=teacher. None is an absent part."""
    teacher_weights = teacher.state_dict() if teacher else {}
    student_weights = student.state_dict() if student else {}
    if shapes_of(teacher_weights) != shapes_of(student_weights):
        raise VlsslError(
            "teacher.student=teacher needs a teacher with the same encoder, adapter and head as the recipe. "
            "Set teacher.student=pretrained."
        )
    if student:
        student.load_state_dict(teacher_weights)


def _copy_head(teacher: ModelTeacher, student: Network) -> None:
    """Give the student the teacher's adapter and head, with the classes in the data's order."""
    _copy_weights(teacher.model.adapter, student.adapter)
    _copy_weights(teacher.model.head, student.head)
    reordered = {name: rows[teacher.order] for name, rows in student.head.state_dict().items()}
    student.head.load_state_dict(reordered)


def _cached_view_maker(
    feature_cache: ViewCache, split: Split, teacher: ModelTeacher | None, precision: str
) -> ViewMaker:
    """A maker of cached features in place of pixels. Any `teacher` is switched to those features too."""
    # The cache covers all of the training images, so that it serves every split of them.
    view_maker = replace(feature_cache.view_maker(split.whole, autocast_type(precision)), rows=split.rows)
    if teacher:
        if [encoder.feature_key() for encoder in teacher.model.encoders] != [feature_cache.key]:
            raise VlsslError(
                "With encoder.cached_views, teacher.path must be a model on the same frozen encoder. "
                "Choose another teacher, or set encoder.cached_views=null."
            )
        teacher.model = CachedNetwork(teacher.model, feature_cache)
    return view_maker


def _pixel_view_maker(
    recipe: Recipe,
    split: Split,
    encoder: Encoder,
    teacher_encoders: list[Encoder],
    augment: Augment,
    cache: PixelCache,
) -> ViewMaker:
    data = split.data
    teacher_preprocessing = [teacher_encoder.preprocess for teacher_encoder in teacher_encoders]
    maker = PixelViewMaker(
        checked_pool(data), encoder.preprocess, augment, teacher_preprocessing, cache, split.conversion
    )
    if recipe.train.device_views:
        return DeviceViewMaker(maker, disk_budget=round(recipe.train.decoded_gib * 2**30))
    drawn_from = (data.fingerprint(), recipe.data.labelled_in_pool, recipe.seed)
    cache.use_for((drawn_from, encoder.preprocess, augment, maker.side, split.conversion))
    return maker


def _choose_arithmetic(encoder: Encoder, recipe: Recipe, precision: str) -> None:
    settings = recipe.train
    encoder.autocast = autocast_type(precision)
    # A user's module may `view` its feature maps, which fails in another layout.
    encoder.channels_last = settings.channels_last and not encoder.is_vit and not is_object_name(encoder.name)
    encoder.plain_attention = encoder.is_vit and not (settings.compile or settings.gradient_checkpointing)


def _choose_bucket(recipe: Recipe, device: torch.device) -> int | None:
    """How rejected images are skipped, as `ForwardPasses` describes. A replayed step can skip none."""
    settings = recipe.train
    if settings.replay:
        losses: list[type[Method | LossTerm]] = [recipe.method.kind]
        losses += [section.term for section in recipe.terms.values()]
        obstacle = replay.why_not_replayable(losses, device, settings.gradient_checkpointing)
        if not obstacle:
            return None
        say(f"train.replay is ignored, and the step runs eagerly: {obstacle}.")
    return COMPILE_BUCKET if settings.compile else 1


def _wrong_label_control(recipe: Recipe, split: Split) -> WrongLabelControl | None:
    if not recipe.teacher or recipe.teacher.wrong_labels == "keep":
        return None
    warn("teacher.wrong_labels reads the hidden labels. The scores are not semi-supervised results.")
    return WrongLabelControl(torch.from_numpy(split.truth), recipe.teacher.wrong_labels)


def _build_objective(
    recipe: Recipe,
    network: Network,
    labels: list[int],
    bank: Tensor | None,
    teacher: Teacher | None,
    probe: Tensor | None = None,
    embeddings: Tensor | None = None,
    wrong_labels: WrongLabelControl | None = None,
) -> tuple[Objective, EditDraws | None]:
    """The objective, and what its token edits need drawn with each image. `labels` covers the pool."""
    settings = recipe.train
    encoder = network.encoders[0]
    guidance = edits = edit_draws = None
    if recipe.guidance:
        assert bank is not None
        guidance = Guidance(bank, encoder.width, **recipe.guidance.model_dump())
    if recipe.token_edits:
        with torch.no_grad():
            _, rows, columns, width = encoder.tokens(encoder.blank()).shape
        edits = TokenEdits(width, **recipe.token_edits.model_dump(exclude={"stage"}))
        edit_draws = edits.draws(rows * columns)
    given_labels = tuple(label for label in labels if label >= 0)
    setup = Setup(
        classes=len(network.classes),
        pool_size=len(labels),
        steps=settings.steps,
        batch_size=settings.unlabelled_batch_size // settings.accumulate,
        width=encoder.width,
        labelled_batch_size=settings.batch_size // settings.accumulate,
        labels=given_labels,
        text_width=0 if bank is None else bank.shape[1],
        cached=isinstance(network, CachedNetwork),
        head=cast(LinearHead, network.head),
        never_drawn=0 if recipe.data.labelled_in_pool else len(given_labels),
    )
    seed_host(recipe.seed)
    method = recipe.method.kind(setup, **recipe.method.options)
    heads = [head for head in (network.head, method.predicting_head()) if head]
    inputs: dict[str, tuple[Any, ...]] = {"distillation": (probe,), "alignment": (embeddings, heads)}
    terms = {
        name: section.term(setup, *inputs.get(name, ()), **section.model_dump())
        for name, section in recipe.terms.items()
    }
    objective = Objective(
        network,
        method,
        weight=recipe.method.weight,
        labelled_weight=settings.labelled_weight,
        debias=Debias(setup, recipe.method.debias) if recipe.method.debias else None,
        guidance=guidance,
        edits=edits,
        teacher=teacher,
        wrong_labels=wrong_labels,
        predicts=recipe.history is not None and recipe.has_pseudo_labels,
        terms=terms,
        bucket=_choose_bucket(recipe, network.device),
    )
    return objective, edit_draws


def _model_and_predictor(
    objective: Objective, encoder: Encoder, split: Split, feature_cache: ViewCache | None
) -> tuple[Classifier, Network]:
    """The model to save, and the network to score, which reads cached features if the run does."""
    network = objective.model
    head = objective.method.predicting_head() or network.head
    model = Classifier(
        [encoder], head, split.data.classes, adapter=network.adapter, conversion=split.conversion
    )
    if head is network.head:
        return model, network
    return model, CachedNetwork(model, feature_cache) if feature_cache else model


def _build_batches(
    recipe: Recipe,
    data: Data,
    view_maker: ViewMaker,
    objective: Objective,
    edit_draws: EditDraws | None,
    cache: PixelCache | None,
) -> Batches:
    settings = recipe.train
    keeps_views = cache and cache.keeps_views and isinstance(view_maker, PixelViewMaker)
    return Batches(
        view_maker,
        data.train.labels,
        objective.views,
        recipe.seed,
        settings.batch_size,
        settings.unlabelled_batch_size,
        settings.accumulate,
        processes.rank(),
        processes.count(),
        dictionary=bool(objective.edits and objective.edits.inject_share),
        draws=edit_draws,
        labelled_in_pool=recipe.data.labelled_in_pool,
        cache=cache if keeps_views else None,
    )
