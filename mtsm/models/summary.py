"""`model.summary()`, with a row for each box of the paper's figure."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import keras

from mtsm.layers.block import Block


class Row(NamedTuple):
    """A part of the model, and the shape of its output."""

    name: str
    kind: str
    weights: Sequence[keras.Variable]
    shape: tuple[int | None, ...]
    parts: Sequence[Any] = ()  # The rows that `expand_nested` shows below it.

    @classmethod
    def of(cls, name: str, layer: keras.Layer, shape: tuple[int | None, ...]) -> "Row":
        """Return the row of a whole layer."""
        return cls(name, type(layer).__name__, layer.weights, shape)

    @classmethod
    def of_block(cls, name: str, block: Block, shape: tuple[int | None, ...]) -> "Row":
        """Return the row of an encoder's or a decoder's block, with its sub-layers as parts."""
        layers = {"mixer": block.mixer, "cross_attention": getattr(block, "cross_attention", None)}
        parts = [cls.of(key, layer, shape) for key, layer in layers.items() if layer is not None]
        parts.append(
            cls("feed_forward", "Dense", [*block.inner.weights, *block.outer.weights], shape)
        )
        norms = [weight for weight in block.weights if weight.name in ("gamma", "beta")]
        parts.append(cls("norms", "LayerNormalization", norms, shape))
        return cls.of(name, block, shape)._replace(parts=parts)


def print_summary(
    model: keras.Model,
    rows: Sequence[Row],
    others: Sequence[keras.Layer],
    *args: Any,
    **kwargs: Any,
) -> None:
    """Print Keras's table for `rows`, and then for the layers that a subclass has added."""
    # The real layers take packed rows, so Keras is shown stand-ins that have the padded shapes.
    figure = keras.Model(name=model.name)
    figure.rows = [*map(_stand_in, rows), *others]
    figure.all_weights, figure.built = model.weights, True
    figure.compiled, figure.optimizer = model.compiled, getattr(model, "optimizer", None)
    figure.summary(*args, **kwargs)


class _StandIn(keras.layers.Layer):
    def __init__(self, row: Row) -> None:
        super().__init__(name=row.name, trainable=any(one.trainable for one in row.weights))
        self.shown, self.shown_shape = list(row.weights), row.shape
        self.layers = list(map(_stand_in, row.parts))
        self.built = True

    def compute_output_spec(self, _: Any) -> keras.KerasTensor:
        return keras.KerasTensor(self.shown_shape)


def _stand_in(row: Row) -> keras.Layer:
    layer = type(row.kind, (_StandIn,), {})(row)
    layer(keras.KerasTensor(()))
    return layer
