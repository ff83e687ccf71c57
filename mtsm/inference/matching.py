"""How well a caption fits its image, with no reference: the cosine of SigLIP 2's embeddings."""

import functools
import os
from collections.abc import Hashable, Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from mtsm.datasets.dataset import Dataset
from mtsm.errors import DatasetError, SettingsError
from mtsm.features.extraction import extract_features
from mtsm.images.containers import content_key
from mtsm.images.loading import ImageSource, as_sources, image_key, load_image
from mtsm.inference.reranking import Rerank
from mtsm.runtimes.embedder import Embedder, image_embedding
from mtsm.settings.presets import get_preset
from mtsm.utils.iteration import chunked
from mtsm.utils.progress import progress_bar
from mtsm.vision.regions import IMAGES_AT_ONCE
from mtsm.vision.text_windows import MAX_CHARACTERS

_TEXTS_AT_ONCE = 64


class Matcher:
    """The cosines of images and captions in an embedder's space."""

    def __init__(self, embedder: Embedder) -> None:
        self.embedder = embedder

    def match(self, images: Sequence[ImageSource], captions: Sequence[str]) -> list[float]:
        """Return each pair's cosine. Equal images, and equal texts, are embedded once."""
        _require_texts(captions)
        by_object = {id(image): image for image in images}
        key_of = {number: _key(image) for number, image in by_object.items()}
        distinct = {key_of[number]: image for number, image in by_object.items()}
        embedded: dict[Hashable, np.ndarray] = {}
        for keys in chunked(distinct, IMAGES_AT_ONCE):
            vectors = self.embedder.embed_images([distinct[key] for key in keys])
            embedded.update(zip(keys, vectors, strict=True))
        return self.cosines([embedded[key_of[id(image)]] for image in images], captions)

    def stored_embeddings(self, dataset: Dataset, progress: bool) -> dict[Path, np.ndarray]:
        """Return the embedding of each image that can be read, through the cache's store."""
        store = extract_features(dataset, self.embedder.extractor, progress=progress)
        keys = {example.path: store.key_of(example) for example in dataset}
        return {path: image_embedding(store[key]) for path, key in keys.items() if key}

    def cosines(
        self, images: Sequence[np.ndarray], captions: Sequence[str], progress: bool = False
    ) -> list[float]:
        """Return the cosine of each image's embedding and its caption's."""
        _require_texts(captions)
        pairs: dict[str, list[int]] = {}
        for index, caption in enumerate(captions):
            pairs.setdefault(" ".join(caption.lower().split()), []).append(index)
        values = np.zeros(len(captions))
        with progress_bar(len(pairs), "Matching", "caption", progress) as bar:
            for texts in chunked(pairs, _TEXTS_AT_ONCE):
                for text, vector in zip(texts, self.embedder.embed_texts(texts), strict=True):
                    values[pairs[text]] = [images[i] @ vector for i in pairs[text]]
                bar.update(len(texts))
        return list(values.tolist())


def default_matcher(precision: str = "float32") -> Matcher:
    """Return the one on `mtsm-siglip`'s backbone, which shares that preset's feature store."""
    return _matcher(precision)


@functools.cache
def _matcher(precision: str) -> Matcher:
    if precision == "auto":
        from mtsm.runtimes.precision import resolve_precision

        return _matcher(resolve_precision(precision))
    changes = {"features.precision": precision}
    return Matcher(Embedder(get_preset("mtsm-siglip").override(changes).features))


def match(
    images: ImageSource | Iterable[ImageSource],
    captions: str | Iterable[Any],
    *,
    precision: str = "float32",
) -> list[float]:
    """Return how well each caption fits its image: a cosine, which is higher for a better fit.

    Args:
        images: Paths, encoded images, PIL images or arrays. A single one goes with every caption.
        captions: Texts or `Caption`s, one for each image. A single text goes with every image.
        precision: With "int8" it runs on LiteRT. Any other is float32.

    Example:

    ```python
    mtsm.match(["dog.jpg", "dog.jpg"], ["A dog on a beach", "A cat on a sofa"])
    ```
    """
    sources = list(many := as_sources(images))
    is_one_text = isinstance(captions, str)
    texts: list[Any] = [
        getattr(one, "text", one) for one in ([captions] if is_one_text else captions)
    ]
    if is_one_text:
        texts *= len(sources)
    elif many is not images and len(sources) == 1:
        sources *= len(texts)
    if len(sources) != len(texts):
        raise SettingsError(f"There are {len(sources):,} images, and {len(texts):,} captions.")
    return default_matcher("int8" if precision == "int8" else "float32").match(sources, texts)


def match_dataset(dataset: Dataset, progress: bool = True) -> list[list[float | None]]:
    """Return the match of each caption of each example. It is None if the image is unreadable."""
    captioned, matcher = dataset.filter(lambda example: example.captions), default_matcher()
    embedded = matcher.stored_embeddings(captioned, progress)
    readable = captioned.filter(lambda example: example.path in embedded)
    images = [embedded[example.path] for example in readable for _ in example.captions]
    values = iter(matcher.cosines(images, readable.captions, progress))
    return [
        [next(values) if example.path in embedded else None for _ in example.captions]
        for example in dataset
    ]


def stored_match(dataset: Dataset, progress: bool = True, precision: str = "float32") -> Rerank:
    """Return `match` for a data set's images, whose embeddings stay in the cache's store."""
    matcher = default_matcher("int8" if precision == "int8" else "float32")
    embedded = functools.cache(lambda: matcher.stored_embeddings(dataset, progress))

    def match_paths(paths: list[Path], captions: list[str]) -> list[float]:
        if missing := [path for path in paths if path not in embedded()]:
            raise DatasetError(f"Reranking needs the images, and {missing[0]} cannot be read.")
        return matcher.cosines([embedded()[path] for path in paths], captions)

    return match_paths


def _key(image: ImageSource) -> Hashable:
    if isinstance(image, str | os.PathLike):
        return image_key(Path(image))
    if isinstance(image, bytes):
        return content_key(image)
    pixels = load_image(image)
    return pixels.shape, content_key(pixels.tobytes())


def _require_texts(captions: Sequence[str]) -> None:
    for caption in captions:
        if not isinstance(caption, str):
            raise SettingsError(f"A caption is text, and not {caption!r:.60}.")
        if len(caption) > MAX_CHARACTERS:
            raise SettingsError(
                f"A caption of over {MAX_CHARACTERS:,} characters cannot be matched: {caption:.60}"
            )
