"""Captioners from before run format 3, whose layers all hung on the model itself.

Keras keys a file's weights by attribute name, so such a file's groups are moved as it is loaded.
"""

import io
from typing import Any, BinaryIO

import h5py

from mtsm.models import keras_private

_MOVES = {
    "encoder": "encoder/blocks",
    "encoder_norm": "encoder/norm",
    "layers/feature_stem": "encoder/stem",
    "decoder": "decoder/blocks",
    "decoder_norm": "decoder/norm",
    "embedding": "decoder/embedding",
}
_NORM = "layers/layer_normalization"


def is_flat(weights: h5py.File) -> bool:
    """Say whether a file of weights has the old layout."""
    return "decoder/decoder_block" in weights


def write_migrated(weights: h5py.File, out: BinaryIO) -> None:
    """Write a copy of flat weights in today's layout. The optimiser's keep their order."""
    with h5py.File(out, "w") as new:
        moves = {old: path for old, path in _MOVES.items() if old in weights}
        for name in weights.keys() - moves.keys():
            weights.copy(name, new)
        for old, path in moves.items():
            weights.copy(old, new, path)
        # Keras numbers a subclass's layers by class, and the two final norms came before them.
        if len(weights["decoder_norm/vars"]):
            for number in range(2, 2 + len(weights["layers"])):
                if f"{_NORM}_{number}" in new:
                    new.move(f"{_NORM}_{number}", f"{_NORM}_{number - 2}".removesuffix("_0"))


class LoadsFlatWeights:
    """Lets `keras.saving.load_model` and `load_weights` read the old files."""

    def load_own_variables(self, store: Any) -> None:
        # Keras calls this before it loads any layer.
        if (weights := keras_private.weights_file(store)) and is_flat(weights):
            write_migrated(weights, migrated := io.BytesIO())
            keras_private.replace_weights_file(store, h5py.File(migrated, "r"))
        super().load_own_variables(store)  # type: ignore[misc]
