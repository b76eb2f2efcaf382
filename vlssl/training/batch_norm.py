"""BatchNorm's statistics, recomputed for the weights that are scored or saved.

The running statistics of training average over earlier weights, so they lag behind the last ones, and do not
describe a weight average at all. In a short semi-supervised run that can cost tens of points.
"""

import math
from collections.abc import Iterable, Sequence
from contextlib import closing

import torch

from vlssl.data.batches import Batch, Batches
from vlssl.models.encoders import Encoder
from vlssl.runtime import processes
from vlssl.runtime.errors import VlsslError
from vlssl.training.loader import load_batches
from vlssl.training.lost_images import raise_on_all_processes
from vlssl.training.recipe.settings import TrainSettings
from vlssl.training.state import TrainState


def fit_batch_norm(state: TrainState, batches: Batches, settings: TrainSettings) -> None:
    """Fit BatchNorm's statistics to the model's present weights, from the run's first batches."""
    model = state.objective.model
    encoder = model.encoders[0]
    if settings.norm_batches and encoder.tuned_batch_norms():
        steps = range(math.ceil(settings.norm_batches / settings.accumulate))
        failure = None
        try:
            with closing(load_batches(batches, steps, settings.workers, state.predictor.device)) as loader:
                recompute_statistics(encoder, loader, state.objective.batch_norm_views())
        except VlsslError as error:
            failure = str(error)
        raise_on_all_processes(failure)
    if processes.count() > 1:  # each process has its own statistics, and checkpoints hold the first one's
        for buffer in model.buffers():
            torch.distributed.broadcast(buffer, 0)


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
