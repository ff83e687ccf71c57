"""`captioner.fit`, on images and strings."""

from pathlib import Path
from unittest import mock

import keras
import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

import mtsm
from mtsm.training import fitting
from mtsm.utils.cache import data_folder
from tests.helpers import COLOURS, encoded, noise_image, tiny_model

IMAGES = [noise_image(100 + i, colour=colour) for i, colour in enumerate(COLOURS.values())]
TEXTS = [f"A {name} wall stands there" for name in COLOURS]


@pytest.fixture
def untrained(extractor, vocabulary, tiny_settings):
    model = mtsm.Captioner(vocabulary, tiny_settings.model, tiny_settings.decode)
    return mtsm.ImageCaptioner(extractor, model)


@pytest.fixture
def given(untrained, monkeypatch):
    """Return what reaches the model's own `fit`: each image's features and texts, in each split."""
    fit = mock.Mock()
    monkeypatch.setattr(mtsm.Captioner, "fit", fit)

    def read(batches):
        decode = untrained.model.vocabulary.decode
        return sorted(
            (tuple(filter(None, map(decode, rows))), round(float(np.mean(features)), 2))
            for batch in batches or ()
            for rows, features in zip(batch["token_ids"], batch["features"], strict=True)
        )

    def call(*data, **options):
        untrained.fit(*data, verbose=0, **options)
        return read(fit.call_args.args[0]), read(fit.call_args.kwargs.get("validation_data"))

    return call


def test_it_learns_from_arrays_and_strings_and_extracts_each_image_once(untrained):
    pairs = [
        (noise_image(i, colour=x), f"A {name} wall")
        for i, (name, x) in enumerate([*COLOURS.items()] * 4, 200)
    ]
    untrained.model.compile(keras.optimizers.Adam(0.01))
    spooled = set(data_folder().rglob("*"))
    stop = keras.callbacks.EarlyStopping("val_CIDEr", patience=20)
    extract = mtsm.RegionExtractor.extract
    with mock.patch.object(
        mtsm.RegionExtractor, "extract", autospec=True, side_effect=extract
    ) as calls:
        history = untrained.fit(pairs, pairs[:3], epochs=12, callbacks=[stop], verbose=0)
    assert sum(len(call.args[1]) for call in calls.call_args_list) == 12
    assert [x.text for x in untrained.caption(IMAGES)] == [f"a {x} wall" for x in COLOURS]
    assert history.history["val_loss"][-1] < history.history["val_loss"][0] / 2
    assert history.history["val_CIDEr"][-1] > 100
    assert set(data_folder().rglob("*")) == spooled  # No copy of the photos stays behind.


def test_every_form_of_pairs_gives_the_same_batches(given, tmp_path):
    paths = [tmp_path / split / "a.png" for split in ("train", "val", "test")]
    for path, image in zip(paths, IMAGES, strict=True):
        path.parent.mkdir()
        Image.fromarray(image).save(path)
    expected = given(list(zip(IMAGES, TEXTS, strict=True)))
    assert [texts for texts, _ in expected[0]] == sorted((x.lower(),) for x in TEXTS)
    assert not expected[1]
    slices, files = (
        tf.data.Dataset.from_tensor_slices,
        [encoded(Image.fromarray(x)) for x in IMAGES],
    )
    for data in (
        zip(paths, TEXTS, strict=True),
        dict(zip(map(str, paths), TEXTS, strict=True)),
        [(Image.fromarray(image), [text]) for image, text in zip(IMAGES, TEXTS, strict=True)],
        slices((np.stack(IMAGES), TEXTS)),
        slices((np.stack(IMAGES) / 255, TEXTS)).batch(2),
        slices((list(map(str, paths)), [[text, ""] for text in TEXTS])),
        slices((files, tf.ragged.constant([[text] for text in TEXTS]))).batch(3),
    ):
        assert given(data) == expected


def test_a_data_sets_test_split_is_never_trained_on(given, colours):
    assert list(map(len, given(colours))) == [18, 3]
    assert list(map(len, given(colours, colours.split("test").take(2)))) == [18, 2]
    assert list(map(len, given(colours.split("val")))) == [3, 0]
    rows = [{"image": x.path, "caption": x.captions[0], "split": x.split} for x in colours]
    assert list(map(len, given(rows))) == [18, 3]


def test_words_that_the_vocabulary_lacks_are_named(given, caplog):
    given([(IMAGES[0], "A red wall")])
    assert "vocabulary" not in caplog.text
    given([(IMAGES[0], "A red Zorgle"), (IMAGES[1], "A zorgle wall, blorping away")])
    assert "lacks 3 of the captions' words (50% of their text)" in caplog.text
    assert ": zorgle, blorping, away." in caplog.text


def test_an_uncompiled_model_gets_a_rate_that_a_callback_can_set(untrained):
    halving = keras.callbacks.LearningRateScheduler(lambda _, rate: rate / 2)
    history = untrained.fit([(IMAGES[0], TEXTS[0])], epochs=2, callbacks=[halving], verbose=0)
    assert history.history["learning_rate"] == pytest.approx([1e-4, 5e-5])


PAIRS = tf.data.Dataset.from_tensors((IMAGES[0], TEXTS[0]))


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (["a.jpg", "b.jpg"], {"validation_data": TEXTS}, r"not an \(image, caption\) pair"),
        ([], {}, "no rows"),
        (PAIRS, {"y": TEXTS}, "does not take y.*token_ids"),
        (PAIRS, {"validation_split": 0.1}, "`validation_data`"),
        (PAIRS, {"callbacks": [keras.callbacks.EarlyStopping("val_CIDEr")]}, "`validation_data`"),
        (PAIRS.repeat(), {}, "Remove `repeat`"),
        (tf.data.Dataset.from_tensors(IMAGES[0]), {}, r"are \(image, caption\)"),
        (tf.data.Dataset.from_tensors((IMAGES[0], 3)), {}, "caption is a string"),
    ],
)
def test_a_wrong_call_is_refused_before_any_extraction(untrained, data, options, message):
    with (
        mock.patch.object(fitting, "extract_features", side_effect=AssertionError),
        pytest.raises(mtsm.MtsmError, match=message),
    ):
        untrained.fit(data, **options)


def test_what_would_not_learn_is_refused(extractor):
    with pytest.raises(mtsm.MtsmError, match="ensemble"):
        mtsm.ImageCaptioner(extractor, mtsm.Ensemble([tiny_model()])).fit(PAIRS)
    with pytest.raises(mtsm.MtsmError, match="trainable extractor"):
        mtsm.ImageCaptioner(
            mtsm.RegionExtractor(extractor.settings, trainable=True), tiny_model()
        ).fit(PAIRS)


@pytest.mark.slow
def test_a_language_model_learns_too(lm_settings, tmp_path):
    model = mtsm.Captioner(mtsm.Subwords(lm_settings.text), lm_settings.model, lm_settings.decode)
    captioner = mtsm.ImageCaptioner(mtsm.RegionExtractor(lm_settings.features), model)
    losses = captioner.fit(zip(IMAGES, TEXTS, strict=True), epochs=4, verbose=0).history["loss"]
    assert losses[-1] < losses[0]
    mtsm.save(captioner, Path(tmp_path, "run"))
    assert mtsm.load(tmp_path / "run").caption(IMAGES) == captioner.caption(IMAGES)
