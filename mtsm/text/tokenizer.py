"""The tokenizer seam: text to ids, and ids to text in Python and in an exported graph."""

import functools
import itertools
import re
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple, Self, SupportsInt

import numpy as np

from mtsm.errors import SettingsError
from mtsm.settings.groups import TextSettings
from mtsm.settings.seams import TOKENIZERS, resolve

MAX_TOKEN_CHARACTERS = 100  # So a text over a limit in tokens need not be read to its end.
ENDS_SENTENCE, MAY_BEGIN_SENTENCE = 1, 2


class SpecialIds(NamedTuple):
    """The ids that are no part of a caption's text. All differ from each other.

    Attributes:
        pad: Fills a batch's shorter captions.
        start: Comes before a caption's first token.
        end: Comes after its last token.
        reserved: Others that are never generated, such as the unknown word's.

    Example:

    ```python
    mtsm.SpecialIds(pad=0, start=1, end=2, reserved=(3,)).all  # (0, 1, 2, 3)
    ```
    """

    pad: int
    start: int
    end: int
    reserved: tuple[int, ...] = ()

    @property
    def all(self) -> tuple[int, ...]:
        """The padding, start, end and reserved ids together."""
        return self.pad, self.start, self.end, *self.reserved


class Tokenizer:
    """What a tokenizer implements. `mtsm.Vocabulary` is the one for words.

    A subclass sets `tokens` and `special_ids`, writes `to_ids`, `to_text` and `to_text_in_graph`,
    and goes to `mtsm.register_tokenizer`. One that learns from the captions also overrides
    `from_captions`, `get_config` and `from_config`.

    Args:
        settings: The `text` group of settings.

    Attributes:
        tokens: The name of each id.
        special_ids: Its `SpecialIds`.
        counts_words: Whether `min_count` and `characters` decide its tokens.

    Example:

    ```python
    class Ascii(mtsm.Tokenizer):
        tokens = tuple(map(chr, range(128)))
        special_ids = mtsm.SpecialIds(pad=0, start=2, end=3)

        def to_ids(self, captions):
            return [list(text.encode("ascii", "replace")) for text in captions]

        def to_text(self, token_ids):
            return bytes(token_ids).decode()

        def to_text_in_graph(self, token_ids):
            text_ids = tf.ragged.boolean_mask(token_ids, token_ids > 3)
            return tf.strings.unicode_encode(text_ids, "UTF-8")


    mtsm.register_tokenizer("ascii", Ascii)
    Ascii().encode("Hi")  # [2, 72, 105, 3]
    Ascii().to_text_in_graph(tf.constant([[72, 105, 3, 0]])).numpy()  # [b"Hi"]
    ```
    """

    tokens: tuple[str, ...]
    special_ids: SpecialIds
    counts_words = False

    def __init__(self, settings: TextSettings | None = None) -> None:
        settings = settings or TextSettings()
        self.settings = settings.model_copy(update={"tokenizer": _name_of(type(self), settings)})

    @classmethod
    def from_captions(cls, captions: Iterable[str], settings: TextSettings) -> Self:
        """Return the tokenizer for a training split."""
        return cls(settings=settings)

    def extended(self, captions: Iterable[str], settings: TextSettings) -> Self:
        """Return the tokenizer to fine-tune on `captions` with. It keeps this one's ids."""
        return self.from_config(self.get_config() | {"settings": settings.model_dump()})

    def to_ids(self, captions: Iterable[str]) -> Iterable[list[int]]:
        """Return each caption's ids, uncut, and without the start and end tokens."""
        raise NotImplementedError

    def to_text(self, token_ids: list[int]) -> str:
        """Return the text of ids among which there is no padding, start or end token."""
        raise NotImplementedError

    def to_text_in_graph(self, token_ids: Any) -> Any:
        """Return `decode` of each row of a tensor (captions, length), in core TensorFlow ops."""
        raise NotImplementedError

    def __len__(self) -> int:
        return len(self.tokens)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Tokenizer) and self.get_config() == other.get_config()

    def __hash__(self) -> int:
        return hash(self.tokens)

    @property
    def words(self) -> tuple[str, ...]:
        """The tokens that are not special."""
        special = set(self.special_ids.all)
        return tuple(token for index, token in enumerate(self.tokens) if index not in special)

    @functools.cached_property
    def word_starts(self) -> np.ndarray:
        """For each token, whether it begins a word of several letters."""
        return np.array([len(token) > 1 and token.isalpha() for token in self.tokens])

    @functools.cached_property
    def sentence_marks(self) -> np.ndarray:
        """For each token, `ENDS_SENTENCE`, `MAY_BEGIN_SENTENCE` if it has a capital, or 0."""
        texts = (self.decode([index]) for index in range(len(self)))
        marks = (
            ENDS_SENTENCE
            if re.search(r'[.!?]"?$', text)
            else MAY_BEGIN_SENTENCE * text[:1].isupper()
            for text in texts
        )
        return np.fromiter(marks, np.int32)

    def encode(self, caption: str) -> list[int]:
        """Return the start token, at most `max_length` tokens, and the end token."""
        return self.encode_all([caption])[0]

    def encode_all(self, captions: Iterable[str]) -> list[list[int]]:
        """Encode many captions, much faster than one at a time."""
        special, limit = self.special_ids, self.settings.max_length
        return [[special.start, *ids[:limit], special.end] for ids in self.to_ids(captions)]

    def encode_references(self, captions: Iterable[str]) -> list[list[int]]:
        """Return each caption's tokens, uncut, and the end token, for a reward to compare with."""
        return [[*ids, self.special_ids.end] for ids in self.to_ids(captions)]

    def decode(self, token_ids: Iterable[SupportsInt]) -> str:
        """Return the text before the first end token."""
        skipped = self.special_ids.pad, self.special_ids.start
        return self.to_text([one for one in self._before_end(token_ids) if one not in skipped])

    def spell(self, token_ids: Iterable[SupportsInt]) -> list[str]:
        """Return each token's part of `decode`'s text, with the space before it if there is one."""
        ids = list(self._before_end(token_ids))
        ends = [len(self.decode(ids[:count])) for count in range(len(ids) + 1)]
        text = self.decode(ids)
        return [text[start:end] for start, end in itertools.pairwise(ends)]

    def get_config(self) -> dict[str, Any]:
        """Return the tokenizer as JSON values."""
        return {"settings": self.settings.model_dump()}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        """Undo `get_config`."""
        return cls(**config | {"settings": TextSettings.model_validate(config["settings"])})

    def _before_end(self, token_ids: Iterable[SupportsInt]) -> Iterator[int]:
        return itertools.takewhile(lambda one: one != self.special_ids.end, map(int, token_ids))


def build_tokenizer(captions: Iterable[str], settings: TextSettings) -> Tokenizer:
    """Return the tokenizer that the settings name, for a training split."""
    return resolve(TOKENIZERS.require(settings.tokenizer)).from_captions(captions, settings)


def counts_words(settings: TextSettings) -> bool:
    """Say whether the tokenizer that the settings name is a vocabulary of words or characters."""
    return bool(resolve(TOKENIZERS.require(settings.tokenizer)).counts_words)


def restore_tokenizer(config: dict[str, Any]) -> Tokenizer:
    """Undo any tokenizer's `get_config`."""
    name = TextSettings.model_validate(config["settings"]).tokenizer
    return resolve(TOKENIZERS.require(name)).from_config(config)


def _name_of(cls: type, settings: TextSettings) -> str:
    """Return the name under which a saved model finds the class, or its nearest base, again."""
    if resolve(TOKENIZERS.require(settings.tokenizer)) is cls:
        return settings.tokenizer
    names = {resolve(target): name for name, target in TOKENIZERS.items()}
    if name := next((names[base] for base in cls.__mro__ if base in names), None):
        return name
    raise SettingsError(f"Give {cls.__name__} a name with `mtsm.register_tokenizer` first.")
