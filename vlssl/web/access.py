"""Who may talk to a server: the checks of Host, Origin, token and size, and the headers of every response.

The token is never put in a cookie. A browser sends a host's cookies to all of its ports, so any other user's
server on this machine could collect it. A page keeps the token in `localStorage`, which belongs to one port,
and sends it with each request (see static/token.js). So the pages' static files, which hold none of the
user's data, are served without it.
"""

import html
import ipaddress
import secrets
from contextlib import suppress
from dataclasses import dataclass
from urllib.parse import urlsplit

from starlette.datastructures import Headers, MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import HTMLResponse, JSONResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

BYTES_PER_MEGABYTE = 10**6

# Every response has these, unless it sets one itself.
_DEFAULT_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' blob: data:; object-src 'none'; "
    "base-uri 'none'; form-action 'self'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}
_PUBLIC_PAGES = ("/", "/docs")
_PUBLIC_FOLDER = "/static/"
_ERROR_PAGE = """<!doctype html>
<html lang="en">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>vlssl</title>
<link rel="stylesheet" href="/static/base.css">
<main class="empty"><h2>This page cannot be shown</h2><p>{message}</p><a href="/">Go to the start</a></main>
"""


class _ErrorResponse(JSONResponse):
    """JSON for a program or a script, and a page for a person who opens the address in a browser."""

    def __init__(self, status: int, message: str, headers: dict[str, str] | None) -> None:
        super().__init__({"error": message}, status, headers)
        self._page = HTMLResponse(_ERROR_PAGE.format(message=html.escape(message)), status, headers)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        # Browsers ask for XHTML only when they open an address. Java's client also asks for text/html.
        if scope["method"] == "GET" and "application/xhtml+xml" in Headers(scope=scope).get("accept", ""):
            await self._page(scope, receive, send)
        else:
            await super().__call__(scope, receive, send)


def error_response(status: int, message: str, headers: dict[str, str] | None = None) -> JSONResponse:
    """The form of every error: `{"error": message}`, or a page with the message."""
    printable = message.encode(errors="backslashreplace").decode()  # a file's name need not be Unicode
    return _ErrorResponse(status, printable, headers)


@dataclass(frozen=True)
class Access:
    """What a client must show.

    Attributes:
        token: The secret that requests must carry, or None if they need none.
        names: The host names by which clients may call the server, besides `localhost`.
    """

    token: str | None = None
    names: tuple[str, ...] = ()

    def accepts_host(self, host: str) -> bool:
        """Guards against DNS rebinding: a web site can point its own name here, but not an IP address."""
        if host == "localhost" or host in self.names:
            return True
        with suppress(ValueError):
            return ipaddress.ip_address(host).is_loopback or self.token is not None
        return False

    def accepts_token(self, offered: str) -> bool:
        """Whether `offered` is the token, if there is one. The time taken reveals nothing of the token."""
        if self.token is None:
            return True
        return secrets.compare_digest(offered.encode(errors="replace"), self.token.encode())


class AccessMiddleware:
    """Refuses a request that fails a check, before any of its body is read, and limits the body's size."""

    def __init__(self, app: ASGIApp, access: Access, max_bytes: int) -> None:
        self._app = app
        self._access = access
        self._max_bytes = max_bytes
        self._too_large = (
            f"The request is larger than {max_bytes / BYTES_PER_MEGABYTE:g} MB. Send less at once."
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            await self._app(scope, receive, send)
            return
        received_bytes = 0

        async def receive_within_limit() -> Message:
            nonlocal received_bytes
            message = await receive()
            received_bytes += len(message.get("body", b""))
            if received_bytes > self._max_bytes:
                raise HTTPException(413, self._too_large)
            return message

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                for name, value in _DEFAULT_HEADERS.items():
                    MutableHeaders(scope=message).setdefault(name, value)
            await send(message)

        request = Request(scope)
        refusal = self._check_origin(request) or self._check_token(request) or self._check_size(request)
        await (refusal or self._app)(scope, receive_within_limit, send_with_headers)

    def _check_origin(self, request: Request) -> Response | None:
        host = request.headers.get("host", "")
        host_name = _host_name(f"//{host}")
        if not self._access.accepts_host(host_name):
            return error_response(
                403, f"This server does not answer to the name {host_name!r}. If it should, see --allow-host."
            )
        origin = request.headers.get("origin")
        if origin is None or origin in (f"http://{host}", f"https://{host}"):
            return None
        if _host_name(origin) in self._access.names:  # as behind a proxy
            return None
        return error_response(403, "This server does not answer requests from other web sites.")

    def _check_token(self, request: Request) -> Response | None:
        path = request.scope["path"]
        in_address = request.query_params.get("token")  # an image or a link cannot send a header
        if path == "/" and in_address is not None and not self._access.accepts_token(in_address):
            return RedirectResponse("./", 303)  # or an old address would displace the page's good token
        if path in _PUBLIC_PAGES or path.startswith(_PUBLIC_FOLDER):
            return None
        scheme, _, credentials = request.headers.get("authorization", "").partition(" ")
        in_header = credentials if scheme.lower() == "bearer" else ""
        if self._access.accepts_token(in_header) or self._access.accepts_token(in_address or ""):
            return None
        return error_response(
            401,
            "This server needs its token. Open the address that it printed. "
            "A program sends the header Authorization: Bearer TOKEN.",
            {"WWW-Authenticate": "Bearer"},
        )

    def _check_size(self, request: Request) -> Response | None:
        length = request.headers.get("content-length", "")
        if length.isdecimal() and int(length) > self._max_bytes:
            return error_response(413, self._too_large)
        return None


def _host_name(url: str) -> str:
    with suppress(ValueError):
        return urlsplit(url).hostname or ""
    return ""
