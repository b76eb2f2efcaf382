"""From data to a probe: frozen encoders, the names' embeddings, and the solver's head on top."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from vlssl.data.collection import Data, ImageSet, some
from vlssl.features.embed import embed_all
from vlssl.inference.classifier import Classifier
from vlssl.models.deferred import deferred
from vlssl.models.encoders import Encoder, load_encoder
from vlssl.models.encoders.details import parts_of
from vlssl.models.fast import arithmetic, fast_size
from vlssl.probe.feature_similarity import look_alike
from vlssl.probe.out_of_distribution import OTHER
from vlssl.probe.solver import Solution, solve
from vlssl.probe.space import Features, Names
from vlssl.readers.names import names_can_guide
from vlssl.runtime import processes
from vlssl.runtime.console import warn
from vlssl.runtime.defaults import DEVICE, PROBE_ENCODERS, PROBE_PROMPT, SEED
from vlssl.runtime.errors import VlsslError
from vlssl.text.bank import class_texts, embed_texts, has_text_tower


@dataclass(frozen=True)
class Probe:
    """`probabilities` and each encoder's `features` have one row for each image of `data.train`.

    `text` holds each encoder's embeddings of the class names, or None where it has none or they mean nothing.
    """

    model: Classifier
    probabilities: np.ndarray
    features: list[np.ndarray]
    text: list[np.ndarray | None]
    solution: Solution


def fit_probe(
    data: Data,
    *,
    encoders: Sequence[str] = PROBE_ENCODERS,
    prompt: str = PROBE_PROMPT,
    device: str = DEVICE,
    seed: int = SEED,
    fast: bool = False,
) -> Probe:
    """Learn from `data.train` and the class names. The validation and test images are never read."""
    processes.start(device)
    text = embed_names(data, encoders, prompt)
    frozen = load_frozen(encoders, device, fast)
    return solve_probe(data, frozen, embed_all(frozen, data.train), text, seed)


def load_frozen(names: Sequence[str], device: str = DEVICE, fast: bool = False) -> list[Encoder]:
    """One that the cache remembers is built only when an image goes through it."""

    def frozen(name: str, **options: Any) -> Encoder:
        return deferred(name, options, partial(load_encoder, name, **options))

    place = processes.start(device)
    encoders = [frozen(name, image_size=fast_size(name) if fast else None) for name in names]
    for encoder in encoders:
        encoder.to(place).fast = fast
        if fast and not arithmetic(encoder):
            warn(f"--fast has no cheaper arithmetic for {encoder.name} on this processor. A GPU has.")
    return encoders


def wants_details(names: Sequence[str], features: Features, images: ImageSet) -> bool:
    """Whether `PROBE_DETAILS` should join the encoders, given their features. Only the defaults can tell."""
    return list(names) == list(PROBE_ENCODERS) and look_alike(features, images.digests)


def embed_names(data: Data, encoders: Sequence[str], prompt: str) -> list[np.ndarray | None]:
    """Each encoder's embeddings of the classes. A class that nothing could teach is refused here, early."""
    texts = class_texts(data.classes, prompt, data.descriptions)
    # A prompt of the user's own can give meaning to any name: "the digit {}".
    meaningful = prompt != PROBE_PROMPT or names_can_guide(
        [data.descriptions.get(c, c) for c in data.classes]
    )
    towers = [meaningful and has_text_tower(name) for name in encoders]
    seen = set(np.flatnonzero(data.train.class_sizes(len(data.classes))).tolist())
    if not any(towers) and (bare := [repr(c) for i, c in enumerate(data.classes) if i not in seen]):
        why, cure = (
            (
                f"{some(encoders)} cannot read names",
                f"add an image-text --encoder such as {PROBE_ENCODERS[0]}",
            )
            if meaningful
            else ("these names carry no meaning", "name or describe the classes in words with --classes")
        )
        raise VlsslError(f"No image is labelled {some(bare)}, and {why}. Label one of each, or {cure}.")
    return [
        embed_texts(name, texts).numpy() if tower else None
        for name, tower in zip(encoders, towers, strict=True)
    ]


def solve_probe(
    data: Data,
    encoders: Sequence[Encoder],
    features: list[np.ndarray],
    text: list[np.ndarray | None],
    seed: int,
    shares: np.ndarray | None = None,
) -> Probe:
    """The probe for features at hand. Every process of a launch solves, so none idles into a time-out."""
    solution = solve_for(data, encoders, features, text, seed, shares)
    model = Classifier(encoders, solution.head.to(encoders[0].mean.device), data.classes)
    return Probe(model, solution.probabilities, features, text, solution)


def solver_labels(data: Data) -> np.ndarray:
    return np.where(data.others(data.train), OTHER, data.train.labels)


def solve_for(
    data: Data,
    encoders: Sequence[Encoder],
    features: Features,
    text: Names,
    seed: int,
    shares: np.ndarray | None = None,
) -> Solution:
    parts, groups = [parts_of(encoder) for encoder in encoders], data.train.groups
    labels = solver_labels(data)
    return solve(
        features, labels, len(data.classes), text, parts=parts, groups=groups, shares=shares, seed=seed
    )
