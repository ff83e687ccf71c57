"""Batches of regions and captions, streamed from the store."""

import itertools
import logging
import math
from collections.abc import Callable

import numpy as np
import tensorflow as tf

from mtsm.datasets.dataset import Dataset
from mtsm.errors import DatasetError, SettingsError
from mtsm.features.encoded_captions import EncodedCaptions
from mtsm.features.store import FeatureStore
from mtsm.text.prompts import hint_inputs
from mtsm.text.tokenizer import Tokenizer
from mtsm.vision.regions import pad_regions as pad_regions

PROMPT_SPECS = {  # Each image's own prompt, with its hints.
    "prompt_ids": tf.TensorSpec((None, None), tf.int32),
    "prompt_mask": tf.TensorSpec((None, None), tf.bool),
}
_ALL = slice(None)

logger = logging.getLogger(__name__)


def make_batches(
    dataset: Dataset,
    store: FeatureStore,
    vocabulary: Tokenizer,
    batch_size: int = 32,
    *,
    shuffle: bool = True,
    seed: int = 0,
    initial_epoch: int = 0,
) -> tf.data.Dataset:
    """Return a `tf.data.Dataset` of the dictionaries that `Captioner.fit` takes.

    Each pass over it is one epoch, whose order depends on the seed and the epoch alone.

    Args:
        dataset: The images. Those without captions or features are left out.
        store: Their features.
        vocabulary: The model's tokenizer.
        batch_size: The number of images in a batch. Each comes with all its captions.
        shuffle: Give each epoch a new order.
        seed: Decides the orders.
        initial_epoch: The epoch of the first pass, for a training that is resumed.

    Example:

    ```python
    batches = mtsm.make_batches(dataset.split("train"), store, vocabulary, batch_size=8)
    sorted(next(iter(batches)))  # ["boxes", "features", "region_mask", "token_ids"]
    ```
    """
    reader = BatchReader(dataset, store, vocabulary, batch_size)
    count, epochs = reader.num_images, itertools.count(initial_epoch)
    return reader.in_order(
        lambda: epoch_order(count, seed, next(epochs)) if shuffle else np.arange(count)
    )


class BatchReader:
    """A data set's usable images, with encoded captions. Its length is the batches per epoch."""

    def __init__(
        self, dataset: Dataset, store: FeatureStore, vocabulary: Tokenizer, batch_size: int
    ) -> None:
        if batch_size < 1:
            raise SettingsError(f"batch_size must be at least 1, not {batch_size}.")
        keys = usable_images(dataset, store)
        self._keys = list(keys.values())
        self._captions = EncodedCaptions([dataset[index] for index in keys], vocabulary)
        self._tokenizer, self._hints = vocabulary, [dataset[index].hints for index in keys]
        self._is_hinted = any(hints is not None for hints in self._hints)
        self._store, self._batch_size, self.num_images = store, batch_size, len(self._keys)

    def __len__(self) -> int:
        return math.ceil(self.num_images / self._batch_size)

    def in_order(
        self, next_order: Callable[[], np.ndarray], first: int = 0, shard: slice = _ALL
    ) -> tf.data.Dataset:
        """Return the batches from `first` on, each cut to `shard` before anything is read.

        Each pass asks `next_order` for the images' order.
        """
        specs = {
            "features": tf.TensorSpec((None, None, self._store.width), tf.float16),
            "boxes": tf.TensorSpec((None, None, 4)),
            "region_mask": tf.TensorSpec((None, None), tf.bool),
            **(PROMPT_SPECS if self._is_hinted else {}),
            "token_ids": tf.TensorSpec((None, None, None), tf.int32),
        }

        @tf.autograph.experimental.do_not_convert
        def epoch(_: tf.Tensor) -> tf.data.Dataset:
            order = tf.ensure_shape(tf.numpy_function(next_order, [], tf.int64), [self.num_images])
            return tf.data.Dataset.from_tensor_slices(order).batch(self._batch_size).skip(first)

        @tf.autograph.experimental.do_not_convert
        def batch(indices: tf.Tensor) -> dict[str, tf.Tensor]:
            arrays = tf.numpy_function(
                self._read, [indices[shard]], [x.dtype for x in specs.values()]
            )
            named = zip(specs.items(), arrays, strict=True)
            found = {name: tf.ensure_shape(x, spec.shape) for (name, spec), x in named}
            return found | {"features": tf.cast(found["features"], tf.float32)}

        options = tf.data.Options()
        # On a busy core, ending an epoch can wait up to a minute for the autotuner's thread.
        options.autotune.enabled = False
        # Not `from_generator`: its finaliser hangs a process that exits in the middle of an epoch.
        return (
            tf.data.Dataset.from_tensors(0)
            .flat_map(epoch)
            .map(batch)
            .apply(tf.data.experimental.assert_cardinality(len(self) - first))
            .prefetch(2)
            .with_options(options)
        )

    def _read(self, indices: np.ndarray) -> list[np.ndarray]:
        if not len(indices):  # An empty replica must still take the step: it gets padding.
            *blank, token_ids = self._read(np.zeros(1, int))
            return [*blank, np.full_like(token_ids, self._captions.pad_id)]
        regions = pad_regions([self._store[self._keys[index]] for index in indices])
        if self._is_hinted:
            regions |= hint_inputs(self._tokenizer, [self._hints[i] or () for i in indices])
        return [*regions.values(), self._captions.padded(indices)]


def epoch_order(count: int, seed: int, epoch: int) -> np.ndarray:
    """Return the order of the images in one epoch."""
    return np.random.default_rng([seed, epoch]).permutation(count)


def usable_images(dataset: Dataset, store: FeatureStore) -> dict[int, str]:
    """Return the key of each image that has captions and features, by its index in `dataset`."""
    lookups = {
        index: store.key_of(example) for index, example in enumerate(dataset) if example.captions
    }
    store.verify(lookups.values())
    keys = {index: key for index, key in lookups.items() if key and key in store}
    missing = [dataset[index].name for index in lookups if index not in keys]
    if not keys:
        raise DatasetError(
            f"No image of {dataset.source} has both captions and features in {store.path}. "
            "Extract its features into that store first."
        )
    if missing:
        logger.warning(
            "%d images have no features in %s and are passed over: %s%s",
            *(len(missing), store.path, ", ".join(missing[:10]), " …" * (len(missing) > 10)),
        )
    return keys
