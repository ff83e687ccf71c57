"""Words and their token ids."""

import collections
import itertools
from collections.abc import Iterable
from typing import Any, SupportsInt

from mtsm.config import Settings, TextSettings
from mtsm.errors import DatasetError
from mtsm.text.normalization import detokenize, fold, tokenize

PAD_ID, START_ID, END_ID, UNKNOWN_ID = range(4)
SPECIAL_TOKENS = ("<pad>", "<start>", "<end>", "<unk>")


class Vocabulary:
    """Maps captions to token ids and back. Ids 0 to 3 are padding, start, end and unknown.

    Args:
        words: The words that get the ids from 4 on.
        settings: The `text` group of settings.
        folded: Whether the words are case-folded, as in a run of format 1.

    Example:

    ```python
    vocabulary = mtsm.Vocabulary.build(["A dog runs.", "A dog sits."], min_count=2)
    vocabulary.encode("A dog barks")  # [1, 4, 5, 3, 2]
    ```
    """

    def __init__(
        self, words: Iterable[str], settings: TextSettings | None = None, folded: bool = False
    ) -> None:
        self.folded = folded
        self.tokens = (*SPECIAL_TOKENS, *words)
        self.settings = settings or TextSettings()
        self._ids = {token: index for index, token in enumerate(self.tokens)}
        self._other_ids: dict[str, int] = {}
        if len(self._ids) != len(self.tokens):
            raise ValueError("A vocabulary's words must differ from each other.")

    @classmethod
    def build(cls, captions: Iterable[str], min_count: int = 5, **changes: Any) -> "Vocabulary":
        """Keep the words seen at least `min_count` times, most frequent first.

        `changes` are the other `text` settings, such as `max_length` or `verbatim`.
        """
        settings = Settings().override_group("text", {"min_count": min_count, **changes}).text
        if not (words := _frequent_words(captions, settings)):
            raise DatasetError(
                f"No word occurs {min_count} times in the training captions. "
                "Lower text.min_count, to 1 for a small data set."
            )
        return cls(words, settings)

    def extended(self, captions: Iterable[str], settings: TextSettings) -> "Vocabulary":
        """Return a copy that goes on with the words that `build` would keep, and this lacks."""
        new = [
            word for word in _frequent_words(captions, settings) if self.id_of(word) == UNKNOWN_ID
        ]
        return Vocabulary([*self.words, *new], settings, self.folded)

    def __len__(self) -> int:
        return len(self.tokens)

    def __contains__(self, word: object) -> bool:
        return word in self._ids

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Vocabulary) and self.get_config() == other.get_config()

    def __hash__(self) -> int:
        return hash(self.tokens)

    def __repr__(self) -> str:
        return f"<Vocabulary of {len(self.words):,} words>"

    @property
    def words(self) -> tuple[str, ...]:
        """The tokens that are not special."""
        return self.tokens[len(SPECIAL_TOKENS) :]

    def id_of(self, word: str) -> int:
        """Return a token's id, or the unknown word's."""
        if word in self._ids or word.isascii() or not self.folded:
            return self._ids.get(word, UNKNOWN_ID)
        if word not in self._other_ids:  # It knows "große" as "grosse".
            self._other_ids[word] = self._ids.get(fold([word])[0], UNKNOWN_ID)
        return self._other_ids[word]

    def encode(self, caption: str) -> list[int]:
        """Return the start token, at most `max_length` words, and the end token."""
        return self.encode_all([caption])[0]

    def encode_all(self, captions: Iterable[str]) -> list[list[int]]:
        """Encode many captions, much faster than one at a time."""
        limit = self.settings.max_length
        return [
            [START_ID, *map(self.id_of, words[:limit]), END_ID]
            for words in tokenize(captions, self.settings)
        ]

    def encode_references(self, captions: Iterable[str]) -> list[list[int]]:
        """Return each caption's words, uncut, and the end token, for a reward to compare with.

        Each word outside the vocabulary gets an id of its own from `len(self)` on, so that it
        matches neither the unknown-word token nor another such word.
        """
        others: dict[str, int] = {}

        def own_id(word: str) -> int:
            known = self.id_of(word)
            return (
                others.setdefault(word, len(self) + len(others)) if known == UNKNOWN_ID else known
            )

        return [[*map(own_id, words), END_ID] for words in tokenize(captions, self.settings)]

    def decode(self, token_ids: Iterable[SupportsInt]) -> str:
        """Return the words before the first end token."""
        ids = itertools.takewhile(lambda token_id: token_id != END_ID, map(int, token_ids))
        tokens = (self.tokens[index] for index in ids if index not in (PAD_ID, START_ID))
        return detokenize(tokens, self.settings)

    def spell(self, token_ids: Iterable[SupportsInt]) -> list[str]:
        """Return each word of `decode`'s text, with the space before it if there is one."""
        words = list(itertools.takewhile(lambda token_id: token_id != END_ID, map(int, token_ids)))
        ends = [len(self.decode(words[:count])) for count in range(len(words) + 1)]
        text = self.decode(words)
        return [text[start:end] for start, end in itertools.pairwise(ends)]

    def get_config(self) -> dict[str, Any]:
        """Return the vocabulary as JSON values."""
        return {
            "words": list(self.words),
            "settings": self.settings.model_dump(),
            "folded": self.folded,
        }

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "Vocabulary":
        """Undo `get_config`."""
        settings = TextSettings.model_validate(config["settings"])
        return cls(config["words"], settings, config.get("folded", True))


def _frequent_words(captions: Iterable[str], settings: TextSettings) -> list[str]:
    captions = [captions] if isinstance(captions, str) else captions
    counts = collections.Counter(itertools.chain.from_iterable(tokenize(captions, settings)))
    if not counts:
        raise DatasetError("The training captions have no words.")
    ranked = sorted(counts, key=lambda word: (-counts[word], word))
    return [word for word in ranked if counts[word] >= settings.min_count][: settings.max_words]
