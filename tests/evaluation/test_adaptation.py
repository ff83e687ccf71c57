import pytest

import mtsm
from mtsm.evaluation.adaptation import adaptations
from mtsm.text.tokenizer import build_tokenizer
from tests.helpers import dataset_of

SMALL = mtsm.get_preset("mtsm-small")


def changes(dataset, **options):
    return {one.name: one.value for one in adaptations(SMALL, dataset, **options)}


def test_a_small_data_set_gets_every_word_more_steps_and_its_last_epoch():
    dataset = dataset_of(["a dog"] * 24, held_out=3)
    expected = {
        "text.min_count": 1,
        "train.batch_size": 3,
        "train.epochs": 30,
        "train.keep": "last",
    }
    assert changes(dataset) == expected
    assert changes(dataset, keep=expected) == {}


def test_a_large_one_changes_only_if_too_many_words_would_be_unknown():
    assert changes(dataset_of(["a dog"] * 1200)) == {}
    assert changes(dataset_of([f"a dog{i // 3}" for i in range(1200)])) == {"text.min_count": 3}


@pytest.mark.parametrize(
    ("caption", "is_split"),
    [
        ("一只狗在沙滩上跑", True),
        ("สุนัขวิ่งบนชายหาด", True),
        ("一只 狗 在 跑", False),
        ("개가 달린다", False),
    ],
)
def test_text_without_spaces_is_split_into_characters(caption, is_split):
    assert ("text.characters" in changes(dataset_of([caption]))) == is_split


def test_lengths_grow_where_they_count_characters():
    found = changes(dataset_of(["狗" * 80]))
    assert (found["text.max_length"], found["decode.max_length"]) == (80, 80)


@pytest.mark.parametrize("name", ["flickr8k", "coco"])
def test_the_public_data_sets_train_with_the_presets_own_values(sample_data, name):
    assert changes(mtsm.load_dataset(sample_data / name)) == {}


@pytest.mark.parametrize("caption", ["12.5 oz", "only $9.99", "at -5°C", "50% cotton", "l'été"])
def test_captions_that_need_their_signs_are_learnt_as_written(caption):
    found = changes(dataset_of([caption, *["A dog's ball, in the park."] * 20]))
    settings = SMALL.override(found).text
    tokenizer = build_tokenizer([caption], settings)
    assert settings.verbatim
    assert tokenizer.decode(tokenizer.encode(caption)) == caption


def test_fine_tuning_on_few_captions_of_known_words_takes_a_low_rate():
    known = mtsm.Vocabulary(["a", "dog"])
    assert changes(dataset_of(["a dog"] * 24), known=known)["train.learning_rate"] == 1e-4
    assert "train.learning_rate" not in changes(dataset_of(["ein Hund"] * 24), known=known)
