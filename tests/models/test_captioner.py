import functools
import itertools

import keras
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import mtsm
from mtsm.errors import SettingsError
from tests import numpy_reference
from tests.helpers import log_softmax, random_inputs, tiny_model

model_for = functools.cache(tiny_model)
every_preset = pytest.mark.parametrize("preset", mtsm.PRESETS)


def uncached_scores(model, inputs, captions):
    """Log-probabilities of (images, captions, length) tokens, from one full forward pass."""
    starts = np.ones_like(captions[..., :1])
    logits = model(inputs | {"token_ids": np.concatenate([starts, captions], axis=-1)})
    each = np.take_along_axis(log_softmax(logits)[..., :-1, :], captions[..., None], -1)[..., 0]
    return (each * (captions != 0)).sum(-1)


@every_preset
def test_logits_equal_the_model_written_out_in_numpy(preset):
    model, inputs = model_for(preset), random_inputs(0)
    logits = np.asarray(model(inputs))
    assert logits.shape == (3, 2, 7, len(model.vocabulary))
    for image, caption in itertools.product(range(3), range(2)):
        real = inputs["region_mask"][image]
        token_ids = np.trim_zeros(inputs["token_ids"][image, caption])
        regions = inputs["features"][image, real], inputs["boxes"][image, real]
        expected = numpy_reference.logits(model, *regions, token_ids)
        np.testing.assert_allclose(logits[image, caption, : len(token_ids)], expected, atol=2e-4)


def test_the_papers_model_has_the_size_that_its_description_gives():
    words, d, inner, heads = 100, 512, 2048, 8
    attention, feed_forward, norm = 4 * (d * d + d), 2 * d * inner + inner + d, 2 * d
    encoder = attention + (64 + 1) * heads + feed_forward + 2 * norm
    decoder = 2 * attention + feed_forward + 3 * norm
    expected = (2048 + 1) * d + 6 * (encoder + decoder) + (2 * d + 1) * words
    model = mtsm.Captioner.from_preset("mtsm", mtsm.Vocabulary(map(str, range(words - 4))))
    assert model.count_params() == expected


@every_preset
def test_cached_steps_give_the_uncached_logits(preset):
    model, inputs = model_for(preset), random_inputs(1)
    token_ids = inputs["token_ids"].reshape(6, 7)
    expected = np.reshape(model(inputs), (6, 7, -1))
    memories, caches = model.encode(inputs), model.empty_caches(6)
    for position, column in enumerate(token_ids.T):
        logits, caches = model.step(memories, column, position, caches)
        real = column != 0
        np.testing.assert_allclose(np.asarray(logits)[real], expected[real, position], atol=1e-4)


@every_preset
def test_generate_finds_what_uncached_exhaustive_search_finds(preset):
    model, inputs = model_for(preset), random_inputs(2)
    every = [words for n in (1, 2) for words in itertools.product(range(4, 10), repeat=n)]
    captions = np.array([[[*words, 2, 0][:3] for words in every]] * 3)
    scores = uncached_scores(model, inputs, captions)
    order = np.argsort(-scores, axis=1)
    found = model.generate(inputs, beam_size=len(every), max_length=2)
    np.testing.assert_allclose(found.scores, np.take_along_axis(scores, order, 1), atol=1e-4)
    best = np.take_along_axis(captions, order[:, :5, None], 1)
    np.testing.assert_array_equal(found.token_ids[:, :5], best)


@every_preset
def test_long_captions_have_their_uncached_scores(preset):
    model, inputs = model_for(preset), random_inputs(3)
    found = model.generate(inputs, beam_size=4, min_length=9, max_length=12)
    token_ids = np.asarray(found.token_ids)
    assert ((token_ids > 3).sum(-1) >= 9).all()
    assert ((token_ids == 2).sum(-1) == 1).all()
    np.testing.assert_allclose(found.scores, uncached_scores(model, inputs, token_ids), atol=1e-3)


@every_preset
@given(
    seed=st.integers(0, 2**20),
    counts=st.lists(st.integers(1, 6), min_size=2, max_size=5),
    padding=st.integers(0, 5),
    filler=st.sampled_from([0.0, 1e4, np.nan]),
)
def test_a_caption_ignores_its_batch_its_padding_and_region_order(
    preset, seed, counts, padding, filler
):
    model, inputs = model_for(preset), random_inputs(seed, counts)
    del inputs["token_ids"]
    order = np.random.default_rng(seed).permutation(max(counts) + padding)
    batch = {
        name: np.pad(x, [(0, padding * (axis == 1)) for axis in range(x.ndim)])[:, order]
        for name, x in inputs.items()
    }
    batch["features"][~batch["region_mask"]] = batch["boxes"][~batch["region_mask"]] = filler
    limits = {"beam_size": 3, "min_length": 3, "max_length": 6}
    together = model.generate(batch, **limits)
    for image, count in enumerate(counts):
        alone = model.generate(
            {k: x[image : image + 1, :count] for k, x in inputs.items()}, **limits
        )
        np.testing.assert_array_equal(alone.token_ids[0], together.token_ids[image])
        np.testing.assert_allclose(alone.scores[0], together.scores[image], atol=1e-4)


@pytest.mark.parametrize(("preset", "matters"), [("mtsm", True), ("transformer", False)])
def test_boxes_matter_to_the_geometric_model_alone(preset, matters):
    model, inputs = model_for(preset), random_inputs(4)
    moved = inputs | {"boxes": random_inputs(5)["boxes"]}
    assert (np.abs(model(moved) - model(inputs)).max() > 1e-3) == matters


def test_one_graph_serves_every_shape_and_setting():
    model = model_for("mtsm")
    model.generate(random_inputs(0, [2]), beam_size=1)
    model.generate(random_inputs(0, [4, 1]), beam_size=2, max_length=5, length_penalty=1)
    assert model._search.experimental_get_tracing_count() == 1


@every_preset
def test_survives_a_keras_file(preset, tmp_path):
    model, inputs = model_for(preset), random_inputs(6)
    model.save(tmp_path / "model.keras")
    copy = keras.saving.load_model(tmp_path / "model.keras")
    assert (copy.vocabulary, copy.decoding) == (model.vocabulary, model.decoding)
    np.testing.assert_array_equal(copy(inputs), model(inputs))


def test_wrong_arguments_are_named():
    model, inputs = model_for("mtsm"), random_inputs(0)
    with pytest.raises(SettingsError, match="beam_size cannot be 0"):
        model.generate(inputs, beam_size=0)
    narrow = inputs | {"features": inputs["features"][..., :5]}
    for call in model, model.generate:
        with pytest.raises(ValueError, match="features are 5 wide"):
            call(narrow)
