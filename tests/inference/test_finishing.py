"""Whole sentences, prepended text and each word's probability."""

import math

import numpy as np
import pytest
import tensorflow as tf

import mtsm
from mtsm.errors import ImageError, SettingsError
from mtsm.runtimes.runtime import Generated, Hypothesis, Runtime
from mtsm.settings.groups import DecodeSettings
from mtsm.text.sentences import WHOLE_SENTENCES, whole_sentences
from tests.fake_runtime import REGIONS
from tests.helpers import caption_regions, log_softmax, random_inputs, regions_of, tiny_model


class Echo(Runtime):
    """An image is its own caption, which is cut off."""

    decoding = DecodeSettings(whole_sentences=True)

    def read(self, source):
        return source

    def generate(self, images, request):
        return [Generated(REGIONS, [Hypothesis(text, -1.0, True)]) for text in images]


@pytest.mark.parametrize(
    ("text", "whole"),
    [
        ("A dog. It runs! And th", "A dog. It runs!"),
        ('A sign says "Stop." It is', 'A sign says "Stop."'),
        ('A sign says "Stop". It', 'A sign says "Stop".'),
        ("A dog.", "A dog."),
        ("A cup. It holds 0.", "A cup."),
        ("A book by J. R", ""),
        ("It costs 1.50 at shop.example and", ""),
        ("一只狗。它在", "一只狗。"),
    ],
)
def test_python_and_a_graph_find_the_same_last_sentence(text, whole):
    assert whole_sentences(text) == whole
    assert tf.strings.regex_full_match(text, WHOLE_SENTENCES) == bool(whole)
    in_graph = tf.strings.regex_replace(text, WHOLE_SENTENCES, r"\1\2").numpy().decode()
    assert in_graph == (whole or text)


def test_a_caption_without_a_whole_sentence_fails_alone():
    captioner = mtsm.ImageCaptioner.on(Echo())
    first, second = captioner.caption_each(["A dog and a", "A cat. It"], prepend="ohwx,")
    assert isinstance(first, ImageError)
    assert "without a whole sentence" in str(first)
    assert (second.text, second.truncated) == ("ohwx, A cat.", True)


@pytest.mark.parametrize("options", [{"beam_size": 3}, {"temperature": 1, "num_captions": 2}])
def test_each_word_has_the_probability_of_an_uncached_pass(options):
    model, inputs = tiny_model(), random_inputs(0)
    options |= {"min_length": 3, "max_length": 5, "attention": True, "prepend": "my style"}
    for index, caption in enumerate(caption_regions(model, regions_of(inputs), **options)):
        assert " ".join(word.text for word in caption.words) == caption.text
        assert "".join(caption.attention.words) == caption.text
        ids = model.vocabulary.encode(caption.text.removeprefix("my style "))
        logits = model(inputs | {"token_ids": np.tile(ids[:-1], (3, 1, 1))})[index, 0]
        expected = [
            math.exp(row[i]) for row, i in zip(log_softmax(logits), ids[1:-1], strict=False)
        ]
        assert [x.probability for x in caption.words] == pytest.approx([1, 1, *expected], rel=0.02)


def test_a_model_that_has_not_learnt_a_style_refuses_it(captioner):
    for style, message in ("detailed", "has not learnt detailed"), ("keywords", "with --keywords"):
        with pytest.raises(SettingsError, match=message):
            captioner.caption_each([], style=style)
