"""`ImageCaptioner.fit`: from images and strings to the batches of the model's own `fit`."""

import collections
import dataclasses
import logging
import os
import random
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from mtsm.datasets.dataset import Dataset
from mtsm.datasets.in_memory import write_table
from mtsm.datasets.loading import load_dataset
from mtsm.errors import DatasetError, ModelError, SettingsError
from mtsm.evaluation.adaptation import batch_size_for
from mtsm.features.batches import make_batches
from mtsm.features.extraction import extract_features
from mtsm.features.store import FeatureStore
from mtsm.inference.recognising import with_hints
from mtsm.models.captioner import Captioner
from mtsm.models.fitting.callbacks import ScoresCallback, arranged, monitors_a_score
from mtsm.text.normalization import tokenize
from mtsm.text.vocabulary import UNKNOWN_ID, Vocabulary
from mtsm.training.engine.validation import ValidationScores
from mtsm.vision.region_extractor import RegionExtractor

_WORDS_SHOWN = 8

logger = logging.getLogger(__name__)


def fit_captioner(
    model: Any,
    extractor: RegionExtractor,
    data: Any,
    validation_data: Any = None,
    *,
    batch_size: int | None = None,
    validation_batch_size: int | None = None,
    shuffle: bool = True,
    callbacks: Any = None,
    **options: Any,
) -> keras.callbacks.History:
    """Do what `ImageCaptioner.fit` describes."""
    _check(model, extractor, options)
    callbacks = arranged(callbacks, model.optimizer if model.compiled else None)
    progress = options.get("verbose") != 0
    # Images in memory become files, which the store's keys and the scores need for this call alone.
    with tempfile.TemporaryDirectory(prefix="mtsm-") as spool:
        train, val = _splits(data, validation_data, Path(spool))
        wants_scores = _wants_scores(callbacks)
        if wants_scores and val is None:
            raise SettingsError("A callback monitors a validation score. Give `validation_data`.")
        _warn_of_unknown_words(train, model.vocabulary)
        store = FeatureStore.open(None, extractor.store_settings())

        def prepared(dataset: Dataset) -> Dataset:
            extract_features(dataset, extractor, store, progress=progress)
            if not model.decoding.hints:
                return dataset
            return with_hints(dataset, extractor.settings.precision, progress)

        train = prepared(train)
        size = (
            batch_size_for(len(train), model.decoder.fit_batch_size)
            if batch_size is None
            else batch_size
        )
        # As Keras's own shuffling does, it follows `keras.utils.set_random_seed`.
        seed = random.getrandbits(31)
        batches = make_batches(train, store, model.vocabulary, size, shuffle=shuffle, seed=seed)
        if val is not None:
            val, size = prepared(val), validation_batch_size or size
            options["validation_data"] = make_batches(
                val, store, model.vocabulary, size, shuffle=False
            )
            if wants_scores:
                callbacks = [ValidationScores(val, store), *callbacks]
        if not model.compiled:
            rate = model.decoder.fit_learning_rate
            with model.distribute_strategy.scope():
                model.compile(keras.optimizers.Adam(rate, global_clipnorm=1.0))
        return model.fit(batches, shuffle=False, callbacks=callbacks, **options)


def _check(model: Any, extractor: RegionExtractor, options: dict[str, Any]) -> None:
    """Refuse what cannot work, before an extraction that may take hours."""
    if not isinstance(model, Captioner):
        raise ModelError("An ensemble cannot be trained. Fit each of its runs alone.")
    if extractor.trainable:
        raise SettingsError(
            "`fit` extracts each image once, so a trainable extractor would learn nothing. Freeze "
            "it, or use `mtsm.train` with train.backbone_layers."
        )
    unknown = options.keys() - {
        *("epochs", "initial_epoch", "steps_per_epoch", "verbose"),
        *("validation_steps", "validation_freq"),
    }
    if unknown:
        raise SettingsError(
            f"`fit` does not take {' or '.join(sorted(unknown))}. Its data is (image, caption) "
            "pairs, such as `zip(images, captions)`, from which it makes the `token_ids`. Give "
            "held-out pairs as `validation_data`."
        )


