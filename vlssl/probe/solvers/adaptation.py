"""Adapting to a foreign source without labels for it: one expert classifier for each source.

The head has learnt from the other images alone. A source's features are moved by its offset from those, and
the solver runs once more, with the head's answers for the other images as labels and the source as the pool.

Plain centring assumes that the source mixes the classes as the other images do, and would spread a batch of
one class over all of them. So the offset allows for the classes that the head recognises there for certain,
and a source that is all of one kind is not moved at all.
"""

from copy import copy
from dataclasses import dataclass

import numpy as np
import torch
from scipy.optimize import brentq
from scipy.special import softmax

from vlssl.models.heads import apply_to_features
from vlssl.models.probe_head import ProbeHead, SourceExpert
from vlssl.probe.solvers.arrays import UNLABELLED, Features, take
from vlssl.probe.solvers.semi_supervised import fit_semi_supervised
from vlssl.probe.solvers.sources import Source, kappa
from vlssl.probe.solvers.space import LinearModel, Space

SAMPLE_SIZE = 1000  # images of a source, and as many others, from which its expert learns
SURE_MARGIN = 4.0  # the head is sure of an image whose best logit leads by this
SURE_QUANTILE = 0.1  # or by more than this quantile of the usual margins
SURE_SHARES = 0.4, 0.8  # from this share of sure images to that, a source's class prior comes to be theirs
NAME_WEIGHT = 20.0  # that the names gain in an expert; see `_name_weight`
NAME_KAPPAS = 0.15, 0.25  # from this agreement to that, the names come to count; see `_trust_in_names`
MIN_CLASS_SPREAD = 0.2  # see `_is_one_kind`
MIN_LOPSIDED_SPREAD, LOPSIDED_SHARE = 0.28, 0.75  # the same, if the head gives one class this share
MAX_NAME_EXCESS = 0.6  # likewise
MIN_NAME_SCALE = 50.0  # the names' logit scale from which they are believed on that
PRIOR_SMOOTHING = 0.05  # of the other images' class prior that a source's keeps
ONE_KIND_PRIOR_STEPS = 5
LABEL_REPEATS = 4  # a source's own label counts as this many of the other images
MAX_LOG_TEMPERATURE = 5.0


@dataclass(frozen=True)
class Adapted:
    """What became of a source."""

    source: Source
    is_centred: bool  # or else it seems to be all of one class, which may be a new one
    expected_accuracy: float  # on its images of known classes, which is the expert's mean confidence


def adapt_to_sources(
    head: ProbeHead,
    space: Space,
    features: Features,
    labels: np.ndarray,
    is_familiar: np.ndarray,
    sources: list[Source],
    name_scale: float,
    accuracy: float | None,
    seed: int,
) -> list[Adapted]:
    """Give `head` an expert for each source.

    Args:
        head: Made by `space`, with no experts yet.
        is_familiar: (images,), a mask of those that it learnt from.
        name_scale: The logit scale that the labels support for the class names.
        accuracy: The head's cross-validated accuracy, if it has one.
    """
    if not sources:
        return []
    rng = np.random.default_rng(seed)
    order = rng.permutation(len(labels))
    labelled_first = order[np.argsort(labels[order] < 0, kind="stable")]
    familiar = _Images(head, space, features, labels, labelled_first[is_familiar[labelled_first]])
    experts, results = [], []
    for source in sources:
        rows = labelled_first[(source.members & (labels >= UNLABELLED))[labelled_first]]
        foreign = _Images(head, space, features, labels, rows)
        linear, offset, expected = _fit_expert(head, space, familiar, foreign, name_scale, accuracy, rng)
        logits = apply_to_features(linear, [foreign.units - offset])
        temperature = _temperature_for(logits, expected)
        experts.append(as_expert(linear, source, offset, temperature))
        results.append(Adapted(source, bool(offset.any()), _mean_confidence(logits / temperature)))
    head.sources.extend(experts)
    return results


class _Images:
    """The first `SAMPLE_SIZE` of the images at `rows`, and what the head makes of them."""

    def __init__(
        self, head: ProbeHead, space: Space, features: Features, labels: np.ndarray, rows: np.ndarray
    ) -> None:
        self.rows = rows[:SAMPLE_SIZE]
        self.labels = labels[self.rows]
        self.units = space.unit_features(take(features, self.rows))
        self.logits = apply_to_features(head, [self.units])
        self.classes = np.where(self.labels >= 0, self.labels, self.logits.argmax(1))
        self.name_cosines = self.units @ space.text_directions

    @property
    def margins(self) -> np.ndarray:
        """The lead (images,) of the best logit over the second."""
        second, best = np.sort(self.logits, 1)[:, -2:].T
        return best - second


