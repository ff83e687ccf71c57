"""A data set's token ids, in little memory."""

import array
import itertools
from collections.abc import Sequence

import numpy as np

from mtsm.iteration import chunked
from mtsm.text.vocabulary import PAD_ID, Vocabulary

_CAPTIONS_AT_ONCE = 2_000


class EncodedCaptions:
    """Each image's captions, end to end in one array. Lists would take far more memory."""

    def __init__(self, captions: Sequence[Sequence[str]], vocabulary: Vocabulary) -> None:
        ids = array.array(np.min_scalar_type(len(vocabulary)).char)
        ends = array.array("q", [0])
        for chunk in chunked(itertools.chain.from_iterable(captions), _CAPTIONS_AT_ONCE):
            for encoded in vocabulary.encode_all(chunk):
                ids.extend(encoded)
                ends.append(len(ids))
        self._ids, self._first_token = np.asarray(ids), np.asarray(ends)  # The latter by caption.
        self._first_caption = np.cumsum([0, *map(len, captions)])  # By image.

    def padded(self, images: np.ndarray) -> np.ndarray:
        """Return the token ids (images, captions, length) of the images at these indices."""
        first, end = self._first_caption[images, None], self._first_caption[images + 1, None]
        captions = first + np.arange((end - first).max())
        # Past an image's last caption, a row starts and ends at the same token.
        starts, ends = (
            self._first_token[np.minimum(x, end), None] for x in (captions, captions + 1)
        )
        places = starts + np.arange((ends - starts).max())
        return np.where(places < ends, self._ids.take(places, mode="clip"), PAD_ID).astype(np.int32)
