"""Every preset at its own depth, and mixes of parts that the papers did not make."""

import functools
import itertools

import keras
import numpy as np
import pytest
import tensorflow as tf

import mtsm
from tests import numpy_reference
from tests.helpers import (
    FEATURE_WIDTH,
    caption_regions,
    random_inputs,
    regions_of,
    soak,
    tiny_model,
    uncached_scores,
)

MIXES = {
    "geometric encoder, deep decoder": ("mtsm-small", {"decoder_mixer": "deep"}),
    "deeper decoder": ("fc5", {"encoder_layers": 2, "decoder_layers": 4, "linked_layers": None}),
    "deeper encoder": ("fc3", {"decoder_layers": 2, "norm_first": True}),
    "one link": ("transformer", {"encoder_layers": 2, "decoder_layers": 2, "linked_layers": 1}),
}
# Presets that differ in their features alone would be the same tiny model.
DISTINCT = {
    preset.model.model_copy(update={"feature_width": 1}): name
    for name, preset in reversed(mtsm.PRESETS.items())
    if preset.model.decoder == "transformer"
}
CASES = {name: (name, {}) for name in reversed(DISTINCT.values())} | MIXES
every_case = pytest.mark.parametrize("case", CASES)


def depth_of(preset):
    return mtsm.get_preset(preset).model.model_dump(include={"encoder_layers", "decoder_layers"})


@functools.cache
def model_for(case):
    preset, changes = CASES[case]
    return tiny_model(preset, **depth_of(preset) | changes)


def assert_equals_numpy(model):
    inputs = random_inputs(0)
    logits = np.asarray(model(inputs))
    assert logits.shape == (3, 2, 7, len(model.vocabulary))
    for image, caption in itertools.product(range(3), range(2)):
        real = inputs["region_mask"][image]
        token_ids = np.trim_zeros(inputs["token_ids"][image, caption])
        regions = inputs["features"][image, real], inputs["boxes"][image, real]
        expected = numpy_reference.logits(model, *regions, token_ids)
        np.testing.assert_allclose(logits[image, caption, : len(token_ids)], expected, atol=2e-4)


@every_case
def test_logits_equal_the_model_written_out_in_numpy(case):
    assert_equals_numpy(model_for(case))


@pytest.mark.parametrize("case", ["mtsm-small", "fc1", "one link", "no mask"])
def test_attention_is_the_mean_over_the_heads_that_chose_each_word(case):
    model = model_for(case) if case in CASES else tiny_model("fc-sa", look_ahead_mask=False)
    regions = regions_of(random_inputs(2))
    for caption in caption_regions(model, regions, attention=True, min_length=2, max_length=4):
        assert "".join(caption.attention.words) == caption.text
        token_ids, own = model.vocabulary.encode(caption.text), caption.regions
        for index, weights in enumerate(caption.attention.weights):
            features, before, heads = own.features.astype("float16"), token_ids[: index + 1], []
            numpy_reference.logits(model, features, own.boxes, before, heads)
            np.testing.assert_allclose(weights, np.mean(heads, axis=0)[-1], atol=1e-3)


