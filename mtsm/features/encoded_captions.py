"""A data set's token ids, stored compactly."""

import array
import itertools
from collections.abc import Sequence

import numpy as np

from mtsm.datasets.dataset import Example
from mtsm.text.subwords import Subwords
from mtsm.text.tokenizer import Tokenizer
from mtsm.utils.iteration import chunked

_CAPTIONS_AT_ONCE = 2_000


class EncodedCaptions:
    """Each image's captions, concatenated in one array. Lists would take far more memory."""

    def __init__(self, examples: Sequence[Example], tokenizer: Tokenizer) -> None:
        captions = [example.captions for example in examples]
        ids = array.array(np.min_scalar_type(len(tokenizer)).char)
        ends = array.array("q", [0])
        for chunk in chunked(itertools.chain.from_iterable(captions), _CAPTIONS_AT_ONCE):
            for encoded in tokenizer.encode_all(chunk):
                ids.extend(encoded)
                ends.append(len(ids))
        self._ids, self._first_token = np.asarray(ids), np.asarray(ends)  # Offsets by caption.
        self.pad_id = tokenizer.special_ids.pad
        self._first_caption = np.cumsum([0, *map(len, captions)])  # Offsets by image.
        for first, example in zip(self._first_caption, examples, strict=False):
            for number, style in enumerate(example.styles, first):
                if style != "sentence" and isinstance(tokenizer, Subwords):
                    self._ids[self._first_token[number]] = tokenizer.cue(style)

    def padded(self, images: np.ndarray) -> np.ndarray:
        """Return the token ids (images, captions, length) of the images at these indices."""
        first, end = self._first_caption[images, None], self._first_caption[images + 1, None]
        captions = first + np.arange((end - first).max())
        # Past an image's last caption, a row starts and ends at the same token.
        starts, ends = (
            self._first_token[np.minimum(x, end), None] for x in (captions, captions + 1)
        )
        offsets = starts + np.arange((ends - starts).max())
        token_ids = self._ids.take(offsets, mode="clip").astype(np.int32)
        return np.where(offsets < ends, token_ids, self.pad_id)
