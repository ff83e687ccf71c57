"""The page at `/`, and the route that it sends its photos to."""

from starlette.requests import Request
from starlette.responses import HTMLResponse, JSONResponse, Response
from starlette.routing import Route

from mtsm.inference.caption import Caption
from mtsm.outputs.page import render_page
from mtsm.server.service import Service


async def page(request: Request) -> Response:
    service: Service = request.app.state.service
    html = render_page(
        "upload.html",
        "upload.js",
        has_detail="detailed" in service.styles,
        needs_key=request.app.state.needs_key,
    )
    return HTMLResponse(html, headers={"X-Frame-Options": "DENY"})


async def caption(request: Request) -> Response:
    """The body is the image's file."""
    service: Service = request.app.state.service
    options = service.options_for(request.query_params.get("style"))
    options["keywords"] = service.runtime.decoding.hints  # They then cost nothing more.
    (result,) = await service.caption(request, [await request.body()], options)
    if not isinstance(result, Caption):
        raise result
    words = [{"word": x.text, "doubtful": x.is_doubtful} for x in result.words]
    return JSONResponse({"caption": result.text, "words": words, "keywords": result.keywords or []})


ROUTES = [Route("/", page), Route("/caption", caption, methods=["POST"])]