def _wants_scores(callbacks: Any) -> bool:
    if not isinstance(callbacks, list):  # A `CallbackList` is the caller's to fill.
        return False
    has_scores = any(isinstance(callback, ScoresCallback) for callback in callbacks)
    return not has_scores and any(map(monitors_a_score, callbacks))


def _splits(data: Any, validation_data: Any, spool: Path) -> tuple[Dataset, Dataset | None]:
    whole = _as_dataset(data, spool)
    train, val = _captioned(whole, "train"), None
    if validation_data is not None:
        val = _captioned(_as_dataset(validation_data, spool), "val")
    elif "val" in whole.splits and len(whole.splits) > 1:
        val = _captioned(whole, "val")
    if len(whole.splits) > 1:
        logger.info("Training on the train split: %d of %d images.", len(train), len(whole))
    return train, val


def _captioned(dataset: Dataset, split: str) -> Dataset:
    """A data set of one split is the caller's choice, whatever the split is called."""
    chosen = dataset.split(split) if len(dataset.splits) > 1 else dataset
    if not (captioned := chosen.filter(lambda example: example.captions)):
        raise DatasetError(f"No image for `{split}` has a caption.")
    return captioned


def _as_dataset(data: Any, spool: Path) -> Dataset:
    if isinstance(data, Dataset):
        return data
    if isinstance(data, str | os.PathLike):
        return load_dataset(data)
    rows = _elements(data) if isinstance(data, tf.data.Dataset) else data
    table, images, column = write_table(rows, None, None, spool)
    dataset = load_dataset(table, images, image_column=column)
    if "split" in dataset.columns:
        return dataset
    # Every pair counts: mtsm holds none out, and reads nothing into the folders' names.
    examples = tuple(dataclasses.replace(example, split=None) for example in dataset)
    return dataclasses.replace(dataset, examples=examples)


def _elements(data: tf.data.Dataset) -> Iterator[tuple[Any, Any]]:
    """Yield the pairs of one pass, batched or not, as Python's values."""
    spec = data.element_spec
    if not (isinstance(spec, tuple) and len(spec) == 2 and isinstance(spec[0], tf.TensorSpec)):
        raise DatasetError(f"The elements of a tf.data.Dataset are (image, caption), not {spec}.")
    if data.cardinality() == tf.data.INFINITE_CARDINALITY:
        raise DatasetError("The data repeats for ever. Remove `repeat`, and give `epochs`.")
    for images, captions in data:
        is_batch = images.shape.rank == (1 if images.dtype == tf.string else 4)
        for image, own in zip(images, captions, strict=True) if is_batch else [(images, captions)]:
            if own.dtype != tf.string:
                raise DatasetError(f"A caption is a string, and these are {own.dtype.name}.")
            value = image.numpy()
            if isinstance(value, bytes) and b"\0" not in value:  # A path, and not a file's bytes.
                value = Path(os.fsdecode(value))
            texts = [text.decode() for text in np.ravel(np.asarray(own.numpy(), object))]
            yield value, list(filter(None, texts))  # A batch pads with empty strings.


def _warn_of_unknown_words(train: Dataset, vocabulary: Any) -> None:
    if not isinstance(vocabulary, Vocabulary):
        return
    words = [word for row in tokenize(train.captions, vocabulary.settings) for word in row]
    if unknown := collections.Counter(x for x in words if vocabulary.id_of(x) == UNKNOWN_ID):
        logger.warning(
            "The model's vocabulary is fixed, and lacks %d of the captions' words (%.0f%% of their "
            "text), so it cannot learn to write them: %s. `mtsm.train(..., from_run=...)` adds "
            "words, and `general` can spell any.",
            len(unknown),
            100 * unknown.total() / len(words),
            ", ".join(word for word, _ in unknown.most_common(_WORDS_SHOWN)),
        )
