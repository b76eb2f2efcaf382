"""Foreign sources in a multi-label pool. They are found and recognised, but no answer changes."""

from copy import deepcopy
from dataclasses import replace

import numpy as np

from vlssl.probe.solvers.adaptation import as_expert
from vlssl.probe.solvers.arrays import UNLABELLED, Features, Layout, TextEmbeddings
from vlssl.probe.solvers.multi_label import MultiLabelSolution
from vlssl.probe.solvers.sources import find_sources


def multi_label_with_sources(
    solution: MultiLabelSolution,
    features: Features,
    layout: Layout,
    present: np.ndarray,
    is_labelled: np.ndarray,
    text: TextEmbeddings,
    named: np.ndarray | None = None,
    seed: int = 0,
) -> MultiLabelSolution:
    """The solution with a gate for each source. The arguments are as for `solve_multi_label`."""
    # This head takes each encoder's features as one block, and a gate must do the same.
    whole = [[(blocks[-1][0], x.shape[1])] for blocks, x in zip(layout, features, strict=True)]
    sources = find_sources(features, _rarest_classes(present, is_labelled), text, whole, named, seed)
    head = deepcopy(solution.head)
    head.sources.extend([as_expert(head, source, np.zeros_like(source.gate), 1.0) for source in sources])
    return replace(solution, head=head, sources=sources)


def _rarest_classes(present: np.ndarray, is_labelled: np.ndarray) -> np.ndarray:
    """One label (images,) for each image: the rarest of its classes, or a further class if it has none."""
    counts = present[is_labelled].sum(0)
    rarest = np.where(present, counts, np.inf).argmin(1)
    return np.where(is_labelled, np.where(present.any(1), rarest, len(counts)), UNLABELLED)
