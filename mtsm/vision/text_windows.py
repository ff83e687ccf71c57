"""Texts as the embedded tokens that SigLIP 2's text tower takes, on any runtime."""

import logging

import numpy as np
import tokenizers

from mtsm.utils.files import printable
from mtsm.utils.pretrained import Pretrained

MAX_CHARACTERS = 10_000  # Of a text. Each 64 tokens take a pass.
POSITIONS = "text_model.embeddings.position_embedding.weight"

_TABLE = "text_model.embeddings.token_embedding.weight"

logger = logging.getLogger(__name__)


class TextWindows:
    """The table of tokens is most of the checkpoint, so it reads only the rows that it needs."""

    def __init__(self, pretrained: Pretrained) -> None:
        self._tokenizer = tokenizers.Tokenizer.from_file(str(pretrained.fetch("tokenizer.json")))
        self._tokenizer.no_padding()
        self._tokenizer.encode_special_tokens = True  # "<eos>" in a user's text is text.
        self._pad, self._end = map(self._tokenizer.token_to_id, ["<pad>", "<eos>"])
        self._files, self._positions = pretrained, pretrained[POSITIONS]
        self.length, self._has_warned = len(self._positions), False

    def split(self, text: str) -> list[np.ndarray]:
        """Return the text's token ids, in lower case as in training, in parts that fit."""
        plain = " ".join(printable(text).lower().split())
        ids = self._tokenizer.encode(plain, add_special_tokens=False).ids
        count = max(-(-len(ids) // (self.length - 1)), 1)
        if count > 1 and not self._has_warned:
            self._has_warned = True
            logger.warning(
                "A caption of over %d tokens is matched in parts, whose mean hides more of a "
                "mistake. The first is %.60r.",
                *(self.length - 1, text),
            )
        parts = ([*part, self._end] for part in np.array_split(np.array(ids, int), count))
        return [np.array(part + [self._pad] * (self.length - len(part))) for part in parts]

    def look_up(self, windows: list[np.ndarray]) -> np.ndarray:
        """Return what the tower takes: (windows, `length`, width)."""
        distinct, places = np.unique(windows, return_inverse=True)
        rows = self._files.rows(_TABLE, distinct.tolist())
        return rows[places.reshape(len(windows), -1)] + self._positions
