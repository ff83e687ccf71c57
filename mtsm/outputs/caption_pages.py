"""What the gallery and the review page share. Each reads either one back, to add to it."""

import contextlib
import dataclasses
import html
import json
import re
from pathlib import Path

from mtsm.errors import ImageError, SettingsError
from mtsm.images.loading import image_key
from mtsm.inference.caption import Caption, Result
from mtsm.outputs.destinations import GALLERY, REVIEW, check_page
from mtsm.outputs.merging import MergedFile
from mtsm.outputs.page import thumbnail_url
from mtsm.outputs.writer import JobOptions, stored_caption
from mtsm.runtimes.runtime import Word
from mtsm.utils.paths import escaped_name, shareable_path

# Users' text is escaped in a page, so none of it can match these.
_CARD = re.compile(r'<article class="card".*?</article>', re.DOTALL)
_ITEMS = re.compile(r'<script type="application/json" id="items">(.*?)</script>', re.DOTALL)
_PICTURE = re.compile(r'<script type="text/plain" id="picture-\d+">([^<]*)')
_FAILURE = re.compile(r'<li class="error" data-name="([^"]*)">([^<]*)')


@dataclasses.dataclass(frozen=True)
class Item:
    """An image on a page.

    Attributes:
        photo: The hash of its file, which tells it from a later photo at the same path.
        picture: A data URL.
        card: Its part of a gallery, with the attention.
    """

    name: str
    result: Result
    photo: str = ""
    picture: str = ""
    card: str = ""


class CaptionPage(MergedFile):
    """A subclass writes `render`."""

    side: int  # Of its pictures.

    def __init__(self, path: Path, options: JobOptions) -> None:
        check_page(path, GALLERY, REVIEW)
        super().__init__(path, options)
        self._before = self._read()

    def render(self, items: list[Item]) -> str:
        """Return the page."""
        raise NotImplementedError

    def written_name(self, name: str) -> str:
        return escaped_name(shareable_path(name, self.folder))

    def caption_of(self, name: str) -> Caption | None:
        item = self._before.get(self.key(name))
        return item.result if item and _is_of(item, _photo(name)) else None  # type: ignore[return-value]

    def entry(self, name: str, written: str, result: Result) -> Item:
        if isinstance(result, ImageError):
            return Item(written, result)
        picture = thumbnail_url(result.image or Path(name), self.side)
        # Without the features, which for a large folder would fill the memory.
        details = {key: getattr(result, key) for key in ("truncated", "match", "review", "words")}
        kept = stored_caption(*(text for text, _ in result.candidates), **details)
        return Item(written, kept, _photo(name), picture)

    def merged(self) -> str:
        items = self._read()
        for key, new in self.entries.items():
            may_replace = self.options.overwrite and isinstance(new.result, Caption)
            if may_replace or key not in items or not _is_of(items[key], new.photo):
                items[key] = new
        return self.render(list(items.values()))

    def _read(self) -> dict[str, Item]:
        check_page(self.path, GALLERY, REVIEW)
        try:
            items = _items(self.path.read_bytes().decode()) if self.path.exists() else []
        except (ValueError, LookupError, TypeError) as error:
            raise SettingsError(f"{self.path} is damaged ({error!r}). Name another file.") from None
        found = {}
        for item in items:
            path = self.located(item.name)
            found[self.key(path)] = dataclasses.replace(item, name=self.written_name(str(path)))
        return found


def _is_of(item: Item, photo: str) -> bool:
    """Say whether it has a caption of this photo, as far as that can be told."""
    return isinstance(item.result, Caption) and (item.photo == photo or not (item.photo and photo))


def _photo(name: str) -> str:
    with contextlib.suppress(ImageError):
        if Path(name).is_file():
            return image_key(Path(name))
    return ""


def _items(page: str) -> list[Item]:
    if not (found := _ITEMS.search(page)):
        return list(map(_card, _CARD.findall(page)))
    items = []
    for row, picture in zip(json.loads(found[1]), _PICTURE.findall(page), strict=True):
        details = {key: row[key] for key in ("truncated", "match", "review")}
        words = tuple(Word(*word) for word in row.get("words", ()))
        caption = stored_caption(row["caption"], *row["others"], words=words, **details)
        items.append(Item(row["path"], caption, row.get("photo", ""), picture))
    failures = (map(html.unescape, pair) for pair in _FAILURE.findall(page))
    return items + [Item(name, ImageError(message)) for name, message in failures]


def _card(card: str) -> Item:
    def text(pattern: str) -> str:
        return html.unescape(found[1]) if (found := re.search(pattern, card)) else ""

    result: Result = ImageError(text('<p class="error">([^<]*)'))
    if not str(result):
        caption = text(' alt="([^"]*)"') or text('<span class="caption"[^>]*>([^<]*)')
        result = stored_caption(caption, truncated='class="cut"' in card)
    name, photo = text('<p class="name">([^<]*)'), text(' data-photo="([^"]*)"')
    return Item(name, result, photo, text('<img src="([^"]*)"'), card)
