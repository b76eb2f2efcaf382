"""The accuracies that `train.eval_every` logs, and the choice of the best step."""

import torch

from vlssl.inference.scoring import features_and_logits
from vlssl.models.network import NotFinite
from vlssl.training.batch_norm import fit_batch_norm
from vlssl.training.build import Trainer
from vlssl.training.divergence import diverged
from vlssl.training.lost_images import ImageAudit
from vlssl.training.metrics import MetricsRow
from vlssl.training.recipe.settings import TrainSettings
from vlssl.training.state import TrainState


def evaluate(trainer: Trainer, audit: ImageAudit, settings: TrainSettings) -> MetricsRow:
    """The accuracies of the present weights, or of their average, as entries for this step's metrics.

    If the run ends on these weights, `finish` scores them and logs the result, so it is not done here too.
    """
    state = trainer.state
    state.cost_at.append((state.step, round(state.cost, 2)))
    is_last_step = state.step == settings.steps
    if is_last_step and settings.select == "last":
        return {}
    with state.averaged(), torch.compiler.set_stance("force_eager"):  # other shapes would compile again
        fit_batch_norm(state, trainer.batches, settings)
        row = _accuracy(state, audit, "val")
        if settings.select == "best":
            state.keep_if_best(row["val_accuracy"])
        if not (is_last_step and state.best_step == state.step):
            row |= _accuracy(state, audit, "test")
    return row


def _accuracy(state: TrainState, audit: ImageAudit, split: str) -> MetricsRow:
    """The entry for the split "val" or "test". It is empty if there are no such images."""

    def measure() -> MetricsRow:
        images = audit.readable(split)
        if not len(images):
            return {}
        _, logits = features_and_logits(state.predictor, images)
        return {f"{split}_accuracy": float((logits.argmax(1).numpy() == images.labels).mean())}

    try:
        return audit.retry_without_lost_images(measure)
    except NotFinite as error:
        raise diverged(state.step, "Its outputs are NaN") from error
