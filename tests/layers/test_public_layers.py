"""`mtsm.layers` and `mtsm.Encoder` in a user's own Functional model."""

import subprocess
import sys

import keras
import numpy as np
import pytest
import tensorflow as tf

import mtsm
from mtsm import layers
from mtsm.settings.seams import KERAS_CLASSES
from tests import numpy_reference
from tests.helpers import random_inputs, randomize, tiny_model

WIDTH = 16
INPUTS = random_inputs(0, width=WIDTH)
MASK = INPUTS["region_mask"]
FEATURES, BOXES = (INPUTS[name] * MASK[..., None] for name in ("features", "boxes"))


def stack(features, boxes, **options):
    x, geometry = (
        layers.FeatureStem(WIDTH, 8, normalize=True)(features),
        layers.BoxGeometry()(boxes),
    )
    for mixer in layers.GeometricAttention(8, 2), layers.FullyConnected(8, [12]):
        x = layers.EncoderBlock(mixer, 12, dropout=0.1)(x, geometry, **options)
    return x


def encoder(preset):
    def encode(features, boxes, mask=None):
        settings = tiny_model(preset, feature_width=WIDTH).settings
        return mtsm.Encoder(settings)(features, boxes, mask).layers[-1]

    return encode


BODIES = {
    "geometric": lambda *x, **options: layers.GeometricAttention(WIDTH, 2)(*x, **options),
    "plain": lambda x, _, **options: layers.SelfAttention(WIDTH, 2)(x, **options),
    "stack": stack,
    "encoder": encoder("mtsm"),
    "encoder without geometry": encoder("fc0"),
}
every_body = pytest.mark.parametrize("body", BODIES.values(), ids=BODIES)


def pooled_model(body):
    features, boxes = keras.Input((None, WIDTH)), keras.Input((None, 4))
    x = keras.layers.GlobalAveragePooling1D()(body(keras.layers.Masking()(features), boxes))
    return randomize(keras.Model([features, boxes], keras.layers.Dense(1)(x)))


@every_body
@pytest.mark.filterwarnings("error:.*mask")
def test_kerass_mask_keeps_padding_out_of_a_whole_model(body):
    model = pooled_model(body)
    alone = [
        model([x[None, m], y[None, m]])[0] for x, y, m in zip(FEATURES, BOXES, MASK, strict=True)
    ]
    np.testing.assert_allclose(model([FEATURES, BOXES]), alone, atol=1e-4)


@every_body
def test_under_a_given_mask_padding_may_hold_anything_and_comes_out_as_zero(body):
    inputs = keras.Input((None, WIDTH)), keras.Input((None, 4)), keras.Input((None,), dtype="bool")
    model = randomize(keras.Model(inputs, body(*inputs[:2], mask=inputs[2])))
    clean = np.asarray(model((FEATURES, BOXES, MASK)))
    dirty = (np.where(MASK[..., None], x, np.nan) for x in (FEATURES, BOXES))
    np.testing.assert_allclose(model((*dirty, MASK)), clean, atol=1e-6)
    np.testing.assert_array_equal(clean.any(axis=-1), MASK)


@pytest.mark.parametrize("name", ["geometric", "stack", "encoder"])
def test_a_model_trains_saves_and_loads(name, tmp_path):
    model, targets = pooled_model(BODIES[name]), np.array([1.0, -2, 3])
    model.compile(keras.optimizers.Adam(0.01), "mse")
    (geometry,) = (x for x in model.weights if x.shape == (64, 2))
    before = geometry.numpy()
    losses = model.fit([FEATURES, BOXES], targets, epochs=30, verbose=0).history["loss"]
    assert losses[-1] < losses[0] / 2
    assert np.abs(geometry.numpy() - before).max() > 0.01
    model.save(tmp_path / "own.keras")
    loaded = keras.saving.load_model(tmp_path / "own.keras")
    np.testing.assert_array_equal(loaded([FEATURES, BOXES]), model([FEATURES, BOXES]))


def test_each_image_of_a_padded_batch_equals_equation_2_also_under_xla_and_in_pixels():
    layer = randomize(layers.GeometricAttention(WIDTH, 4))
    compiled = tf.function(lambda *x: layer(*x, mask=MASK), jit_compile=True)
    masked_boxes = keras.layers.Masking()(BOXES)
    for found in (
        compiled(FEATURES, BOXES),
        layer(FEATURES, masked_boxes),
        compiled(FEATURES, 512 * BOXES),
    ):
        for own, x, boxes, mask in zip(np.asarray(found), FEATURES, BOXES, MASK, strict=True):
            theta_g = np.maximum(numpy_reference.theta_g(layer, boxes[mask]), 1e-6)
            expected = numpy_reference.self_attention(layer, x[mask], theta_g)
            np.testing.assert_allclose(own[mask], expected, atol=2e-3)


def test_under_mixed_precision_the_boxes_keep_their_float32():
    exact, mixed = (layers.GeometricAttention(WIDTH, 2, dtype=x) for x in (None, "mixed_float16"))
    expected, found = (randomize(x)(FEATURES, BOXES, mask=MASK) for x in (exact, mixed))
    assert found.dtype == "float16"
    np.testing.assert_allclose(found, expected, atol=0.02)


def test_a_blocks_dropout_follows_training():
    model = pooled_model(stack)
    same, other = (
        np.array_equal(*(model([FEATURES, BOXES], training=x) for _ in "ab")) for x in (False, True)
    )
    assert (same, other) == (True, False)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: layers.GeometricAttention(WIDTH, 3), "must divide"),
        (lambda: layers.GeometricAttention(WIDTH, 2)(FEATURES), "needs the boxes"),
        (lambda: layers.GeometricAttention(8, 2)(FEATURES, BOXES), r"\(images, regions, 8\)"),
        (lambda: layers.SelfAttention(8, 2)(keras.Input((8,))), r"\(images, regions, 8\)"),
        (lambda: layers.GeometricAttention(WIDTH, 2)(FEATURES, FEATURES), "regions, 4"),
        (lambda: layers.SelfAttention(WIDTH, 2)(FEATURES, mask=MASK[:, None]), "A mask is"),
        (lambda: layers.EncoderBlock(keras.layers.Dense(8), 8), "mixer is a"),
    ],
)
def test_a_wrong_call_is_explained(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_keras_is_told_of_every_public_class_that_a_file_can_name():
    public = (getattr(mtsm, name) for name in mtsm.__all__)
    known = keras.saving.get_custom_objects
    stored = {f"{x.__module__}:{x.__name__}" for x in public if x in known().values()}
    assert stored == set(KERAS_CLASSES)


@pytest.mark.slow
def test_importing_the_layers_is_enough_to_load_a_model_and_its_schedule(tmp_path):
    model = pooled_model(lambda x, boxes: stack(BODIES["encoder"](x, boxes), boxes))
    model.compile(keras.optimizers.Adam(mtsm.Warmup(mtsm.EpochDecay(1e-3, 5), 2)), "mse")
    model.save(tmp_path / "own.keras")
    script = "import mtsm.layers, keras; print(keras.saving.load_model('own.keras').count_params())"
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path)
    assert int(printed) == model.count_params()
