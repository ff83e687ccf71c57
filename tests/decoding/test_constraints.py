"""Loops and avoided words, against rules on the text itself."""

import re

import numpy as np
import pytest
import tensorflow as tf

import mtsm
from mtsm.decoding.constraints import Limits, constrain
from mtsm.decoding.search import plan_search
from mtsm.errors import SettingsError
from mtsm.settings.groups import DecodeSettings
from mtsm.text.avoiding import encode_avoided

backends = pytest.mark.parametrize("as_array", [np.asarray, tf.constant], ids=["numpy", "tf"])


@pytest.fixture(scope="module")
def subwords(lm_settings):
    return mtsm.Subwords(lm_settings.text)


def first_banned(tokenizer, token_ids, as_array=np.asarray, **limits):
    """Return the text up to the first token that may not follow, or None."""
    scores = as_array(np.zeros((1, len(tokenizer)), "float32"))
    for count, token in enumerate(token_ids):
        words = as_array(np.array([token_ids[:count]], "int32"))
        allowed = constrain(scores, words, Limits(0, 99, 0, **limits), tokenizer.special_ids)
        if allowed[0, token] < 0:
            return tokenizer.decode(token_ids[: count + 1])
    return None


@backends
@pytest.mark.parametrize(
    ("text", "stopped"),
    [
        ("on top of cats on top of cats", "on top of cats on top of cats"),
        ("ohwx ohwx ohwx ohwx ohwx ohwx", "ohwx ohwx ohwx ohwx ohwx"),
        (
            "we go up to the big hill so we go up to the big hill",
            "we go up to the big hill so we go up to the big",
        ),
        ("in the park and in the sun and in the rain", None),
        ("size 1 0 x 1 0 x 1 0 x 1 0", None),
        ("0 " * 30, " ".join("0" * 21)),
    ],
)
def test_a_loop_is_stopped_and_a_fair_repeat_is_not(text, stopped, as_array):
    vocabulary = mtsm.Vocabulary(dict.fromkeys(text.split()))
    ids = [vocabulary.tokens.index(word) for word in text.split()]
    assert first_banned(vocabulary, ids, as_array, word_starts=vocabulary.word_starts) == stopped


@pytest.mark.slow
@pytest.mark.parametrize(
    ("text", "stopped"), [("sks " * 6, "sks sks sks s"), ("A box of 10 x 10 x 10 x 10 cm", None)]
)
def test_a_word_that_begins_with_a_one_letter_token_cannot_loop(text, stopped):
    subwords = mtsm.Subwords()
    ids = subwords.encode(text)[1:-1]
    assert first_banned(subwords, ids, np.asarray, word_starts=subwords.word_starts) == stopped


@backends
@pytest.mark.parametrize(
    ("text", "stopped"),
    [
        ("A wall.", "A wall"),
        ("Two WALLS", "Two WALL"),
        ("the (women)", "the (women"),
        ("a Hot-dog!", "a Hot-dog"),
        ("A firewall, a hot day and a dog", None),
    ],
)
def test_an_avoided_word_is_stopped_in_any_case_and_number(subwords, text, stopped, as_array):
    avoided = encode_avoided(("wall", "Woman", "hot dog"), subwords)
    assert first_banned(subwords, subwords.encode(text)[1:-1], as_array, avoided=avoided) == stopped


def test_no_spelling_of_an_avoided_word_is_sampled(subwords):
    pieces = [
        i
        for i in range(len(subwords))
        if re.fullmatch("[ManE .]|red", subwords.to_text([i]) or "?")
    ]
    pieces += subwords.encode("  ")[1:-1]
    logits = np.full((64, len(subwords)), -30, "float32")
    logits[:, pieces] = 0

    def texts(**changes):
        decoding = DecodeSettings(temperature=1, seed=0, num_captions=64, max_length=200, **changes)
        search, count, limits, option = plan_search(decoding, None, subwords)
        arguments = np.int32(1), count, limits, option, subwords.special_ids
        found = search(lambda *given: (logits, given[2]), np.zeros(64), *arguments)
        return " | ".join(map(subwords.decode, found.token_ids[0]))

    assert re.search(r"(?i)\bm[ae]n\b", texts())
    assert not re.search(r"(?i)\bm[ae]n\b", texts(avoid="man"))


def test_what_is_no_list_of_words_is_refused():
    assert DecodeSettings().changed(avoid=" man, woman,").avoid == ("man", "woman")
    for words, message in ("man,!", "'!' is none"), (["word"] * 100, "at most 300"):
        with pytest.raises(SettingsError, match=message):
            DecodeSettings().changed(avoid=words)


@backends
def test_nothing_but_the_end_follows_a_fifth_sentence(as_array):
    words = ["A", "dog", "of", "1.", "m", "."]
    vocabulary, five = mtsm.Vocabulary(words), "A dog . A dog of 1. m . A dog . A dog . A dog ."
    ids = [vocabulary.tokens.index(word) for word in five.split()]
    limits = {"as_array": as_array, "sentence_marks": vocabulary.sentence_marks}
    assert first_banned(vocabulary, [*ids, vocabulary.special_ids.end], **limits) is None
    assert first_banned(vocabulary, [*ids, *ids], **limits) == vocabulary.decode([*ids, ids[0]])
