"""Images with their captions, where pointing at a word shows the regions that it attended to."""

import base64
import contextlib
import dataclasses
import logging
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from mtsm.errors import ImageError
from mtsm.images.drawing import preview
from mtsm.images.loading import load_image
from mtsm.inference.caption import Caption, Result
from mtsm.outputs.destinations import PAGE_MARK, check_output
from mtsm.outputs.page import Page, write_page
from mtsm.settings.groups import DecodeSettings
from mtsm.utils.files import PathLike, local_path

_SIDE = 480
_LARGE_GALLERY = 2000

logger = logging.getLogger(__name__)


class Line(NamedTuple):
    """One caption under a picture. Runs can differ in their regions, so each has its own."""

    caption: Caption
    run: int | None = None
    score: str = ""


@dataclasses.dataclass(frozen=True)
class Card:
    """One image of a gallery. `picture` is a data URL, or empty if there is no image."""

    name: str
    picture: str = ""
    lines: Sequence[Line] = ()
    references: Sequence[str] = ()
    error: str = ""


class Gallery(Page):
    """The writer of `--html`."""

    def wishes(self, decoding: DecodeSettings) -> dict[str, Any]:
        return {"attention": True}

    def write(self) -> None:
        if len(self.results) >= _LARGE_GALLERY:
            logger.warning("A gallery takes 50 kB an image, so %s may be slow.", self.path)
        write_gallery(self.results, self.path)


def thumbnail_url(image: Path | bytes | None, side: int = _SIDE) -> str:
    """Return a thumbnail as a data URL, or an empty string if it cannot be read."""
    with contextlib.suppress(ImageError):
        if image is not None:
            data = base64.b64encode(preview(load_image(image), side))
            return f"data:image/jpeg;base64,{data.decode()}"
    return ""


def write_gallery(results: Iterable[tuple[str, Result]], out: PathLike) -> Path:
    """Write each name's caption or error into one self-contained HTML file, and return its path.

    Example:

    ```python
    mtsm.write_gallery(zip(names, captioner.caption(names, attention=True)), "captions.html")
    ```
    """
    check_output(out := local_path(out), PAGE_MARK)
    cards = [
        Card(str(name), error=str(result))
        if isinstance(result, ImageError)
        else Card(str(name), thumbnail_url(result.image or Path(name)), [Line(result)])
        for name, result in results
    ]
    write_page(out, "gallery.html", cards=cards)
    return out
