"""What both servers share: an app with its gate, static files and errors, and a socket to run it on.

with listen(host, port) as place:  # first, so that a port in use is known before any long work
    app = make_app("vlssl label", place.access, "label/index.html")
    ...
    say(f"Open {place.url}")
    place.run(app)
"""

import errno
import ipaddress
import mimetypes
import os
import re
import secrets
import socket
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import uvicorn
from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse, Response
from fastapi.staticfiles import StaticFiles
from starlette.exceptions import HTTPException

from vlssl.runtime import __version__
from vlssl.runtime.errors import VlsslError, WriteError
from vlssl.web.access import Access, Gate, refusal

STATIC = Path(__file__).with_name("static")
TOKEN_VARIABLE = "VLSSL_TOKEN"
_SECONDS_TO_FINISH = 5  # for the requests that are under way at Ctrl-C

mimetypes.add_type("text/javascript", ".js")  # Windows's registry may say otherwise, and modules then fail


def _explain(_: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        return refusal(error.status_code, error.detail, dict(error.headers or {}))
    if isinstance(error, RequestValidationError):
        fault = error.errors()[0]
        return refusal(422, f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}.")
    if isinstance(error, VlsslError):
        return refusal(507 if isinstance(error, WriteError) else 400, str(error))
    return refusal(500, f"The server failed with {type(error).__name__}. Its terminal has the details.")


def make_app(title: str, access: Access, page: str, *, max_bytes: int = 32 * 10**6, **more: Any) -> FastAPI:
    """An app that serves static/ at /static, and the file `page` of that folder at /. `more` is FastAPI's.

    Every error is `{"error": message}`: 400 for a VlsslError, and 507 for one of writing. A page may run
    no inline script or style, and loads nothing from elsewhere.
    """
    app = FastAPI(title=title, version=__version__, docs_url=None, redoc_url=None, **more)
    app.add_middleware(Gate, access=access, max_bytes=max_bytes)
    for kind in (HTTPException, RequestValidationError, VlsslError, Exception):
        app.add_exception_handler(kind, _explain)
    app.mount("/static", StaticFiles(directory=STATIC))
    app.get("/", include_in_schema=False)(lambda: FileResponse(STATIC / page))
    return app


@dataclass(frozen=True)
class Place:
    """An open socket. A client that connects before `run` waits for it."""

    listener: socket.socket
    access: Access
    address: str  # as in http://127.0.0.1:8000

    @property
    def url(self) -> str:
        """What to open in a browser."""
        return f"{self.address}/" + (f"?token={self.access.token}" if self.access.token else "")

    def server(self, app: FastAPI) -> uvicorn.Server:
        """Run it with `.run([place.listener])`, and stop it with `.should_exit = True`."""
        quiet: dict[str, Any] = {"log_level": "warning", "server_header": False, "ws": "none"}
        return uvicorn.Server(uvicorn.Config(app, timeout_graceful_shutdown=_SECONDS_TO_FINISH, **quiet))

    def run(self, app: FastAPI) -> None:
        """Until Ctrl-C."""
        with suppress(KeyboardInterrupt):
            self.server(app).run([self.listener])


def _bind(host: str, port: int, or_any: bool) -> socket.socket:
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, OverflowError, TypeError) as error:
        if getattr(error, "errno", None) != errno.EADDRINUSE:
            why = str(getattr(error, "strerror", None) or error).partition(" (while")[0]
            raise VlsslError(
                f"Cannot listen on {host}, port {port}: {why}. Check --host and --port."
            ) from error
        if not or_any:
            raise VlsslError(f"Port {port} is in use. Choose another with --port.") from error
    return _bind(host, 0, False)


@contextmanager
def listen(host: str, port: int, names: Sequence[str] = (), *, or_any: bool = False) -> Iterator[Place]:
    """Open a port, or with `or_any` another if that is in use. `names` are those of --allow-host.

    Any address but loopback needs a token: that in VLSSL_TOKEN, which also holds on loopback, or a new one.
    """
    token = os.environ.get(TOKEN_VARIABLE) or None
    if token and not re.fullmatch(r"[\w.~-]{16,}", token, re.ASCII):
        raise VlsslError(
            f"{TOKEN_VARIABLE} needs 16 or more letters, digits or any of ._~- and nothing else."
        )
    if odd := [name for name in names if not re.fullmatch(r"[\w.-]+", name)]:
        raise VlsslError(f"--allow-host takes a name with no scheme, port or wildcard, and not {odd[0]!r}.")
    with _bind(host, port, or_any) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # or small answers wait 40 ms
        own, port = listener.getsockname()[:2]
        if not ipaddress.ip_address(own).is_loopback:
            token = token or secrets.token_urlsafe(24)
        if ipaddress.ip_address(own).is_unspecified:
            host = socket.gethostname()
        named = [*names, *([host] if host not in (own, "localhost") else [])]
        access = Access(token, tuple(name.lower() for name in named))
        yield Place(listener, access, f"http://{f'[{host}]' if ':' in host else host}:{port}")
