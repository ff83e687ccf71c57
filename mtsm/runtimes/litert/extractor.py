"""Regions from a LiteRT folder's extractor. TensorFlow is not imported."""

import functools
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from PIL import Image

from mtsm.images.loading import ImageSource, as_sources, load_image, size_in_memory
from mtsm.runtimes.litert.cache import Recipe, cached
from mtsm.runtimes.litert.manifest import EXTRACT, EXTRACTOR, ExtractorManifest, Manifest
from mtsm.runtimes.litert.network import open_network
from mtsm.settings.groups import FeatureSettings
from mtsm.settings.seams import BACKBONES
from mtsm.utils.cores import map_sharing_cores, worker_count
from mtsm.utils.iteration import chunked
from mtsm.utils.pretrained import Pretrained
from mtsm.vision.backbones.vit_weights import siglip_weights, with_balanced_blocks
from mtsm.vision.regions import IMAGES_AT_ONCE, Regions
from mtsm.vision.weights_digest import Weights, digest


class LiteRtExtractor:
    """An `Extractor`. It takes one image at a time, so no result depends on its batch."""

    def __init__(self, folder: Path) -> None:
        self._manifest = manifest = ExtractorManifest.read(folder)
        self.settings, self.network = manifest.features, open_network(folder, manifest, EXTRACTOR)

    def extract(self, images: ImageSource | Iterable[ImageSource]) -> list[Regions]:
        """Return each image's regions."""
        pixels = (load_image(image, self.settings.decoded_side) for image in as_sources(images))
        groups, threads = chunked(pixels, IMAGES_AT_ONCE, size_in_memory), worker_count()
        return [x for group in groups for x in map_sharing_cores(self._regions, group, threads)]

    def store_settings(self) -> FeatureSettings:
        """Return the settings of its feature store."""
        return self.settings

    def source_digest(self) -> str:
        """Return that of the Keras extractor which it was converted from."""
        return self._manifest.source

    def _regions(self, pixels: np.ndarray) -> Regions:
        square = square_image(pixels, self._manifest.image_side, self.settings.resize)
        boxes, labels = np.array(self._manifest.boxes, np.float32), list(self._manifest.labels)
        features = self.network(EXTRACT, pixels=square[None])["features"][0]
        return Regions(boxes, labels, np.ones(len(labels), np.float32), features)


def in_int8(settings: FeatureSettings, changed_weights: Weights, source: str) -> LiteRtExtractor:
    """Return an extractor alone, through the cache. `source` is its `source_digest`."""
    return cached(extractor_recipe(settings, changed_weights, source), LiteRtExtractor)


def extractor_recipe(settings: FeatureSettings, changed_weights: Weights, source: str) -> Recipe:
    """Return how to make that folder. Of the backbones, only SigLIP 2 has a blank."""
    key = settings.with_changed_weights(digest(changed_weights)).model_dump(), source
    files = Pretrained(settings.backbone, settings.backbone_revision)
    return Recipe(
        "the backbone",
        key,
        functools.partial(_stage, settings, changed_weights),
        design=key,
        weights=lambda: with_balanced_blocks(siglip_weights(files)),
        in_this_process=settings.backbone in BACKBONES.registered,
    )


def square_image(pixels: np.ndarray, side: int, method: str = "bicubic") -> np.ndarray:
    """The twin of `square_images`, whose op LiteRT lacks. In 8 bits Pillow would round twice."""
    planes = (plane.convert("F") for plane in Image.fromarray(pixels).split())
    resampling = Image.Resampling[method.upper().removesuffix("3")]
    resized = [np.asarray(x.resize((side, side), resampling)) for x in planes]
    return np.stack(resized, axis=-1).clip(0, 255).round().astype(np.uint8)


def _stage(settings: FeatureSettings, changed_weights: Weights, folder: Path) -> Manifest:
    from mtsm.runtimes.litert.staging import stage_extractor
    from mtsm.vision.region_extractor import RegionExtractor

    return stage_extractor(RegionExtractor(settings, changed_weights=changed_weights), folder)
