"""The identity of changed weights, for a manifest and a feature store. It needs no Keras."""

import hashlib
from collections.abc import Mapping

import numpy as np

Weights = Mapping[str, np.ndarray]  # By network and index, such as "backbone/12". In float32.


def digest(weights: Weights) -> str | None:
    """Return a short hash of changed weights, or None if there are none."""
    hashed = hashlib.sha256()
    for name in sorted(weights):
        hashed.update(name.encode())
        hashed.update(weights[name].tobytes())
    return hashed.hexdigest()[:16] if weights else None


def source_hash(sources: str) -> str:
    """Return what a feature store knows unpinned weights by. It is empty if all are pinned."""
    return sources and hashlib.sha256(sources.encode()).hexdigest()[:16]
