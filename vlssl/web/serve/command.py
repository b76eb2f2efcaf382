"""From a model's folder to a running service."""

import os
import threading
from collections.abc import Sequence
from pathlib import Path

from vlssl.data.collection import counted
from vlssl.data.raw_image import MAX_PIXELS
from vlssl.inference.classifier import Classifier, open_classifier
from vlssl.inference.model_folder import Freeze
from vlssl.models.fast import fast_arithmetic
from vlssl.models.frozen import FrozenEncoder
from vlssl.runtime.console import say, warn
from vlssl.runtime.errors import VlsslError
from vlssl.web.serve.app import Limits, service
from vlssl.web.serve.batcher import PIXELS_PER_MEGAPIXEL
from vlssl.web.server import listen

MAPPED_SECONDS = 10.0  # for so long the weights stay in their files, so that a first request need not wait


def _read_weights(model: Classifier) -> None:
    """Make the service independent of the model's folder, which a new fit may replace."""
    for stage in model.stages:
        for encoder in stage.encoders:
            if isinstance(encoder, FrozenEncoder):
                encoder.runner(mapped=True)  # which heat maps need, also with --fast
                if stage.fast:
                    encoder.runner(fast_arithmetic(encoder), mapped=True)
                timer = threading.Timer(MAPPED_SECONDS, encoder.unmap)
                timer.daemon = True
                timer.start()


def run_service(
    folder: Path,
    host: str,
    port: int,
    allowed_hosts: Sequence[str],
    limits: Limits,
    device: str,
    *,
    fast: bool = False,
) -> None:
    """Serve the model in `folder` until Ctrl-C."""
    max_megapixels = MAX_PIXELS // PIXELS_PER_MEGAPIXEL
    if limits.megapixels > max_megapixels:
        raise VlsslError(f"vlssl reads no image of over {max_megapixels} megapixels. Lower --max-megapixels.")
    with listen(host, port, allowed_hosts) as endpoint:
        model = open_classifier(folder, device, freeze=Freeze.ALL, fast=fast)
        _read_weights(model)
        name = os.fsencode(folder.resolve().name).decode(errors="replace")
        app = service(model, name, endpoint.access, limits)
        token = endpoint.access.token
        header = f" -H 'Authorization: Bearer {token}'" if token else ""
        say(f"Serving {name}, with {counted(len(model.classes), 'class')}. Ctrl-C stops it.")
        say(f"In a browser:   {endpoint.url}")
        say(f"From a program: curl{header} -F files=@photo.jpg {endpoint.address}/predict")
        if token:
            warn(
                "The token and the images travel unencrypted. Beyond a trusted network, use a proxy with TLS."
            )
        endpoint.run(app)
