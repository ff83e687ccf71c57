"""`fit`, `predict`, `summary` and `export`, as a Keras user calls them."""

import os
import re
from unittest import mock

import keras
import numpy as np
import pytest
import tensorflow as tf

import mtsm
from tests.helpers import noise_image, random_inputs, tiny_model

INPUTS = random_inputs(0)
REGIONS = {name: x for name, x in INPUTS.items() if name != "token_ids"}


@pytest.fixture(scope="module")
def model():
    model = tiny_model("mtsm-small", decoder_layers=1)
    model.decoding = model.decoding_with(max_length=4)
    return model


def summary_of(model, **options):
    parts = []
    with mock.patch.dict(os.environ, COLUMNS="120"):  # So that no cell is wrapped.
        model.summary(print_fn=lambda text, **_: parts.append(text), line_length=110, **options)
    return "".join(parts)


def rows_of(text):
    return re.findall(r"│ (\w+) \(\w+\) +│ (\(.*\)) +│ +([\d,]+) │", text)


def test_predict_generates_without_token_ids_and_gives_logits_with_them(model):
    expected = model.generate(REGIONS)
    for data in REGIONS, tf.data.Dataset.from_tensor_slices(REGIONS).batch(2):
        found = model.predict(data, verbose=0)
        np.testing.assert_array_equal(found.token_ids, expected.token_ids)
        np.testing.assert_allclose(found.scores, expected.scores, atol=1e-4)
    np.testing.assert_allclose(model.predict(INPUTS, verbose=0), model(INPUTS), atol=1e-5)


def test_predict_follows_a_change_of_the_decoding_settings(model, monkeypatch):
    assert model.predict_on_batch(REGIONS).token_ids.shape == (3, 3, 5)
    monkeypatch.setattr(model, "decoding", model.decoding_with(beam_size=2, max_length=6))
    assert model.predict_on_batch(REGIONS).token_ids.shape == (3, 2, 7)


def test_the_summary_reads_like_the_papers_figure():
    model = tiny_model("mtsm", encoder_layers=2)
    text = summary_of(model)
    rows = rows_of(text)
    assert [(name, shape) for name, shape, _ in rows] == [
        ("region_projection", "(None, None, 16)"),
        ("box_geometry", "(None, None, None, 64)"),
        ("encoder_block_1", "(None, None, 16)"),
        ("encoder_block_2", "(None, None, 16)"),
        ("word_embedding", "(None, None, None, 16)"),
        ("decoder_block_1", "(None, None, None, 16)"),
        ("decoder_block_2", "(None, None, None, 16)"),
        ("word_logits", "(None, None, None, 10)"),
    ]
    assert sum(int(count.replace(",", "")) for *_, count in rows) == model.count_params()
    assert f"Total params: {model.count_params():,} " in text


def test_the_expanded_summary_shows_each_blocks_attention():
    model = tiny_model("mtsm", decoder_layers=1)
    text = summary_of(model, expand_nested=True)
    parts = re.findall(r"└ \w+ \((\w+)\) +│ .*│ +([\d,]+) │", text)
    rest = ["Dense", "LayerNormalization"]
    assert [kind for kind, _ in parts] == [
        *("GeometricAttention", *rest),
        *("SelfAttention", "CrossAttention", *rest),
    ]
    in_blocks = sum(x.count_params() for x in (*model.encoder.blocks, *model.decoder.blocks))
    assert sum(int(count.replace(",", "")) for _, count in parts) == in_blocks
    assert f"Total params: {model.count_params():,} " in text


@pytest.mark.parametrize(
    "data",
    [
        (INPUTS, INPUTS["token_ids"]),
        (REGIONS, INPUTS["token_ids"]),
        (REGIONS,),
        (tf.data.Dataset.from_tensors((INPUTS, INPUTS["token_ids"])),),
    ],
)
def test_a_y_is_refused_by_the_name_of_what_takes_its_place(data):
    model = tiny_model(decoder_layers=1)
    model.compile()
    for method in model.fit, model.evaluate:
        with pytest.raises(ValueError, match=r"takes no `y`.*`token_ids`"):
            method(*data, verbose=0)
    assert int(model.optimizer.iterations) == 0


