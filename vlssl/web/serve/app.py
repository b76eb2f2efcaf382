"""The service's routes, and its limits."""

import asyncio
import io
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from typing import Annotated, Any

from fastapi import FastAPI, HTTPException, Query, Request
from fastapi.responses import JSONResponse, RedirectResponse, Response
from PIL import Image
from starlette.datastructures import FormData, UploadFile
from starlette.requests import ClientDisconnect

from vlssl.inference.classifier import Classifier
from vlssl.models.predictions import Predictions
from vlssl.runtime import __version__
from vlssl.runtime.defaults import MAX_MEGABYTES, MAX_MEGAPIXELS, MAX_WAITING
from vlssl.web.access import Access
from vlssl.web.serve import schema
from vlssl.web.serve.batcher import Batcher
from vlssl.web.server import make_app

_HOW = "Send images as multipart/form-data in the field `files`, as in: curl -F files=@photo.jpg"


@dataclass(frozen=True)
class Limits:
    megabytes: float = MAX_MEGABYTES  # of a request
    files: int = 1000  # in a request
    megapixels: float = MAX_MEGAPIXELS  # of an image
    waiting: int = MAX_WAITING  # requests that are being received, waiting or classified
    upload_seconds: float = 300  # so that a client that stalls gives up its place


class _Service:
    def __init__(self, model: Classifier, limits: Limits) -> None:
        self.model, self.limits, self.waiting = model, limits, 0
        self.batcher = Batcher(model, limits.megapixels)

    @contextmanager
    def place(self) -> Iterator[None]:
        if self.waiting >= self.limits.waiting:
            message = f"The server is busy with {self.waiting} requests, which is its limit. Try again."
            raise HTTPException(503, message, {"Retry-After": "1"})
        self.waiting += 1
        try:
            yield
        finally:
            self.waiting -= 1

    async def receive(self, request: Request) -> FormData:
        try:
            async with asyncio.timeout(self.limits.upload_seconds):
                return await request.form(max_files=self.limits.files, max_fields=16)
        except TimeoutError:
            raise HTTPException(
                408, f"The upload took over {self.limits.upload_seconds:g} seconds."
            ) from None
        except (ValueError, ClientDisconnect):
            raise HTTPException(400, f"The body is not a whole multipart form. {_HOW}") from None

    async def classify(self, request: Request, form: FormData) -> Predictions:
        """A batch at a time, so that a large request takes turns with the small ones."""
        fields = form.multi_items()
        files = [(own.filename or "", own.file) for _, own in fields if isinstance(own, UploadFile)]
        if odd := [name for name, own in fields if name != "files" or not isinstance(own, UploadFile)]:
            raise HTTPException(422, f"The field {odd[0]!r} is not one of `files` with a file in it. {_HOW}")
        if not files:
            raise HTTPException(422, f"The request has no files. {_HOW}")
        results, size = Predictions(), self.model.batch_size
        for start in range(0, len(files), size):
            if await request.is_disconnected():
                break
            futures = self.batcher.submit(files[start : start + size])
            results += await asyncio.gather(*map(asyncio.wrap_future, futures))
        return results


def service(model: Classifier, name: str, access: Access, limits: Limits) -> FastAPI:
    """It classifies one picture first, so that no client pays for the warming up."""
    own = _Service(model, limits)
    Image.new("RGB", (64, 64), "grey").save(blank := io.BytesIO(), "PNG")
    example = own.batcher.submit([("photo.jpg", blank)])[0].result()
    app = make_app("vlssl serve", access, "serve/index.html", max_bytes=int(limits.megabytes * 10**6))
    app.get("/docs", include_in_schema=False)(lambda: RedirectResponse("./#api"))

    @app.post("/predict", operation_id="predict", **schema.of_predict(example, asdict(limits)))
    async def predict(
        request: Request,
        top_k: Annotated[int, Query(ge=1, description="List this many classes for each image.")] = 1,
        min_confidence: Annotated[
            float, Query(ge=0, le=1, description="Leave the label null below this confidence.")
        ] = 0.0,
        probabilities: Annotated[bool, Query(description="Add the probability of every class.")] = False,
    ) -> Response:
        """Classify images. The answer has one entry a file, in order, with the fields of `vlssl predict`."""
        with own.place():
            form = await own.receive(request)
            try:
                results = await own.classify(request, form)
            finally:
                await form.close()
        text = results.to_json(top_k=top_k, min_confidence=min_confidence, probabilities=probabilities)
        return Response(text, media_type=JSONResponse.media_type)

    @app.get("/health", operation_id="health")
    async def health() -> schema.Health:
        """The model, the limits and the load. It answers at once, however busy the model is."""
        facts: dict[str, Any] = {"model": name, "classes": model.classes, "limits": asdict(limits)}
        return schema.Health(status="ok", version=__version__, waiting=own.waiting, **facts)

    schema.declare_token(app, access)
    return app
