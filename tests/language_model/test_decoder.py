"""The adapted decoder, against its own uncached pass and against merged weights."""

import numpy as np
import pytest

import mtsm
from mtsm.decoding.beam_search import beam_search
from mtsm.errors import SettingsError
from mtsm.text.subwords import Subwords
from tests.helpers import (
    caption_regions,
    log_softmax,
    random_inputs,
    randomize,
    regions_of,
    tiny_model,
)
from tests.tiny_smolvlm import WIDTH

INPUTS = random_inputs(0, width=WIDTH)


def new_model(settings, **changes):
    settings = settings.override_group("model", changes)
    return mtsm.Captioner(Subwords(settings.text), settings.model, settings.decode)


@pytest.fixture(scope="module")
def model(lm_settings):
    return randomize(new_model(lm_settings, encoder_mixer="geometric", adapter_rank=2))


def uncached_scores(model, inputs, token_ids):
    special = model.vocabulary.special_ids
    previous = np.pad(token_ids[..., :-1], [(0, 0), (0, 0), (1, 0)], constant_values=special.start)
    logits = log_softmax(model(inputs | {"token_ids": previous}))
    each = np.take_along_axis(logits, token_ids[..., None], -1)[..., 0]
    return (each * (token_ids != special.pad)).sum(-1)


def test_cached_steps_give_the_uncached_scores_whatever_the_batch(model):
    token_ids, scores = map(np.asarray, model.generate(INPUTS, beam_size=3, max_length=6))
    np.testing.assert_allclose(scores, uncached_scores(model, INPUTS, token_ids), atol=1e-3)
    assert not np.isin(token_ids, model.vocabulary.special_ids.reserved).any()
    alone = model.generate({name: x[:1, :3] for name, x in INPUTS.items()}, 3, 6)
    np.testing.assert_array_equal(alone.token_ids[0], token_ids[0])
    np.testing.assert_allclose(alone.scores[0], scores[0], atol=1e-3)


def test_a_prompt_turns_the_adapters_off_unless_they_are_asked_for(model, lm_settings):
    base, options = new_model(lm_settings), {"prompt": "Describe it.", "max_length": 3}
    token_ids, scores = map(np.asarray, model.generate(INPUTS, **options))
    prompted = INPUTS | base.prompt_inputs(base.decoding_with(**options))
    np.testing.assert_allclose(scores, uncached_scores(base, prompted, token_ids), atol=1e-3)
    assert np.abs(scores - uncached_scores(base, INPUTS, token_ids)).max() > 0.1
    adapted = model.generate(INPUTS, **options, adapter_scale=1).scores
    assert np.abs(adapted - scores).max() > 0.1
    assert model._graph(beam_search, "word_starts").experimental_get_tracing_count() == 1


def test_geometry_starts_with_no_effect_and_then_has_one(model, lm_settings):
    inputs = INPUTS | {"token_ids": np.tile(model.vocabulary.encode("A wall"), (3, 1, 1))}
    fresh, plain = new_model(lm_settings, encoder_mixer="geometric"), new_model(lm_settings)
    np.testing.assert_allclose(fresh(inputs), plain(inputs), atol=1e-6)
    moved = inputs | {"boxes": random_inputs(1)["boxes"]}
    assert np.abs(model(moved) - model(inputs)).max() > 1e-3


def test_merged_adapters_give_the_same_logits_and_leave_the_shared_weights(model):
    inputs = INPUTS | {"token_ids": np.tile(model.vocabulary.encode("A wall"), (3, 2, 1))}
    expected, merged = model(inputs), model.copy()
    assert merged.decoder.llama is model.decoder.llama
    merged.decoder.prepare_export(model.decoding)
    merged.decoder.merge_adapters(model.decoding)
    for weight in merged.weights:
        if weight.name == "up":
            weight.assign(np.full(weight.shape, np.nan))
    np.testing.assert_allclose(merged(inputs), expected, atol=1e-3)
    np.testing.assert_array_equal(model(inputs), expected)


def test_attention_covers_each_token_and_the_real_regions(model):
    for caption in caption_regions(model, regions_of(INPUTS), attention=True, max_length=4):
        words, weights = caption.attention
        assert "".join(words) == caption.text
        assert weights.shape == (len(words), len(caption.regions))
        np.testing.assert_allclose(weights.sum(axis=1), 1, atol=1e-5)


def test_an_ensemble_across_tokenizers_is_refused_with_the_reason(model):
    with pytest.raises(SettingsError, match=r"another vocabulary .* cannot be averaged"):
        mtsm.Ensemble([model, tiny_model()])
