"""Nearest neighbours by cosine, their graph, and diffusion over it."""

import math

import numpy as np
import torch
from scipy import sparse

from vlssl.probe.solvers.arrays import chunks

NEIGHBOURS = 6
SHARD_SIZE = 10_000  # neighbours are sought among at most this many images, which keeps the cost linear
DIFFUSION_STEPS = 10


def nearest(
    queries: np.ndarray, points: np.ndarray, k: int, *, skip_self: bool = False
) -> tuple[np.ndarray, np.ndarray]:
    """The dot products and the indices, each (queries, k), of each query's nearest points, nearest first."""
    cosines, indices = [], []
    for rows in chunks(len(queries)):
        similarity = queries[rows] @ points.T
        if skip_self:
            np.fill_diagonal(similarity[:, rows], -np.inf)
        top = torch.from_numpy(similarity).topk(k)
        cosines.append(top.values.numpy())
        indices.append(top.indices.numpy())
    return np.vstack(cosines), np.vstack(indices)


def neighbour_graph(points: np.ndarray, rng: np.random.Generator) -> sparse.csr_array:
    """The transition matrix (images, images) of a random walk on the symmetrised kNN graph."""
    n = len(points)
    k = min(NEIGHBOURS, n - 1)
    neighbours = np.empty((n, k), np.int64)
    for shard in np.array_split(rng.permutation(n), math.ceil(n / SHARD_SIZE)):
        members = points[shard]
        _, indices = nearest(members, members, k, skip_self=True)
        neighbours[shard] = shard[indices]
    links = sparse.csr_array((np.ones(n * k, np.float32), neighbours.ravel(), np.arange(n + 1) * k), (n, n))
    links = links + links.T
    return (sparse.diags_array(1 / np.maximum(links.sum(1), 1)) @ links).tocsr()


def diffuse(graph: sparse.csr_array, values: np.ndarray, alpha: float) -> np.ndarray:
    """Smooth `values` over the graph, by the iteration of label spreading (Zhou et al., 2004).

    The result is the mean value at the end of a random walk that takes each next step with chance `alpha`.
    """
    result = values
    for _ in range(DIFFUSION_STEPS):
        result = (1 - alpha) * values + alpha * (graph @ result)
    return result
