"""SoC (Duan et al., 2024): a soft target over the classes that the model confuses with the likeliest one."""

from typing import Annotated, Literal

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor

from vlssl.methods.base import Method, Setup, Targets

MOST_ROUNDS = 2001  # of k-medoids in `carried_clusters`


def carried_clusters(moves: Tensor, medoids: Tensor) -> tuple[Tensor, Tensor]:
    """Each class's cluster and the next medoids, as the authors' code finds them from the last ones.

    A class with no moves joins the first cluster, and each of the last medoids stays in its cluster.

    Args:
        moves: (classes, classes), how often a pseudo-label went from the row's class to the column's.
        medoids: (k,), the classes that were last the clusters' centres.
    """
    similarity = moves + moves.T
    numbers = torch.arange(len(medoids))
    latest = medoids

    def around(centres: Tensor, pinned: Tensor) -> Tensor:
        return similarity[:, centres].argmax(1).index_copy(0, pinned, numbers)

    for _ in range(MOST_ROUNDS):
        members = around(latest, latest)[:, None] == numbers
        outflow = torch.where(members, moves @ members.to(moves.dtype), -1)
        outflow[latest, numbers] += 0.5  # the counts are whole, so this only settles a tie
        before = latest
        latest = outflow.argmax(0)
        if torch.equal(latest, before):
            break
    return around(latest, medoids), latest


def even_clusters(similarity: Tensor, k: int, rounds: int = 10) -> Tensor:
    """Each class's cluster, from medoids that are unlike each other. They come out narrower."""
    classes = len(similarity)
    if k >= classes:
        return torch.arange(classes)
    ties = similarity.sum(1)
    chosen = [int(ties.argmax())]
    nearest = similarity[chosen[0]].clone()
    for _ in range(k - 1):
        nearest[chosen] = torch.inf
        chosen.append(int(torch.where(nearest == nearest.min(), ties, -1).argmax()))
        nearest = torch.maximum(nearest, similarity[chosen[-1]])
    medoids = torch.tensor(chosen)
    numbers = torch.arange(k)
    spread = F.one_hot(torch.arange(classes) % k, k) * 1e-3  # classes with no tie do not all join one cluster
    for _ in range(rounds):
        clusters = (similarity[:, medoids] + spread).argmax(1)
        clusters[medoids] = numbers
        members = clusters[:, None] == numbers
        central = torch.where(members, similarity @ members.to(similarity.dtype), -1).argmax(0)
        if torch.equal(central, medoids):
            break
        medoids = central
    return clusters


class SoC(Method):
    """Classes are clustered by how often pseudo-labels move between them. A target is p within ŷ's cluster.

    An image uses k = round(confidence · round(classes / α)) + 2 clusters. There is no threshold.

    Args:
        alpha: α.
        window: How many batches the moves are counted over.
        clusters: "carried" for `carried_clusters`, or "even" for `even_clusters`.
    """

    last_class: Tensor
    moves: Tensor
    batches: Tensor
    partitions: Tensor
    medoids: Tensor | None

    def __init__(
        self,
        setup: Setup,
        *,
        alpha: Annotated[float, Field(gt=0)] = 2.5,
        window: Annotated[int, Field(ge=1)] = 5120,
        clusters: Literal["carried", "even"] = "carried",
    ) -> None:
        super().__init__(setup)
        self.finest = round(setup.classes / alpha)
        self.register_buffer("last_class", torch.full((setup.pool_size,), -1))
        # A ring of the last batches' moves, each as from * classes + to. 0, from class 0 to itself, is none.
        self.register_buffer("moves", torch.zeros(window, setup.batch_size, dtype=torch.int32))
        self.register_buffer("batches", torch.tensor(0))
        # Row r has r + 2 clusters. Until it is first computed, every class stands alone.
        self.register_buffer("partitions", torch.arange(setup.classes).repeat(self.finest + 1, 1))
        carried = clusters == "carried"  # then the first r + 2 of row r are its medoids, at first at random
        self.register_buffer("medoids", torch.rand(self.partitions.shape).argsort(1) if carried else None)

    def counts(self) -> Tensor:
        """How often an image has gone from the row's class to the column's."""
        classes = self.setup.classes
        counts = torch.bincount(self.moves.flatten(), minlength=classes**2).view(classes, classes)
        return counts.fill_diagonal_(0).float().cpu()

    def _refresh(self, row: int) -> None:
        """Cluster the classes again, into `row` + 2 clusters."""
        counts = self.counts()
        if self.medoids is None:
            self.partitions[row] = even_clusters((counts + counts.T) / 2, row + 2)
        else:
            medoids = self.medoids[row, : row + 2]
            self.partitions[row], medoids[:] = carried_clusters(counts, medoids.cpu())

    def select(self, probs: Tensor, index: Tensor, step: int) -> Targets:
        """Count the pseudo-labels' moves, and restrict `probs` (images, classes) to each one's cluster."""
        confidence, labels = probs.max(1)
        batch = int(self.batches)
        before = self.last_class[index]
        self.moves[batch % len(self.moves)] = torch.where(
            before >= 0, before * self.setup.classes + labels, 0
        )
        places = torch.arange(len(index), device=index.device)
        self.last_class[index] = labels[torch.where(index[:, None] == index, places, -1).amax(1)]
        if batch == 0 and self.medoids is not None:
            for row in range(len(self.partitions)):
                self._refresh(row)
        self._refresh(batch % len(self.partitions))
        self.batches += 1
        clusters = self.partitions[(confidence.nan_to_num() * self.finest).round().long()]
        together = clusters == clusters.gather(1, labels[:, None])
        return Targets(labels, torch.ones_like(confidence), F.normalize(probs * together, p=1, dim=1))
