"""What every request passes before its route: who may ask, how much, and how many at once."""

import asyncio
import contextlib
import hmac
import ipaddress
import time
import urllib.parse
from collections.abc import AsyncIterator, Callable

from starlette.datastructures import Headers
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from mtsm.server.limits import (
    MAX_BODY_BYTES,
    MAX_HELD_BYTES,
    MAX_REQUESTS,
    UPLOAD_SECONDS,
    RefusedError,
    busy,
)
from mtsm.server.metrics import Metrics

_WITHOUT_KEY = "/", "/health"  # The page asks for the key itself.


def is_loopback(host: str) -> bool:
    """Say whether a name or an address is this machine's own, without asking any resolver."""
    with contextlib.suppress(ValueError):
        return host.lower() == "localhost" or ipaddress.ip_address(host).is_loopback
    return False


class Guards:
    """ASGI middleware. `refusal` makes the reply for a path and an error."""

    def __init__(
        self,
        app: ASGIApp,
        key: str | None,
        metrics: Metrics,
        refusal: Callable[[str, RefusedError], Response],
    ) -> None:
        self._app, self._key, self._metrics, self._refusal = app, key, metrics, refusal
        self._open_requests, self._held_bytes, self._released = 0, 0, asyncio.Event()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        started, is_work = time.monotonic(), scope["method"] == "POST"

        async def counted(message: Message) -> None:
            if is_work and message["type"] == "http.response.start":
                self._metrics.requests.labels(message["status"]).inc()
                self._metrics.seconds.observe(time.monotonic() - started)
            await send(message)

        try:
            self._admit(scope["path"], headers := Headers(scope=scope), is_work)
        except RefusedError as error:
            return await self._refusal(scope["path"], error)(scope, receive, counted)
        self._open_requests += is_work
        try:
            async with self._room_for(_most_bytes(headers) if is_work else 0):
                return await self._app(scope, _limited(receive), counted)
        finally:
            self._open_requests -= is_work

    @contextlib.asynccontextmanager
    async def _room_for(self, size: int) -> AsyncIterator[None]:
        """Until there is room, the body stays unread, and so with its client."""
        while self._held_bytes + size > MAX_HELD_BYTES:
            self._released.clear()
            await self._released.wait()
        self._held_bytes += size
        try:
            yield
        finally:
            self._held_bytes -= size
            self._released.set()

    def _admit(self, path: str, headers: Headers, is_work: bool) -> None:
        if self._key is None:
            _require_local(headers)
        elif path not in _WITHOUT_KEY:
            scheme, _, token = headers.get("authorization", "").partition(" ")
            is_right = hmac.compare_digest(token.strip().encode("latin-1"), self._key.encode())
            if not (is_right and scheme.lower() == "bearer"):
                raise RefusedError(401, "Send the server's MTSM_API_KEY as a bearer token.")
        if int(headers.get("content-length", 0)) > MAX_BODY_BYTES:
            raise _too_long()
        if is_work and self._open_requests >= MAX_REQUESTS:
            raise busy()


def _most_bytes(headers: Headers) -> int:
    is_chunked = "transfer-encoding" in headers
    return MAX_BODY_BYTES if is_chunked else int(headers.get("content-length", 0))


def _require_local(headers: Headers) -> None:
    """A web page can send requests to loopback, and can make its own name stand for it."""
    host = headers.get("host", "")
    with contextlib.suppress(ValueError):
        is_own = headers.get("origin", f"http://{host}") == f"http://{host}"
        if is_own and is_loopback(urllib.parse.urlsplit(f"//{host}").hostname or ""):
            return
    raise RefusedError(403, "Without MTSM_API_KEY, the server answers no other host or origin.")


def _limited(receive: Receive) -> Receive:
    """A body in chunks states no length, and a slow one holds a place in the queue."""
    size, deadline = 0, asyncio.get_running_loop().time() + UPLOAD_SECONDS
    is_whole = False

    async def limited() -> Message:
        nonlocal size, is_whole
        try:
            async with asyncio.timeout_at(None if is_whole else deadline):
                message = await receive()
        except TimeoutError:
            raise RefusedError(408, f"The request took over {UPLOAD_SECONDS} seconds.") from None
        size, is_whole = size + len(message.get("body", b"")), not message.get("more_body")
        if size > MAX_BODY_BYTES:
            raise _too_long()
        return message

    return limited


def _too_long() -> RefusedError:
    return RefusedError(413, f"A request has at most {MAX_BODY_BYTES // 2**20} MiB.")
