"""Choosing among an image's captions by a function of the image and the text."""

import numpy as np
import pytest

import mtsm
from mtsm.errors import SettingsError
from mtsm.images.loading import load_image
from tests.helpers import caption_regions, random_inputs, regions_of, tiny_model

REGIONS = regions_of(random_inputs(0))


@pytest.fixture(scope="module")
def model():
    return tiny_model(decoder_layers=1)


def length_times_image(images, texts):
    return [int(image) * len(text.split()) for image, text in zip(images, texts, strict=True)]


def test_the_caption_its_score_attention_and_cut_are_the_chosen_beams(model):
    options = {"beam_size": 60, "max_length": 2, "attention": True}  # There are 42 captions.
    beams = caption_regions(model, REGIONS, num_captions=60, **options)
    signs = ["1", "-1", "0"]
    found = caption_regions(
        model, REGIONS, signs, num_captions=50, rerank=length_times_image, **options
    )
    for caption, own, sign in zip(found, beams, signs, strict=True):
        expected = sorted(own.candidates, key=lambda one: -int(sign) * len(one.text.split()))
        assert list(caption.candidates) == expected
        assert (caption.text, caption.score) == expected[0]
        assert "".join(caption.attention.words) == caption.text
    assert [caption.truncated for caption in found[:2]] == [True, False]
    assert found[0].text != beams[0].text or found[1].text != beams[1].text


def test_the_function_sees_each_images_own_pixels_and_prefix(trained_run, colours):
    images = [load_image(one.path) for one in colours.take(9)] * 2
    prefixes, seen = [f"{'a ' * (1 + number % 3)}".strip() for number in range(18)], []

    def record(images, texts):
        seen.extend(zip(images, texts, strict=True))
        return [0] * len(texts)

    captions = mtsm.load(trained_run).caption(iter(images), prefix=prefixes, rerank=record)
    for image, prefix, caption, (pixels, text) in zip(
        images, prefixes, captions, seen[::3], strict=True
    ):
        np.testing.assert_array_equal(pixels, image)
        assert caption.text == text
        assert text.startswith(prefix)
        assert len(caption.candidates) == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"beam_size": 1}, "Raise beam_size"),
        ({"beam_size": 3, "top_k": 3}, "Raise num_captions"),
        ({"beam_size": 3}, "each of its 9 pairs"),
    ],
)
def test_nothing_to_choose_from_and_a_wrong_function_are_refused(model, options, message):
    with pytest.raises(SettingsError, match=message):
        caption_regions(model, REGIONS, rerank=lambda images, texts: [1.0], max_length=3, **options)


def test_reranking_does_not_hide_a_doubtful_caption_from_the_check(
    captioner, colours, matcher, monkeypatch
):
    path = colours[0].path
    first, second = (text for text, _ in captioner.caption(path, num_captions=2)[0].candidates)
    scores = {first: 0.01, second: 0.5}

    def match(images, texts, precision=None):
        return [scores.get(str(text), 0) for text in texts]

    monkeypatch.setattr(matcher, "cosines", match)
    (caption,) = captioner.caption(path, rerank=match, check=True)
    assert (caption.text, caption.match, caption.review) == (second, 0.5, True)
    scores[first] = 0.4
    assert not captioner.caption(path, rerank=match, check=True)[0].review
