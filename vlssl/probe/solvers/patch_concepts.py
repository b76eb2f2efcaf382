"""Small things that recur in the pool, found without labels by mean shift, as in Singh et al. (2012).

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
MAX_CONCEPTS = 512
STARTS = 3000  # patches among which distinct ones are sought
START_SHARE = 0.15  # of an image's patches, those of the least extent, that can be starts
START_IMAGES = 48
MAX_START_COSINE = 0.35  # between two starts
MAX_COSINE = 0.8  # between two concepts
MAX_MEMBERS, MEMBER_SHARE = 24, 0.2  # the images whose best patches make a concept
MIN_MEMBERS = 3  # a smaller pool has no concepts
ROUNDS = 3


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


def find_concepts(pool: Tensor) -> Concepts | None:
    """From unit patches (images, slots, channels), which are zero in empty slots. None for too few images."""
    pool = pool[: SEARCHED_PATCHES // pool.shape[1]]
    n_members = min(MAX_MEMBERS, round(MEMBER_SHARE * len(pool)))
    if n_members < MIN_MEMBERS:
        return None
    directions = _distinct(_starts(pool[:START_IMAGES]), MAX_START_COSINE)
    for _ in range(ROUNDS):
        directions = _distinct(directions, MAX_COSINE)
        matches = [(directions @ image.float().T).max(1) for image in pool]
        members = torch.stack([each.values for each in matches]).topk(n_members, 0).indices
        slots = torch.stack([each.indices for each in matches]).gather(0, members)  # (members, concepts)
        directions = normalize(pool[members, slots].float().sum(0), dim=1)

    extents = torch.zeros(len(directions))
    for number, image in enumerate(pool):
        is_member = (members == number).any(0)
        extents[is_member] += extent(directions[is_member] @ image.float().T) / n_members
    same_place = (slots[:, None] == slots).sum((0, 1)) - n_members
    return Concepts(directions.T, extents, same_place / (n_members * (n_members - 1)))


def _starts(images: Tensor) -> Tensor:
    """Patches (starts, channels) that are unlike the rest of their image, in a random order."""
    found = []
    for image in images:
        points = image[image.any(1)].float() if image.any() else image.float()
        count = math.ceil(START_SHARE * len(points))
        found.append(points[extent(points @ image.float().T).argsort()[:count]])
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
