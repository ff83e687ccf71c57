"""The weights of pretrained networks that a user has changed, which are all that a run stores."""

import zlib
from collections.abc import Mapping

import keras
import numpy as np

from mtsm.errors import WeightsError
from mtsm.vision.weights_digest import Weights


class ChangedWeights:
    """Applies earlier changes to networks that have just been loaded, and notices later ones."""

    def __init__(self, earlier: Weights) -> None:
        self._earlier = dict(earlier)
        self._variables: dict[str, keras.Variable] = {}
        self._checksums: dict[str, int] = {}

    def watch(self, networks: Mapping[str, keras.Layer]) -> None:
        """Apply the earlier changes, and note what each weight then is."""
        self._variables = {
            f"{name}/{index}": variable
            for name, network in networks.items()
            for index, variable in enumerate(network.weights)
        }
        self._checksums = {name: _checksum(one) for name, one in self._variables.items()}
        self.pretrained_digest = str(self._checksums)
        for name, value in self._earlier.items():
            if name not in self._variables or self._variables[name].shape != value.shape:
                raise WeightsError(
                    f"The changed weight {name} of shape {value.shape} does not fit the network. "
                    "Load the run with the backbone that it was saved with."
                )
            self._variables[name].assign(keras.ops.cast(value, self._variables[name].dtype))
            self._checksums[name] = _checksum(self._variables[name])

    def read(self) -> dict[str, np.ndarray]:
        """Return every weight that is not the pretrained one."""
        return self._earlier | {
            name: np.asarray(variable, np.float32)
            for name, variable in self._variables.items()
            if _checksum(variable) != self._checksums[name]
        }


def _checksum(variable: keras.Variable) -> int:
    return zlib.crc32(np.ravel(variable.numpy()).view(np.uint8).data)
