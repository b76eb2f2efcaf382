"""Takes a recipe apart, and builds the model, the learner and their state at step 0 from its settings."""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple, cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vlssl.data.batches import Batches
from vlssl.data.collection import Data
from vlssl.data.decoded import ImagesInMemory
from vlssl.data.viewers import PixelViewer, PlanViewer, Viewer
from vlssl.data.views import Augment
from vlssl.features.cached_views import CachedNetwork, ViewCache
from vlssl.inference.classifier import Classifier
from vlssl.methods import Setup
from vlssl.methods.base import usual_momentum
from vlssl.models.encoders import Encoder, load_encoder
from vlssl.models.encoders.wide_resnet import initialise_head
from vlssl.models.heads import Adapter, LinearHead, fitted_head, head_from_texts
from vlssl.models.network import Network
from vlssl.models.tuning import add_lora, checkpoint_blocks, compile_blocks, freeze_unused, tune_last_blocks
from vlssl.objective.debias import Debias
from vlssl.objective.draws import seed_host
from vlssl.objective.guidance import Guidance
from vlssl.objective.learner import Learner
from vlssl.objective.teachers import ModelTeacher, Teacher
from vlssl.objective.token_edits import EditDraws, TokenEdits
from vlssl.runtime import processes
from vlssl.runtime.console import say
from vlssl.runtime.errors import VlsslError
from vlssl.runtime.user_objects import is_lent
from vlssl.text.bank import embed_texts, has_text_tower
from vlssl.training import replay
from vlssl.training.frozen import frozen_teacher, probe_probabilities, text_bank, texts_for
from vlssl.training.hidden_labels import Split
from vlssl.training.lost_images import guarded_pool, still_sound
from vlssl.training.optimiser import build_optimiser
from vlssl.training.own_views import augment_of
from vlssl.training.precision import autocast_type, choose_precision
from vlssl.training.recipe import Recipe
from vlssl.training.state import State

COMPILE_BUCKET = 8
HEAD_IMAGES = 20_000  # of the pool, for a head that starts from the probe


class Assembly(NamedTuple):
    model: Classifier  # the one to save; in the cached mode the state holds a stand-in
    state: State
    batches: Batches
    precision: str
    probe: Tensor | None  # its probabilities for the pool


def _go_on_from(teacher: nn.Module | None, student: nn.Module | None) -> None:
    """Copy a part's weights, for teacher.student=teacher."""
    theirs, ours = (part.state_dict() if part else {} for part in (teacher, student))
    shapes = [{name: tensor.shape for name, tensor in named.items()} for named in (theirs, ours)]
    if shapes[0] != shapes[1]:
        raise VlsslError(
            "teacher.student=teacher needs a teacher with the recipe's own encoder, adapter and head. "
            "Set teacher.student=pretrained."
        )
    if student:
        student.load_state_dict(theirs)


def _load_encoder(recipe: Recipe) -> Encoder:
    settings = recipe.encoder
    torch.manual_seed(recipe.seed)
    encoder = load_encoder(
        settings.name,
        weights=settings.weights,
        image_size=settings.image_size,
        drop_path=settings.drop_path,
        options=settings.model_dump(include={"mean", "std"}) if is_lent(settings.name) else settings.options,
        mean=settings.mean,
        std=settings.std,
    )
    encoder.preprocess = Augment(recipe.data.framing).plain(encoder.preprocess)
    return encoder


def build_encoder(recipe: Recipe, loaded: Encoder | None = None) -> tuple[Encoder, str]:
    """The encoder, ready to be tuned, and a hash of the weights that it starts from."""
    settings, encoder = recipe.encoder, loaded or _load_encoder(recipe)
    if encoder.library == "wide_resnet":
        for norm in (module for module in encoder.modules() if isinstance(module, nn.BatchNorm2d)):
            norm.momentum = settings.norm_momentum or 1 - usual_momentum(recipe.train.steps)
    # A checkpoint of a fully tuned encoder holds all of it, so its origin no longer matters.
    origin = "" if settings.tune == "full" else encoder.identity()
    fixed = [p for p in encoder.parameters() if not p.requires_grad] if is_lent(settings.name) else []
    encoder.requires_grad_(settings.tune == "full")
    if settings.tune == "lora":
        add_lora(encoder, settings.lora_rank)
    elif settings.tune == "last_blocks":
        tune_last_blocks(encoder, settings.blocks)
    for parameter in fixed:  # what the author of a module froze
        parameter.requires_grad_(False)
    freeze_unused(encoder.eval())
    if recipe.optimizer.layer_decay < 1 and not encoder.blocks():
        raise VlsslError(f"{settings.name} has no blocks or stages, so set optimizer.layer_decay=1.")
    if recipe.head.init == "names" and not has_text_tower(settings.name):
        raise VlsslError(
            f"head.init=names needs an image-text encoder, and {settings.name} is none. Use fitted."
        )
    if recipe.token_edits:
        if encoder.is_vit and recipe.token_edits.stage != encoder.token_stage:
            raise VlsslError("token_edits.stage has no effect: a ViT's tokens are its patches. Remove it.")
        encoder.token_stage = recipe.token_edits.stage
        encoder.token_source()
    if recipe.train.gradient_checkpointing:
        checkpoint_blocks(encoder)
    return encoder, origin


