"""What a probe would make of some images of its pool, had it not learnt from them.

A semi-supervised model is surer of its pool than of new images, so a threshold from there would miss its
target on those. The probe is therefore fitted again without the images, a fold at a time. Each refit has a
temperature and a class prior of its own, so its logits are first brought to the scale of the saved model's.
"""

from dataclasses import replace
from math import ceil

import numpy as np
import torch

from vlssl.commands.audit.batches import independent_units
from vlssl.data.collection import UNLABELLED, counted
from vlssl.models.heads import apply_to_features
from vlssl.probe.pipeline import ProbeOptions, Problem, embed_class_names
from vlssl.project.result_folder import PROBE
from vlssl.project.saved_model import SavedModel, recorded_data
from vlssl.readers.batches import read_batches
from vlssl.runtime.console import say
from vlssl.runtime.errors import VlsslError

MAX_FOLDS = 5  # so a refit lacks at most a fifth of the pool


def can_cross_fit(saved: SavedModel) -> bool:
    """Whether the model is a project's probe, which takes seconds to fit again, and not its student."""
    is_student = (saved.folder / PROBE).is_dir() or saved.model.fallback is not None
    return saved.is_probe and not is_student and bool(saved.project and saved.model.learnt_images)


def is_in_pool(saved: SavedModel, digests: np.ndarray) -> np.ndarray:
    """A mask of the images that the model learnt from without a label."""
    learnt = saved.model.learnt_images
    assert learnt
    return np.isin(digests, learnt.digests[~learnt.was_labelled])


def cross_fitted_probabilities(saved: SavedModel, digests: np.ndarray) -> np.ndarray:
    """(images, classes), for the images of the model's pool that have these `digests`."""
    model, problem = saved.model, _problem(saved)
    train = problem.data.train
    if not np.isin(digests, train.digests).all():
        raise VlsslError("Some of the sample's images have left the project since the fit. Fit it again.")
    folds = assign_folds(
        independent_units(train.groups, train.digests), np.isin(train.digests, digests), saved.seed
    )
    is_pool = is_in_pool(saved, train.digests)
    folds[~is_pool] = -1
    n_folds = int(folds.max()) + 1
    say(f"The sample is of the model's pool. Scoring it by {counted(n_folds, 'refit')} without it.")
    own_logits = model.logits_of(problem.features)
    logits = own_logits.copy()
    for fold in range(n_folds):
        kept = folds != fold
        data = replace(problem.data, train=train.subset(kept))
        head = replace(problem, data=data, features=problem.features.subset(kept)).solve().solution.head
        inputs = problem.features.inputs if head.patches else problem.features.arrays
        refitted = apply_to_features(head, inputs)
        logits[~kept] = on_scale_of(own_logits, refitted, kept, multi_label=model.multi_label)[~kept]
    row_of = {digest: row for row, digest in enumerate(train.digests.tolist())}
    rows = [row_of[digest] for digest in digests.tolist()]
    return model.task.probabilities(torch.from_numpy(logits[rows])).numpy()


def assign_folds(groups: np.ndarray, is_sampled: np.ndarray, seed: int) -> np.ndarray:
    """Each image's fold (images,). It is -1 for one whose group has no sampled image."""
    names, group_of = np.unique(groups, return_inverse=True)
    sampled = np.random.default_rng(seed).permutation(np.unique(group_of[is_sampled]))
    n_folds = ceil(MAX_FOLDS * np.isin(group_of, sampled).mean())
    fold_of_group = np.full(len(names), -1)
    fold_of_group[sampled] = np.arange(len(sampled)) % n_folds
    return fold_of_group[group_of]


def on_scale_of(
    own: np.ndarray, refitted: np.ndarray, rows: np.ndarray, *, multi_label: bool = False
) -> np.ndarray:
    """The `refitted` logits (images, classes), with the means and spread of the model's `own` at `rows`."""
    if not multi_label:  # a softmax ignores a row's mean, and has one temperature for all classes
        own, refitted = (logits - logits.mean(1, keepdims=True) for logits in (own, refitted))
    own_mean, refitted = own[rows].mean(0), refitted - refitted[rows].mean(0)
    axis = 0 if multi_label else None
    spread = np.maximum(refitted[rows].std(axis), np.finfo(np.float32).eps)
    return own_mean + refitted * (own[rows] - own_mean).std(axis) / spread


def _problem(saved: SavedModel) -> Problem:
    """What the model was fitted to. Images and labels that the project has gained since are no part of it."""
    model, project = saved.model, saved.project
    assert project and model.learnt_images
    data = recorded_data(saved, whole_pool=True)
    if data.classes != model.classes:
        raise VlsslError("The project's classes have changed since the fit. Fit it again.")
    train = data.train.subset(np.isin(data.train.digests, model.learnt_images.digests))
    train = train.with_labels(np.where(is_in_pool(saved, train.digests), UNLABELLED, train.labels))
    none_of_these = data.none_of_these[~is_in_pool(saved, data.none_of_these)]
    data = replace(data, train=train, none_of_these=none_of_these)
    options, settings = project.options, saved.record["settings"]
    for_names = ProbeOptions(settings["encoders"], settings["prompt"], text_model=options.text_model)
    return Problem(
        data,
        saved.score_all(train).features,
        embed_class_names(data, for_names),
        saved.class_prior(),
        saved.seed,
        read_batches(options.batches, options.encoding),
        forces_patches=True,  # the features have patches only if the model uses them
    )
