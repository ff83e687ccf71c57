"""Self-contained HTML files, and what the writers of pages share."""

import base64
import dataclasses
import functools
import hashlib
import importlib.resources
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
from markupsafe import Markup

from mtsm import __version__
from mtsm.inference.caption import Caption, Result
from mtsm.outputs.destinations import PAGE_MARK, check_output
from mtsm.outputs.writer import JobOptions, Writer
from mtsm.utils.files import printable, write_text


class Page(Writer):
    """Keeps each result, and writes the page at the end if an image has a caption."""

    def __init__(self, path: Path, options: JobOptions) -> None:
        super().__init__(path, options)
        check_output(path, PAGE_MARK)
        self.results: list[tuple[str, Result]] = []

    def add(self, name: str, result: Result) -> None:
        if isinstance(result, Caption):  # A large folder's features would fill the memory.
            regions = dataclasses.replace(result.regions, features=np.empty((0, 0)))
            result = dataclasses.replace(result, regions=regions)
        self.results.append((name, result))

    def finish(self, is_whole: bool) -> None:
        if any(isinstance(result, Caption) for _, result in self.results):
            self.write()

    def write(self) -> None:
        """Write the page."""
        raise NotImplementedError


def write_page(path: Path, template: str, script_name: str = "pointing.js", **values: Any) -> None:
    """Write a page. Every value is escaped, unless it is `Markup`."""
    folder = importlib.resources.files("mtsm.outputs") / "templates"
    style, script = ((folder / name).read_text("utf-8") for name in ("style.css", script_name))
    # The Content Security Policy allows only this script, so an injected one cannot run.
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    assets = {"style": Markup(style), "script": Markup(script), "script_digest": digest}
    page = _environment().get_template(template).render(version=__version__, **assets, **values)
    write_text(path, printable(page))


@functools.cache
def _environment() -> jinja2.Environment:
    return jinja2.Environment(
        loader=jinja2.PackageLoader("mtsm.outputs"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
