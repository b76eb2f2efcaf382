"""BatchNorm's statistics, recomputed for the weights that are scored or saved.

The running statistics of training average over earlier weights, so they lag behind the last ones, and do not
describe a weight average at all. In a short semi-supervised run that can cost tens of points.
"""

from collections.abc import Iterable, Sequence

import torch

from vlssl.data.batches import Batch
from vlssl.models.encoders import Encoder


@torch.no_grad()
def recompute_statistics(encoder: Encoder, batches: Iterable[Batch], views: Sequence[str]) -> None:
    """Set each tuned BatchNorm's statistics to their mean over `batches`, as in SWA (Izmailov et al., 2018).

    `encoder` is in evaluation mode. The named `views` of a batch go through it together, as in training.
    """
    momenta = {norm: norm.momentum for norm in encoder.tuned_batch_norms()}
    for norm in momenta:
        norm.reset_running_stats()
        norm.momentum = None  # a plain mean over the batches
        norm.train()
    try:
        for batch in batches:
            encoder(torch.cat([batch.views[name] for name in views]))
    finally:
        for norm, momentum in momenta.items():
            norm.momentum = momentum
            norm.eval()
