"""The embedder seam: images, and on request texts, as vectors in one space."""

import functools
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from mtsm.images.loading import ImageSource
from mtsm.runtimes.litert.cache import Recipe, cached
from mtsm.runtimes.litert.extractor import LiteRtExtractor, extractor_recipe
from mtsm.runtimes.litert.manifest import RUN, Manifest
from mtsm.runtimes.litert.network import only_network
from mtsm.settings.groups import FeatureSettings
from mtsm.utils.iteration import chunked
from mtsm.utils.pretrained import Pretrained
from mtsm.vision.backbones.vit_weights import text_tower_weights, with_balanced_blocks
from mtsm.vision.regions import Extractor, Regions
from mtsm.vision.text_windows import TextWindows
from mtsm.vision.weights_digest import source_hash

_WINDOWS_AT_ONCE = 16
_TEXT_TOWER = "text_model."


class Embedder:
    """SigLIP 2's towers: in Keras, or in int8 on LiteRT. Each is loaded when it is first used.

    An image's embedding is its whole-image region, so a feature store can keep it.
    """

    def __init__(self, settings: FeatureSettings) -> None:
        self._settings, self._is_int8 = settings, settings.precision == "int8"
        self._files = Pretrained(settings.backbone, settings.backbone_revision, _TEXT_TOWER)

    @functools.cached_property
    def extractor(self) -> Extractor:
        """The image tower."""
        if self._is_int8:
            return cached(self.recipes()[0], LiteRtExtractor)
        from mtsm.vision.region_extractor import RegionExtractor

        return RegionExtractor(self._settings)

    @functools.cached_property
    def windows(self) -> TextWindows:
        """The text tower's tokenizer and table."""
        return TextWindows(self._files)

    def embed_images(self, images: Sequence[ImageSource]) -> list[np.ndarray]:
        """Return each image's unit vector."""
        return embed_images(self.extractor, images)

    def embed_texts(self, texts: Sequence[str]) -> list[np.ndarray]:
        """Return each text's unit vector. A long text's is the mean of its parts' directions."""
        parts = list(map(self.windows.split, texts))
        batches = chunked((window for windows in parts for window in windows), _WINDOWS_AT_ONCE)
        each = np.concatenate([self._text_tower(self.windows.look_up(x)) for x in batches])
        ends = np.cumsum(list(map(len, parts)))
        return [_unit(own.mean(axis=0)) for own in np.split(_unit(each), ends[:-1])]

    def recipes(self) -> tuple[Recipe, Recipe]:
        """Return how to make the image tower and the text tower in int8."""
        name, revision, folder = self._files.name, self._files.revision, self._files.folder_digest()
        text = Recipe(
            "the text tower",
            key := (name, revision, folder),
            functools.partial(_stage_text_tower, name, revision),
            design=key,
            weights=lambda: with_balanced_blocks(text_tower_weights(self._files.part(_TEXT_TOWER))),
        )
        return extractor_recipe(self._settings, {}, source_hash(folder)), text

    @functools.cached_property
    def _text_tower(self) -> Callable[[np.ndarray], np.ndarray]:
        if not self._is_int8:
            from mtsm.vision.text_tower import TextTower

            return TextTower(self._files).graph()
        network = cached(self.recipes()[1], only_network)
        assert network is not None
        return lambda tokens: network(RUN, tokens=tokens)["vectors"]


def embed_images(tower: Extractor, images: Sequence[ImageSource]) -> list[np.ndarray]:
    """Return each image's unit vector."""
    return list(map(image_embedding, tower.extract(images)))


def image_embedding(regions: Regions) -> np.ndarray:
    """Return the whole image's direction, rounded as a store rounds it."""
    return _unit(regions.features[0].astype(np.float16).astype(np.float32))


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


def _stage_text_tower(name: str, revision: str, folder: Path) -> Manifest:
    from mtsm.runtimes.litert.staging import stage_text_tower

    return stage_text_tower(Pretrained(name, revision, _TEXT_TOWER), folder)
