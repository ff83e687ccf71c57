"""Words and their token ids."""

import collections
import itertools
from collections.abc import Iterable
from typing import Any, Self

from mtsm.errors import DatasetError
from mtsm.settings.groups import Settings, TextSettings
from mtsm.text.normalization import JOINT, detokenize, fold, separator, tokenize
from mtsm.text.tokenizer import SpecialIds, Tokenizer

PAD_ID, START_ID, END_ID, UNKNOWN_ID = range(4)
SPECIAL_TOKENS = ("<pad>", "<start>", "<end>", "<unk>")


class Vocabulary(Tokenizer):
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

    special_ids = SpecialIds(PAD_ID, START_ID, END_ID, reserved=(UNKNOWN_ID,))
    counts_words = True

    def __init__(
        self, words: Iterable[str], settings: TextSettings | None = None, folded: bool = False
    ) -> None:
        super().__init__(settings)
        self.folded = folded
        self.tokens = (*SPECIAL_TOKENS, *words)
        self._ids = {token: index for index, token in enumerate(self.tokens)}
        self._other_ids: dict[str, int] = {}
        if len(self._ids) != len(self.tokens):
            raise ValueError("A vocabulary's words must differ from each other.")

    @classmethod
    def build(cls, captions: Iterable[str], min_count: int = 5, **changes: Any) -> Self:
        """Return a vocabulary of the captions' words, the most frequent first.

        Args:
            captions: The training captions.
            min_count: Words seen fewer times become the unknown word.
            **changes: The other `text` settings, such as `max_length` or `verbatim`.
        """
        settings = Settings().override_group("text", {"min_count": min_count, **changes}).text
        return cls.from_captions(captions, settings)

    @classmethod
    def from_captions(cls, captions: Iterable[str], settings: TextSettings) -> Self:
        if not (words := _frequent_words(captions, settings)):
            raise DatasetError(
                f"No word occurs {settings.min_count} times in the training captions. "
                "Lower text.min_count, to 1 for a small data set."
            )
        return cls(words, settings)

    def extended(self, captions: Iterable[str], settings: TextSettings) -> "Vocabulary":
        """Return a copy with the new words appended that `build` would keep."""
        new = [
            word for word in _frequent_words(captions, settings) if self.id_of(word) == UNKNOWN_ID
        ]
        return Vocabulary([*self.words, *new], settings, self.folded)

    def __contains__(self, word: object) -> bool:
        return word in self._ids

    def __repr__(self) -> str:
        return f"<Vocabulary of {len(self.words):,} words>"

    def id_of(self, word: str) -> int:
        """Return a token's id, or the unknown word's."""
        if word in self._ids or word.isascii() or not self.folded:
            return self._ids.get(word, UNKNOWN_ID)
        if word not in self._other_ids:  # It knows "große" as "grosse".
            self._other_ids[word] = self._ids.get(fold([word])[0], UNKNOWN_ID)
        return self._other_ids[word]

    def to_ids(self, captions: Iterable[str]) -> Iterable[list[int]]:
        return (list(map(self.id_of, words)) for words in tokenize(captions, self.settings))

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

    def to_text(self, token_ids: list[int]) -> str:
        return detokenize((self.tokens[index] for index in token_ids), self.settings)

    def to_text_in_graph(self, token_ids: Any) -> Any:
        import tensorflow as tf

        between = separator(self.settings)
        pieces = [""] * len(SPECIAL_TOKENS) + [between + word for word in self.words]
        text = tf.strings.reduce_join(tf.gather(pieces, token_ids), axis=1)
        return tf.strings.strip(tf.strings.regex_replace(text, JOINT, ""))

    def get_config(self) -> dict[str, Any]:
        return {"words": list(self.words)} | super().get_config() | {"folded": self.folded}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        return super().from_config({"folded": True} | config)  # Format 1 has no such key.


def _frequent_words(captions: Iterable[str], settings: TextSettings) -> list[str]:
    captions = [captions] if isinstance(captions, str) else captions
    counts = collections.Counter(itertools.chain.from_iterable(tokenize(captions, settings)))
    if not counts:
        raise DatasetError("The training captions have no words.")
    ranked = sorted(counts, key=lambda word: (-counts[word], word))
    return [word for word in ranked if counts[word] >= settings.min_count][: settings.max_words]
