"""From image files to shards, in one process."""

import logging
import time
from collections.abc import Callable, Iterable, Iterator

import numpy as np

from mtsm.datasets.dataset import Example
from mtsm.errors import ImageError
from mtsm.features.store import FeatureStore
from mtsm.images.loading import load_image
from mtsm.utils.iteration import chunked, prefetched
from mtsm.utils.signals import uninterrupted
from mtsm.vision.regions import IMAGES_AT_ONCE, Extractor, Regions

# A shard is closed at whichever comes first. The time bounds what a killed process loses.
_SHARD_IMAGES = 512
_SHARD_SECONDS = 30

Chunk = dict[str, Example]  # By key. A batch never spans two chunks.
Decoded = list[tuple[str, np.ndarray]]  # By key. An unreadable image is an empty array.

logger = logging.getLogger(__name__)


class ShardWriter:
    """Buffers extracted regions until they fill a shard. The last ones need a `flush`."""

    def __init__(self, store: FeatureStore) -> None:
        self.store, self._written_at = store, time.monotonic()
        self._pending: dict[str, Regions] = {}

    def extract(
        self,
        chunks: Iterable[Chunk],
        extractor: Extractor,
        on_progress: Callable[[int], object] = int,
    ) -> None:
        """Extract the images that can be read, and pass each group's size to `on_progress`."""
        for group in prefetched(_decoded(chunks, extractor.settings.decoded_side)):
            images = {key: image for key, image in group if image.size}
            self._pending.update(zip(images, extractor.extract(images.values()), strict=True))
            on_progress(len(group))
            is_due = time.monotonic() > self._written_at + _SHARD_SECONDS
            if is_due or len(self._pending) >= _SHARD_IMAGES:
                self.flush()

    def flush(self) -> None:
        """Write the buffered regions as a shard."""
        with uninterrupted():
            regions, self._pending = self._pending, {}
            self.store.add(regions)
        self._written_at = time.monotonic()


def _decoded(chunks: Iterable[Chunk], min_side: int | None) -> Iterator[Decoded]:
    for chunk in chunks:
        images = ((key, _decode(key, example, min_side)) for key, example in chunk.items())
        yield from chunked(images, IMAGES_AT_ONCE, lambda pair: pair[1].size)


def _decode(key: str, example: Example, min_side: int | None) -> np.ndarray:
    try:
        image = load_image(example.path, min_side)
        if example.key() != key:
            raise ImageError(f"{example.path} changed while the others were extracted.")
    except ImageError as error:
        logger.warning("%s It is passed over.", error)
        return np.zeros(0)
    return image
