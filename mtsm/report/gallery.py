"""Images with their captions, where pointing at a word shows the regions that it attended to."""

import base64
import contextlib
import dataclasses
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from mtsm.errors import ImageError
from mtsm.images.drawing import preview
from mtsm.images.loading import load_image
from mtsm.models.caption import Caption, Result
from mtsm.report.outputs import PAGE_MARK, check_output
from mtsm.report.page import write_page
from mtsm.utils.files import PathLike, local_path

_SIDE = 480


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
