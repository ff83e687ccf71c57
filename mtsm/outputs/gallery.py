"""Images with their captions, where pointing at a word shows the regions that it attended to."""

import dataclasses
import logging
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from markupsafe import Markup

from mtsm.errors import ImageError
from mtsm.images.stored_caption import UNKNOWN_MODEL, Author
from mtsm.inference.caption import Caption, Result
from mtsm.outputs.caption_pages import GALLERY_SIDE, CaptionPage, Item
from mtsm.outputs.destinations import GALLERY, check_page
from mtsm.outputs.page import environment, render_page, thumbnail_url, write_page
from mtsm.outputs.spool import Span, Spool
from mtsm.settings.groups import DecodeSettings
from mtsm.utils.files import PathLike, local_path
from mtsm.utils.paths import shareable_path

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
    photo: str = ""
    author: str = ""


class Gallery(CaptionPage):
    """The writer of `--html`."""

    side = GALLERY_SIDE

    def wanted_options(self, decoding: DecodeSettings) -> dict[str, Any]:
        return {"attention": True}

    def entry(self, name: str, written: str, result: Result, author: Author) -> Item:
        if len(self.changes) == _LARGE_GALLERY:
            logger.warning("A gallery takes 50 kB an image, so %s may be slow.", self.path)
        item = super().entry(name, written, result, author)
        return dataclasses.replace(item, picture="", card=self.spool.add(_card(item, result)))

    def render(self, items: list[Item]) -> Iterator[str]:
        cards = [item.card or self.spool.add(_card(item, item.result)) for item in items]
        return render_page("gallery.html", **_values(cards))


def _values(cards: Sequence[Span | str]) -> dict[str, Any]:
    has_attention = any('class="word"' in str(card) for card in cards)
    return {"cards": (Markup(str(card)) for card in cards), "has_attention": has_attention}


def _card(item: Item, result: Result) -> Markup:
    card = Card(item.name, error=str(result))
    if isinstance(result, Caption):
        card = Card(
            item.name, str(item.picture), [Line(result)], photo=item.photo, author=item.author
        )
    macros: Any = environment().get_template("cards.html").module
    return Markup(macros.image_card(card))


def write_gallery(results: Iterable[tuple[str, Result]], out: PathLike) -> Path:
    """Write images and their captions into one self-contained HTML file, and return its path.

    Args:
        results: Pairs of an image's name and its `Caption` or `ImageError`.
        out: The file.

    Example:

    ```python
    names = ["dog.jpg"]
    mtsm.write_gallery(zip(names, captioner.caption(names, attention=True)), "captions.html")
    ```
    """
    check_page(out := local_path(out), GALLERY)
    cards, spool = [], Spool()
    for name, result in results:
        shown = (
            shareable_path(name, out.resolve().parent) if Path(name).is_absolute() else str(name)
        )
        if isinstance(result, ImageError):
            result, picture = ImageError(str(result).replace(str(name), shown)), ""
        else:
            picture = thumbnail_url(result.image or Path(name))
        author = str(Author.of(str(result), UNKNOWN_MODEL))
        cards.append(spool.add(_card(Item(shown, result, picture=picture, author=author), result)))
    write_page(out, "gallery.html", **_values(cards))
    return out
