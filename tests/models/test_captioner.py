import functools
import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import mtsm
from mtsm.decoding.beam_search import beam_search
from mtsm.decoding.sampling import sample_best_first
from mtsm.errors import SettingsError
from tests.helpers import log_softmax, random_inputs, tiny_model, uncached_scores

model_for = functools.cache(tiny_model)
# Tracing is slow, so these stand for the rest, which test_presets.py takes one by one.
every_kind = pytest.mark.parametrize("preset", ["mtsm-small", "mtsm", "fc4"])


def test_the_papers_model_has_the_size_that_its_description_gives():
    words, d, inner, heads = 100, 512, 2048, 8
    attention, feed_forward, norm = 4 * (d * d + d), 2 * d * inner + inner + d, 2 * d
    encoder = attention + (64 + 1) * heads + feed_forward + 2 * norm
    decoder = 2 * attention + feed_forward + 3 * norm
    expected = (2048 + 1) * d + 6 * (encoder + decoder) + (2 * d + 1) * words
    model = mtsm.Captioner.from_preset("mtsm", mtsm.Vocabulary(map(str, range(words - 4))))
    assert model.count_params() == expected


@every_kind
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


@every_kind
def test_long_captions_have_their_uncached_scores(preset):
    model, inputs = model_for(preset), random_inputs(3)
    found = model.generate(inputs, beam_size=4, min_length=9, max_length=12)
    token_ids = np.asarray(found.token_ids)
    assert ((token_ids > 3).sum(-1) >= 9).all()
    assert ((token_ids == 2).sum(-1) == 1).all()
    np.testing.assert_allclose(found.scores, uncached_scores(model, inputs, token_ids), atol=1e-3)


@every_kind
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
    model.generate(random_inputs(0, [3]), no_repeat_ngram=2, num_captions=7)
    assert model._graph(beam_search).experimental_get_tracing_count() == 1


@every_kind
def test_samples_come_best_first_with_their_uncached_scores(preset):
    model, inputs = model_for(preset), random_inputs(7)
    options = {"num_captions": 6, "max_length": 7, "temperature": 2, "seed": 1}
    token_ids, scores = map(np.asarray, model.generate(inputs, **options))
    np.testing.assert_allclose(scores, uncached_scores(model, inputs, token_ids), atol=1e-3)
    assert (np.diff(scores) <= 0).all()
    np.testing.assert_array_equal(model.generate(inputs, **options).token_ids, token_ids)
    for other in {"seed": 2}, {"seed": None}:
        assert (model.generate(inputs, **options | other).token_ids != token_ids).numpy().any()
    greedy = model.generate(inputs, beam_size=1, max_length=7).token_ids
    np.testing.assert_array_equal(model.generate(inputs, top_k=1, max_length=7).token_ids, greedy)
    assert model._graph(sample_best_first).experimental_get_tracing_count() == 1


def test_an_ensemble_takes_the_mean_of_each_words_probabilities():
    models, inputs = [model_for("mtsm"), model_for("fc4")], random_inputs(8)
    token_ids, scores = map(np.asarray, mtsm.Ensemble(models).generate(inputs, 3, 6, 4))
    whole = inputs | {"token_ids": np.pad(token_ids, [(0, 0), (0, 0), (1, 0)], constant_values=1)}
    mean = np.mean([np.exp(log_softmax(model(whole))) for model in models], axis=0)
    each = np.log(np.take_along_axis(mean[:, :, :-1], token_ids[..., None], -1)[..., 0])
    np.testing.assert_allclose(scores, (each * (token_ids != 0)).sum(-1), atol=1e-3)


@pytest.mark.parametrize(
    ("changes", "message"),
    [({"num_words": 7}, "another vocabulary"), ({"feature_width": 8}, "8 wide")],
)
def test_an_ensemble_refuses_a_model_that_does_not_fit(changes, message):
    with pytest.raises(SettingsError, match=f"Model 2 .*{message}"):
        mtsm.Ensemble([model_for("mtsm"), tiny_model(**changes)])


def test_wrong_arguments_are_named():
    model, inputs = model_for("mtsm"), random_inputs(0)
    with pytest.raises(SettingsError, match="beam_size cannot be 0"):
        model.generate(inputs, beam_size=0)
    narrow = inputs | {"features": inputs["features"][..., :5]}
    for call in model, model.generate:
        with pytest.raises(ValueError, match="features are 5 wide"):
            call(narrow)


def test_generate_takes_a_subclasss_step():
    class Stubborn(mtsm.Captioner):
        def step(self, *arguments):
            logits, caches = super().step(*arguments)
            return logits + 100 * np.eye(10, dtype="float32")[7], caches

    plain = tiny_model(decoder_layers=1)
    stubborn = Stubborn(plain.vocabulary, plain.settings)
    stubborn.set_weights(plain.get_weights())
    # Ending costs as much after one 7 as after two, so the length must be fixed.
    before, after = (
        model.generate(random_inputs(0), min_length=2, max_length=2).token_ids[:, 0].numpy()
        for model in (plain, stubborn)
    )
    assert 7 not in before
    assert after.tolist() == [[7, 7, 2]] * 3