def _start_head(recipe: Recipe, model: Network, data: Data, probe: Tensor | None) -> LinearHead:
    if recipe.head.init == "names":
        return head_from_texts(embed_texts(recipe.encoder.name, texts_for(recipe.text, recipe.seed, data)))
    labels = torch.from_numpy(data.train.labels)
    chosen, targets = labels >= 0, F.one_hot(labels.clamp_min(0), len(data.classes)).float()
    if recipe.head.init == "probe":
        assert probe is not None
        targets = torch.where(chosen[:, None], targets, probe)
        chosen[:HEAD_IMAGES] = True
    rows = chosen.numpy().nonzero()[0]
    rows = rows[still_sound(data.train.subset(rows))]
    if not len(rows):
        raise VlsslError("No labelled image can be read any more. Restore the data, and run again.")
    return fitted_head(model.score(guarded_pool(data).subset(rows))[0], targets[rows])


def _replays(recipe: Recipe, device: torch.device) -> bool:
    settings = recipe.train
    reason = replay.obstacle(recipe.method.kind, device, settings.gradient_checkpointing)
    if settings.replay and reason:
        say(f"train.replay is passed over, and the step runs eagerly: {reason}.")
    return settings.replay and not reason


def _learner(
    recipe: Recipe, network: Network, labels: list[int], bank: Tensor | None, teacher: Teacher | None
) -> tuple[Learner, EditDraws | None]:
    """The objective, and what its token edits need drawn with each image."""
    settings, encoder = recipe.train, network.encoders[0]
    guidance = edits = draws = None
    if recipe.guidance:
        assert bank is not None
        guidance = Guidance(bank, encoder.width, **recipe.guidance.model_dump())
    if recipe.token_edits:
        with torch.no_grad():
            _, rows, columns, width = encoder.tokens(encoder.blank()).shape
        edits = TokenEdits(width, **recipe.token_edits.model_dump(exclude={"stage"}))
        draws = edits.draws(rows * columns)
    setup = Setup(
        classes=len(network.classes),
        pool_size=len(labels),
        steps=settings.steps,
        batch_size=settings.unlabelled_batch_size // settings.accumulate,
        width=encoder.width,
        labelled_batch_size=settings.batch_size // settings.accumulate,
        labels=tuple(label for label in labels if label >= 0),
        text_width=0 if bank is None else bank.shape[1],
        cached=isinstance(network, CachedNetwork),
        head=cast(LinearHead, network.head),
        never_drawn=0 if recipe.data.labelled_in_pool else sum(label >= 0 for label in labels),
    )
    seed_host(recipe.seed)
    learner = Learner(
        network,
        recipe.method.kind(setup, **recipe.method.options),
        weight=recipe.method.weight,
        debias=Debias(setup, recipe.method.debias) if recipe.method.debias else None,
        guidance=guidance,
        edits=edits,
        teacher=teacher,
        bucket=None if _replays(recipe, network.device) else COMPILE_BUCKET if settings.compile else 1,
    )
    return learner, draws


