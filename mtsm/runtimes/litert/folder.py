"""Captioning with a LiteRT folder, exported or in the cache. TensorFlow is not imported."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

from mtsm.decoding.search import plan_search
from mtsm.decoding.stepping import Candidates
from mtsm.runtimes.litert.extractor import LiteRtExtractor
from mtsm.runtimes.litert.manifest import DECODER, IMAGE_TOWER, RUN, SUBWORDS, CaptionerManifest
from mtsm.runtimes.litert.network import Network, checked_file, open_network
from mtsm.runtimes.litert.search import search
from mtsm.runtimes.local import LocalRuntime
from mtsm.runtimes.runtime import Generated, Request
from mtsm.text.prompts import prompt_inputs, refuse_prompt
from mtsm.text.subwords import Subwords
from mtsm.text.tokenizer import Tokenizer, restore_tokenizer
from mtsm.utils.cores import map_sharing_cores, worker_count
from mtsm.vision.regions import Regions

_TOWER_LOADS_WITHIN_SECONDS = 2
_PROMPT_OPTIONS = {"prompt", "adapter_scale", "hints"}
_PROMPT_BLOCK = 28  # Tokens. One block holds the instruction and nearly any two hints.


class LiteRtFolder(LocalRuntime):
    """What `mtsm export --format litert` writes, and what a run in int8 is.

    Attributes:
        attention_network: Returns the network for attention. Only a run can give one.
    """

    name = "A LiteRT folder"
    extractor: LiteRtExtractor
    attention_network: Callable[[], Network | None] | None = None

    def __init__(self, folder: Path) -> None:
        manifest = CaptionerManifest.read(folder)
        # A language model's steps are too small to share, so each worker takes some of the images.
        self._workers = worker_count() if manifest.prompt else 1
        with ThreadPoolExecutor(2) as pool:  # The files are checked while the tokenizer is parsed.
            decoder = pool.submit(open_network, folder, manifest, DECODER, self._workers)
            extractor = pool.submit(LiteRtExtractor, folder)
            self.vocabulary = _tokenizer(folder, manifest)
        self.extractor, self.decoder = extractor.result(), decoder.result()
        self.decoding = manifest.decode
        if (folder / IMAGE_TOWER).is_dir():
            self.image_tower = LiteRtExtractor(folder / IMAGE_TOWER)
        prompt = ((name, np.asarray(x)) for name, x in manifest.prompt.items())
        types = {"i": np.int32, "f": np.float32, "b": np.bool_}
        self._prompt: dict[str, Any] = {name: x.astype(types[x.dtype.kind]) for name, x in prompt}
        self.fixed = {"precision": self.precision}
        self.hint = f"It was exported in {self.precision}. Export again."
        # Format 1 merged the adapters, and a user's own decoder needs its code to read a prompt.
        self._has_fixed_prompt = bool(self._prompt) and "prompt_mask" not in self._prompt
        if self._has_fixed_prompt:
            self.options -= _PROMPT_OPTIONS
            self.fixed |= self.decoding.model_dump(include=_PROMPT_OPTIONS)
            self.hint = f"Its precision, prompt and adapters were fixed. {self.hint}"

    def prompt_inputs(self, request: Request) -> dict[str, Any]:
        if not self._prompt:
            refuse_prompt(request.decoding)
        if not (isinstance(self.vocabulary, Subwords) and "cue_id" in self._prompt):
            return self._prompt
        inputs = prompt_inputs(self.vocabulary, request.decoding, request.prompts)
        return self._prompt | {"cue_id": inputs["cue_id"]} if self._has_fixed_prompt else inputs

    def generate(self, images: Sequence[Any], request: Request) -> list[Generated]:
        if self.decoder.has_run.is_set() or len(images) > 1 or isinstance(images[0], Regions):
            return super().generate(images, request)

        def load_decoder() -> None:
            """Loading holds Python's lock, so the time for it is while the tower computes."""
            if self.extractor.network.has_run.wait(_TOWER_LOADS_WITHIN_SECONDS):
                self.decoder.load()

        with ThreadPoolExecutor(1) as pool:
            pool.submit(load_decoder)  # The search meets any error again.
            regions = self.extractor.extract(images)
        self.on_progress(1)
        return super().generate(regions, request)

    def images_at_once(self) -> int:
        return max(super().images_at_once(), 2 * worker_count())

    def search(self, inputs: dict[str, Any], request: Request) -> Candidates:
        def search_part(rows: np.ndarray) -> Candidates:
            texts = request.prefixes, request.prompts
            prefixes, prompts = ([x[row] for row in rows] if x else () for x in texts)
            own = {name: x[rows] for name, x in inputs.items()}
            own |= _in_whole_blocks(self.prompt_inputs(request._replace(prompts=prompts)))
            plan = plan_search(request.decoding, prefixes, self.vocabulary)
            return search(self.decoder, own, plan, self.vocabulary.special_ids)

        parts = self._parts(len(inputs["features"]), request)
        found = map_sharing_cores(search_part, parts, min(self._workers, len(parts)))
        order = np.argsort(np.concatenate(parts))
        columns = zip(*((*x, x.token_scores) for x in found), strict=True)
        return Candidates.of(*(np.concatenate(x)[order] for x in columns))

    def _parts(self, images: int, request: Request) -> list[np.ndarray]:
        """Divide the images among the workers. In a part, all prompts take as many blocks."""
        if request.decoding.is_sampling:  # A seed's samples must not depend on the cores.
            return [np.arange(images)]
        mask = self.prompt_inputs(request).get("prompt_mask", np.ones((1, 0)))
        blocks = np.broadcast_to(np.ceil(mask.sum(axis=1) / _PROMPT_BLOCK), images)
        groups = (np.flatnonzero(blocks == count) for count in np.unique(blocks))
        return [x for rows in groups for x in np.array_split(rows, min(self._workers, len(rows)))]

    def attention_weights(self, inputs: dict[str, Any]) -> np.ndarray | None:
        if not (network := self.attention_network and self.attention_network()):
            return None
        features = inputs["features"].astype(np.float32)
        return network(RUN, **inputs | {"features": features})["weights"]


def _in_whole_blocks(prompt: dict[str, Any]) -> dict[str, Any]:
    """Pad a prompt by its own length, so that an image's caption does not depend on its batch.

    Padding changes the order of attention's sums, and int8 turns a last bit into another word.
    """
    if "prompt_mask" not in prompt:
        return prompt
    padding = (0, 0), (0, -prompt["prompt_mask"].shape[1] % _PROMPT_BLOCK)
    return prompt | {name: np.pad(prompt[name], padding) for name in ("prompt_ids", "prompt_mask")}


def _tokenizer(folder: Path, manifest: CaptionerManifest) -> Tokenizer:
    config = manifest.tokenizer
    if SUBWORDS in manifest.checksums:
        checked_file(folder, manifest, SUBWORDS)
        source = {"language_model": str(folder.absolute())}
        config = config | {"settings": config["settings"] | source}
    return restore_tokenizer(config)
