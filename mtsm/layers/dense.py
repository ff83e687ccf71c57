"""The dense layer of all of mtsm's networks."""

import contextlib
import contextvars
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

import keras
from keras import ops

# Takes a layer and its input x, and returns xW + b.
Projection: TypeAlias = Callable[["Dense", Any], Any]

_PROJECTION = contextvars.ContextVar[Projection | None]("projection", default=None)


# Keras keys stored weights by the name of a layer's class, so this one must stay `Dense`.
class Dense(keras.layers.Dense):
    """Keras's dense layer, whose projection SCST can record and reuse."""

    def call(self, inputs: Any, training: bool | None = None) -> Any:
        return self.activation((_PROJECTION.get() or Dense.project)(self, inputs))

    def project(self, x: Any) -> Any:
        """Return xW + b, the input of the activation."""
        product = ops.matmul(x, self.kernel)
        return product if self.bias is None else ops.add(product, self.bias)


@contextlib.contextmanager
def projected_by(projection: Projection) -> Iterator[None]:
    """Let the dense layers that this thread calls take their xW + b from `projection`."""
    token = _PROJECTION.set(projection)
    try:
        yield
    finally:
        _PROJECTION.reset(token)
