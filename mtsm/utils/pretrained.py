"""A pretrained model's files, from the Hugging Face Hub or from a folder."""

import contextlib
import functools
import json
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import huggingface_hub
import numpy as np
import safetensors

from mtsm.errors import WeightsError
from mtsm.utils.files import file_digest, is_file

NamedWeights = Iterable[tuple[str, np.ndarray]]

_TENSORS = "model.safetensors"


class Pretrained:
    """The `config.json`, `model.safetensors` and other files of one model, fetched when first used.

    Args:
        name: A Hugging Face repository, or a folder that holds its files.
        revision: The repository's commit. A cached commit is read without the network.
        prefix: Of the only tensors that are needed. Of a commit, the others are not downloaded.
    """

    def __init__(self, name: str, revision: str, prefix: str = "") -> None:
        self.name, self.revision, self.prefix = name, revision, prefix

    def part(self, prefix: str) -> "Pretrained":
        """Return the same model, for the tensors whose names begin with `prefix`."""
        return Pretrained(self.name, self.revision, prefix)

    @functools.cached_property
    def config(self) -> dict[str, Any]:
        # transformers' AutoConfig reads this same file, but takes seconds to import.
        return dict(json.loads(self.fetch("config.json").read_text(encoding="utf-8")))

    def folder_digest(self) -> str:
        """Return a hash of a model folder's files. A repository has its revision instead."""
        paths = [Path(self.name, name) for name in ("config.json", _TENSORS)]
        return "".join(file_digest(path) for path in paths if is_file(path))

    def require(self, **expected: Any) -> None:
        """Raise if the configuration has another value for any of these keys."""
        for key, value in expected.items():
            if self.config.get(key, value) != value:
                raise WeightsError(
                    f"{self.name} has {key} = {self.config[key]!r}; only {value!r} is supported."
                )

    def __contains__(self, key: str) -> bool:
        return key in self._keys

    def __getitem__(self, key: str) -> np.ndarray:
        if key not in self:
            raise WeightsError(f"{self.name} is not the expected network: it has no {key}.")
        return np.asarray(self._tensors.get_tensor(key), "float32")

    def rows(self, key: str, indices: Iterable[int]) -> np.ndarray:
        """Return some rows of a matrix, without reading the others."""
        matrix = self._tensors.get_slice(key)
        return np.concatenate([matrix[index : index + 1] for index in indices], dtype="float32")

    @functools.cached_property
    def _keys(self) -> frozenset[str]:
        return frozenset(self._tensors.keys())

    @functools.cached_property
    def _tensors(self) -> Any:
        import ml_dtypes  # noqa: F401 (It teaches NumPy bfloat16.)

        path = self.fetch(_TENSORS)
        try:
            return safetensors.safe_open(path, framework="numpy")
        except safetensors.SafetensorError as error:
            raise WeightsError(f"{path} is damaged ({error}). Delete it and try again.") from None

    def fetch(self, file_name: str) -> Path:
        """Return the path of one of the model's files, after downloading it if need be."""
        if Path(self.name).is_dir():
            path = Path(self.name, file_name)
            if not path.is_file():
                raise WeightsError(f"The model folder {self.name} has no {file_name}.")
            return path
        try:
            # The Hub's client reaches out even for a commit that it has. A branch may have moved.
            if re.fullmatch("[0-9a-f]{40}", self.revision):
                cached = huggingface_hub.try_to_load_from_cache(
                    self.name, file_name, revision=self.revision
                )
                if isinstance(cached, str):
                    return Path(cached)
                if self.prefix and file_name == _TENSORS:
                    from mtsm.utils.partial_download import NoRangesError, fetch_tensors

                    with contextlib.suppress(NoRangesError):
                        return fetch_tensors(self.name, self.revision, file_name, self.prefix)
            cached = huggingface_hub.hf_hub_download(self.name, file_name, revision=self.revision)
        except Exception as error:  # The Hub's client raises its HTTP library's errors too.
            files = " ".join(dict.fromkeys(["config.json", _TENSORS, file_name]))
            raise WeightsError(
                f"Cannot fetch {file_name} of {self.name}. Check the name and the revision, or "
                f"run `hf download {self.name} {files} --revision "
                f"{self.revision}` where there is a network and copy the cache. A backbone of "
                f"your own needs `mtsm.register_backbone` first. Cause: {error}"
            ) from error
        return Path(cached)
