from pathlib import Path

import numpy as np
import pytest

import mtsm
from mtsm.errors import SettingsError
from tests.metrics.test_token_metrics import coco_scores

VOCABULARY = mtsm.Vocabulary(["a", "dog", "on", "the", "grass", "cat"])
CAPTIONS = [("A dog on the grass.",), (), ("A zebra on the sand", "a yak"), ("the cat", "a zebra")]
DATASET = mtsm.Dataset(
    tuple(mtsm.Example(str(i), i, "train", own, Path()) for i, own in enumerate(CAPTIONS)),
    "test",
    Path(),
)


def rewards(reward, texts, images):
    token_ids = [(VOCABULARY.encode(text)[1:] + [0] * 8)[:8] for text in texts]
    return mtsm.make_reward(reward, DATASET, VOCABULARY)(token_ids, images)


@pytest.mark.parametrize(
    ("name", "metric"), [("CIDEr-D", "CIDEr"), ("bleu4", "BLEU-4"), ("rouge_l", "ROUGE-L")]
)
def test_words_outside_the_vocabulary_stay_apart_and_the_end_counts(name, metric):
    references = [
        [[*text.lower().strip(".").split(), "END"] for text in own] for own in CAPTIONS if own
    ]
    drawn = ["a dog on the END", "a UNKNOWN on the UNKNOWN END", "a UNKNOWN END"]
    expected = coco_scores([text.split() for text in drawn], references)[metric]
    ours = rewards(name, ["a dog on the", "a zebra on the sand", "a zebra"], [0, 2, 3])
    np.testing.assert_allclose(ours, expected, atol=1e-9)


def test_a_mix_is_the_weighted_sum():
    def length(token_ids, images):
        return (token_ids > 3).sum(axis=1) + images

    batch = ["a dog on the grass", "the cat"], [0, 3]
    cider, rouge = rewards("cider", *batch), rewards("rouge", *batch)
    np.testing.assert_allclose(rewards("cider + 0.5*rouge", *batch), cider + rouge / 2)
    mixed = rewards({"2*cider": 3, length: -0.1}, *batch)
    np.testing.assert_allclose(mixed, 6 * cider - [0.5, 0.5])


@pytest.mark.parametrize(
    ("reward", "image", "message"),
    [
        ("meteor", 0, "use cider, bleu4, rouge"),
        ({}, 0, "a name, a function"),
        (lambda token_ids, images: 1.0, 0, "one number for each of 1 captions"),
        (lambda token_ids, images: [np.nan], 0, "not finite"),
        ("cider", 1, "no captions"),
    ],
)
def test_a_wrong_reward_is_named(reward, image, message):
    with pytest.raises(SettingsError, match=message):
        rewards(reward, ["a dog"], [image])
