"""What the gallery and the review page share. Each reads either one back, to add to it."""

import contextlib
import dataclasses
import html
import json
import re
from collections.abc import Iterator
from pathlib import Path

from mtsm.errors import ImageError, SettingsError
from mtsm.images.loading import image_key
from mtsm.images.stored_caption import UNKNOWN_MODEL, Author, StoredCaption
from mtsm.inference.caption import Result
from mtsm.outputs.destinations import GALLERY, REVIEW, check_page
from mtsm.outputs.merged_file import MergedFile
from mtsm.outputs.page import thumbnail_url
from mtsm.outputs.spool import Span, Spool
from mtsm.outputs.writer import JobOptions, bare_caption
from mtsm.runtimes.runtime import Word
from mtsm.utils.files import is_file
from mtsm.utils.paths import escaped_name, file_named, shareable_path

GALLERY_SIDE = 480
REVIEW_SIDE = 320  # About 20 kB, so that 5,000 pictures make a file that a browser opens at once.

_VERDICT = "truncated", "match", "review", "support", "keywords"

# Users' text is escaped in a page, so none of it can match these.
_CARD = re.compile(rb'<article class="card".*?</article>', re.DOTALL)
_ITEMS = re.compile(rb'<script type="application/json" id="items">(.*?)</script>', re.DOTALL)
_PICTURE = re.compile(rb'(?:<script type="text/plain" id="picture-\d+">|<img src=")([^<"]*)')
_FAILURE = re.compile(rb'<li class="error" data-name="([^"]*)">([^<]*)')


@dataclasses.dataclass(frozen=True)
class Item:
    """An image on a page.

    Attributes:
        photo: The hash of its file, which tells it from a later photo at the same path.
        picture: A data URL.
        author: The record of who wrote its caption.
        card: Its part of a gallery, with the attention.
    """

    name: str
    result: Result
    photo: str = ""
    picture: Span | str = ""
    card: Span | str = ""
    author: str = ""

    @property
    def stored(self) -> StoredCaption:
        """Its caption, which is empty if the image failed."""
        if isinstance(self.result, ImageError):
            return StoredCaption()
        return StoredCaption(self.result.text, author=Author.parse(self.author))


class CaptionPage(MergedFile):
    """A subclass writes `render`."""

    side: int  # Of its pictures.

    def __init__(self, path: Path, options: JobOptions) -> None:
        check_page(path, GALLERY, REVIEW)
        super().__init__(path, options)
        self._before, self.spool = self._read(), Spool()

    def render(self, items: list[Item]) -> Iterator[str]:
        """Yield the page in parts."""
        raise NotImplementedError

    def written_name(self, name: str) -> str:
        return escaped_name(shareable_path(name, self.folder))

    def stored_before(self, name: str) -> StoredCaption:
        item = self._before.get(self.key(name))
        return item.stored if item and _shows(item, Path(name)) else StoredCaption()

    def entry(self, name: str, written: str, result: Result, author: Author) -> Item:
        if isinstance(result, ImageError):
            return Item(written, result)
        picture = self.spool.add(thumbnail_url(result.image or Path(name), self.side))
        # Without the features, which for a large folder would fill the memory.
        details = {key: getattr(result, key) for key in (*_VERDICT, "words")}
        kept = bare_caption(*(text for text, _ in result.candidates), **details)
        # The browser has a reviewer's edits under the hash that the photo had first.
        photo = self._before[self.key(name)].photo if self.stored_before(name).text else ""
        return Item(written, kept, photo or _photo(Path(name)), picture, author=str(author))

    def merged(self) -> Iterator[str]:
        items = self._read()
        for key, change in self.changes.items():
            if change.entry is None:
                continue
            old = items.get(key)
            is_known = old and (old.photo == change.entry.photo or _shows(old, Path(change.name)))
            stored = old.stored if old and is_known else StoredCaption()
            if self.replay(change, stored)[1]:
                items[key] = change.entry
        return self.render(list(items.values()))

    def _read(self) -> dict[str, Item]:
        check_page(self.path, GALLERY, REVIEW)
        try:
            items = _items(Spool(self.path)) if self.path.exists() else []
        except (ValueError, LookupError, TypeError) as error:
            raise SettingsError(f"{self.path} is damaged ({error!r}). Name another file.") from None
        found = {}
        for item in items:
            path = file_named(item.name, self.folder)
            found[self.key(path)] = dataclasses.replace(item, name=self.written_name(str(path)))
        return found


def _shows(item: Item, path: Path) -> bool:
    """Say whether it is of this photo. New metadata changes a file's hash, and not its picture."""
    if not (item.photo and (photo := _photo(path))) or item.photo == photo:
        return True
    return any(str(item.picture) == thumbnail_url(path, x) for x in (REVIEW_SIDE, GALLERY_SIDE))


def _photo(path: Path) -> str:
    with contextlib.suppress(ImageError):
        if is_file(path):
            return image_key(path)
    return ""


def _blocks(page: Spool) -> Iterator[tuple[int, bytes]]:
    """Yield the page in parts that cut no card or script in two, each with its place."""
    start, lines = 0, []
    for line in page.file:
        lines.append(line)
        if line.rstrip().endswith((b"</article>", b"</script>")):
            yield start, (block := b"".join(lines))
            start, lines = start + len(block), []
    yield start, b"".join(lines)


def _items(page: Spool) -> list[Item]:
    items, rows, pictures, failures = list[Item](), None, list[Span](), list[Item]()
    for start, block in _blocks(page):

        def span(found: re.Match[bytes], group: int = 0, start: int = start) -> Span:
            return Span(page, start + found.start(group), len(found[group]))

        for card in _CARD.finditer(block):
            shown = _PICTURE.search(block, *card.span())
            items.append(_card(span(card), span(shown, 1) if shown else ""))
        if found := _ITEMS.search(block):
            rows = json.loads(found[1])
        pictures += [span(found, 1) for found in _PICTURE.finditer(block)]
        for pair in _FAILURE.findall(block):
            name, message = (html.unescape(part.decode()) for part in pair)
            failures.append(Item(name, ImageError(message)))
    if rows is None:
        return items
    for row, picture in zip(rows, pictures, strict=True):
        details = {key: row.get(key) for key in _VERDICT}
        words = tuple(Word(*word) for word in row.get("words", ()))
        caption = bare_caption(row["caption"], *row["others"], words=words, **details)
        author = row.get("author", _unrecorded(caption))
        items.append(Item(row["path"], caption, row.get("photo", ""), picture, author=author))
    return items + failures


def _card(span: Span, picture: Span | str) -> Item:
    card = str(span)

    def text(pattern: str) -> str:
        return html.unescape(found[1]) if (found := re.search(pattern, card)) else ""

    result: Result = ImageError(text('<p class="error">([^<]*)'))
    if not str(result):
        caption = text(' alt="([^"]*)"') or text('<span class="caption"[^>]*>([^<]*)')
        result = bare_caption(caption, truncated='class="cut"' in card)
    name, photo = text('<p class="name">([^<]*)'), text(' data-photo="([^"]*)"')
    author = text(' data-author="([^"]*)"') if ' data-author="' in card else _unrecorded(result)
    return Item(name, result, photo, picture, span, author)


def _unrecorded(result: Result) -> str:
    """Earlier pages have no record. Nobody types into a page's file, so it is a model's text."""
    return str(Author.of(str(result), UNKNOWN_MODEL))
