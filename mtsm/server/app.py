"""The routes and the guards as one app, and running it."""

import contextlib
import logging
import socket
from collections.abc import Callable
from typing import Any

import uvicorn
from PIL import Image
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from mtsm.errors import ImageError, MtsmError, ServerError, SettingsError
from mtsm.inference.captioner import ImageCaptioner
from mtsm.server import ollama, openai, page, tf_serving
from mtsm.server.guards import Guards, is_loopback
from mtsm.server.limits import RETRY_AFTER_SECONDS, RefusedError
from mtsm.server.service import Service
from mtsm.utils.files import printable

_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": str(RETRY_AFTER_SECONDS)}}

logger = logging.getLogger(__name__)


def make_app(captioner: ImageCaptioner[Any], name: str, key: str | None) -> Starlette:
    """Return the ASGI app. With a key, a request needs that; without one, it must be local."""
    service = Service(captioner, name)

    async def health(request: Request) -> Response:
        return JSONResponse({"status": "ok"})

    async def metrics(request: Request) -> Response:
        return service.metrics.response()

    protocols = *openai.ROUTES, *tf_serving.ROUTES, *ollama.ROUTES, *page.ROUTES
    expected = RefusedError, MtsmError, HTTPException, ClientDisconnect
    app = Starlette(
        routes=[*protocols, Route("/health", health), Route("/metrics", metrics)],
        middleware=[Middleware(Guards, key, service.metrics, _refusal)],
        exception_handlers=dict.fromkeys(expected, _handle),
    )
    app.state.service, app.state.needs_key = service, key is not None
    return app


def reserve(host: str, port: int, key: str | None) -> socket.socket:
    """Return the listening socket. It comes before the model, which takes a while to load."""
    if key is None and not is_loopback(host):
        raise SettingsError(f"Anyone who can reach {host} could use the server. Set MTSM_API_KEY.")
    if key is not None and not (key.isascii() and key.isprintable() and key == key.strip()):
        raise SettingsError("MTSM_API_KEY must be ASCII, without spaces at its ends.")
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        raise ServerError(f"Cannot listen on {host}:{port} ({error}). Change --port.") from None
    # Otherwise a reply's body waits 40 ms for the acknowledgement of its head.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def serve(
    captioner: ImageCaptioner[Any],
    name: str,
    key: str | None,
    listener: socket.socket,
    on_ready: Callable[[], object],
) -> None:
    """Warm the model, and answer until a signal comes. What was accepted by then is finished."""
    list(captioner.caption_each([Image.radial_gradient("L")]))
    app = make_app(captioner, name, key)
    # A log of accesses would keep what clients put into addresses.
    config = uvicorn.Config(
        app, log_level="warning", access_log=False, proxy_headers=False, ws="none"
    )
    with contextlib.suppress(KeyboardInterrupt):  # uvicorn raises the signal again at its end.
        on_ready()
        uvicorn.Server(config).run([listener])


async def _handle(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        error = RefusedError(error.status_code, error.detail)
    elif isinstance(error, ImageError | SettingsError | ClientDisconnect):
        error = RefusedError(400, str(error))
    elif not isinstance(error, RefusedError):
        logger.warning("%s", error)  # It may name this machine's paths, or another server.
        status = 502 if isinstance(error, ServerError) else 500
        error = RefusedError(status, "The model has failed. The server's log says why.")
    return _refusal(request.scope["path"], error)


def _refusal(path: str, error: RefusedError) -> Response:
    error = RefusedError(error.status, printable(str(error)))
    body = openai.error_body(error) if path in openai.PATHS else {"error": str(error)}
    return JSONResponse(body, error.status, _HEADERS.get(error.status))
