import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

import mtsm
from mtsm.errors import DatasetError
from mtsm.text.normalization import tokenize


@pytest.mark.parametrize(
    ("caption", "words"),
    [
        ("A Dog, running!", "a dog running"),
        ("black-and-white\u00a0photo\r\n", "black and white photo"),
        ("The man 's hat is n't the man’s", "the mans hat isnt the mans"),
        ("CAFE\u0301 ＯＰＥＮ «Москва» किताब", "café open москва किताब"),
        ("<end> <pad>", "end pad"),
        (" ... ", ""),
    ],
)
def test_words_are_lower_case_without_punctuation(caption, words):
    assert list(tokenize([caption])) == [words.split()]


def test_ids_follow_frequency_after_the_four_special_ones():
    vocabulary = mtsm.Vocabulary.build(iter(["b b a c", "a b d d"]), min_count=2)
    assert vocabulary.tokens == ("<pad>", "<start>", "<end>", "<unk>", "b", "a", "d")
    assert len(vocabulary) == 7
    assert vocabulary.encode("A c, B") == [1, 5, 3, 4, 2]
    assert vocabulary.decode([1, 5, 4, 2, 6, 0]) == "a b"


def test_limits_on_words_and_length():
    vocabulary = mtsm.Vocabulary.build(["b b a c"], min_count=1, max_words=2, max_length=3)
    assert vocabulary.encode("c a b b b") == [1, 3, 5, 4, 2]


@given(st.lists(st.text(), max_size=4))
def test_any_text_survives_encoding_and_json(captions):
    vocabulary = mtsm.Vocabulary.build([*captions, "word"], min_count=1, max_length=1000)
    copy = mtsm.Vocabulary.from_config(json.loads(json.dumps(vocabulary.get_config())))
    assert copy == vocabulary
    decoded = [copy.decode(ids) for ids in vocabulary.encode_all(captions)]
    assert decoded == [" ".join(words) for words in tokenize(captions)]


def test_too_few_captions_name_the_remedy():
    with pytest.raises(DatasetError, match=r"text\.min_count"):
        mtsm.Vocabulary.build(["a dog"])
