"""Small things that recur in the pool, found without labels by mean shift, and their fit to the labels.

One faint object hardly resembles another, so a few labelled images may not show what they have in common. The
mean of many such objects in the pool matches each of them far better, and the labels only have to choose it.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import normalize

# A patch is part of a large thing to the extent that it resembles the patches of its image at these ranks of
# similarity, as shares of the image.
EXTENT_RANKS = (0.02, 0.06)
SEARCHED_PATCHES = 56_000  # of the pool
MIN_SEARCHED_IMAGES = 13  # a smaller pool has no concepts
MAX_CONCEPTS = 512
STARTS = 3000  # patches among which distinct ones are sought
START_SHARE = 0.15  # of an image's patches, those of the least extent, that can be starts
START_IMAGES = 48
MAX_START_COSINE = 0.35  # between two starts
MAX_COSINE = 0.8  # between two concepts
MAX_MEMBERS, MEMBER_SHARE = 24, 0.2  # the images whose best patches make a concept
SHIFTS = 2
PREVALENCES = (0.03, 0.06, 0.12, 0.25, 0.4, 0.55, 0.7, 0.85)  # the shares of the pool that may show a concept
PRESENCE_WIDTH = 0.03  # of the sigmoid from a score to the probability that an image shows it
PRESENCE_NOISE = 0.02  # that probability stays this far from 0 and 1


class Concepts(NamedTuple):
    """Directions among the whitened patches, and two signs that one is of no small object.

    Attributes:
        directions: (channels, concepts), at unit length.
        extents: (concepts,), the mean `extent` in the images that show it best.
        fixedness: (concepts,), the chance that two of those have it in one place, as dust on a lens is.
    """

    directions: Tensor
    extents: Tensor
    fixedness: Tensor


def extent(cosines: Tensor) -> Tensor:
    """The mean (queries,) at `EXTENT_RANKS` of some queries' cosines (queries, slots) with one image."""
    first, last = (math.ceil(share * cosines.shape[1]) for share in EXTENT_RANKS)
    return cosines.topk(last + 1).values[:, first:].mean(1)


def searched_images(n_pool: int, slots: int) -> int:
    """How many of the pool's images are searched for concepts. 0 if there are too few."""
    count = min(n_pool, max(MIN_SEARCHED_IMAGES, SEARCHED_PATCHES // slots))
    return count if count >= MIN_SEARCHED_IMAGES else 0


def find_concepts(pool: Tensor) -> Concepts:
    """From unit patches (images, slots, channels), which are zero in empty slots."""
    directions, _, _ = _shift(_distinct(_starts(pool[:START_IMAGES]), MAX_START_COSINE), pool)
    return concepts_near(_distinct(directions, MAX_COSINE).T, pool)


def concepts_near(starts: Tensor, pool: Tensor) -> Concepts:
    """The one that each of the `starts` (channels, starts) leads to, made of the pool's patches alone."""
    directions = starts.T
    for _ in range(SHIFTS):
        directions, members, slots = _shift(directions, pool)
    count = len(members)
    extents = torch.zeros(len(directions))
    for number, image in enumerate(pool):
        is_member = (members == number).any(0)
        extents[is_member] += extent(directions[is_member] @ image.float().T) / count
    same_place = (slots[:, None] == slots).sum((0, 1)) - count
    return Concepts(directions.T, extents, same_place / (count * (count - 1)))


def label_evidence(scores: Tensor, pool_scores: Tensor) -> tuple[Tensor, Tensor]:
    """Log likelihood ratios (labelled, prevalences, concepts) for "the class is to show this concept".

    The first is for an image that has the class, and the second for one that lacks it. Each is against a
    random image of the pool, so a rare concept in all the class's images counts more than a common one.

    Args:
        scores: (labelled, concepts).
        pool_scores: (pool, concepts).
    """
    thresholds = pool_scores.quantile(1 - torch.tensor(PREVALENCES), 0)

    def presence(of_images: Tensor) -> Tensor:
        is_above = torch.sigmoid((of_images[:, None] - thresholds) / PRESENCE_WIDTH)
        return PRESENCE_NOISE + (1 - 2 * PRESENCE_NOISE) * is_above

    in_image, in_pool = presence(scores), presence(pool_scores).mean(0)
    return (in_image / in_pool).log(), ((1 - in_image) / (1 - in_pool)).log()


def _shift(directions: Tensor, pool: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """One step from `directions` (concepts, channels), with the images and slots (members, concepts) in it.

    A member counts by its lead over the best image that is left out, so a rare thing is not diluted.
    """
    count = min(MAX_MEMBERS, round(MEMBER_SHARE * len(pool)))
    matches = [(directions @ image.float().T).max(1) for image in pool]
    cosines, images = torch.stack([each.values for each in matches]).topk(count + 1, 0)
    members, weights = images[:count], cosines[:count] - cosines[count] + 1e-6
    slots = torch.stack([each.indices for each in matches]).gather(0, members)
    return normalize((weights[:, :, None] * pool[members, slots].float()).sum(0), dim=1), members, slots


def _starts(images: Tensor) -> Tensor:
    """Patches (starts, channels) that are unlike the rest of their image, in a random order."""
    found = []
    for image in images:
        points = image.float()
        extents = extent(points @ points.T).masked_fill(~image.any(1), torch.inf)
        found.append(points[extents.argsort()[: math.ceil(START_SHARE * len(points))]])
    starts = torch.cat(found)
    return starts[torch.randperm(len(starts), generator=torch.Generator().manual_seed(0))[:STARTS]]


def _distinct(points: Tensor, max_cosine: float) -> Tensor:
    """At most `MAX_CONCEPTS` of the rows, each of them unlike all that were kept before it."""
    is_like = (points @ points.T > max_cosine).numpy()
    is_covered = is_like[0].copy()
    kept = [0]
    for number in range(1, len(points)):
        if not is_covered[number] and len(kept) < MAX_CONCEPTS:
            kept.append(number)
            is_covered |= is_like[number]
    return points[kept]
