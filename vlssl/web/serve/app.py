"""The routes of `vlssl serve`, and its limits."""

import asyncio
import json
import secrets
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from tempfile import SpooledTemporaryFile
from typing import IO, Annotated, Any

from fastapi import FastAPI, HTTPException, Query, Request
from fastapi.responses import JSONResponse, RedirectResponse, Response
from starlette.requests import ClientDisconnect

from vlssl.inference.classifier import Classifier
from vlssl.inference.drift import RECENT_IMAGES, DriftMonitor
from vlssl.inference.predictions import Prediction, Predictions
from vlssl.runtime import __version__
from vlssl.runtime.defaults import MAX_MEGABYTES, MAX_MEGAPIXELS, MAX_WAITING
from vlssl.web.access import BYTES_PER_MEGABYTE, Access
from vlssl.web.serve import schema
from vlssl.web.serve.batcher import Batcher
from vlssl.web.serve.upload import NOT_WHOLE, UploadedFile, read_form
from vlssl.web.server import make_app

_MAX_BYTES_IN_MEMORY = BYTES_PER_MEGABYTE  # of an upload. A larger one waits on disk.
_HEATMAP_SIDE = 640  # pixels
_RETRY_SOON = {"Retry-After": "1"}
_INSTANCE_HEADER = "Server-Instance"  # by which the page knows which start of the server gave an answer


@dataclass(frozen=True)
class Limits:
    """The most that the service accepts."""

    megabytes: float = MAX_MEGABYTES  # of a request
    files: int = 1000  # in a request
    megapixels: float = MAX_MEGAPIXELS  # of an image
    waiting: int = MAX_WAITING  # requests that are being received, waiting or classified
    upload_seconds: float = 300  # so that a client that stalls gives up its slot


class _Service:
    """The stages of a request to /predict."""

    def __init__(self, model: Classifier, limits: Limits) -> None:
        self.model = model
        self.limits = limits
        self.waiting = 0  # the requests that hold a slot
        self.drift = DriftMonitor(RECENT_IMAGES)
        self.batcher = Batcher(model, limits.megapixels)
        self._drawing = ThreadPoolExecutor(1, "vlssl-heatmaps")  # so that no plain request waits for a map

    @contextmanager
    def slot(self) -> Iterator[None]:
        """Count a request as under way, or refuse it if the server is full."""
        if self.waiting >= self.limits.waiting:
            message = f"The server is busy with {self.waiting} requests, which is its limit. Try again."
            raise HTTPException(503, message, _RETRY_SOON)
        self.waiting += 1
        try:
            yield
        finally:
            self.waiting -= 1

    async def receive(self, request: Request, spool: IO[bytes]) -> list[UploadedFile]:
        """Read the upload into `spool`."""
        content_type = request.headers.get("content-type", "")
        try:
            async with asyncio.timeout(self.limits.upload_seconds):
                files = await read_form(content_type, request.stream(), spool, self.limits.files)
            spool.flush()
        except TimeoutError:
            raise HTTPException(
                408, f"The upload took over {self.limits.upload_seconds:g} seconds."
            ) from None
        except ClientDisconnect:
            raise HTTPException(400, NOT_WHOLE) from None
        except OSError as error:  # other uploads may have filled the disk
            message = f"The server cannot store this upload ({error.strerror}). Try again, or send less."
            raise HTTPException(503, message, _RETRY_SOON) from None
        return files

    async def classify(self, request: Request, files: list[UploadedFile]) -> Predictions:
        """Submit one batch at a time, so that a large request takes turns with the small ones."""
        results = Predictions()
        batch_size = self.model.batch_size
        for start in range(0, len(files), batch_size):
            if await request.is_disconnected():
                break
            futures = self.batcher.submit(files[start : start + batch_size])
            results += await asyncio.gather(*map(asyncio.wrap_future, futures))
        for result in results:
            self.drift.add(result.outsider_score, result.shifted)
        return results

    async def heatmaps(
        self, request: Request, file: UploadedFile, prediction: Prediction
    ) -> list[dict[str, Any]] | None:
        """The maps of the predicted classes. Requests take turns, an image at a time."""
        if prediction.error or await request.is_disconnected():
            return None

        def draw() -> list[dict[str, Any]]:
            maps = self.model.heatmaps_of(file.read(), prediction=prediction, side=_HEATMAP_SIDE)
            return [heat_map.to_dict() for heat_map in maps]

        return await asyncio.wrap_future(self._drawing.submit(draw))


@contextmanager
def _spool() -> Iterator[IO[bytes]]:
    """A temporary file for an upload."""
    spool = SpooledTemporaryFile(_MAX_BYTES_IN_MEMORY)  # noqa: SIM115
    try:
        yield spool
    finally:
        with suppress(OSError):  # on a full disk, closing fails too, which must not hide the refusal
            spool.close()


def service(model: Classifier, name: str, access: Access, limits: Limits) -> FastAPI:
    """The app that serves `model` under the name `name`."""
    state = _Service(model, limits)
    example = model.example("photo.jpg")
    instance = secrets.token_hex(8)

    max_bytes = int(limits.megabytes * BYTES_PER_MEGABYTE)
    app = make_app("vlssl serve", access, "serve/index.html", max_bytes=max_bytes)
    app.get("/docs", include_in_schema=False)(lambda: RedirectResponse("./#api"))

    @app.post("/predict", operation_id="predict", **schema.describe_predict(example, asdict(limits)))
    async def predict(
        request: Request,
        top_k: Annotated[int, Query(ge=1, description="List this many classes for each image.")] = 1,
        min_confidence: Annotated[
            float, Query(ge=0, le=1, description="Leave the label null below this confidence.")
        ] = 0.0,
        probabilities: Annotated[bool, Query(description="Add the probability of every class.")] = False,
        heatmaps: Annotated[bool, Query(description="Add a heat map for each predicted class.")] = False,
    ) -> Response:
        """Classify images. The answer has one entry a file, in order, with the fields of `vlssl predict`."""
        with state.slot(), _spool() as spool:
            files = await state.receive(request, spool)
            results = await state.classify(request, files)
            records = [
                result.to_dict(top_k=top_k, min_confidence=min_confidence, probabilities=probabilities)
                for result in results
            ]
            if heatmaps:  # `results` is shorter than `files` if the client has left
                for record, file, result in zip(records, files, results, strict=False):
                    record["heatmaps"] = await state.heatmaps(request, file, result)
        text = json.dumps(records)
        return Response(text, media_type=JSONResponse.media_type, headers={_INSTANCE_HEADER: instance})

    @app.get("/health", operation_id="health")
    async def health() -> schema.Health:
        """The model, the limits and the load. It answers at once, however busy the model is."""
        return schema.Health(
            status="ok",
            version=__version__,
            instance=instance,
            model=name,
            classes=model.classes,
            thresholds=[threshold.rule() for threshold in model.class_thresholds],
            waiting=state.waiting,
            drift=state.drift.result(),
            limits=asdict(limits),
        )

    schema.declare_token(app, access)
    return app
