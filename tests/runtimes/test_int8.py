"""int8 and LiteRT's float32, against the Keras models that they are converted from."""

import logging
import subprocess
import sys
import uuid

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import ops

import mtsm
from mtsm.errors import ConversionError, SettingsError, StoreError
from mtsm.layers.language_model.llama_block import rms_norm
from mtsm.layers.language_model.low_rank_adapter import Frozen
from mtsm.layers.language_model.token_table import TokenTable
from mtsm.runtimes.litert import cache
from mtsm.runtimes.litert.conversion import convert, trace
from mtsm.runtimes.litert.converted_run import ConvertedRun
from mtsm.runtimes.litert.network import Network
from mtsm.runtimes.litert.tracing import frozen_copy, trace_decoder
from mtsm.utils.cache import cache_folder
from mtsm.vision.backbones.smolvlm import SmolVlmTower
from tests.helpers import (
    call,
    demo_photo,
    flip_a_bit,
    json_lines,
    noise_image,
    random_inputs,
    randomize,
    soak,
    tiny_model,
)
from tests.tiny_smolvlm import WIDTH

IMAGES = [noise_image(0), noise_image(1, 50, 33, colour=(200, 40, 40))]


def converted(signatures, int8):
    convert(signatures, path := cache_folder() / uuid.uuid4().hex, int8=int8)
    return Network(path)


class InInt8(ConvertedRun):
    def candidates(self, inputs, beam_size=None, **changes):
        regions = {name: x for name, x in inputs.items() if name != "token_ids"}
        return self.search(regions, self.request(beam_size=beam_size, **changes))


class InFloat32(InInt8):
    """The same conversion and search without the rounding, so that the tokens must agree."""

    def __init__(self, model):
        super().__init__(model)
        signatures = trace_decoder(frozen_copy(model, model.decoding))
        self.converted = converted(signatures, int8=False)

    def network(self, decoding):
        return self.converted


def assert_same(found, expected):
    np.testing.assert_array_equal(found.token_ids, expected.token_ids)
    np.testing.assert_allclose(found.scores, expected.scores, atol=2e-3)


def test_the_converted_search_is_the_keras_one_while_images_finish_at_different_times():
    model, inputs = tiny_model(), random_inputs(1, region_counts=(3, 5, 1, 4, 2, 5))
    table = model.decoder.embedding.output_table
    table.assign(table * 6)  # Peaked distributions, so that lengths vary.
    runtime = InFloat32(model)
    lengths = set()
    for options in {"beam_size": 1}, {"beam_size": 3}, {"length_penalty": 1, "no_repeat_ngram": 2}:
        found = runtime.candidates(inputs, max_length=12, **options)
        assert_same(found, model.generate(inputs, max_length=12, **options))
        lengths.add(len(set((found.token_ids > 0).sum(-1).max(-1))))
    assert max(lengths) > 1


@pytest.mark.slow
@pytest.mark.parametrize("kind", [soak("fc4"), "unmasked", "ensemble", "language model"])
def test_every_kind_of_decoder_converts(kind, lm_settings):
    inputs = random_inputs(0)
    if kind == "language model":
        settings = lm_settings.override({"model.encoder_mixer": "geometric"})
        model = randomize(mtsm.Captioner(mtsm.Subwords(settings.text), settings.model))
        inputs = random_inputs(0, width=WIDTH)
    elif kind == "ensemble":
        model = mtsm.Ensemble([tiny_model(), tiny_model("fc0", linked_layers=1)])
    else:
        model = tiny_model(look_ahead_mask=False) if kind == "unmasked" else tiny_model(kind)
    found = InFloat32(model).candidates(inputs, 3, max_length=5)
    assert_same(found, model.generate(inputs, 3, max_length=5))


def product(layer):
    return {"run": trace(lambda x: {"y": layer(x)}, {"x": tf.TensorSpec((None, 64))})}


def dense(activation=None):
    layer = keras.layers.Dense(256, activation)
    layer.build((None, 64))
    return randomize(layer)


