"""An image's words as a file holds them, and the record of who wrote them."""

import dataclasses
import enum
import functools
import hashlib
import re
import unicodedata
import urllib.parse
from collections.abc import Iterable
from typing import Self

UNKNOWN_MODEL = "unknown"
UNREADABLE = "\ufffd"  # Stands for bytes whose encoding could not be told.


class Reviewed(enum.StrEnum):
    """Whether a person has approved a text."""

    NO = "no"
    YES = "yes"
    UNKNOWN = "unknown"  # It may be a person's or not, so it is kept and not trained on.


@dataclasses.dataclass(frozen=True)
class Author:
    """The record of authorship. Whatever it does not name is a person's.

    Attributes:
        digest: Of the text that `model` and `reviewed` are about. An edit voids them.
        keywords: The digests of the model's keywords, with those that a person has removed since.
            None if no model has been asked for any.
    """

    model: str = ""
    digest: str = ""
    reviewed: Reviewed = Reviewed.NO
    keywords: frozenset[str] | None = None

    @classmethod
    def of(cls, text: str, model: str, reviewed: Reviewed = Reviewed.NO) -> Self:
        """Return the record of a text."""
        return cls(model, _text_digest(_plain(text)), reviewed)

    @classmethod
    def parse(cls, line: str) -> Self:
        """Undo `str`. Any other line is no record."""
        fields = dict(urllib.parse.parse_qsl(line.strip())) if is_record(line) else {}
        reviewed, keywords = fields.get("reviewed", "no"), fields.get("keywords")
        return cls(
            fields.get("model", ""),
            fields.get("text", ""),
            Reviewed(reviewed) if reviewed in set(Reviewed) else Reviewed.UNKNOWN,
            None if keywords is None else frozenset(re.findall("[0-9a-f]{8}", keywords)),
        )

    def __str__(self) -> str:
        fields = {"model": self.model, "text": self.digest, "reviewed": self.reviewed}
        fields = fields if self.digest else {}
        if self.keywords is not None:
            fields["keywords"] = ".".join(sorted(self.keywords)) or "none"
        return urllib.parse.urlencode(fields, errors="replace")

    def is_about(self, text: str) -> bool:
        """Say whether it records this text. Format 1 hashed a text with its spacing."""
        return bool(self.digest) and self.digest in map(_text_digest, (_plain(text), text))


@dataclasses.dataclass(frozen=True)
class StoredCaption:
    """What one output holds for one image. The text and the keywords may each be empty."""

    text: str = ""
    keywords: tuple[str, ...] = ()
    author: Author = Author()

    @classmethod
    def generated(cls, text: str, keywords: Iterable[str] | None, model: str) -> Self:
        """Return a model's new words."""
        listed = tuple(keywords or ())
        record = None if keywords is None else frozenset(map(keyword_digest, listed))
        return cls(text, listed, dataclasses.replace(Author.of(text, model), keywords=record))

    @property
    def reviewed(self) -> Reviewed | None:
        """What the record says of the text, or None for a person's own text."""
        return self.author.reviewed if self.author.is_about(self.text) else None

    @property
    def is_draft(self) -> bool:
        """Whether the text is a model's that nobody has reviewed."""
        return self.reviewed is Reviewed.NO

    @property
    def is_protected(self) -> bool:
        """Whether the text is a person's, or may be."""
        return bool(self.text) and not self.is_draft

    @property
    def is_for_training(self) -> bool:
        """Whether a person has written or approved the text."""
        return bool(self.text) and self.reviewed in (None, Reviewed.YES)

    def says(self, text: str) -> bool:
        """Say whether it has this text, whatever the spacing."""
        return _plain(self.text) == _plain(text)

    def attributed(self, others: Iterable["StoredCaption"]) -> Self:
        """Take the record that another file has of the text: copying does not change its author."""
        if self.text and self.reviewed in (None, Reviewed.UNKNOWN):
            for author in (other.author for other in others):
                if author.is_about(self.text):
                    return self.with_text(self.text, author)
        return self

    def with_text(self, text: str, author: Author) -> Self:
        """Return it with another text and that text's record. The keywords keep theirs."""
        record = dataclasses.replace(author, keywords=self.author.keywords)
        return dataclasses.replace(self, text=text, author=record)

    def with_keywords(self, keywords: Iterable[str], record: frozenset[str] | None) -> Self:
        """Return it with other keywords and their record. The text keeps its own."""
        author = dataclasses.replace(self.author, keywords=record)
        return dataclasses.replace(self, keywords=tuple(keywords), author=author)


def most_telling(captions: Iterable[StoredCaption]) -> StoredCaption:
    """Return the first with a person's text, or else a doubtful text, or else a model's."""
    return min(
        captions,
        key=lambda one: (not one.is_for_training, not one.is_protected, not one.text),
        default=StoredCaption(),
    )


def is_record(line: str) -> bool:
    """Say whether a cell holds a record, and not a photographer's name, for instance."""
    return bool(re.fullmatch(r"\s*(model=\S*&text=sha256-|keywords=)\S+\s*", line))


def keyword_digest(keyword: str) -> str:
    """A digest keeps a keyword that a person has removed from being found in the file."""
    return hashlib.sha256(_plain(keyword).casefold().encode()).hexdigest()[:8]


def by_digest(keywords: Iterable[str]) -> dict[str, str]:
    """Return each keyword once, in its first spelling."""
    found: dict[str, str] = {}
    for keyword in filter(None, map(without_controls, keywords)):
        found.setdefault(keyword_digest(keyword), keyword)
    return found


def without_controls(text: str) -> str:
    """Return the text as XML can hold it."""
    return re.sub("[\x00-\x08\x0b-\x1f\x7f\ud800-\udfff\ufffe\uffff]", "", text).strip()


@functools.lru_cache(maxsize=64)
def _plain(text: str) -> str:
    return unicodedata.normalize("NFC", " ".join(without_controls(text).split()))


def _text_digest(text: str) -> str:
    return f"sha256-{hashlib.sha256(text.encode(errors='replace')).hexdigest()[:16]}"
