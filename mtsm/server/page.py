"""The page at `/`, and the routes that take an image's file as their body."""

import asyncio

from starlette.requests import Request
from starlette.responses import HTMLResponse, JSONResponse, Response
from starlette.routing import Route

from mtsm.inference.caption import Caption
from mtsm.outputs.caption_pages import REVIEW_SIDE
from mtsm.outputs.page import render_page, thumbnail_url
from mtsm.outputs.review import row_of
from mtsm.runtimes.runtime import DOUBTFUL_BELOW
from mtsm.server.limits import MAX_BODY_BYTES
from mtsm.server.service import Service, body_of


async def page(request: Request) -> Response:
    service: Service = request.app.state.service
    parts = render_page(
        "upload.html",
        ("rows.js", "upload.js"),
        has_detail="detailed" in service.styles,
        needs_key=request.app.state.needs_key,
        doubtful_below=DOUBTFUL_BELOW,
        max_bytes=MAX_BODY_BYTES,
    )
    return HTMLResponse("".join(parts), headers={"X-Frame-Options": "DENY"})


async def caption(request: Request) -> Response:
    result = await _captioned(request)
    words = [{"word": x.text, "doubtful": x.is_doubtful} for x in result.words]
    return JSONResponse({"caption": result.text, "words": words, "keywords": result.keywords or []})


async def row(request: Request) -> Response:
    """For the page. Its picture comes from here, since browsers cannot show HEIC or TIFF."""
    result = await _captioned(request)
    picture = await asyncio.to_thread(thumbnail_url, result.image, REVIEW_SIDE)
    return JSONResponse(row_of(result) | {"picture": picture})


async def _captioned(request: Request) -> Caption:
    service: Service = request.app.state.service
    options = service.options_for(request.query_params.get("style"))
    options["keywords"] = service.runtime.decoding.hints  # They then cost nothing more.
    (result,) = await service.caption(request, [await body_of(request)], options)
    if not isinstance(result, Caption):
        raise result
    return result


ROUTES = [
    Route("/", page),
    *(Route(f"/{x.__name__}", x, methods=["POST"]) for x in (caption, row)),
]
