"""Captions that begin with a user's words, and captions that are cut off."""

import itertools

import numpy as np
import pytest

import mtsm
from mtsm.decoding.beam_search import beam_search
from mtsm.decoding.constraints import Limits
from mtsm.errors import SettingsError
from mtsm.text.prefixes import encode_prefixes, spell
from mtsm.text.subwords import Subwords
from tests.helpers import (
    call,
    caption_regions,
    json_lines,
    random_inputs,
    regions_of,
    tiny_model,
    uncached_scores,
)

INPUTS = random_inputs(0)


@pytest.fixture(scope="module")
def model():
    return tiny_model(decoder_layers=1)


def test_the_search_finds_the_best_caption_with_each_prefix_and_another_word(model):
    texts, prefixes = ["w5 w5", "", "zebra"], [[9, 9], [], [3]]
    found = model.generate(INPUTS, beam_size=250, max_length=3, prefix=texts)
    for image, prefix in enumerate(prefixes):
        lengths = range(1, 4 - len(prefix))
        every = [
            [*prefix, *rest] for n in lengths for rest in itertools.product(range(4, 10), repeat=n)
        ]
        captions = np.array([[[*words, 2, 0, 0][:4] for words in every]] * 3)
        scores = uncached_scores(model, INPUTS, captions)[image]
        assert found.token_ids[image, 0].numpy().tolist() == captions[0, scores.argmax()].tolist()
        np.testing.assert_allclose(found.scores[image, :6], np.sort(scores)[::-1][:6], atol=1e-4)


def test_samples_and_their_attention_have_the_prefix_as_it_was_typed(model):
    options = {"temperature": 2, "num_captions": 3, "max_length": 5, "attention": True}
    for caption in caption_regions(model, regions_of(INPUTS), prefix="A  Zebra, w1", **options):
        assert all(one.text.startswith("A Zebra, w1 w") for one in caption.candidates)
        assert "".join(caption.attention.words) == caption.text
        assert len(caption.attention.words) == len(caption.attention.weights)


@pytest.mark.parametrize(
    ("kind", "prefix", "wanted", "expected"),
    [
        ("subwords", "A pack of", " 5", "A pack of 5"),  # A space, and then a digit.
        ("subwords", "एक", " कुत्ता", "एक कुत्ता"),
        ("subwords", "一只", "狗", "一只狗"),
        ("subwords", "A red", ", wall", "A red, wall"),
        ("subwords", "A red", "x", "A red wall"),  # The last word stays whole.
        ("subwords", "A red", ".", "A red. wall"),  # A full stop is no word.
        ("characters", "a red", " w", "a red w"),
        ("verbatim", "A red", "", "A red wall"),
        ("words", "…", "", "… wall"),
    ],
)
def test_what_follows_a_prefix_is_another_word(kind, prefix, wanted, expected, lm_settings):
    """The model wants `wanted` and then the end. Its second choice is always " wall"."""
    changes = {} if kind == "words" else {kind: True}
    if kind == "subwords":
        tokenizer = Subwords(lm_settings.text)
    else:
        tokenizer = mtsm.Vocabulary.build(["A red wall."], 1, **changes)
    special, (whole, (*_, wall)) = (
        tokenizer.special_ids,
        tokenizer.to_ids([prefix + wanted, "wall"]),
    )
    if kind == "words":
        whole = [wall]
    table = np.zeros((41, len(tokenizer)), "float32")
    table[:, wall] = 5
    table[np.arange(41), (whole + [special.end] * 41)[:41]] = 10
    limits = Limits(1, 40, 0, prefixes=encode_prefixes([prefix], tokenizer, 40))
    found = beam_search(
        lambda _, position, state: (table[None, position], state), (), 1, 1, limits, 0.0, special
    )
    assert "".join(spell(found.token_ids[0, 0].numpy(), prefix, tokenizer)) == expected


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"prefix": "w1 " * 10**6}, "no room for a word within 51 tokens"),
        ({"prefix": "w1 w2", "max_length": 2}, "no room"),
        ({"prefix": ["w1", "w2"]}, "each of the 1 images"),
        ({"prompt": "Describe it."}, "instruction to a language model"),
    ],
    ids=["endless", "full", "too many", "prompt"],
)
def test_a_wrong_request_is_refused_before_any_image_is_read(options, message, model, extractor):
    with pytest.raises(SettingsError, match=message):
        mtsm.ImageCaptioner(extractor, model).caption(["missing.jpg"], **options)


def test_the_command_takes_a_prefix_and_marks_what_is_cut_off(trained_run, colours):
    arguments = "caption", colours[0].path, "--model", trained_run, "--json"
    (line,) = json_lines(call(*arguments, "--prefix", "A blue"))
    assert (line["caption"][:11], line["truncated"]) == ("A blue wall", False)
    (line,) = json_lines(call(*arguments, "--set", "decode.max_length=2"))
    assert (line["caption"], line["truncated"]) == ("a red", True)
    assert "language model" in call(*arguments, "--prompt", "Say more.", status=2).stderr