def assemble(
    recipe: Recipe,
    split: Split,
    folder: Path,
    device: torch.device,
    resuming: bool,
    teach: Callable[[], object],
) -> Assembly:
    """`teach` trains a supervised teacher into the run's folder, once the encoder is known to be sound."""
    settings, seed, data = recipe.train, recipe.seed, split.data
    augment = augment_of(recipe.data, data.train)
    precision = choose_precision(settings.precision, device)
    autocast = autocast_type(precision)
    bank = text_bank(recipe.text, seed, data, folder) if recipe.needs_bank else None
    encoder = _load_encoder(recipe)
    # One that goes on from its teacher is tried out now, and made ready once that has been trained.
    waiting = deepcopy(encoder) if recipe.teacher and recipe.teacher.student == "teacher" else None
    draws_after_loading = torch.get_rng_state()
    encoder, origin = build_encoder(recipe, encoder)
    probe = (
        probe_probabilities(recipe.probe, seed, settings.device, data, folder) if recipe.needs_probe else None
    )
    if recipe.teacher and recipe.teacher.kind == "supervised":
        say("Training the teacher on the labels alone.")
        teach()
    teacher = None
    if recipe.teacher:
        teacher = frozen_teacher(recipe.teacher, seed, split, folder, bank, probe, recipe.data.encoding)
    mentor = teacher if isinstance(teacher, ModelTeacher) else None
    start = mentor if waiting else None
    if start:
        _go_on_from(start.model.encoders[0] if len(start.model.encoders) == 1 else None, waiting)
        torch.set_rng_state(draws_after_loading)
        encoder, origin = build_encoder(recipe, waiting)

    torch.manual_seed(recipe.seed)
    head = LinearHead(encoder.width, len(data.classes), cosine=recipe.head.init == "names")
    initialise_head(head, encoder.name)
    adapter = Adapter(encoder.width, recipe.head.adapter) if recipe.head.adapter else None
    network = Network([encoder], head, data.classes, adapter=adapter).to(device)

    encoders = [encoder, *(mentor.model.encoders if mentor else [])]
    viewer: Viewer
    of_teachers = [own.preprocess for own in encoders[1:]]
    pool = guarded_pool(data)
    pixels = PixelViewer(pool, encoder.preprocess, augment, of_teachers, ImagesInMemory(pool))
    cache = None
    if recipe.encoder.cached_views:
        cache = ViewCache(encoder, recipe.encoder.cached_views, augment)
        viewer = replace(cache.viewer(split.whole, autocast), rows=split.rows)  # one cache for every split
        network = CachedNetwork(network, cache)
        if mentor:
            if [own.feature_key() for own in encoders[1:]] != [cache.key]:
                raise VlsslError(
                    "With encoder.cached_views, teacher.path must be a model on the same frozen encoder."
                )
            mentor.model = CachedNetwork(mentor.model, cache)
    else:
        viewer = PlanViewer(pixels, round(settings.decoded_gib * 2**30)) if settings.device_views else pixels
        for own in encoders:
            own.autocast = autocast
            # A user's module may `view` its feature maps, which fails in another layout.
            own.channels_last = settings.channels_last and not own.is_vit and not is_lent(own.name)
            own.plain_attention = own.is_vit and not (settings.compile or settings.gradient_checkpointing)
    with torch.random.fork_rng([]):  # loading a text tower may draw, and a resumed run does not load it
        if start:
            _go_on_from(start.model.adapter, adapter)
            _go_on_from(start.model.head, head)
            head.load_state_dict({name: rows[start.order] for name, rows in head.state_dict().items()})
        elif recipe.head.init != "random" and not resuming:
            head.load_state_dict(_start_head(recipe, network, data, probe).state_dict())

    learner, draws = _learner(recipe, network, data.train.labels.tolist(), bank, teacher)
    learner.to(device, torch.float64 if precision == "fp64" else torch.float32)
    if settings.compile or (learner.bucket is None and encoder.is_vit and not cache):
        compile_blocks(encoder, fixed_shapes=learner.bucket is None)
    model = Classifier([encoder], learner.method.predicting_head() or head, data.classes, adapter=adapter)
    state = State(
        learner,
        network if model.head is head else CachedNetwork(model, cache) if cache else model,
        build_optimiser(learner, recipe.optimizer),
        torch.amp.GradScaler(device.type, enabled=precision == "fp16"),
        origin,
        settings.ema,
        settings.ema_warmup,
    )
    batches = Batches(
        viewer,
        data.train.labels,
        learner.views,
        recipe.seed,
        settings.batch_size,
        settings.unlabelled_batch_size,
        settings.accumulate,
        processes.rank(),
        processes.count(),
        dictionary=bool(learner.edits and learner.edits.inject_share),
        draws=draws,
        labelled_in_pool=recipe.data.labelled_in_pool,
    )
    return Assembly(model, state, batches, precision, probe)
