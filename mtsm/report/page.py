"""Render a template as one self-contained HTML file."""

import base64
import functools
import hashlib
import importlib.resources
from pathlib import Path
from typing import Any

import jinja2
from markupsafe import Markup

from mtsm import __version__
from mtsm.utils.files import printable, write_text


def write_page(path: Path, template: str, script_name: str = "pointing.js", **values: Any) -> None:
    """Write a page. Every value is escaped, unless it is `Markup`."""
    folder = importlib.resources.files("mtsm.report") / "templates"
    style, script = ((folder / name).read_text("utf-8") for name in ("style.css", script_name))
    # The Content Security Policy allows only this script, so an injected one cannot run.
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    assets = {"style": Markup(style), "script": Markup(script), "script_digest": digest}
    page = _environment().get_template(template).render(version=__version__, **assets, **values)
    write_text(path, printable(page))


@functools.cache
def _environment() -> jinja2.Environment:
    return jinja2.Environment(
        loader=jinja2.PackageLoader("mtsm.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