def test_a_conversion_is_reused_until_the_weights_or_the_graph_change(
    monkeypatch, tmp_path, caplog
):
    monkeypatch.setenv("MTSM_CACHE", str(tmp_path))
    layer, x = dense(), np.random.default_rng(0).normal(size=(3, 64)).astype("float32")

    def run(layer):
        return cache.in_int8(product(layer), "it")("run", x=x)["y"]

    first, (path,) = run(layer), cache_folder().rglob("*.tflite")
    assert 1e-4 < np.abs(first - layer(x)).max() < 0.1
    assert path.stat().st_size < 2 * 64 * 256

    written = path.stat().st_ino
    np.testing.assert_array_equal(run(dense()), first)  # Its layer has another name.
    assert [one.stat().st_ino for one in cache_folder().rglob("*.tflite")] == [written]
    flip_a_bit(path)
    with caplog.at_level(logging.WARNING):
        np.testing.assert_array_equal(run(layer), first)
    assert "damaged" in caplog.text

    np.testing.assert_allclose(run(dense("relu")), np.maximum(first, 0), atol=1e-5)
    layer.kernel.assign(-layer.kernel)
    np.testing.assert_allclose(run(layer), layer(x), atol=0.1)


def test_the_cache_knows_each_weight_by_its_place_in_the_graph():
    def key(scales, strategy=tf.distribute.get_strategy):
        with strategy().scope():
            weights = [tf.Variable(float(scale)) for scale in scales]
            return cache._key(product(lambda x: tf.stack([x * weight for weight in weights])))

    assert key(range(20)) == key(range(20)) != key([1, 0, *range(2, 20)])
    assert key([1, 2], tf.distribute.MirroredStrategy) != key(
        [2, 1], tf.distribute.MirroredStrategy
    )


def test_the_cache_ignores_how_many_layers_were_made_before():
    def key(*names):
        layers = [keras.layers.Dense(64, kernel_initializer="ones", name=name) for name in names]
        return cache._key(product(lambda x: layers[1](layers[0](x))))

    assert key("dense_8", "dense_9") == key("dense_9", "dense_10")


def test_a_huge_channel_that_a_gain_damps_does_not_take_up_int8s_range():
    random = np.random.default_rng(0)
    x, matrix = random.normal(size=(2, 64, 64)).astype("float32")
    huge, gain = np.eye(64, dtype="float32")[0] * 300, Frozen([1e-3] + [1.0] * 63, "float32")
    tower = SmolVlmTower(64, 64, num_layers=0, image_size=16, patch_size=4, shuffle=2)
    tower.positions.assign(x[:16] + huge)
    tower.gain.assign(gain.variable)
    tower.connector.kernel.assign(random.normal(size=(256, 64)))

    def both(x):
        tokens = ops.reshape(tower(ops.reshape(x[:12], (1, 16, 16, 3))), (4, 64))
        return ops.concatenate(
            [tokens, ops.matmul(rms_norm(x + huge, gain.variable, 1e-5), matrix)]
        )

    found, expected = converted(product(both), int8=True)("run", x=x)["y"], both(x)
    errors = np.linalg.norm(found - expected, axis=1) / np.linalg.norm(expected, axis=1)
    assert 1e-3 < errors.min() <= errors.max() < 0.03


def test_a_tokens_embedding_is_not_rounded_at_the_scale_of_the_largest():
    rows = np.random.default_rng(0).normal(size=(2000, 64)).astype("float32")
    rows[0] *= 50
    table, ids = (
        TokenTable(Frozen(rows, "float32")).with_row_scales(),
        np.arange(2000, dtype="int32"),
    )
    np.testing.assert_allclose(table(ids), rows, rtol=1e-6)
    traced = trace(lambda ids: {"y": table(ids)}, {"ids": tf.TensorSpec((None,), tf.int32)})
    found = converted({"run": traced}, int8=True)("run", ids=ids)["y"]
    assert 1e-3 < np.max(np.linalg.norm(found - rows, axis=1) / np.linalg.norm(rows, axis=1)) < 0.02


def test_what_cannot_be_converted_is_named():
    with pytest.raises(ConversionError, match="no built-in op for this use of Asin"):
        converted(product(tf.math.asin), int8=True)

    class Sorted(mtsm.Ensemble):
        def generate(self, *arguments, **options):
            return super().generate(*arguments, **options)

    with pytest.raises(ConversionError, match="overrides `generate`"):
        InInt8(Sorted([tiny_model()])).candidates(random_inputs(0))

    class Biased(mtsm.Captioner):
        def step_function(self, inputs):
            return super().step_function(inputs)

    plain = tiny_model()
    ensemble = mtsm.Ensemble([plain, Biased(plain.vocabulary, plain.settings)])
    with pytest.raises(ConversionError, match="Biased overrides `step_function`"):
        InInt8(ensemble).candidates(random_inputs(0))
    with pytest.raises(SettingsError, match="no gradients"):
        mtsm.RegionExtractor.from_preset("mtsm-fast", trainable=True, precision="int8").build()


