"""Render a template as one self-contained HTML file."""

import base64
import contextlib
import functools
import hashlib
import importlib.resources
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import jinja2
from markupsafe import Markup

from mtsm import __version__
from mtsm.errors import ImageError
from mtsm.images.drawing import preview
from mtsm.images.loading import load_image
from mtsm.utils.files import printable
from mtsm.utils.user_files import replace_file


def render_page(
    template: str, scripts: Sequence[str] = ("pointing.js",), **values: Any
) -> Iterator[str]:
    """Yield a page in parts. Every value is escaped, unless it is `Markup`."""
    folder = importlib.resources.files("mtsm.outputs") / "templates"
    style, *parts = ((folder / name).read_text("utf-8") for name in ("style.css", *scripts))
    # The Content Security Policy allows only this script, so an injected one cannot run.
    digest = base64.b64encode(hashlib.sha256((script := "".join(parts)).encode()).digest()).decode()
    assets = {"style": Markup(style), "script": Markup(script), "script_digest": digest}
    page = environment().get_template(template).generate(version=__version__, **assets, **values)
    return map(printable, page)


def write_page(path: Path, template: str, **values: Any) -> None:
    """Replace a page."""
    replace_file(path, map(str.encode, render_page(template, **values)))


def thumbnail_url(image: Path | bytes | None, side: int = 480) -> str:
    """Return a thumbnail as a data URL, or an empty string if it cannot be read."""
    with contextlib.suppress(ImageError):
        if image is not None:
            data = base64.b64encode(preview(load_image(image), side))
            return f"data:image/jpeg;base64,{data.decode()}"
    return ""


@functools.cache
def environment() -> jinja2.Environment:
    """Return the templates."""
    return jinja2.Environment(
        loader=jinja2.PackageLoader("mtsm.outputs"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
