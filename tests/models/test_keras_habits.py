"""`predict`, `summary` and `export`, as a Keras user calls them."""

import os
import re
from unittest import mock

import keras
import numpy as np
import pytest
import tensorflow as tf

import mtsm
from tests.helpers import random_inputs, tiny_model

INPUTS = random_inputs(0)
REGIONS = {name: x for name, x in INPUTS.items() if name != "token_ids"}


@pytest.fixture(scope="module")
def model():
    model = tiny_model("mtsm-small", decoder_layers=1)
    model.decoding = model.decoding_with(max_length=4)
    return model


def summary_of(model):
    parts = []
    with mock.patch.dict(os.environ, COLUMNS="120"):  # So that no cell is wrapped.
        model.summary(print_fn=lambda text, **_: parts.append(text), line_length=110)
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
