import json
import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

import mtsm
from mtsm.errors import DatasetError
from mtsm.settings.groups import TextSettings
from mtsm.text.normalization import tokenize


@pytest.mark.parametrize(
    ("caption", "words"),
    [
        ("A Dog, running!", "a dog running"),
        ("black-and-white\u00a0photo\r\n", "black and white photo"),
        ("The man 's hat is n't the man’s", "the mans hat isnt the mans"),
        ("CAFE\u0301 ＯＰＥＮ «Москва» किताब", "café open москва किताब"),
        ("GROẞE Straße, ΟΔΌΣ", "große straße οδός"),
        ("น้ำ می\u200cرود soft\u00adly ‼\ufe0f", "น้ำ می\u200cرود softly"),
        ("Ice\0cream™", "ice creamtm"),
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


def round_trip(caption, **settings):
    vocabulary = mtsm.Vocabulary.build([caption, "x"], min_count=1, max_length=1000, **settings)
    return vocabulary.decode(vocabulary.encode(caption))


def test_verbatim_text_keeps_one_token_for_a_word_wherever_it_stands():
    caption = 'USB-C, 12.5 oz (USB-C) "oz".'
    assert round_trip(caption, verbatim=True) == caption
    words = mtsm.Vocabulary.build([caption], min_count=1, verbatim=True).words
    assert {word for word in words if word.isprintable()} == {"USB-C", "12.5", "oz"}


@given(st.text(st.characters(exclude_categories=["C", "Z"]) | st.sampled_from(" a1.,-<>")))
@pytest.mark.parametrize("characters", [False, True])
def test_any_verbatim_text_comes_back_as_written(characters, caption):
    expected = " ".join(unicodedata.normalize("NFC", caption).split())
    assert round_trip(caption, verbatim=True, characters=characters) == expected


def test_characters_keep_their_marks_and_the_spaces_between_words():
    settings = TextSettings(characters=True)
    assert list(tokenize(["一只狗。", "ที่ A b"], settings)) == [[*"一只狗"], ["ที่", *" a b"]]
    assert round_trip("iPhone 15 手机。", characters=True) == "iphone 15 手机"


def test_a_case_folded_vocabulary_gives_the_ids_it_gave():
    vocabulary = mtsm.Vocabulary.from_config({"words": ["grosse", "οδόσ", "میرود"], "settings": {}})
    assert vocabulary.encode("Große οδός می\u200cرود été") == [1, 4, 5, 6, 3, 2]
    assert vocabulary.encode_references(["große été ça été"]) == [[4, 7, 8, 7, 2]]


@pytest.mark.parametrize(("folded", "added"), [(True, ["cat"]), (False, ["cat", "große"])])
def test_new_words_come_after_the_old(folded, added):
    old = mtsm.Vocabulary(["dog", "grosse"], folded=folded)
    new = old.extended(["cat cat große große dog dog fox"], TextSettings(min_count=2))
    assert new.words == ("dog", "grosse", *added)


@pytest.mark.parametrize(
    ("text", "options", "words"),
    [
        ("A dog runs.", {}, ["a", " dog", " runs"]),
        ("(USB-C, oz.)", {"verbatim": True}, ["(", "USB-C", ",", " oz", ".", ")"]),
        ("一只狗", {"characters": True}, ["一", "只", "狗"]),
    ],
)
def test_spelling_gives_each_token_its_part_of_the_text(text, options, words):
    vocabulary = mtsm.Vocabulary.build([text], min_count=1, **options)
    assert vocabulary.spell([*vocabulary.encode(text)[1:], 0]) == words
