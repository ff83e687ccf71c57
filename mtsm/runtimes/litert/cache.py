"""int8 networks, converted on first use and kept in the user's cache."""

import hashlib
import importlib.metadata
import logging
import zlib
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from mtsm import __version__
from mtsm.runtimes.litert.conversion import Signatures, convert
from mtsm.runtimes.litert.network import Network, checksum
from mtsm.utils.cache import cache_folder, claim
from mtsm.utils.files import no_room_as_error, scratch_folder

_SAMPLE = 256

logger = logging.getLogger(__name__)


def in_int8(signatures: Signatures, what: str) -> Network:
    """Return the signatures in int8. `what` names them in the log."""
    folder = cache_folder() / "int8" / _key(signatures)
    folder.mkdir(parents=True, exist_ok=True)  # A cache that cannot be written fails now.
    claim(folder)
    for path in folder.glob("*.tflite"):
        if path.stem == checksum(path):
            return Network(path)
        logger.warning("%s is damaged, so it is made again.", path)
        path.unlink(missing_ok=True)
    logger.info("Converting %s to int8, once. The result is kept in %s", what, folder)
    with no_room_as_error(folder), scratch_folder(folder) as scratch:
        convert(signatures, new := scratch / "network", int8=True)
        return Network(new.replace(folder / f"{checksum(new)}.tflite"))


def fingerprints(variables: Iterable[Any]) -> list[tuple[int, int]]:
    """A sum of each one's bits, and a sample for their order. A hash would outlast a search."""
    each = (np.asarray(variable.read_value()).ravel().view(np.uint16) for variable in variables)
    return [
        (int(bits.sum(dtype=np.uint16)), zlib.crc32(bits[:: len(bits) // _SAMPLE | 1].tobytes()))
        for bits in each
    ]


def _key(signatures: Signatures) -> str:
    """Hash the versions, the graphs and the weights. Settings would miss a user's own layers."""
    versions = __version__, tf.__version__, importlib.metadata.version("ai-edge-litert")
    hashed = hashlib.sha256(repr(versions).encode())
    for name, function in signatures.items():
        graph = function.graph.as_graph_def()
        hashed.update(repr((name, list(function.structured_outputs))).encode())
        for nodes in graph.node, *(inner.node_def for inner in graph.library.function):
            hashed.update(b"".join(_without_names(nodes)))
        for value in _captured_values(function):
            hashed.update(np.ascontiguousarray(value).data)
    return hashed.hexdigest()[:32]


def _captured_values(function: Any) -> list[Any]:
    """Return them in the graph's order. That of `variables` differs from process to process."""
    copies = map(tf.distribute.get_strategy().experimental_local_results, function.variables)
    by_handle = {id(variable.handle): variable for each in copies for variable in each}
    values = (by_handle.get(id(x), x) for x in function.captured_inputs)
    return [value for value in values if value.dtype != tf.resource]


def _without_names(nodes: Iterable[Any]) -> Iterator[bytes]:
    """Names depend on how many layers and functions the process has made before."""
    numbers = {node.name: number for number, node in enumerate(nodes)}
    for node in nodes:
        # Control inputs change no value here, and are listed in the order of their names.
        sources = (source.partition(":") for source in node.input if not source.startswith("^"))
        yield repr((node.op, [(numbers.get(name), output) for name, _, output in sources])).encode()
        for key, value in sorted(node.attr.items()):
            if not key.startswith("_") and not value.HasField("func"):
                yield value.SerializeToString(deterministic=True)
