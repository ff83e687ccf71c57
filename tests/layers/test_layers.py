"""Every layer goes through the same checks."""

import keras
import numpy as np
import pytest

from mtsm.layers.box_geometry import BoxGeometry
from mtsm.layers.cross_attention import CrossAttention
from mtsm.layers.decoder_block import DecoderBlock
from mtsm.layers.encoder_block import EncoderBlock
from mtsm.layers.feature_stem import FeatureStem
from mtsm.layers.fully_connected import FullyConnected
from mtsm.layers.geometric_attention import GeometricAttention
from mtsm.layers.packing import Packing
from mtsm.layers.residual import Residual
from mtsm.layers.self_attention import SelfAttention
from mtsm.layers.word_embedding import WordEmbedding
from tests.helpers import random_boxes, randomize

RANDOM = np.random.default_rng(0)
MASK = np.array([[1, 1, 1], [1, 1, 0]], bool)
ROWS = keras.ops.convert_to_tensor(RANDOM.normal(size=(5, 8)).astype("float32"))
BOXES = random_boxes(RANDOM, 2, 9)


def mix(layer, packing):
    return layer.call_packed(ROWS, packing, BoxGeometry()(BOXES[:, : packing.length]))


def cross(layer, packing):
    memory = getattr(layer, "cross_attention", layer).project_memory(ROWS[::-1], packing)
    return layer(ROWS, memory, packing=packing)


def decoder_block(**kwargs):
    mixer = SelfAttention(8, 2, causal=True, **kwargs)
    return DecoderBlock(mixer, 2, inner_width=12, norm_first=True, **kwargs)


CASES = {
    "SelfAttention": (lambda **k: SelfAttention(8, 2, causal=True, **k), mix),
    "GeometricAttention": (lambda **k: GeometricAttention(8, 2, **k), mix),
    "CrossAttention": (lambda **k: CrossAttention(8, 2, **k), cross),
    "EncoderBlock": (lambda **k: EncoderBlock(GeometricAttention(8, 2, **k), 12, 0.1, **k), mix),
    "DecoderBlock": (decoder_block, cross),
    "FullyConnected": (lambda **k: FullyConnected(8, (12, 12), **k), mix),
    "EncoderBlock after a stem": (lambda **k: EncoderBlock(None, 12, width=8, **k), mix),
    "DecoderBlock, unlinked": (
        lambda **k: DecoderBlock(FullyConnected(8, **k), 2, linked=False, inner_width=12, **k),
        lambda x, packing: x(ROWS, memory=None, packing=packing),
    ),
    "FeatureStem, deep": (
        lambda **k: FeatureStem(8, 4, hidden_widths=[6, 8], relu=True, **k),
        lambda x, _: x(ROWS),
    ),
    "Residual": (lambda **k: Residual(8, 0.1, False, **k), lambda x, _: x(ROWS, ROWS[::-1])),
    "FeatureStem": (lambda **k: FeatureStem(8, 4, True, 0.1, **k), lambda x, _: x(ROWS)),
    "WordEmbedding": (
        lambda **k: WordEmbedding(9, 8, **k),
        lambda x, packing: x.logits(x(np.arange(5), packing.positions)),
    ),
    "BoxGeometry": (BoxGeometry, lambda x, _: x(BOXES)),
}
every_layer = pytest.mark.parametrize(("make", "run"), CASES.values(), ids=CASES)


@every_layer
def test_survives_serialisation(make, run):
    layer = randomize(make())
    expected = run(layer, Packing(MASK))
    copy = keras.saving.deserialize_keras_object(keras.saving.serialize_keras_object(layer))
    copy.set_weights(layer.get_weights())
    np.testing.assert_array_equal(run(copy, Packing(MASK)), expected)


@pytest.mark.parametrize("name", [name for name, case in CASES.items() if case[1] in (mix, cross)])
def test_ignores_more_padding(name):
    make, run = CASES[name]
    layer, wider = randomize(make()), np.pad(MASK, ((0, 0), (0, 6)))
    np.testing.assert_allclose(run(layer, Packing(wider)), run(layer, Packing(MASK)), atol=1e-5)


@every_layer
@pytest.mark.parametrize(("policy", "error"), [("mixed_float16", 0.02), ("mixed_bfloat16", 0.1)])
def test_mixed_precision_stays_near_float32(make, run, policy, error):
    expected = run(randomize(make()), Packing(MASK))
    mixed = run(randomize(make(dtype=policy)), Packing(MASK))
    np.testing.assert_allclose(keras.ops.cast(mixed, "float32"), expected, atol=error)


def test_packing_keeps_real_rows_in_order():
    padded, packing = RANDOM.normal(size=(2, 3, 4)).astype("float32"), Packing(MASK[:, ::-1])
    np.testing.assert_array_equal(packing.pack(padded), padded[MASK[:, ::-1]])
    np.testing.assert_array_equal(packing.positions, [0, 1, 2, 1, 2])
    restored = packing.unpack(packing.pack(padded))
    np.testing.assert_array_equal(restored, padded * MASK[:, ::-1, None])
