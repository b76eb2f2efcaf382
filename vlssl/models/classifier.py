"""The model as users hold it: `vlssl.load`, `vlssl.Classifier` and its predictions."""

import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from vlssl.data.images import UnreadableImage, open_image
from vlssl.models.network import Network
from vlssl.models.predictions import Prediction, Predictions
from vlssl.models.storage import load_model, save_model
from vlssl.readers.reading import iter_images
from vlssl.runtime import processes
from vlssl.runtime.defaults import DEVICE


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
                with torch.no_grad():
                    rows = iter(
                        self.logits(self._embed(readable)).softmax(1).cpu().numpy() if readable else []
                    )
                for (name, _), view in zip(batch, views, strict=True):
                    if isinstance(view, UnreadableImage):
                        yield Prediction(name, None, None, error=view.reason, classes=self.classes)
                    else:
                        row = next(rows)
                        label = self.classes[row.argmax()]
                        yield Prediction(name, label, float(row.max()), row, classes=self.classes)

    def predict(self, images: Any, *, encoding: str | None = None) -> Predictions:
        """Classify a file, a folder, a table, a PIL image, an array or a list of those."""
        return Predictions(self.stream(images, encoding=encoding))

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write a folder that `vlssl.load` opens with no network. Only an earlier model is replaced."""
        save_model(self, Path(folder))


def load(folder: str | os.PathLike[str], device: str = DEVICE) -> Classifier:
    """Open a saved model, or the model of a run."""
    return load_model(Path(folder), Classifier).to(processes.start(device))
