"""Multiple-instance learning: a detector of patches for each class, from the labels of whole images.

1. The patches are whitened by the pool's covariance, so that what is ordinary counts little. A mean of such
   patches is then a linear discriminant against the ordinary ones (Hariharan et al., 2012).
2. A detector starts from the patches that recur in the class's images and in no others, as in diverse
   density (Maron and Lozano-Pérez, 1998). Small things are preferred: with few labels, some large thing
   often parts the classes by chance, and the whole-image model sees those anyway.
3. The concepts of the pool (`patch_concepts`) that best tell those images from the others are added to it.
4. It is refitted to its best patches in the class's images, less its best ones in the other images. The
   pool's images take part with soft labels.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from vlssl.models import patch_codes
from vlssl.models.patch_head import PatchWhitening, cosines
from vlssl.probe.solvers.arrays import Patches, evenly_spaced
from vlssl.probe.solvers.patch_concepts import (
    Concepts,
    concepts_near,
    extent,
    find_concepts,
    label_evidence,
    searched_images,
)

WHITENING_PATCHES = 30_000  # from which the covariance is estimated
WHITENING_IMAGES = 256
HELD_PATCHES = 240_000  # in memory while learning, half of them from the pool; each takes 2 bytes a channel
MIN_HELD_LABELS = 4  # of each class, even if that is more
CHUNK_PATCHES = 4096  # that are worked on at once
SEED_IMAGES = (4, 12)  # the least and the most of a class's images in which its first patches are sought
ALL_SEED_IMAGES = 96  # shared among the classes, within those bounds, since every pair of images is compared
CONCEPT_TOP = 2  # an image's best patches that make its score for a concept
OWN_CONCEPT_LEAD = 3.0  # in log prior, of the concept that a detector's first patches lead to
PSEUDO_LABEL_WIDTH = 0.03  # of the sigmoid from a score to a soft label


@dataclass(frozen=True)
class DetectorSettings:
    """The defaults are chosen by `benchmarks/probe/patches.py`, with whole data sets left out.

    Attributes:
        top: How many of an image's best patches make its score.
        shrinkage: Added to each variance before whitening, as a share of the mean variance.
        nearest_negatives: The share of the other classes' images, those most like a patch, that it must beat.
        extent_penalty: How much a first patch loses by being part of a large thing.
        concept_weight: The share of the pool's concepts in the first detector.
        concept_extent: What a concept's log prior loses for each unit of its extent.
        concept_fixedness: Likewise, of its fixedness.
        negative_weight: Of the best patches in other images, beside those in the class's own.
        rounds: Refits to the labelled images and the pool.
    """

    top: int = 2
    shrinkage: float = 0.1
    nearest_negatives: float = 0.3
    extent_penalty: float = 2.0
    concept_weight: float = 0.75
    concept_extent: float = 40.0
    concept_fixedness: float = 12.0
    negative_weight: float = 0.5
    rounds: int = 1


DEFAULT_SETTINGS = DetectorSettings()


def _slots(patches: Patches) -> int:
    return patch_codes.slot_count(patches.shape[1], patches.channels)


def _chunks(n_images: int, slots: int) -> Iterator[slice]:
    size = max(1, CHUNK_PATCHES // slots)
    return (slice(start, start + size) for start in range(0, n_images, size))


def fit_whitening(patches: Patches, rows: np.ndarray, shrinkage: float) -> PatchWhitening:
    """From an even sample of the patches of the images at `rows`. It uses no label."""
    rows = evenly_spaced(rows, WHITENING_IMAGES)
    channels, slots = patches.channels, _slots(patches)
    share = WHITENING_PATCHES / (len(rows) * slots)
    generator = torch.Generator().manual_seed(0)
    parts = []
    for chunk in _chunks(len(rows), slots):
        tokens, is_patch = patch_codes.decode(torch.from_numpy(patches[rows[chunk]]).float(), channels)
        parts.append(tokens[is_patch & (torch.rand(is_patch.shape, generator=generator) < share)])
    sample = torch.cat(parts)
    variances, axes = torch.linalg.eigh(sample.T.cov(correction=0))
    variances = variances.clamp_min(0)
    whitening = PatchWhitening(channels)
    whitening.centre.copy_(sample.mean(0))
    whitening.projection.copy_(axes / (variances + shrinkage * variances.mean() + 1e-8).sqrt())
    return whitening


def image_scores(
    patches: Patches, rows: np.ndarray, whitening: PatchWhitening, detectors: Tensor, top: int
) -> np.ndarray:
    """The scores (rows, detectors) of some images. Only a few are in memory at a time."""
    scores = np.zeros((len(rows), detectors.shape[1]), np.float32)
    for chunk in _chunks(len(rows), _slots(patches)):
        points, is_patch = whitening(torch.from_numpy(patches[rows[chunk]]))
        scores[chunk] = cosines(points, is_patch, detectors).topk(top, 1).values.mean(1).numpy()
    return scores


def taking_turns(present: np.ndarray) -> np.ndarray:
    """Each image's turn (images,): 1 for the first of any class, and so on. Having no class counts as one."""
    marks = np.c_[present, ~present.any(1)]
    return np.where(marks, marks.cumsum(0), len(marks)).min(1)


