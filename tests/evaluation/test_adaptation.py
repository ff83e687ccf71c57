import pytest

import mtsm
from mtsm.evaluation.adaptation import adaptations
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
