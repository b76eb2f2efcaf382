"""Who may talk to a server: the checks of Host, Origin, token and size, and the headers of every answer."""

import ipaddress
import secrets
from contextlib import suppress
from dataclasses import dataclass
from urllib.parse import urlsplit

from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' blob: data:; object-src 'none'; "
    "base-uri 'none'; form-action 'self'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",  # an answer may set its own
}


def refusal(status: int, message: str, headers: dict[str, str] | None = None) -> JSONResponse:
    """Every error has this form."""
    return JSONResponse({"error": message.encode(errors="backslashreplace").decode()}, status, headers)


def _name_in(address: str) -> str:
    with suppress(ValueError):
        return urlsplit(address).hostname or ""
    return ""


@dataclass(frozen=True)
class Access:
    """The default is that of loopback: no token, and only this machine's own names for itself."""

    token: str | None = None
    names: tuple[str, ...] = ()  # further names by which clients may call the server

    def knows(self, name: str) -> bool:
        """A page elsewhere can point a name of its own at this machine, but not an address."""
        with suppress(ValueError):
            return ipaddress.ip_address(name).is_loopback or self.token is not None or name in self.names
        return name in ("localhost", *self.names)

    def admits(self, token: str) -> bool:
        return secrets.compare_digest(token.encode(errors="replace"), (self.token or "").encode())


class Gate:
    """Middleware. It answers for the app where a request may not pass, before any of its body is read."""

    def __init__(self, app: ASGIApp, access: Access, max_bytes: int) -> None:
        self._app, self._access, self._max_bytes = app, access, max_bytes
        self._too_large = f"The request is larger than {max_bytes / 10**6:g} MB. Send less at once."

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self._app(scope, receive, send)
        received = 0

        async def counting() -> Message:
            nonlocal received
            message = await receive()
            if (received := received + len(message.get("body", b""))) > self._max_bytes:
                raise HTTPException(413, self._too_large)
            return message

        async def with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                for name, value in _HEADERS.items():
                    MutableHeaders(scope=message).setdefault(name, value)
            await send(message)

        await (self._answer(Request(scope)) or self._app)(scope, counting, with_headers)

    def _answer(self, request: Request) -> Response | None:
        host, origin = request.headers.get("host", ""), request.headers.get("origin")
        if not self._access.knows(name := _name_in(f"//{host}")):
            return refusal(
                403, f"This server does not go by the name {name!r}. If it should, see --allow-host."
            )
        is_own = origin in (None, f"http://{host}", f"https://{host}")
        if not is_own and _name_in(origin or "") not in self._access.names:  # as behind a proxy
            return refusal(403, "This server answers only its own pages, and programs.")
        if self._access.token is not None and (answer := self._check_token(request)):
            return answer
        length = request.headers.get("content-length", "")
        return refusal(413, self._too_large) if length.isdecimal() and int(length) > self._max_bytes else None

    def _check_token(self, request: Request) -> Response | None:
        cookie = f"vlssl-{(request.scope.get('server') or ('', 0))[1]}"  # cookies do not tell ports apart
        if request.url.path == "/" and self._access.admits(token := request.query_params.get("token", "")):
            response = RedirectResponse("./", 303)  # which takes the token out of the address bar
            response.set_cookie(cookie, token, httponly=True, samesite="lax")
            return response
        scheme, _, bearer = request.headers.get("authorization", "").partition(" ")
        offered = (bearer if scheme.lower() == "bearer" else "", request.cookies.get(cookie, ""))
        if any(map(self._access.admits, offered)):
            return None
        cure = "Open the address that it printed, or send the header `Authorization: Bearer TOKEN`."
        return refusal(401, f"This server needs its token. {cure}", {"WWW-Authenticate": "Bearer"})
