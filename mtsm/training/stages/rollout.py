"""Sampling that keeps each dense layer's projection, so that the gradient need not repeat it.

The teacher-forced pass over the samples has the very values that sampling had. With those at
hand, it multiplies matrices only on its way back.
"""

import contextlib
from collections.abc import Iterator
from typing import Any, NamedTuple

import keras
import tensorflow as tf

from mtsm.decoding.constraints import Limits
from mtsm.decoding.sampling import sample
from mtsm.layers.dense import Dense, projected_by
from mtsm.layers.fully_connected import FullyConnected
from mtsm.layers.geometric_attention import GeometricAttention
from mtsm.layers.packing import Packing
from mtsm.layers.self_attention import SelfAttention
from mtsm.models.captioner import Captioner
from mtsm.models.decoders.transformer import TransformerDecoder
from mtsm.models.few_rows import project_few_rows
from mtsm.models.inputs import Inputs
from mtsm.models.subclassing import overrides


class Rollout(NamedTuple):
    """What sampling computed. The words are the samples' alone, in the order of the steps.

    Attributes:
        of_regions: Each dense layer's xW + b, (regions, width).
        of_words: The same, (words, width), and last the logits.
        rows: Each word's sample.
        positions: Its position there.
    """

    of_regions: list[tf.Tensor]
    of_words: list[tf.Tensor]
    rows: tf.Tensor
    positions: tf.Tensor


class Recorder:
    """Makes a model's rollouts, and gives their logits with a gradient."""

    def __init__(self, model: Captioner) -> None:
        self.model, self.decoder = model, model.decoder
        keys = [x.cross_attention.key_value for x in self.decoder.blocks if x.linked]
        self.of_regions = _dense_layers([model.encoder, *keys])
        self.of_words = [x for x in _dense_layers([self.decoder]) if x not in keys]

    @staticmethod
    def suits(model: Captioner) -> bool:
        """A user's own parts may not compute the same in a step as in a whole pass."""
        methods = "encode", "step", "step_function", "step_logits", "empty_caches", "run_decoder"
        if type(model.decoder) is not TransformerDecoder:
            return False
        mixers = {type(x.mixer) for x in (*model.encoder.blocks, *model.decoder.blocks)}
        known = {SelfAttention, GeometricAttention, FullyConnected, type(None)}
        return mixers <= known and not overrides(type(model), Captioner, *methods)

    def spec(self) -> Rollout:
        """Return the signature of a rollout."""
        regions, words = (
            [tf.TensorSpec((None, x.units), x.compute_dtype) for x in layers]
            for layers in (self.of_regions, self.of_words)
        )
        logits, index = (None, len(self.model.vocabulary)), tf.TensorSpec((None,), tf.int32)
        return Rollout(regions, [*words, tf.TensorSpec(logits)], index, index)

    def sample(
        self, regions: Inputs, count: tf.Tensor, num_greedy: int, limits: Limits, **options: Any
    ) -> tuple[tf.Tensor, Rollout]:
        """Return the token ids that `sample` gives, and their rollout."""
        with _recording() as projections:
            memory = self.model.encode(regions)
        of_regions = [projections[layer] for layer in self.of_regions]
        special, images = self.model.vocabulary.special_ids, tf.shape(regions["features"])[0]
        step, specs = self.decoder.step_function(memory), self.spec()[1:]

        def recorded_step(token_ids: tf.Tensor, position: tf.Tensor, state: Any) -> Any:
            # A caption that has ended leaves the products, as does one that can only end.
            goes_on = (token_ids != special.pad) & (token_ids != special.end)
            running = Packing((goes_on & (position < limits.max_length))[:, None])
            # The greedy rows go first, so that leaving them out copies nothing.
            is_sample = tf.cast(running.indices % count >= num_greedy, tf.int32)
            greedy, rows = tf.dynamic_partition(running.indices, is_sample, 2)
            running.indices = tf.concat([greedy, rows], 0)
            with _recording() as projections:
                logits, cache = step(token_ids, position, state[0], running)
            outputs = *(projections[layer] for layer in self.of_words), logits
            own = [x[tf.size(greedy) :] for x in outputs]
            own += [rows - (rows // count + 1) * num_greedy, tf.fill(tf.shape(rows), position)]
            kept = [one.write(position, x) for one, x in zip(state[1], own, strict=True)]
            return running.unpack(logits)[:, 0], (cache, kept)

        empty = [
            tf.TensorArray(x.dtype, 0, True, infer_shape=False, element_shape=x.shape)
            for x in tf.nest.flatten(specs)
        ]
        state = self.model.empty_caches(images * count), empty
        options |= {"special": special, "num_greedy": num_greedy}
        found = sample(recorded_step, state, images, count, limits, **options)
        *of_words, rows, positions = (one.concat() for one in found.state[1])
        return found.token_ids, Rollout(of_regions, of_words, rows, positions)

    def logits(self, batch: Inputs, previous: tf.Tensor, words: Packing) -> tf.Tensor:
        """Return the logits of the batch's `rollout`, and put `words` in its order."""
        rollout, embedding = batch["rollout"], self.decoder.embedding
        words.indices = rollout.rows * words.length + rollout.positions
        *of_words, logits = rollout.of_words
        layers = self.of_regions + self.of_words
        projections = dict(zip(layers, rollout.of_regions + of_words, strict=True))

        def replay(layer: Dense, x: tf.Tensor) -> tf.Tensor:
            if layer not in projections:
                return layer.project(x)
            return _with_gradient(projections[layer], x, layer.kernel, layer.bias)

        with projected_by(replay):
            hidden = self.decoder.hidden_states(previous, self.model.encode(batch), words)
        return _with_gradient(logits, hidden, embedding.output_kernel(), embedding.bias)


def _dense_layers(parts: Any) -> list[Dense]:
    """Return those among and within some layers that take packed rows."""
    found = []
    for part in keras.tree.flatten(parts):
        if isinstance(part, Dense):
            found.append(part)
        elif isinstance(part, GeometricAttention):
            found += _dense_layers([part.query_key_value, part.combine])
        elif isinstance(part, keras.Layer):
            found += _dense_layers([x for name, x in vars(part).items() if name[0] != "_"])
    return found


@contextlib.contextmanager
def _recording() -> Iterator[dict[Dense, tf.Tensor]]:
    """Yield a dictionary that gets the projection of each dense layer that is called."""
    projections = {}

    def record(layer: Dense, x: tf.Tensor) -> tf.Tensor:
        projections[layer] = project_few_rows(layer, x)
        return projections[layer]

    with projected_by(record):
        yield projections


def _with_gradient(projection: tf.Tensor, *operands: Any) -> tf.Tensor:
    """Return a recorded xW + b, with its gradient for the operands x, W and b."""

    @tf.custom_gradient
    def recorded(x: tf.Tensor, kernel: tf.Tensor, bias: tf.Tensor) -> Any:
        def gradient(upstream: tf.Tensor) -> tuple[tf.Tensor, ...]:
            own = tf.cast(upstream, x.dtype)
            to_x, to_kernel = tf.matmul(own, kernel, transpose_b=True), tf.matmul(x, own, True)
            return to_x, to_kernel, tf.raw_ops.BiasAddGrad(out_backprop=upstream)

        # Only the gradient uses the operands, so Grappler would let the optimiser change a weight
        # before it is read.
        with tf.control_dependencies([x, kernel, bias]):
            return tf.identity(projection), gradient

    return recorded(*map(keras.ops.convert_to_tensor, operands))