class DetectorLearner:
    """Holds a bounded sample of whitened images, and learns detectors from any parts of it.

    Args:
        patches: Of all images.
        whitening: From `fit_whitening`.
        present: (images, classes), true where a labelled image has the class.
        labelled: The indices of the labelled images, in random order.
        pool: Likewise, those of the unlabelled ones.
    """

    def __init__(
        self,
        patches: Patches,
        whitening: PatchWhitening,
        present: np.ndarray,
        labelled: np.ndarray,
        pool: np.ndarray,
    ) -> None:
        channels = patches.channels
        self._slots = _slots(patches)
        allowance = HELD_PATCHES // 2 // self._slots
        turns = taking_turns(present[labelled])
        n_labelled = max(allowance, int((turns <= MIN_HELD_LABELS).sum()))
        labelled = labelled[np.argsort(turns, kind="stable")][:n_labelled]
        self._rows = np.concatenate([labelled, pool[:allowance]])
        self._n_labelled = len(labelled)
        self._present = present[labelled]

        self._points = torch.zeros(len(self._rows), self._slots, channels, dtype=torch.float16)
        self._is_patch = torch.zeros(len(self._rows), self._slots, dtype=torch.bool)
        for chunk in _chunks(len(self._rows), self._slots):
            points, is_patch = whitening(torch.from_numpy(patches[self._rows[chunk]]))
            self._points[chunk], self._is_patch[chunk] = points * is_patch[:, :, None], is_patch
        self._matches: dict[tuple[int, int], Tensor] = {}
        self._extents: dict[int, Tensor] = {}
        n_searched = searched_images(len(self._rows) - self._n_labelled, self._slots)
        self._searched = self._points[self._n_labelled :][:n_searched]

    def learn(self, parts: Sequence[np.ndarray], settings: DetectorSettings) -> Tensor:
        """Unit detectors (channels, parts, classes). Each part lists the images that it may learn from.

        A class that a part shows in none of its labelled images, or in all of them, gets a zero detector.
        """
        is_usable = np.stack([np.isin(self._rows, part) for part in parts], 1)[:, :, None]
        is_positive = is_usable[: self._n_labelled] & self._present[:, None]  # (labelled, parts, classes)
        is_negative = is_usable[: self._n_labelled] & ~self._present[:, None]
        can_learn = is_positive.any(0) & is_negative.any(0)
        detectors = torch.zeros(self._points.shape[2], *can_learn.shape)
        for part, label in np.argwhere(can_learn).tolist():
            detectors[:, part, label] = self._seed(
                is_positive[:, part, label], is_negative[:, part, label], settings
            )

        has_class, lacks_class = (
            torch.from_numpy(marks & can_learn).flatten(1).float() for marks in (is_positive, is_negative)
        )
        positive, negative = normalize(has_class, p=1, dim=0), normalize(lacks_class, p=1, dim=0)
        in_pool = torch.from_numpy(is_usable[self._n_labelled :] & can_learn).flatten(1)
        label_weights = positive - settings.negative_weight * negative
        detectors = normalize(detectors.flatten(1), dim=0)
        if len(self._searched) and settings.concept_weight:
            chosen = self._chosen_concepts(detectors, has_class, lacks_class, settings) * has_class.any(0)
            detectors = normalize(detectors.lerp(chosen, settings.concept_weight), dim=0)
        for _ in range(settings.rounds):
            scores, best = self._best_patches(detectors, len(self._rows), settings.top)
            midpoint = (scores[: self._n_labelled] * (positive + negative)).sum(0) / 2
            pool_weights = self._pool_weights(
                scores[self._n_labelled :] - midpoint, in_pool, settings.negative_weight
            )
            detectors = self._refit(best, torch.cat([label_weights, pool_weights]))
        return detectors.unflatten(1, can_learn.shape)

    def _chosen_concepts(
        self, seeds: Tensor, has_class: Tensor, lacks_class: Tensor, settings: DetectorSettings
    ) -> Tensor:
        """Each detector's posterior mean (channels, detectors) of the pool's concepts and its seed's own.

        `has_class` and `lacks_class` (labelled, detectors) are 1 for the images that it may learn from.
        """

        def log_posterior(concepts: Concepts, scores: Tensor, pairing: str) -> Tensor:
            if_present, if_absent = label_evidence(scores[: self._n_labelled], scores[self._n_labelled :])
            by_prevalence = torch.einsum(pairing, if_present, has_class)
            by_prevalence += torch.einsum(pairing, if_absent, lacks_class)
            log_prior = -settings.concept_extent * concepts.extents
            log_prior -= settings.concept_fixedness * concepts.fixedness
            return by_prevalence.logsumexp(0) + log_prior

        shared, own = self._concepts, concepts_near(seeds, self._searched)
        of_shared = log_posterior(shared, self._concept_scores, "ipc,id->pdc")
        of_own = log_posterior(own, self._scores(own.directions), "ipd,id->pd") + OWN_CONCEPT_LEAD
        weights = torch.cat([of_shared, of_own[:, None]], 1).softmax(1)
        return normalize(shared.directions @ weights[:, :-1].T + own.directions * weights[:, -1], dim=0)

    @cached_property
    def _concepts(self) -> Concepts:
        return find_concepts(self._searched)

    @cached_property
    def _concept_scores(self) -> Tensor:
        return self._scores(self._concepts.directions)

    def _scores(self, directions: Tensor) -> Tensor:
        """The scores (labelled + searched, directions) by which concepts are judged."""
        return self._best_patches(directions, self._n_labelled + len(self._searched), CONCEPT_TOP)[0]

    def _pool_weights(self, margins: Tensor, in_pool: Tensor, negative_weight: float) -> Tensor:
        """Weights (pool, detectors). A pool with many images of a class counts as much as its labels."""
        soft_labels = torch.sigmoid(margins / PSEUDO_LABEL_WIDTH)
        positive, negative = in_pool * soft_labels, in_pool * (1 - soft_labels)
        positive, negative = positive / (positive.sum(0) + 1), negative / (negative.sum(0) + 1)
        return positive - negative_weight * negative

    def _seed(self, is_positive: np.ndarray, is_negative: np.ndarray, settings: DetectorSettings) -> Tensor:
        """The sum of the patches, a few from each positive image, that best tell it from the negatives."""
        count = int(np.clip(ALL_SEED_IMAGES // self._present.shape[1], *SEED_IMAGES))
        positives = np.flatnonzero(is_positive)[:count].tolist()
        negatives = np.flatnonzero(is_negative)[: 2 * count].tolist()
        n_nearest = max(1, round(settings.nearest_negatives * len(negatives)))
        seed = torch.zeros(self._points.shape[2])
        for image in positives:
            in_negatives = torch.stack([self._match(image, other) for other in negatives])
            contrast = -in_negatives.topk(n_nearest, 0).values.mean(0)
            contrast -= settings.extent_penalty * self._extent(image)
            if others := [self._match(image, other) for other in positives if other != image]:
                contrast += torch.stack(others).mean(0)
            best = contrast.masked_fill(~self._is_patch[image], -torch.inf).topk(settings.top).indices
            seed += self._points[image, best].float().sum(0)
        return seed

    def _match(self, image: int, other: int) -> Tensor:
        """For each patch of `image`, the cosine (slots,) with the nearest one of `other`."""
        if (image, other) not in self._matches:
            products = self._points[image].float() @ self._points[other].float().T
            self._matches[image, other], self._matches[other, image] = products.amax(1), products.amax(0)
        return self._matches[image, other]

    def _extent(self, image: int) -> Tensor:
        """The `extent` (slots,) of each patch in its own image."""
        if image not in self._extents:
            points = self._points[image].float()
            self._extents[image] = extent(points @ points.T)
        return self._extents[image]

    def _best_patches(self, detectors: Tensor, n_images: int, top: int) -> tuple[Tensor, Tensor]:
        """For the first images, the scores (images, detectors) and their slots (images, top, detectors)."""
        found = []
        for chunk in _chunks(n_images, self._slots):
            points, is_patch = self._points[:n_images][chunk].float(), self._is_patch[:n_images][chunk]
            found.append(cosines(points, is_patch, detectors).topk(top, 1))
        return torch.cat([each.values for each in found]).mean(1), torch.cat([each.indices for each in found])

    def _refit(self, slots: Tensor, weights: Tensor) -> Tensor:
        """Unit sums (channels, detectors) of the patches in `slots`, under `weights` (images, detectors)."""
        sums = torch.zeros(weights.shape[1], self._points.shape[2])
        for points, its_slots, its_weights in zip(self._points, slots, weights, strict=False):
            sums += its_weights[:, None] * points[its_slots].float().sum(0)
        return normalize(sums, dim=1).T