@pytest.mark.parametrize("data", [(["a.jpg"], ["A cat"]), ([("a.jpg", "A cat")],)])
def test_images_and_strings_are_sent_to_the_image_captioner(model, data):
    with pytest.raises(ValueError, match="call `fit` on an ImageCaptioner"):
        model.fit(*data)


@pytest.mark.parametrize(
    "callback",
    [keras.callbacks.LearningRateScheduler(lambda _: 0.1), keras.callbacks.ReduceLROnPlateau()],
)
def test_a_callback_that_sets_the_rate_beside_a_schedule_says_what_to_change(callback):
    model = tiny_model(decoder_layers=1)
    model.compile(keras.optimizers.Adam(mtsm.EpochDecay(1e-3, 2)))
    with pytest.raises(mtsm.MtsmError, match=r"EpochDecay.*plain number"):
        model.fit(INPUTS, callbacks=[callback])


def test_early_stopping_reads_the_scores_from_wherever_it_is_listed(colours, store, vocabulary):
    model = mtsm.Captioner(vocabulary, tiny_model(decoder_layers=1).settings)
    model.decoding = model.decoding_with(max_length=3)
    model.compile(keras.optimizers.SGD(0.0))
    stop = keras.callbacks.EarlyStopping("val_CIDEr", patience=1)
    callbacks = [stop, mtsm.ValidationScores(colours.split("val"), store)]
    batches = mtsm.make_batches(colours.split("val"), store, vocabulary)
    history = model.fit(batches, epochs=5, callbacks=callbacks, verbose=0)
    assert len(history.history["val_CIDEr"]) == 2
    assert callbacks[0] is stop


def test_the_extractors_output_goes_straight_into_a_model(model, extractor):
    images = np.stack([noise_image(seed) for seed in range(2)])
    found, expected = extractor(images), mtsm.pad_regions(extractor.extract(list(images)))
    np.testing.assert_array_equal(found["region_mask"], expected["region_mask"])
    np.testing.assert_allclose(
        model.generate(found).scores, model.generate(expected).scores, atol=0.02
    )
    tokens = {"token_ids": INPUTS["token_ids"][:2]}
    np.testing.assert_allclose(model(found | tokens), model(expected | tokens), atol=0.02)


def test_building_an_extractor_again_keeps_its_changed_weights(extractor):
    own = mtsm.RegionExtractor(extractor.settings)
    own.build(None)
    own.backbone.weights[0].assign(own.backbone.weights[0] + 1)
    weights = own.weights
    own.build((None, None, None, 3))
    assert list(map(id, own.weights)) == list(map(id, weights))
    assert list(own.changed_weights()) == ["backbone/0"]


def test_the_summary_has_a_subclasss_layers_and_what_is_frozen():
    class Adapted(mtsm.Captioner):
        def __init__(self, *args):
            super().__init__(*args)
            self.adapter = keras.layers.Dense(32, name="adapter")

        def encode(self, inputs, training=False):
            return super().encode(inputs | {"features": self.adapter(inputs["features"])})

    plain = tiny_model("mtsm-small", encoder_layers=0)
    model = Adapted(plain.vocabulary, plain.settings)
    model.encoder.trainable = False
    text = summary_of(model)
    assert rows_of(text)[-1] == ("adapter", "(None, None, 32)", "1,056")
    assert "?" not in text
    assert f"Non-trainable params: {model.encoder.count_params():,} " in text
    assert len(model.trainable_weights) == len(model.decoder.weights) + 2


@pytest.mark.slow
def test_keras_export_gives_logits_and_points_to_mtsms(model, tmp_path, caplog):
    model.generate(REGIONS)
    model.export(tmp_path, verbose=False)
    assert "`mtsm.export`" in caplog.text
    loaded = tf.saved_model.load(str(tmp_path))
    np.testing.assert_allclose(loaded.serve(INPUTS), model(INPUTS), atol=1e-5)
