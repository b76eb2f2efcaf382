"""Every request gets an answer that its client can read, even an early refusal or one at shutdown.

Closing a connection on which a client is still sending resets it, and the client never sees the answer.
So an early answer is sent at once, but stays open until the rest of the request has been read and dropped.
"""

import asyncio
from contextlib import suppress
from typing import Any

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from vlssl.web.access import error_response

_DISCARD_SECONDS = 60  # the longest that the rest of a refused request is read
_SILENCE_SECONDS = 5  # after which its client is taken to have stopped sending
_STOPPING = "The server is stopping, and did not finish this request. Send it again when the server is back."


class AlwaysAnswering:
    """The outermost layer of a server's app."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app
        self._under_way: set[asyncio.Task[Any]] = set()

    def refuse_unfinished(self) -> None:
        """Answer the requests that are under way with status 503."""
        for task in self._under_way:
            task.cancel()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        exchange = _Exchange(Headers(scope=scope), receive, send)
        task = asyncio.current_task()
        assert task
        self._under_way.add(task)
        try:
            await self._app(scope, exchange.receive, exchange.send)
        except asyncio.CancelledError:  # only a server that is stopping cancels a request
            task.uncancel()
            if not exchange.is_answered:
                refusal = error_response(503, _STOPPING, {"Retry-After": "1"})
                await refusal(scope, exchange.receive, exchange.send)
        finally:
            self._under_way.remove(task)
            await exchange.finish()


class _Exchange:
    """One request and its response, whose end is held back while the client is still sending."""

    def __init__(self, headers: Headers, receive: Receive, send: Send) -> None:
        self._receive = receive
        self._send = send
        self._is_sending = "transfer-encoding" in headers or headers.get("content-length", "0") != "0"
        self._holds_end = False
        self.is_answered = False

    async def receive(self) -> Message:
        message = await self._receive()
        self._is_sending = message.get("more_body", False)
        return message

    async def send(self, message: Message) -> None:
        self.is_answered = True
        is_end = message["type"] == "http.response.body" and not message.get("more_body")
        if is_end and self._is_sending:
            self._holds_end = True
            message = {**message, "more_body": True}
        await self._send(message)

    async def finish(self) -> None:
        if not self._holds_end:
            return
        with suppress(TimeoutError, asyncio.CancelledError):
            async with asyncio.timeout(_DISCARD_SECONDS):
                while self._is_sending:
                    await asyncio.wait_for(self.receive(), _SILENCE_SECONDS)
        await self._send({"type": "http.response.body"})
