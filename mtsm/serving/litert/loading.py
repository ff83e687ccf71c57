"""Captioning with a LiteRT folder. TensorFlow is not imported."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from mtsm.errors import ExportError, SettingsError
from mtsm.images.loading import ImageSource, as_sources, file_or_pixels, load_image, size_in_memory
from mtsm.litert.network import Network, checksum, map_sharing_cores
from mtsm.models.image_captioner import BaseCaptioner
from mtsm.models.litert_searcher import LiteRtSearcher
from mtsm.runs.folder import LITERT_MANIFEST
from mtsm.serving.litert.manifest import (
    DECODER,
    EXTRACT,
    EXTRACTOR,
    SUBWORDS,
    Manifest,
    find_folder,
)
from mtsm.settings.groups import DecodeSettings
from mtsm.text.tokenizer import restore_tokenizer
from mtsm.utils.files import PathLike, is_file, local_path
from mtsm.utils.iteration import chunked
from mtsm.vision.regions import IMAGES_AT_ONCE, Regions

_IMAGES_IN_PARALLEL = 2


def load_litert(path: PathLike) -> "LiteRtCaptioner":
    """Open what `mtsm export --format litert` wrote. Of numbered versions, it takes the highest.

    Example:

    ```python
    mtsm.load_litert("litert_models/mtsm").caption(["dog.jpg"])[0].text
    ```
    """
    if (folder := find_folder(local_path(path))) is None:
        raise ExportError(
            f"{path} is not a LiteRT folder: it has no {LITERT_MANIFEST}. Name one that "
            "`mtsm export --format litert` wrote."
        )
    return LiteRtCaptioner(folder)


class LiteRtCaptioner(BaseCaptioner):
    """Has `ImageCaptioner`'s `caption`, without attention."""

    def __init__(self, folder: Path) -> None:
        manifest = Manifest.read(folder)
        files = {
            name: _read(folder / name, expected) for name, expected in manifest.checksums.items()
        }
        self.extractor = _Extractor(Network(files[EXTRACTOR]), manifest)
        self.model = _Model(Network(files[DECODER]), manifest, folder)

    @property
    def searcher(self) -> LiteRtSearcher:
        return self.model


def _read(path: Path, expected: str) -> bytes:
    if not is_file(path) or checksum(data := path.read_bytes()) != expected:
        raise ExportError(f"{path} is missing or damaged. Copy or export it again.")
    return data


def square_image(pixels: np.ndarray, side: int) -> np.ndarray:
    """The twin of `square_images`, whose op LiteRT lacks. In 8 bits Pillow would round twice."""
    planes = (plane.convert("F") for plane in Image.fromarray(pixels).split())
    resized = [np.asarray(x.resize((side, side), Image.Resampling.BICUBIC)) for x in planes]
    return np.stack(resized, axis=-1).clip(0, 255).round().astype(np.uint8)


class _Extractor:
    def __init__(self, network: Network, manifest: Manifest) -> None:
        self.settings, self._manifest = manifest.features, manifest
        self._network = network

    def extract(self, images: ImageSource | Iterable[ImageSource]) -> list[Regions]:
        loaded = (file_or_pixels(one, self.settings.decoded_side) for one in as_sources(images))
        results = []
        for group in chunked(loaded, IMAGES_AT_ONCE, size_in_memory):
            results += map_sharing_cores(self._regions, group, _IMAGES_IN_PARALLEL)
        return results

    def _regions(self, image: ImageSource) -> Regions:
        pixels = load_image(image, self.settings.decoded_side)
        square = square_image(pixels, self._manifest.image_side)
        boxes, labels = np.array(self._manifest.boxes, np.float32), list(self._manifest.labels)
        features = self._network(EXTRACT, pixels=square[None])["features"][0]
        return Regions(boxes, labels, np.ones(len(labels), np.float32), features)


class _Model(LiteRtSearcher):
    def __init__(self, network: Network, manifest: Manifest, folder: Path) -> None:
        config, self._manifest = manifest.tokenizer, manifest
        if SUBWORDS in manifest.checksums:
            source = {"language_model": str(folder.absolute())}
            config = config | {"settings": config["settings"] | source}
        self.vocabulary, self.decoding = restore_tokenizer(config), manifest.decode
        self._network = network

    @property
    def feature_width(self) -> int:
        return self._manifest.feature_width

    def attention_weights(self, inputs: Mapping[str, Any]) -> None:
        return None

    def prompt_inputs(self, decoding: DecodeSettings) -> dict[str, Any]:
        fixed = self._manifest.decode
        if (decoding.prompt, decoding.adapter_scale) != (fixed.prompt, fixed.adapter_scale):
            raise SettingsError(
                "A LiteRT folder's prompt and adapters are fixed by `mtsm export`. Export again, "
                "or give a caption's first words as a prefix."
            )
        inputs = ((name, np.asarray(x)) for name, x in self._manifest.prompt.items())
        return {
            name: x.astype(np.int32 if x.dtype.kind == "i" else np.float32) for name, x in inputs
        }

    def prepare_generation(self) -> None:
        """Do nothing: it was built before it was converted."""

    def network(self, decoding: DecodeSettings) -> Network:
        return self._network