def _fit_expert(
    head: ProbeHead,
    space: Space,
    familiar: _Images,
    foreign: _Images,
    name_scale: float,
    accuracy: float | None,
    rng: np.random.Generator,
) -> tuple[ProbeHead, np.ndarray, float]:
    """A classifier of the source, the offset (width,) to subtract first, and the accuracy to expect."""
    prior = _class_prior(familiar, foreign, head.n_classes)
    weights = prior[familiar.classes] / np.bincount(familiar.classes)[familiar.classes]
    offset = (foreign.units.mean(0) - weights @ familiar.units / weights.sum()).astype(np.float32)
    centred_logits = apply_to_features(head, [foreign.units - offset])

    # The head's confidence on the centred images tells how much of the classes' signal is left there.
    expected = _mean_confidence(centred_logits)
    if accuracy is not None:
        expected *= min(1.0, accuracy / _mean_confidence(familiar.logits))

    if _is_one_kind(head, familiar, foreign, name_scale):
        return _for_one_kind(head, space, foreign, name_scale), np.zeros_like(offset), expected

    model = _solve_again(space, familiar, foreign, offset, prior, rng)
    name_weight = _name_weight(foreign.name_cosines, centred_logits, expected)
    if space.has_text:
        without_text = copy(space)
        without_text.has_text = False
        nameless = _solve_again(without_text, familiar, foreign, offset, prior, rng)
        nameless_logits = apply_to_features(space.head(nameless), [foreign.units - offset])
        trust = _trust_in_names(foreign.name_cosines, nameless_logits)
        model, name_weight = model * trust + nameless * (1 - trust), name_weight * trust
    names = np.float32(name_weight * name_scale) * space.text_directions
    return space.head(model, names), offset, expected


def _trust_in_names(name_cosines: np.ndarray, nameless_logits: np.ndarray) -> float:
    """From 0 to 1. Names that fit the labels can fail on a source, as "forest" does in false colour.

    They then hardly agree with a classifier that never saw them. Both arguments are (images, classes).
    """
    agreement = kappa(name_cosines.argmax(1), nameless_logits.argmax(1), name_cosines.shape[1])
    return float(np.interp(agreement, NAME_KAPPAS, (0, 1)))


def _name_weight(name_cosines: np.ndarray, logits: np.ndarray, expected_accuracy: float) -> float:
    """The names were learnt on many sources, so they gain weight where the head is expected to fail.

    They gain only as far as they agree with its `logits` (images, classes) beyond chance.
    """
    agreement = kappa(name_cosines.argmax(1), logits.argmax(1), logits.shape[1])
    return NAME_WEIGHT * agreement**2 * (1 - expected_accuracy)


def _shares(classes: np.ndarray, n_classes: int) -> np.ndarray:
    return np.bincount(classes, minlength=n_classes) / max(len(classes), 1)


def _class_prior(familiar: _Images, foreign: _Images, n_classes: int) -> np.ndarray:
    """A source's classes (classes,). They mix as the familiar images do, unless the head is mostly sure."""
    is_sure = foreign.margins > min(SURE_MARGIN, np.quantile(familiar.margins, SURE_QUANTILE))
    weight = float(np.interp(is_sure.mean(), SURE_SHARES, (0, 1 - PRIOR_SMOOTHING)))
    prior = weight * _shares(foreign.classes[is_sure], n_classes)
    return np.maximum(prior + (1 - weight) * _shares(familiar.classes, n_classes), 1e-6)


