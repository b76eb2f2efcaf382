"""Finding the foreign sources in a pool: another camera, site or style, which the labels do not represent.

Distance from the labels cannot find them. With few labels, many clusters of one source lie as far away, such
as one variety of a class. A source differs from those in that it cuts across the classes:

1. A gap separates it from the other images, along some direction.
2. Its images share that direction, which is none of those that separate the classes.
3. Its images vary among themselves in the same ways as the other images do.
4. Labels that were drawn at random would seldom have missed it.

A batch of new classes fails the third test, and a small batch often the first. The class names then decide:
they fit a variety of a listed class as well as any image, and a foreign batch worse.

Candidates come from Ward's clustering of what the classes leave unexplained. Each is refined by
discriminative clustering, in which a ridge regression reassigns every image without its own vote.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.cluster.hierarchy import linkage
from scipy.spatial.distance import squareform
from scipy.special import bdtr, expit

from vlssl.probe.solvers.arrays import (
    NO_CLASS,
    UNLABELLED,
    Features,
    Layout,
    TextEmbeddings,
    chunks,
    concatenated_units,
    split_into_blocks,
    take,
    text_by_block,
    unit,
)
from vlssl.probe.solvers.space import TEXT_CENTRING, text_directions

NO_SOURCE = -1  # among the sources that the user names
MAX_SOURCES = 3  # that are found; the user can name more
MIN_IMAGES = 12  # of a source
MIN_SHARE = 0.03  # of the images, for a source that is found
LABELS_PER_CLASS = 2  # a source with this many labels for each class needs no treatment of its own
MIN_REJECTIONS = 4  # with this many more labels "none of these" than of a class, a cluster holds outsiders

POOL_SAMPLE, LABEL_SAMPLE = 600, 200  # images among which sources are sought
RIDGE = 0.5  # of the regression that separates a source, beside points of mean squared length 1
CLASS_RIDGE = 0.05  # of the projection on the classes' means
REFINEMENTS = 9
GROWTHS = (1.5, 2, 3, 5), (0.6, 1.5, 3)  # the factors by which candidates are resized, in two rounds
MIN_GAP_TO_GROW = 4.0  # in the second round
MIN_SEED_IMAGES = 8
PAIRED_SEEDS = 16

MIN_GAP = 5.5  # between a source and the other images, in standard deviations
MIN_NAMED_GAP = 2.0  # a named source with less looks like the other images
MIN_UNEXPLAINED = 0.75  # the share of a source's squared offset that the classes do not explain
MIN_COHERENCE = 0.22  # see `_coherence`
# A cluster that has labels is found only in one of these cases. Otherwise it is a variety that they cover.
MAX_FAIR_SHARE = 0.25  # it has at most this much of the labels that its size would give it
MAX_LABELLED_SHARE = 1 / 3  # it has fewer labels than there are classes, and at most this share of the images
CLEAR_GAP = 9.0  # it lies beyond so wide a gap
DISTANT_GAP = 13.0  # beyond it, a cluster's first labels do not count towards the classes' means
SURPRISE_WEIGHT, MAX_SURPRISE = 0.3, 4.0  # of the lack of labels, in nats
WIDE_VARIATION, WIDE_BONUS = 0.5, 0.5  # a cluster that shares this much variation gains this much evidence
MIN_EVIDENCE = 5.5  # see `_Sample.evidence`
MAX_UNLABELLED_CLASSES = 1 / 3  # the share of a source whose best name may be that of a class without labels
# A cluster without labels needs less evidence if the names fit it badly. See `_Sample._escapes_the_names`.
MIN_NAME_KAPPA = 1 / 3  # how far beyond chance the names must agree with the labels
MIN_NAME_DEFICIT = 0.8  # of its best names' scores, in standard deviations of the other images'
MIN_NEW_CLASS_GAP = 8.0  # it must also lie beyond this gap,
MIN_FAINT_GAP, MIN_FAINT_VARIATION = 4.8, 0.55  # or beyond this one, and share this much variation
MAX_GATE_SLOPE = 20.0  # logits between the source's mean and the others', so that rounding moves no answer


@dataclass(frozen=True)
class Source:
    """Some images that come from elsewhere, and a logistic gate that recognises more of them.

    Attributes:
        members: (images,), a mask.
        gate: (width,), weights on the blocks at unit length.
        gate_bias: Which completes the gate's logit.
        number: The user's number for it, or `NO_SOURCE` if it was found.
    """

    members: np.ndarray
    gate: np.ndarray
    gate_bias: float
    number: int = NO_SOURCE


def members_of(sources: list[Source], n_images: int) -> np.ndarray:
    """A mask of the images of any of the sources."""
    return np.any([np.zeros(n_images, bool), *(source.members for source in sources)], 0)


def source_numbers(sources: list[Source], n_images: int) -> np.ndarray:
    """Each image's place (images,) in `sources`, or `NO_SOURCE`: the form in which sources are named."""
    numbers = np.full(n_images, NO_SOURCE)
    for number, source in enumerate(sources):
        numbers[source.members] = number
    return numbers


