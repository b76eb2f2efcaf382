"""Dynamic batching: one thread runs the model, and the images that arrive meanwhile are its next batch."""

import threading
from collections import deque
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple

from vlssl.data.images import pixel_count
from vlssl.inference.classifier import Classifier
from vlssl.inference.predictions import Prediction
from vlssl.web.serve.upload import UploadedFile

PIXELS_PER_MEGAPIXEL = 10**6


class _Job(NamedTuple):
    file: UploadedFile  # read only in its turn, since a large upload waits on disk
    result: Future[Prediction]


class Batcher:
    """A queue in front of a model. It never waits for a batch to fill, so a lone request is not delayed."""

    def __init__(self, model: Classifier, max_megapixels: float) -> None:
        self._model = model
        self._max_megapixels = max_megapixels
        self._jobs: deque[_Job] = deque()
        self._thread = ThreadPoolExecutor(1, "vlssl-model")
        self._lock = threading.Lock()

    def submit(self, files: Sequence[UploadedFile]) -> list[Future[Prediction]]:
        """Queue files. One whose future is cancelled in time is not classified."""
        jobs = [_Job(file, Future()) for file in files]
        with self._lock:
            self._jobs.extend(jobs)
        self._thread.submit(self._drain)
        return [job.result for job in jobs]

    def _drain(self) -> None:
        while self._jobs:
            with self._lock:
                size = min(len(self._jobs), self._model.batch_size)
                batch = [self._jobs.popleft() for _ in range(size)]
            self._run([job for job in batch if job.result.set_running_or_notify_cancel()])

    def _run(self, batch: list[_Job]) -> None:
        try:
            for job, result in zip(batch, self._classify(batch), strict=True):
                job.result.set_result(result)
        except Exception as error:
            if len(batch) == 1:
                batch[0].result.set_exception(error)
            else:  # one client's image must not fail another's
                for job in batch:
                    self._run([job])

    def _classify(self, batch: list[_Job]) -> list[Prediction]:
        accepted = []
        refused = {}
        for position, job in enumerate(batch):
            content = job.file.read()
            if pixel_count(content) > self._max_megapixels * PIXELS_PER_MEGAPIXEL:
                reason = f"more than {self._max_megapixels:g} megapixels; shrink it"
                refused[position] = self._model.failed(job.file.name, reason)
            else:
                accepted.append((job.file.name, content))
        results = iter(list(self._model.stream_named(iter(accepted))))
        return [refused.get(position) or next(results) for position in range(len(batch))]
