"""Captioning with a LiteRT folder. TensorFlow is not imported."""

from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from mtsm.decoding.search import plan_search
from mtsm.decoding.stepping import Candidates
from mtsm.errors import ExportError
from mtsm.runtimes.litert.manifest import DECODER, EXTRACT, EXTRACTOR, SUBWORDS, Manifest
from mtsm.runtimes.litert.network import Network, checksum
from mtsm.runtimes.litert.search import search
from mtsm.runtimes.local import LocalRuntime
from mtsm.runtimes.runtime import Request
from mtsm.text.subwords import Subwords
from mtsm.text.tokenizer import restore_tokenizer
from mtsm.utils.cores import map_sharing_cores
from mtsm.utils.files import is_file
from mtsm.vision.regions import Regions

# In int8 a language model gains nothing from larger batches, and each image's keys take 30 MB.
LANGUAGE_MODEL_BATCH = 4

_IMAGES_IN_PARALLEL = 2
_EXPORTED = {"prompt", "adapter_scale"}  # The networks have them built in.


class LiteRtFolder(LocalRuntime):
    """What `mtsm export --format litert` wrote."""

    name = "A LiteRT folder"
    options = LocalRuntime.options - _EXPORTED

    def __init__(self, folder: Path) -> None:
        self._manifest = manifest = Manifest.read(folder)
        files = {name: _checked(folder / name, crc) for name, crc in manifest.checksums.items()}
        self._extractor, self.decoder = Network(files[EXTRACTOR]), Network(files[DECODER])
        self.features, self.decoding, config = (
            manifest.features,
            manifest.decode,
            manifest.tokenizer,
        )
        if SUBWORDS in files:
            source = {"language_model": str(folder.absolute())}
            config = config | {"settings": config["settings"] | source}
        self.vocabulary = restore_tokenizer(config)
        prompt = ((name, np.asarray(x)) for name, x in manifest.prompt.items())
        self.prompt = {name: x.astype("i4" if x.dtype.kind == "i" else "f4") for name, x in prompt}
        self.batch_size = LANGUAGE_MODEL_BATCH if self.prompt else self.batch_size
        precision = self.features.precision
        self.fixed = self.decoding.model_dump(include=_EXPORTED) | {"precision": precision}
        self.hint = (
            f"It was exported in {precision}, and its prompt and adapters are fixed by "
            "`mtsm export` too. Export again, or give a caption's first words as a prefix."
        )

    def extract(self, images: list[np.ndarray]) -> list[Regions]:
        # A large image keeps the cores busy, and each interpreter has its own copy of the weights.
        threads = 1 if self.has_large_images else _IMAGES_IN_PARALLEL
        return map_sharing_cores(self._regions, images, threads)

    def search(self, inputs: dict[str, Any], request: Request) -> Candidates:
        plan = plan_search(request.decoding, request.prefixes, self.vocabulary)
        if "cue_id" in self.prompt and isinstance(self.vocabulary, Subwords):
            inputs = inputs | {"cue_id": np.int32(self.vocabulary.cue(request.decoding.style))}
        return search(self.decoder, self.prompt | inputs, plan, self.vocabulary.special_ids)

    def _regions(self, pixels: np.ndarray) -> Regions:
        square = square_image(pixels, self._manifest.image_side, self.features.resize)
        boxes, labels = np.array(self._manifest.boxes, np.float32), list(self._manifest.labels)
        features = self._extractor(EXTRACT, pixels=square[None])["features"][0]
        return Regions(boxes, labels, np.ones(len(labels), np.float32), features)


def square_image(pixels: np.ndarray, side: int, method: str = "bicubic") -> np.ndarray:
    """The twin of `square_images`, whose op LiteRT lacks. In 8 bits Pillow would round twice."""
    planes = (plane.convert("F") for plane in Image.fromarray(pixels).split())
    resampling = Image.Resampling[method.upper().removesuffix("3")]
    resized = [np.asarray(x.resize((side, side), resampling)) for x in planes]
    return np.stack(resized, axis=-1).clip(0, 255).round().astype(np.uint8)


def _checked(path: Path, expected: str) -> Path:
    if not is_file(path) or checksum(path) != expected:
        raise ExportError(f"{path} is missing or damaged. Copy or export it again.")
    return path