def labels_needed(labels: np.ndarray, members: np.ndarray) -> int:
    """How many more labels a source needs to be an ordinary part of the data."""
    classes = np.unique(labels[labels >= 0])
    return max(0, LABELS_PER_CLASS * len(classes) - int((labels[members] >= 0).sum()))


def find_sources(
    features: Features,
    labels: np.ndarray,
    text: TextEmbeddings,
    layout: Layout | None = None,
    named: np.ndarray | None = None,
    seed: int = 0,
    *,
    search: bool = True,
) -> list[Source]:
    """The sources that the labels do not represent: first those that the user names, and then any others.

    Args:
        named: (images,), the number of each image's source, or `NO_SOURCE`.
        search: Whether to look for sources that are not named.
    """
    if len(np.unique(labels[labels >= 0])) < 2:
        return []
    layout = layout or [[("pooled", x.shape[1])] for x in features]
    order = np.random.default_rng(seed).permutation(len(labels))
    sources = [] if named is None else _named_sources(features, labels, layout, named, order)
    for _ in range(MAX_SOURCES if search else 0):
        is_left = ~members_of(sources, len(labels))
        rows = _sample_rows(order[is_left[order]], labels)
        if (labels[rows] == UNLABELLED).sum() < 2 * MIN_IMAGES:
            break
        sample = _Sample(take(features, rows), labels[rows], layout)
        found = sample.best_candidate(text)
        if found is None:
            break
        gate, bias = sample.gate(found, float(found.mean()))
        members = is_left & (_gate_values(features, layout, gate, bias) > 0.5)
        if not _can_be_set_apart(labels, members, is_left):
            break
        sources.append(Source(members, gate, bias))
    return sources


