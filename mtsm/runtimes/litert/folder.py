"""Captioning with a LiteRT folder, exported or in the cache. TensorFlow is not imported."""

from collections.abc import Callable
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
from mtsm.runtimes.runtime import Request
from mtsm.text.prompts import prompt_inputs, refuse_prompt
from mtsm.text.subwords import Subwords
from mtsm.text.tokenizer import restore_tokenizer

# In int8 a language model gains nothing from larger batches, and each image's keys take 30 MB.
_LANGUAGE_MODEL_BATCH = 4
_PROMPT_OPTIONS = {"prompt", "adapter_scale", "hints"}


class LiteRtFolder(LocalRuntime):
    """What `mtsm export --format litert` writes, and what a run in int8 is.

    Attributes:
        attention_network: Returns the network for attention. Only a run can give one.
    """

    name = "A LiteRT folder"
    attention_network: Callable[[], Network | None] | None = None

    def __init__(self, folder: Path) -> None:
        manifest, self.extractor = CaptionerManifest.read(folder), LiteRtExtractor(folder)
        self.decoder, self.decoding = open_network(folder, manifest, DECODER), manifest.decode
        if (folder / IMAGE_TOWER).is_dir():
            self.image_tower = LiteRtExtractor(folder / IMAGE_TOWER)
        config = manifest.tokenizer
        if SUBWORDS in manifest.checksums:
            source = str(checked_file(folder, manifest, SUBWORDS).parent.absolute())
            config = config | {"settings": config["settings"] | {"language_model": source}}
        self.vocabulary = restore_tokenizer(config)
        prompt = ((name, np.asarray(x)) for name, x in manifest.prompt.items())
        types = {"i": np.int32, "f": np.float32, "b": np.bool_}
        self._prompt: dict[str, Any] = {name: x.astype(types[x.dtype.kind]) for name, x in prompt}
        self.batch_size = _LANGUAGE_MODEL_BATCH if self._prompt else self.batch_size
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

    def search(self, inputs: dict[str, Any], request: Request) -> Candidates:
        plan = plan_search(request.decoding, request.prefixes, self.vocabulary)
        inputs = inputs | self.prompt_inputs(request)
        return search(self.decoder, inputs, plan, self.vocabulary.special_ids)

    def attention_weights(self, inputs: dict[str, Any]) -> np.ndarray | None:
        if not (network := self.attention_network and self.attention_network()):
            return None
        features = inputs["features"].astype(np.float32)
        return network(RUN, **inputs | {"features": features})["weights"]
