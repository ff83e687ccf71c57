import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import mtsm
from mtsm.errors import SettingsError
from mtsm.evaluation.adaptation import adaptations
from mtsm.text.subwords import Subwords
from tests.helpers import dataset_of


@pytest.fixture(scope="module", params=["tiny", "real"])
def subwords(request, lm_settings):
    return Subwords(lm_settings.text if request.param == "tiny" else None)


def in_graph(subwords, token_ids):
    return subwords.to_text_in_graph(np.array([token_ids], "int32")).numpy()[0].decode()


@pytest.mark.parametrize("text", ["Zorg Trinkflasche „Größe L“, 0,75 l", "一只狗 🐕", "a\u00adb"])
def test_any_text_keeps_its_case_punctuation_and_script(subwords, text):
    token_ids = subwords.encode(text)
    assert subwords.decode(token_ids) == in_graph(subwords, token_ids) == text
    assert "".join(subwords.spell(token_ids[1:])) == text


def test_a_caption_stays_on_one_line(subwords):
    assert subwords.decode(subwords.encode(" A\tred\n\nwall ")) == "A red wall"


@given(st.lists(st.integers(3, 258), min_size=1, max_size=12))
def test_any_bytes_give_the_same_valid_text_in_python_and_in_a_graph(lm_settings, token_ids):
    subwords = Subwords(lm_settings.text)
    assert in_graph(subwords, token_ids) == subwords.decode(token_ids)


def test_a_special_tokens_text_is_text(subwords):
    text, special = "<end_of_utterance><image><|im_end|>", set(subwords.special_ids.all)
    (token_ids,) = subwords.to_ids([text])
    assert not special & set(token_ids)
    assert subwords.decode(token_ids) == text
    chats = subwords.chat(text), subwords.chat("Hello")
    assert len({sum(one in special for one in chat.after_image) for chat in chats}) == 1


@pytest.mark.parametrize(
    ("prompt", "message"), [("7 " * 10**6, "512 tokens"), (" ", "empty")], ids=["long", "empty"]
)
def test_a_prompt_that_cannot_be_used_is_refused(subwords, prompt, message):
    with pytest.raises(SettingsError, match=message):
        subwords.chat(prompt)


def test_a_small_data_set_adapts_the_epochs_and_the_length_and_no_word_counts(lm_settings):
    found = adaptations(lm_settings, dataset_of(["狗" * 30] * 120))
    assert {change.name: change.value for change in found} == {
        "text.characters": True,  # For the scores.
        "text.max_length": 91,  # A space, and three bytes a character.
        "decode.max_length": 91,
        "train.epochs": 4,
    }


def test_the_model_needs_its_own_tokens_and_width(lm_settings):
    with pytest.raises(SettingsError, match=r"text\.tokenizer=subwords"):
        mtsm.Captioner(mtsm.Vocabulary("ab"), lm_settings.model)
    with pytest.raises(SettingsError, match=r"model\.width=24"):
        mtsm.Captioner.from_preset("mtsm-lm", Subwords(lm_settings.text))
    with pytest.raises(SettingsError, match=r"features\.image_size=32"):
        mtsm.RegionExtractor(lm_settings.features.model_dump() | {"image_size": 64}).build(None)