@pytest.mark.slow
def test_it_follows_weights_that_change_after_its_first_caption():
    model, inputs = tiny_model(), random_inputs(0)
    runtime = InInt8(model)
    before = runtime.candidates(inputs, max_length=4)
    table = model.decoder.embedding.output_table
    table.assign(table + np.eye(*table.shape, k=-4) * 3)
    after = runtime.candidates(inputs, max_length=4)
    assert_same(after, model.generate(inputs, max_length=4))  # Too small to be quantised.
    assert np.abs(after.scores - before.scores).max() > 0.1


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["detr", "dinov2", "tuned siglip", "smolvlm"])
def test_every_kind_of_extractor_gives_nearly_the_same_regions(
    kind, tiny_settings, tiny_dinov2, siglip_changes, lm_settings
):
    pooled = {"features.backbone": tiny_dinov2, "features.box_features": "pooled"}
    tuned = siglip_changes | {"train.backbone_layers": 1}
    settings = {
        "detr": tiny_settings,
        "dinov2": tiny_settings.override(pooled | {"features.boxes": False}),
        "tuned siglip": mtsm.get_preset("mtsm-siglip").override(tuned),
        "smolvlm": lm_settings,
    }[kind]
    extractor = mtsm.RegionExtractor(settings.features)
    pairs = zip(
        *(x.extract(IMAGES) for x in (extractor.with_precision("int8"), extractor)), strict=True
    )
    for found, expected in pairs:
        assert found.labels == expected.labels
        np.testing.assert_allclose(found.boxes, expected.boxes, atol=0.02)
        error = np.linalg.norm(found.features - expected.features)
        assert error < 0.05 * np.linalg.norm(expected.features)


@pytest.mark.slow
def test_the_commands_take_int8_and_a_store_records_it(
    trained_run, colours_folder, tiny_changes, tmp_path
):
    photos, int8 = sorted(colours_folder.glob("images/*"))[:3], ("--precision", "int8")
    lines = json_lines(call("caption", *photos, "--model", trained_run, *int8, "--json"))
    assert [line["caption"].split()[1] for line in lines] == ["red", "green", "blue"]
    call("caption", *photos, "--model", trained_run, *int8, "--html", tmp_path / "gallery.html")

    changes = [f"--set={name}={value}" for name, value in tiny_changes.items()]
    call("extract", colours_folder, "--out", tmp_path / "store", *changes, *int8)
    assert mtsm.FeatureStore(tmp_path / "store").settings.precision == "int8"
    test = mtsm.load_dataset(colours_folder).split("test")
    scores = mtsm.evaluate(mtsm.load(trained_run, precision="int8"), test, tmp_path / "store")
    assert scores.captions == mtsm.evaluate(mtsm.load(trained_run), test).captions
    with pytest.raises(StoreError, match="precision is 'int8' there"):
        mtsm.evaluate(mtsm.load(trained_run), test, tmp_path / "store")


@pytest.mark.slow
def test_once_it_is_converted_a_run_captions_without_tensorflow(tmp_path):
    extractor = mtsm.RegionExtractor.from_preset("mtsm-fast")
    mtsm.save(
        mtsm.ImageCaptioner(extractor, tiny_model(feature_width=384)), run := tmp_path / "run"
    )
    captioner, photo = mtsm.load(run, precision="int8"), demo_photo("chelsea.png")
    (found,) = captioner.caption(photo, attention=True, max_length=3)
    features = extractor.extract(photo)[0].features
    error = np.linalg.norm(found.regions.features - features) / np.linalg.norm(features)
    assert 1e-3 < error < 0.2
    assert "".join(found.attention.words) == found.text
    with pytest.raises(SettingsError, match="this model is none"):
        captioner.caption(photo, prompt="Say more.")

    program = "import sys; from mtsm.cli.main import main; main(standalone_mode=False); "
    program += "print('tensorflow' in sys.modules)"
    options = "--model", run, "--precision", "int8", "--set", "decode.max_length=3"
    command = [sys.executable, "-c", program, "caption", photo, *options]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert done.stdout == f"{photo}\t{found.text}\nFalse\n"
    assert "Converting" not in done.stderr

    captioner.model.decoding = captioner.model.decoding_with(max_length=1)
    assert captioner.runtime.decoding.max_length == 1
