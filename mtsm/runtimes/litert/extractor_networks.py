"""A backbone and a detector whose networks run in int8, as ops of the extractor's graph."""

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from mtsm.runtimes.litert.cache import fingerprints, in_int8
from mtsm.runtimes.litert.conversion import trace
from mtsm.vision.padding import Extent

Outputs = Mapping[str, tf.Tensor]


def convert_networks(networks: dict[str, Any], sides: Iterable[int], top: int) -> dict[str, Any]:
    """Return stand-ins for the `backbone` and any `detector`."""
    detector = {"detector": Int8Detector(networks["detector"])} if "detector" in networks else {}
    return detector | {"backbone": Int8Backbone(networks["backbone"], sides, top)}


class _Int8Function:
    """Runs a function image by image, so that no result depends on its batch.

    Args:
        variants: The specs of its keywords for one image, for each shape of `pixels`.
    """

    def __init__(
        self, function: Callable[..., Outputs], variants: Sequence[Mapping[str, Any]], what: str
    ) -> None:
        self._variants = {f"variant_{index}": specs for index, specs in enumerate(variants)}
        self._what, self._weights = what, list[tuple[int, int]]()
        # A layer's first call may come while a graph is being traced.
        with tf.init_scope():
            traced = {name: trace(function, specs) for name, specs in self._variants.items()}
        self._traced = traced
        self.convert()
        first, *others = (function.structured_outputs for function in traced.values())
        self._shapes = {}
        for name, x in first.items():
            common = x.shape.most_specific_common_supertype([one[name].shape for one in others])
            self._shapes[name] = [None, *common[1:]]

    def convert(self) -> None:
        """Convert the function, unless that has been done with its weights as they are."""
        with tf.init_scope():
            weights = fingerprints(next(iter(self._traced.values())).variables)
            if weights != self._weights or not hasattr(self, "_network"):
                self._network, self._weights = in_int8(self._traced, self._what), weights

    def __call__(self, **inputs: tf.Tensor) -> dict[str, tf.Tensor]:
        def run(*arrays: np.ndarray) -> list[np.ndarray]:
            images = zip(*(x[:, None] for x in arrays), strict=True)
            each = [self._one_image(dict(zip(inputs, image, strict=True))) for image in images]
            return [np.concatenate([one[name] for one in each]) for name in self._shapes]

        types = [tf.float32] * len(self._shapes)
        outputs = tf.nest.flatten(tf.numpy_function(run, list(inputs.values()), types))
        pairs = zip(self._shapes.items(), outputs, strict=True)
        return {name: tf.ensure_shape(x, shape) for (name, shape), x in pairs}

    def _one_image(self, inputs: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        shape, variants = inputs["pixels"].shape, self._variants.items()
        name = next(name for name, x in variants if x["pixels"].shape.is_compatible_with(shape))
        return self._network(name, **inputs)


class _StandIn:
    """Has the attributes of the Keras network that it stands in for."""

    def __init__(self, network: Any) -> None:
        self._original = network

    def convert(self) -> None:
        """Follow any change to that network's weights."""
        self._function.convert()

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_original"), name)


class Int8Backbone(_StandIn):
    """Takes squares of these sides: in `frozen_blocks` if `top` are trained, or in `describe`."""

    def __init__(self, backbone: Any, sides: Iterable[int], top: int) -> None:
        super().__init__(backbone)
        variants = [{"pixels": tf.TensorSpec((1, side, side, 3))} for side in sorted(set(sides))]
        function = (
            functools.partial(_frozen_blocks, backbone, top)
            if top
            else functools.partial(_describe, backbone)
        )
        self._function = _Int8Function(function, variants, "the backbone")

    def describe(self, pixels: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        outputs = self._function(pixels=pixels)
        return outputs["whole"], outputs["feature_map"]

    def frozen_blocks(self, pixels: tf.Tensor, top: int) -> tf.Tensor:
        return self._function(pixels=pixels)["tokens"]


class Int8Detector(_StandIn):
    """Takes images of any size."""

    def __init__(self, detector: Any) -> None:
        super().__init__(detector)
        side = tf.TensorSpec((1,), tf.int32)
        specs = {"pixels": tf.TensorSpec((1, None, None, 3)), "rows": side, "columns": side}
        self._function = _Int8Function(functools.partial(_detect, detector), [specs], "DETR")

    def __call__(self, pixels: tf.Tensor, extent: Extent) -> Outputs:
        return self._function(pixels=pixels, **extent._asdict())


def _describe(backbone: Any, pixels: tf.Tensor) -> Outputs:
    return dict(zip(("whole", "feature_map"), backbone.describe(pixels), strict=True))


def _frozen_blocks(backbone: Any, top: int, pixels: tf.Tensor) -> Outputs:
    return {"tokens": backbone.frozen_blocks(pixels, top)}


def _detect(detector: Any, pixels: tf.Tensor, rows: tf.Tensor, columns: tf.Tensor) -> Outputs:
    return detector(pixels, extent=Extent(rows, columns))
