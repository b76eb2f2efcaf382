"""From a model's folder to a running service."""

import os
from collections.abc import Sequence
from pathlib import Path

from vlssl.data.collection import counted
from vlssl.data.images import MAX_PIXELS
from vlssl.inference.classifier import load
from vlssl.runtime.console import say, warn
from vlssl.runtime.errors import VlsslError
from vlssl.web.serve.app import Limits, service
from vlssl.web.server import listen


def run_service(
    folder: Path, host: str, port: int, names: Sequence[str], limits: Limits, device: str
) -> None:
    """Until Ctrl-C."""
    if limits.megapixels * 10**6 > MAX_PIXELS:
        raise VlsslError(
            f"vlssl reads no image of over {MAX_PIXELS // 10**6} megapixels. Lower --max-megapixels."
        )
    with listen(host, port, names) as place:
        model = load(folder, device)
        name = os.fsencode(folder.resolve().name).decode(errors="replace")
        app = service(model, name, place.access, limits)
        say(f"Serving {name}, with {counted(len(model.classes), 'class')}. Ctrl-C stops it.")
        header = f" -H 'Authorization: Bearer {place.access.token}'" if place.access.token else ""
        say(f"In a browser:   {place.url}")
        say(f"From a program: curl{header} -F files=@photo.jpg {place.address}/predict")
        if place.access.token:
            warn(
                "The token and the images travel unencrypted. Beyond a trusted network, use a proxy with TLS."
            )
        place.run(app)