def _is_one_kind(head: ProbeHead, familiar: _Images, foreign: _Images, name_scale: float) -> bool:
    """Whether a source seems to hold one class, or only classes that are new. Either sign is enough.

    1. Once centred, its images vary little between the classes, for as much as they vary in all. Blur has
       that effect too, so it must be very little unless the head gives most of them to one class.
    2. The names give one class most of the share that it does not have among the familiar images.
    """
    centred = foreign.units - foreign.units.mean(0) + familiar.units.mean(0)
    between_classes = _spread(apply_to_features(head, [centred])) / _spread(familiar.logits)
    in_all = foreign.units.var(0).sum() / max(familiar.units.var(0).sum(), 1e-9)
    is_lopsided = _shares(foreign.classes, head.n_classes).max() >= LOPSIDED_SHARE
    if between_classes <= (MIN_LOPSIDED_SPREAD if is_lopsided else MIN_CLASS_SPREAD) * in_all:
        return True
    here, usual = (_shares(x.name_cosines.argmax(1), head.n_classes) for x in (foreign, familiar))
    return name_scale >= MIN_NAME_SCALE and bool((here - usual > MAX_NAME_EXCESS * (1 - usual)).any())


def _spread(logits: np.ndarray) -> float:
    """The variance of the logits over the images, without what all classes share."""
    return max(float((logits - logits.mean(1, keepdims=True)).var(0).sum()), 1e-9)


def _solve_again(
    space: Space,
    familiar: _Images,
    foreign: _Images,
    offset: np.ndarray,
    prior: np.ndarray,
    rng: np.random.Generator,
) -> LinearModel:
    """A classifier of the centred source, for which every familiar image counts as labelled."""
    repeats = np.where(foreign.labels >= 0, LABEL_REPEATS, 1)
    units = np.vstack([familiar.units, np.repeat(foreign.units - offset, repeats, 0)])
    labels = np.concatenate([familiar.classes, np.repeat(foreign.labels, repeats)])
    encoder_widths = [sum(width for _, width in blocks) for blocks in space.layout]
    joint = copy(space)
    joint.points, joint.text_scores = space.transform(np.split(units, np.cumsum(encoder_widths)[:-1], 1))
    return fit_semi_supervised(joint, np.arange(len(labels)), labels, prior, rng).with_pool


def _for_one_kind(head: ProbeHead, space: Space, foreign: _Images, name_scale: float) -> ProbeHead:
    """The mean of the head and the names, with the source's class prior (Saerens et al., 2002)."""
    probabilities = softmax((foreign.logits + name_scale * foreign.name_cosines) / 2, 1).astype(np.float64)
    prior = np.ones(head.n_classes)
    for _ in range(ONE_KIND_PRIOR_STEPS):
        prior = (prior * ((1 / (probabilities @ prior)) @ probabilities) + 0.5) / len(probabilities)
    linear = space.head(LinearModel(0, np.zeros((space.points.shape[1], head.n_classes)), np.log(prior)))
    linear.direct.add_((head.direct + torch.from_numpy(name_scale * space.text_directions)) / 2)
    linear.weight.add_(head.weight / 2)
    linear.bias.add_(head.bias / 2)
    return linear


def _mean_confidence(logits: np.ndarray) -> float:
    return float(softmax(logits, 1).max(1).mean())


def _temperature_for(logits: np.ndarray, confidence: float) -> float:
    """The divisor that lowers the mean confidence of `logits` to `confidence`. It never raises it."""

    def excess(log_temperature: float) -> float:
        return _mean_confidence(logits / np.exp(log_temperature)) - confidence

    if excess(0) <= 0:
        return 1.0
    if excess(MAX_LOG_TEMPERATURE) >= 0:
        return float(np.exp(MAX_LOG_TEMPERATURE))
    return float(np.exp(brentq(excess, 0, MAX_LOG_TEMPERATURE)))


def temper_on_sources(
    head: ProbeHead, features: Features, sources: list[Source], teacher: np.ndarray
) -> None:
    """Make a student no surer on each source than its `teacher`, whose probabilities are (images, classes).

    Its experts are the student itself at a higher temperature, since the teacher has adapted already.
    """
    logits = apply_to_features(head, features)
    for source in sources:
        temperature = _temperature_for(logits[source.members], float(teacher[source.members].max(1).mean()))
        head.sources.append(as_expert(head, source, np.zeros_like(source.gate), temperature))


def as_expert(linear: ProbeHead, source: Source, offset: np.ndarray, temperature: float) -> SourceExpert:
    """`linear` at this temperature, on the features less `offset` (width,), behind the source's gate."""
    state = {name: getattr(linear, name) / temperature for name in ("direct", "weight", "bias")}
    state |= {"gate": source.gate, "gate_bias": source.gate_bias, "offset": offset}
    expert = SourceExpert(len(offset), len(linear.weight), linear.n_classes)
    expert.load_state_dict({name: torch.as_tensor(value) for name, value in state.items()})
    return expert