def _named_sources(
    features: Features, labels: np.ndarray, layout: Layout, named: np.ndarray, order: np.ndarray
) -> list[Source]:
    numbers, sizes = np.unique(named[named != NO_SOURCE], return_counts=True)
    is_left = np.ones(len(labels), bool)
    apart = []
    for number in sorted(
        numbers[sizes >= MIN_IMAGES].tolist(), key=lambda n: (labels[named == n] >= 0).sum()
    ):
        if _can_be_set_apart(labels, named == number, is_left):
            apart.append(number)
            is_left &= named != number
    sources = []
    for number in apart:
        members = named == number
        own = order[members[order]][: POOL_SAMPLE // 2]
        rows = np.concatenate([own, _sample_rows(order[is_left[order]], labels)])
        sample = _Sample(take(features, rows), labels[rows], layout)
        if sample.gaps(members[rows, None])[0] >= MIN_NAMED_GAP:
            share = members.sum() / (members | is_left).sum()
            sources.append(Source(members, *sample.gate(members[rows], share), number))
    return sources


def _sample_rows(order: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Some of the images in `order`: labels of every class, and unlabelled ones."""
    classes = np.unique(labels[labels >= 0])
    labelled = [order[labels[order] == c][: max(1, LABEL_SAMPLE // len(classes))] for c in classes]
    return np.concatenate([*labelled, order[labels[order] == UNLABELLED][:POOL_SAMPLE]])


def _can_be_set_apart(labels: np.ndarray, members: np.ndarray, among: np.ndarray) -> bool:
    """Whether the images lack labels, and the others `among` which they lie keep most labels of each class.

    Images that a person mostly called "none of these" are outsiders, and no source. One such answer is not
    enough, since a source may bring new classes along.
    """
    n_classes = labels.max() + 1
    inside = np.bincount(labels[members & (labels >= 0)], minlength=n_classes)
    outside = np.bincount(labels[among & ~members & (labels >= 0)], minlength=n_classes)
    return bool(
        members.sum() >= MIN_IMAGES
        and labels_needed(labels, members)
        and (inside <= outside).all()
        and (labels[members] == NO_CLASS).sum() < inside.sum() + MIN_REJECTIONS
    )


def _gate_values(features: Features, layout: Layout, gate: np.ndarray, bias: float) -> np.ndarray:
    parts = (split_into_blocks(take(features, rows), layout) for rows in chunks(len(features[0])))
    return expit(np.concatenate([concatenated_units(blocks) @ gate for blocks in parts]) + bias)


class _Sample:
    """Images as points (images, width) of mean 0 and mean squared length 1, in which each block counts alike.

    Only the pooled blocks count, if there are any. The others vary with an object's place in the frame.
    """

    def __init__(self, features: Features, labels: np.ndarray, layout: Layout) -> None:
        self.labels, self.layout = labels, layout
        self.blocks = [unit(x) for x in split_into_blocks(features, layout)]
        is_used = np.array([kind == "pooled" for blocks in layout for kind, _ in blocks])
        is_used |= not is_used.any()
        variances = np.array([max(float(x.var(0).sum()), 1e-8) for x in self.blocks])
        scales = is_used / np.sqrt(variances * is_used.sum())
        self.scales = np.repeat(scales, [x.shape[1] for x in self.blocks]).astype(np.float32)
        units = np.hstack(self.blocks)
        self.centre = units.mean(0)
        self.points = ((units - self.centre) * self.scales)[:, self.scales > 0]
        gram = self.points @ self.points.T
        # The added 1 is the regression's intercept.
        self.inverse = np.linalg.inv(gram + 1 + RIDGE * np.eye(len(labels), dtype=np.float32))

    def left_out_scores(self, masks: np.ndarray) -> np.ndarray:
        """The leave-one-out ridge predictions (images, candidates) of the masks (images, candidates)."""
        targets = masks.astype(np.float32)
        return targets - self.inverse @ targets / self.inverse.diagonal()[:, None]

    def _moments(self, masks: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For each mask, the mean score inside it, that outside, and the mean of the two variances."""
        scores = self.left_out_scores(masks)
        inside, outside = _mean_where(scores, masks), _mean_where(scores, ~masks)
        squares = np.square(scores - np.where(masks, inside, outside))
        return inside, outside, (_mean_where(squares, masks) + _mean_where(squares, ~masks)) / 2 + 1e-8

    def gaps(self, masks: np.ndarray) -> np.ndarray:
        """For each mask, how many standard deviations lie between the scores inside it and those outside."""
        inside, outside, variance = self._moments(masks)
        return (inside - outside) / np.sqrt(variance)

    def gate(self, members: np.ndarray, share: float) -> tuple[np.ndarray, float]:
        """Weights (width,) and a bias for the log odds of membership, if both sides' scores are Gaussian."""
        inside, outside, variance = (float(x[0]) for x in self._moments(members[:, None]))
        slope = min((inside - outside) / variance, MAX_GATE_SLOPE / (inside - outside))
        duals = self.inverse @ members.astype(np.float32)
        weights = np.zeros_like(self.scales)
        weights[self.scales > 0] = self.points.T @ duals
        weights *= self.scales
        intercept = duals.sum() - self.centre @ weights
        return slope * weights, float(
            slope * (intercept - (inside + outside) / 2) + np.log(share / (1 - share))
        )

    @cached_property
    def _class_means(self) -> np.ndarray:
        return self._means_of(self.labels)

    def _means_of(self, labels: np.ndarray) -> np.ndarray:
        """The mean point (classes, width) of each class that has `labels` (images,)."""
        return np.stack([self.points[labels == c].mean(0) for c in np.unique(labels[labels >= 0])])

    def candidates(self) -> np.ndarray:
        """Masks (images, candidates) of the clusters that lie beyond a gap.

        Refinement often settles on one corner of a source, so each result is resized and refined again.
        """
        masks = self._refined(self._seeds())
        for growths, min_gap in zip(GROWTHS, (0, MIN_GAP_TO_GROW), strict=True):
            growing = masks[:, self.gaps(masks) >= min_gap]
            scores = np.where(self.labels[:, None] < 0, self.left_out_scores(growing), -np.inf)
            ranks = (-scores).argsort(0).argsort(0)
            grown = np.hstack([ranks < growth * growing.sum(0) for growth in growths])
            masks = _distinct(np.hstack([masks, self._refined(grown)]))
        return masks[:, self.gaps(masks) >= MIN_FAINT_GAP]

    def _seeds(self) -> np.ndarray:
        """Masks (images, seeds) of the nodes of Ward's tree, and of pairs of large ones with no label."""
        n = len(self.points)
        residuals = unit(_unexplained(self.points - self._class_means.mean(0), self._class_means))
        distances = np.sqrt(np.maximum(2 - 2 * residuals @ residuals.T, 0))
        merges = linkage(squareform(distances, checks=False), "ward")[:-1, :2].astype(int)
        nodes = np.eye(n + len(merges), n, dtype=bool)
        for node, (left, right) in enumerate(merges, n):
            nodes[node] = nodes[left] | nodes[right]
        nodes = nodes[nodes.sum(1) >= MIN_SEED_IMAGES]
        unlabelled = nodes[~nodes[:, self.labels >= 0].any(1)]
        largest = unlabelled[np.argsort(-unlabelled.sum(1), kind="stable")[:PAIRED_SEEDS]]
        first, second = np.triu_indices(len(largest), 1)
        return np.vstack([nodes, largest[first] | largest[second]]).T

    def _refined(self, masks: np.ndarray) -> np.ndarray:
        """Labelled images may join only at the last step, so that a cluster does not drift into a class."""
        for step in reversed(range(REFINEMENTS)):
            scores = self.left_out_scores(masks)
            masks = scores > (_mean_where(scores, masks) + _mean_where(scores, ~masks)) / 2
            masks = _distinct(masks & (self.labels[:, None] < 0) if step else masks)
        return masks

    def _may_be_a_source(self, members: np.ndarray, gap: float) -> bool:
        """Whether a cluster is large enough, lacks labels, and lies off in a direction of its own."""
        is_labelled = self.labels >= 0
        share = members[~is_labelled].mean()
        if share < MIN_SHARE or (~members).sum() < MIN_IMAGES:
            return False
        if not _can_be_set_apart(self.labels, members, np.ones_like(members)):
            return False
        n_labels = (members & is_labelled).sum()
        is_neglected = n_labels <= MAX_FAIR_SHARE * share * is_labelled.sum()
        is_barely_labelled = n_labels < len(self._class_means) and share <= MAX_LABELLED_SHARE
        if not (is_neglected or is_barely_labelled or gap >= CLEAR_GAP):
            return False
        offsets = self.points[members] - self.points[~members].mean(0)
        offset = offsets.mean(0)
        class_means = self._class_means
        if is_barely_labelled and gap >= DISTANT_GAP:
            # So far off, its first labels would drag their classes' means along, and so explain its offset.
            class_means = self._means_of(np.where(members, UNLABELLED, self.labels))
        if offset @ _unexplained(offset, class_means) < MIN_UNEXPLAINED * offset @ offset:
            return False
        return _coherence(offsets) >= MIN_COHERENCE

    def evidence(self, members: np.ndarray, gap: float, min_shared: float) -> float:
        """How strongly a cluster looks like a source, or 0 if it cannot be one.

        That is its gap, times the root of how much of the other images' variation it shares, plus a little
        for the surprise that it has so few labels. A small source has a narrow gap, so sharing much of that
        variation, which few varieties of a class do, counts besides. It must share `min_shared` of it.
        """
        if gap < MIN_GAP or not self._may_be_a_source(members, gap):
            return 0.0
        is_labelled = self.labels >= 0
        chance = bdtr((members & is_labelled).sum(), is_labelled.sum(), members.mean())
        surprise = -np.log(max(chance, np.exp(-MAX_SURPRISE)))
        shared = min(1.0, _shared_variation(self.points[members], self.points[~members]))
        if shared < min_shared:
            return 0.0
        return float(gap * shared**0.5 + SURPRISE_WEIGHT * surprise + WIDE_BONUS * (shared >= WIDE_VARIATION))

    def _escapes_the_names(self, members: np.ndarray, gap: float, best_scores: np.ndarray) -> bool:
        """Whether neither a label nor a name covers a cluster. `best_scores` (images,) are the names'."""
        usual = best_scores[~members]
        if usual.mean() - best_scores[members].mean() < MIN_NAME_DEFICIT * usual.std():
            return False
        if (self.labels[members] >= 0).any() or not self._may_be_a_source(members, gap):
            return False
        if gap >= MIN_NEW_CLASS_GAP:
            return True
        return _shared_variation(self.points[members], self.points[~members]) >= MIN_FAINT_VARIATION

    def best_candidate(self, text: TextEmbeddings) -> np.ndarray | None:
        """A mask of the cluster with the most evidence, if that is enough, or of one that no name fits."""
        n_classes = next((len(names) for names in text if names is not None), 0)
        masks = self.candidates()
        gaps = self.gaps(masks)
        clusters = [(masks[:, column], float(gaps[column])) for column in np.argsort(-gaps, kind="stable")]
        if not n_classes:
            return self._with_most_evidence(clusters, min_shared=0)

        directions = text_directions(self.blocks, text_by_block(text, self.layout), n_classes)
        name_scores = np.hstack(self.blocks) @ directions
        best_names = (name_scores - TEXT_CENTRING * self.centre @ directions).argmax(1)
        if n_classes > len(self._class_means):
            has_only_a_name = ~np.isin(best_names, self.labels)
            clusters = [each for each in clusters if has_only_a_name[each[0]].mean() < MAX_UNLABELLED_CLASSES]
            # Names can mislead, so while some class has no label, any narrow cluster may be that class.
            return self._with_most_evidence(clusters, min_shared=WIDE_VARIATION)

        best = self._with_most_evidence(clusters, min_shared=0)
        is_labelled = self.labels >= 0
        agreement = kappa(best_names[is_labelled], self.labels[is_labelled], n_classes)
        if best is not None or agreement < MIN_NAME_KAPPA:
            return best
        best_scores = name_scores.max(1)
        return next((mask for mask, gap in clusters if self._escapes_the_names(mask, gap, best_scores)), None)

    def _with_most_evidence(
        self, clusters: list[tuple[np.ndarray, float]], min_shared: float
    ) -> np.ndarray | None:
        """Each of the `clusters` is a mask and its gap."""
        best, best_evidence = None, MIN_EVIDENCE
        for members, gap in clusters:
            if (evidence := self.evidence(members, gap, min_shared)) > best_evidence:
                best, best_evidence = members, evidence
        return best


def kappa(first: np.ndarray, second: np.ndarray, n_classes: int) -> float:
    """The agreement of two lists of classes beyond that of uniform guesses, from 0 to 1."""
    chance = 1 / n_classes
    return max(0.0, (float(np.mean(first == second)) - chance) / (1 - chance))


def _unexplained(vectors: np.ndarray, class_means: np.ndarray) -> np.ndarray:
    """What is left of `vectors` (..., width) outside the span of the differences between the classes."""
    means = class_means - class_means.mean(0)
    weights = np.linalg.solve(means @ means.T + CLASS_RIDGE * np.eye(len(means), dtype=np.float32), means)
    return vectors - vectors @ means.T @ weights


def _mean_where(values: np.ndarray, masks: np.ndarray) -> np.ndarray:
    return (values * masks).sum(0) / np.maximum(masks.sum(0), 1).astype(np.float32)


def _distinct(masks: np.ndarray) -> np.ndarray:
    """The columns of `masks` (images, candidates), without repeats and without those of a few images."""
    first = {column.tobytes(): index for index, column in enumerate(masks.T)}
    masks = masks[:, list(first.values())]
    return masks[:, masks.sum(0) >= MIN_SEED_IMAGES // 2]


def _coherence(offsets: np.ndarray) -> float:
    """The lower quartile of the products of pairs of `offsets` (images, width), as a share of their mean.

    It is near 1 if all images have moved one way, and near 0 or less for a union of unrelated clusters.
    """
    products = (offsets @ offsets.T)[np.triu_indices(len(offsets), 1)]
    return float(np.quantile(products, 0.25) / max(products.mean(), 1e-12))


def _shared_variation(inside: np.ndarray, outside: np.ndarray) -> float:
    """tr(AB) / tr(BB), for the covariances A and B of two sets of points.

    It is 1 if they vary alike, and near 0 if the first holds one kind of image. A point's product with itself
    is left out, since that would be a bias.
    """
    inside, outside = inside - inside.mean(0), outside - outside.mean(0)
    across = np.square(inside @ outside.T).mean()
    among = np.square(outside @ outside.T)
    return float(across / max((among.sum() - among.trace()) / len(outside) ** 2, 1e-12))
