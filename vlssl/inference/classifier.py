"""The model as users hold it: `vlssl.load`, `vlssl.Classifier` and its predictions."""

import math
import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import compress, islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from vlssl.data.images import UnreadableImage, open_image
from vlssl.data.tags import spell
from vlssl.inference.model_folder import load_model, save_model
from vlssl.models.encoders.from_module import TO_OPEN
from vlssl.models.network import Network
from vlssl.models.predictions import Prediction, Predictions
from vlssl.readers.reading import iter_images
from vlssl.runtime import processes
from vlssl.runtime.defaults import DEVICE
from vlssl.runtime.errors import VlsslError, explaining_memory
from vlssl.runtime.user_objects import is_lent, lending


class Classifier(Network):
    """A network that classifies the user's files, and can be saved."""

    def stream(self, images: Any, *, encoding: str | None = None) -> Iterator[Prediction]:
        """`predict`, one result at a time, for more images than fit in memory."""
        return self.stream_named(iter_images(images, encoding))

    def stream_named(self, named: Iterator[tuple[str, Any]]) -> Iterator[Prediction]:
        def read(source: Any) -> list[Tensor] | UnreadableImage:
            try:
                return self._views(open_image, source)
            except UnreadableImage as error:
                return error

        with ThreadPoolExecutor(torch.get_num_threads()) as threads:
            while batch := list(islice(named, self.batch_size)):
                views = list(threads.map(read, [source for _, source in batch]))
                readable = [view for view in views if isinstance(view, list)]
                rows = self._answers(readable) if readable else iter(())
                for (name, _), view in zip(batch, views, strict=True):
                    if isinstance(view, UnreadableImage):
                        yield self.failed(name, view.reason)
                    else:
                        yield self.decide(name, *next(rows))

    @explaining_memory()
    @torch.no_grad()
    def _answers(self, views: list[list[Tensor]]) -> Iterator[tuple[np.ndarray, float]]:
        features = self._embed(views)
        rows = self.activate(self.logits(features)).cpu().numpy()
        return zip(rows, self.outsider_scores(features).tolist(), strict=True)

    def decide(self, name: str, row: np.ndarray, outsider_score: float = math.nan) -> Prediction:
        """The answer for an image with these probabilities."""
        if self.thresholds is None:
            score = None if math.isnan(outsider_score) else outsider_score
            best = self.classes[row.argmax()], float(row.max())
            return Prediction(
                name, *best, row, classes=self.classes, outsider_score=score, flagging=score is not None
            )
        chosen = row >= np.array(self.thresholds)
        labels, all_right = (
            tuple(compress(self.classes, chosen)),
            float(np.where(chosen, row, 1 - row).prod()),
        )
        return Prediction(
            name, spell(labels), all_right, row, classes=self.classes, labels=labels, multi_label=True
        )

    def failed(self, name: str, reason: str) -> Prediction:
        return Prediction(
            name,
            None,
            None,
            error=reason,
            classes=self.classes,
            multi_label=self.multi_label,
            flagging=self.flags_outsiders,
        )

    def predict(self, images: Any, *, encoding: str | None = None) -> Predictions:
        """Classify a file, a folder, a table, a PIL image, an array or a list of those."""
        return Predictions(self.stream(images, encoding=encoding))

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write a folder that `vlssl.load` opens with no network. Only an earlier model is replaced."""
        save_model(self, Path(folder))


@explaining_memory()
def load(folder: str | os.PathLike[str], device: str = DEVICE, *, encoder: Any = None) -> Classifier:
    """Open a saved model, or the model of a run. One trained on your own module needs that as `encoder`."""
    with lending({} if encoder is None else {TO_OPEN: encoder}):
        model = load_model(Path(folder), Classifier)
    if encoder is not None and not is_lent(model.encoders[0].name):
        raise VlsslError(f"The model in {folder} has its own encoder. Leave out `encoder`.")
    return model.to(processes.start(device))