@every_case
def test_cached_steps_give_the_uncached_logits(case):
    model, inputs = model_for(case), random_inputs(1)
    token_ids = inputs["token_ids"].reshape(6, 7)
    expected = np.reshape(model(inputs), (6, 7, -1))
    memories, caches = model.encode(inputs), model.empty_caches(6)
    for position, column in enumerate(token_ids.T[:4]):
        logits, caches = model.step(memories, column, position, caches)
        real = column != 0
        np.testing.assert_allclose(np.asarray(logits)[real], expected[real, position], atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize(
    "case", [one if one in ("mtsm-small", "fc6") else soak(one) for one in CASES]
)
def test_learns_its_captions_and_keeps_them_through_a_file(case, tmp_path):
    preset, changes = CASES[case]
    keras.utils.set_random_seed(0)
    sizes = {"width": 32, "num_heads": 2, "inner_width": 32, "feature_width": FEATURE_WIDTH}
    vocabulary = mtsm.Vocabulary("abcdef")
    model = mtsm.Captioner.from_preset(preset, vocabulary, **sizes | changes)
    captions = np.array([[[1, 4, 5, 6, 2]], [[1, 7, 5, 2, 0]], [[1, 8, 9, 4, 2]]], "int32")
    inputs = random_inputs(0) | {"token_ids": captions}
    model.compile(keras.optimizers.Adam(2e-3))
    model.fit(tf.data.Dataset.from_tensors(inputs).repeat(150), verbose=0)

    model.save(tmp_path / "model.keras")
    copy = keras.saving.load_model(tmp_path / "model.keras", compile=False)
    assert (copy.vocabulary, copy.decoding) == (model.vocabulary, model.decoding)
    np.testing.assert_array_equal(copy(inputs), model(inputs))
    token_ids, scores = map(np.asarray, copy.generate(inputs, beam_size=2, max_length=5))
    assert list(map(vocabulary.decode, token_ids[:, 0])) == ["a b c", "d b", "e f a"]
    np.testing.assert_allclose(scores, uncached_scores(model, inputs, token_ids), atol=1e-3)


@pytest.mark.parametrize(
    ("preset", "layers", "stem", "decoder"),
    [
        ("fc0", 3, [512], [512]),
        ("fc1", 6, [512], [512]),
        ("fc2", 12, [512], [512]),
        ("fc3", 3, [4096, 512], [512]),
        ("fc4", 3, [512], [2048, 2048, 2048, 512]),
        ("fc5", 3, [1024, 2048, 512], [512]),
        ("fc6", 3, [4096, 512], [2048, 2048, 2048, 512]),
        ("fc7", 6, [4096, 512], [2048, 2048, 2048, 512]),
        ("fc8", 6, [512], [2048, 2048, 2048, 512]),
    ],
)
def test_the_fc_presets_are_table_2_of_the_paper(preset, layers, stem, decoder):
    settings = mtsm.get_preset(preset).model
    assert (settings.width, settings.inner_width) == (512, 2048)
    model = tiny_model(preset, width=8, inner_width=32, **depth_of(preset))  # A 64th of that.

    def widths(layer):
        return [64 * weight.shape[1] for weight in layer.weights if weight.name == "kernel"]

    assert sorted(widths(model.encoder.stem)) == sorted(stem)
    assert [widths(block.mixer) for block in model.encoder.blocks[1:]] == [[512]] * (layers - 1)
    assert [sorted(widths(block.mixer)) for block in model.decoder.blocks] == [
        sorted(decoder)
    ] * layers
    assert [block.linked for block in model.decoder.blocks] == [False] * (layers - 3) + [True] * 3


def test_fc4_has_about_70_percent_more_parameters_than_fc_sa():
    vocabulary = mtsm.Vocabulary(map(str, range(10_000)))
    fc4, fc_sa = (
        mtsm.Captioner.from_preset(n, vocabulary).count_params() for n in ("fc4", "fc-sa")
    )
    assert 1.6 < fc4 / fc_sa < 1.9


@pytest.mark.parametrize(("preset", "matters"), [("fc0", False), ("fc4", False), ("fc-sa", True)])
def test_the_look_ahead_mask_matters_to_attention_alone(preset, matters):
    inputs = random_inputs(2)
    masked, unmasked = (tiny_model(preset, look_ahead_mask=mask) for mask in (True, False))
    assert np.array_equal(masked(inputs), unmasked(inputs)) != matters
    assert_equals_numpy(unmasked)


def test_an_fc_decoder_sees_the_last_word_alone():
    inputs = random_inputs(3, [4]) | {"token_ids": np.array([[[1, 4, 5, 6], [1, 9, 8, 6]]])}
    first, second = np.asarray(model_for("fc4")(inputs))[0]
    np.testing.assert_allclose(first[3], second[3], atol=1e-6)
    assert np.abs(first[2] - second[2]).max() > 1e-3


def test_without_the_mask_each_word_is_decoded_from_its_whole_prefix():
    model, inputs = tiny_model("fc-sa", look_ahead_mask=False), random_inputs(4, [3])
    token_ids, scores = map(np.asarray, model.generate(inputs, 2, max_length=4, min_length=3))
    for caption, score in zip(token_ids[0], scores[0], strict=True):
        tokens, expected = [1, *np.trim_zeros(caption)], 0
        for count in range(1, len(tokens)):
            logits = numpy_reference.logits(
                model, inputs["features"][0], inputs["boxes"][0], tokens[:count]
            )[-1]
            expected += logits[tokens[count]] - np.logaddexp.reduce(logits)
        assert score == pytest.approx(expected, abs=1e-3)
