"""What both servers share: an app with access checks, static files and JSON errors, and its socket.

Open the socket first, so that a port in use is reported before any long work:

    with listen(host, port) as endpoint:
        app = make_app("vlssl label", endpoint.access, "label/index.html")
        ...
        say(f"Open {endpoint.url}")
        endpoint.run(app)
"""

import asyncio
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
from vlssl.web.access import BYTES_PER_MEGABYTE, Access, AccessMiddleware, error_response
from vlssl.web.answering import AlwaysAnswering

STATIC = Path(__file__).with_name("static")
TOKEN_VARIABLE = "VLSSL_TOKEN"

_MIN_TOKEN_LENGTH = 16  # in characters, of a token that the user chooses
_RANDOM_TOKEN_BYTES = 24
_DEFAULT_MAX_BYTES = 32 * BYTES_PER_MEGABYTE  # of a request
_FINISHING_SECONDS = 5  # for the requests that are under way at Ctrl-C or SIGTERM
_SHUTDOWN_SECONDS = 25  # in all, since a client may still be sending a request that was refused
_ANY_FREE_PORT = 0


def make_app(
    title: str, access: Access, page: str, *, max_bytes: int = _DEFAULT_MAX_BYTES, **fastapi_options: Any
) -> FastAPI:
    """An app that serves the folder static/ at /static, and the file `page` of that folder at /.

    Every error is `{"error": message}`, with status 400 for a `VlsslError` and 507 for a `WriteError`.
    A page may run no inline script or style, and loads nothing from other hosts.
    """
    mimetypes.add_type(
        "text/javascript", ".js"
    )  # Windows's registry may say otherwise, and modules then fail
    app = FastAPI(title=title, version=__version__, docs_url=None, redoc_url=None, **fastapi_options)
    app.add_middleware(AccessMiddleware, access=access, max_bytes=max_bytes)
    for error_type in (HTTPException, RequestValidationError, VlsslError, Exception):
        app.add_exception_handler(error_type, _explain)
    app.mount("/static", StaticFiles(directory=STATIC))

    @app.get("/", include_in_schema=False)
    def index() -> Response:
        return FileResponse(STATIC / page)

    return app


def _explain(_: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        return error_response(error.status_code, error.detail, dict(error.headers or {}))
    if isinstance(error, RequestValidationError):
        first = error.errors()[0]
        field = ".".join(map(str, first["loc"]))
        return error_response(422, f"{field}: {first['msg']}.")
    if isinstance(error, VlsslError):
        return error_response(507 if isinstance(error, WriteError) else 400, str(error))
    return error_response(
        500, f"The server failed with {type(error).__name__}. Its terminal has the details."
    )


class _Server(uvicorn.Server):
    """When it is stopped, a request that does not finish in time gets status 503."""

    def __init__(self, app: FastAPI) -> None:
        self._app = AlwaysAnswering(app)
        config = uvicorn.Config(
            self._app,
            timeout_graceful_shutdown=_SHUTDOWN_SECONDS,
            log_level="warning",  # a log of requests would hold the token
            server_header=False,
            lifespan="off",  # no app uses it, and a second Ctrl-C would end it with a traceback
            ws="none",
        )
        super().__init__(config)

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        asyncio.get_running_loop().call_later(_FINISHING_SECONDS, self._app.refuse_unfinished)
        await super().shutdown(sockets)


@dataclass(frozen=True)
class Endpoint:
    """A listening socket and its rules of access. A client that connects before `run` waits for it."""

    listener: socket.socket
    access: Access
    address: str  # as in http://127.0.0.1:8000

    @property
    def url(self) -> str:
        """The address to open in a browser, with the token if there is one."""
        return f"{self.address}/?token={self.access.token}" if self.access.token else f"{self.address}/"

    def server(self, app: FastAPI) -> uvicorn.Server:
        """A server for `app`. Start it with `.run([listener])`, and stop it with `.should_exit = True`."""
        return _Server(app)

    def run(self, app: FastAPI) -> None:
        """Serve `app` until Ctrl-C or SIGTERM."""
        with suppress(KeyboardInterrupt):
            self.server(app).run([self.listener])


@contextmanager
def listen(
    host: str, port: int, names: Sequence[str] = (), *, or_any: bool = False, require_token: bool = False
) -> Iterator[Endpoint]:
    """Open a port, and decide who may use it.

    The token is that in VLSSL_TOKEN. If that is not set and a token is needed, a random one is made, which
    is worthless once the server has stopped.

    Args:
        host: The address to listen on. Any but loopback needs a token.
        port: The port, or 0 for any that is free.
        names: Further host names to accept, from --allow-host.
        or_any: Take any free port if `port` is in use.
        require_token: Require a token on loopback too, which keeps out the machine's other users.
    """
    token = _chosen_token()
    for name in names:
        if not re.fullmatch(r"[\w.-]+", name):
            raise VlsslError(f"--allow-host takes a name with no scheme, port or wildcard, and not {name!r}.")
    with _bind(host, port, or_any) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # or small responses wait 40 ms
        bound_host, bound_port = listener.getsockname()[:2]
        bound_address = ipaddress.ip_address(bound_host)
        if token is None and (require_token or not bound_address.is_loopback):
            token = secrets.token_urlsafe(_RANDOM_TOKEN_BYTES)
        if bound_address.is_unspecified:
            host = socket.gethostname()
        if host not in (bound_host, "localhost"):
            names = [*names, host]
        access = Access(token, tuple(name.lower() for name in names))
        host_in_url = f"[{host}]" if ":" in host else host
        yield Endpoint(listener, access, f"http://{host_in_url}:{bound_port}")


def _chosen_token() -> str | None:
    token = os.environ.get(TOKEN_VARIABLE)
    if not token:
        return None
    if len(token) < _MIN_TOKEN_LENGTH or not re.fullmatch(r"[\w.~-]+", token, re.ASCII):
        raise VlsslError(
            f"{TOKEN_VARIABLE} must have at least {_MIN_TOKEN_LENGTH} characters, "
            "which may be letters, digits or any of ._~-"
        )
    return token


def _bind(host: str, port: int, or_any: bool) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family)
    except (OSError, OverflowError, TypeError) as error:
        if getattr(error, "errno", None) != errno.EADDRINUSE:
            cause = str(getattr(error, "strerror", None) or error).partition(" (while")[0]
            raise VlsslError(
                f"Cannot listen on {host}, port {port}: {cause}. Check --host and --port."
            ) from error
        if not or_any:
            raise VlsslError(f"Port {port} is in use. Choose another with --port.") from error
    return _bind(host, _ANY_FREE_PORT, or_any=False)
