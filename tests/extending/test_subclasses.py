"""A researcher's subclass of `Captioner`, through Keras's methods and mtsm's."""

import keras
import numpy as np
import pytest
import tensorflow as tf

import mtsm
from mtsm.errors import ModelError, RunError
from tests.exporting.checks import assert_from_features_is_the_models
from tests.helpers import (
    FEATURE_WIDTH,
    interrupted,
    noise_image,
    random_inputs,
    randomize,
    tiny_model,
    uncached_scores,
)

INPUTS = random_inputs(0)
IMPORTED = mtsm.RegionExtractor({"imported": "bottom-up"})


@keras.saving.register_keras_serializable(package="tests")
class InCall(mtsm.Captioner):
    def __init__(self, *args, gain=1.0, **kwargs):
        super().__init__(*args, **kwargs)
        self.gain, self.extra = gain, keras.layers.Dense(FEATURE_WIDTH)

    def call(self, inputs, training=False):
        features = self.gain * self.extra(inputs["features"])
        return super().call({**inputs, "features": features}, training)


def made_from(cls, **arguments):
    plain = tiny_model(decoder_layers=1, dropout=0.0)
    return cls(plain.vocabulary, plain.settings, plain.decoding_with(max_length=5), **arguments)


@pytest.mark.slow
@pytest.mark.parametrize("overridden", ["call", "encode"])
def test_fit_trains_the_new_layer_and_every_copy_keeps_it(overridden, my_parts, tmp_path):
    model = made_from(InCall, gain=2.0) if overridden == "call" else made_from(my_parts.Adapted)
    layer = model.layers[-1]
    model.compile(keras.optimizers.Adam(0.01))
    model.fit(tf.data.Dataset.from_tensors(INPUTS).repeat(3), verbose=0)
    assert np.abs(layer.bias).min() > 0  # It starts at zero.

    model.save(tmp_path / "model.keras")
    mtsm.save(mtsm.ImageCaptioner(IMPORTED, model), tmp_path / "run")
    loaded = keras.saving.load_model(tmp_path / "model.keras"), mtsm.load(tmp_path / "run").model
    for twin in model.copy(), *loaded:
        assert type(twin) is type(model)
        np.testing.assert_array_equal(twin(INPUTS), model(INPUTS))


@pytest.mark.parametrize("mask", [True, False])
def test_an_overridden_call_that_changes_nothing_gives_the_same_logits(mask):
    class Same(mtsm.Captioner):
        def call(self, inputs, training=False):
            return super().call(inputs, training)

    plain = tiny_model("fc-sa", look_ahead_mask=mask)
    same = randomize(Same(plain.vocabulary, plain.settings))
    for own, expected in zip(same.teacher_force(INPUTS), plain.teacher_force(INPUTS), strict=True):
        np.testing.assert_allclose(own, expected, atol=1e-6)


def test_fit_gives_the_layers_in_encode_keras_call_context():
    class Normalized(mtsm.Captioner):
        def __init__(self, *args):
            super().__init__(*args)
            self.norm = keras.layers.BatchNormalization()

        def encode(self, inputs, training=False):
            self.add_loss(tf.constant(100.0))
            return super().encode({**inputs, "features": self.norm(inputs["features"])})

    model = made_from(Normalized)
    model.compile(keras.optimizers.SGD(0.0), run_eagerly=True)
    assert all(100 < model.train_on_batch(INPUTS) < 110 for _ in range(2))
    assert np.abs(model.norm.moving_mean).max() > 0


def test_a_copy_gets_every_argument_however_the_constructor_takes_it():
    class Child(InCall):
        def __init__(self, *args, depth=1, **kwargs):
            super().__init__(*args, **kwargs)
            self.depth = depth

    class Fixed(InCall):
        def __init__(self, vocabulary, settings, gain):
            super().__init__(vocabulary, settings, gain=gain)

    child = made_from(Child, gain=2.0, depth=3).copy()
    assert (child.gain, child.depth) == (2, 3)
    fixed = Fixed(child.vocabulary, child.settings, 4.0)
    fixed.decoding = child.decoding
    assert (fixed.copy().gain, fixed.copy().decoding.max_length) == (4, 5)


def test_weights_from_a_subclasss_build_are_trained():
    class Scaled(mtsm.Captioner):
        def build(self, input_shape):
            self.scale = self.add_weight((), "ones")

        def encode(self, inputs, training=False):
            return super().encode({**inputs, "features": self.scale * inputs["features"]})

    model = made_from(Scaled)
    model.compile(keras.optimizers.SGD(1.0), run_eagerly=True)
    model.train_on_batch(INPUTS)
    assert float(model.copy().scale) == float(model.scale) != 1


@pytest.mark.slow
def test_captions_and_the_export_go_through_an_overridden_encode(my_parts, tmp_path):
    model = randomize(made_from(my_parts.Adapted).copy())
    token_ids, scores = map(np.asarray, model.generate(INPUTS))
    np.testing.assert_allclose(scores, uncached_scores(model, INPUTS, token_ids), atol=1e-3)
    folder = mtsm.export(mtsm.ImageCaptioner(IMPORTED, model), tmp_path)
    assert_from_features_is_the_models(tf.saved_model.load(str(folder)), model)


def test_an_overridden_call_alone_cannot_caption(extractor, colours, store, tmp_path):
    model = made_from(InCall)
    regions = {name: x for name, x in INPUTS.items() if name != "token_ids"}
    for attempt in (
        lambda: mtsm.ImageCaptioner(extractor, model).caption(noise_image(0)),
        lambda: mtsm.export(mtsm.ImageCaptioner(extractor, model), tmp_path),
        lambda: mtsm.Ensemble([model]).generate(INPUTS),
        lambda: mtsm.SelfCriticalTrainer(model, colours, store),
        lambda: model.predict(regions, verbose=0),
    ):
        with pytest.raises(mtsm.MtsmError, match="Override `encode`"):
            attempt()
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_an_unregistered_subclass_is_saved_only_if_it_is_the_same_model(my_parts, tmp_path):
    class Logging(mtsm.Captioner):
        def train_step(self, data):
            return super().train_step(data) | {"more": 0}

    class Unregistered(my_parts.Adapted):
        pass

    class WithALayer(mtsm.Captioner):
        def __init__(self, *args, **kwargs):
            super().__init__(*args, **kwargs)
            self.geometry = keras.layers.Lambda(lambda boxes: tf.zeros((1, 1, 1, 64)))

    class Doubled(mtsm.Captioner):
        def checked_features(self, inputs):
            return 2 * inputs["features"]

    mtsm.save(mtsm.ImageCaptioner(IMPORTED, made_from(Logging)), tmp_path)
    for changed in Unregistered, WithALayer, Doubled:
        with pytest.raises(ModelError, match="register_keras_serializable"):
            mtsm.save(mtsm.ImageCaptioner(IMPORTED, made_from(changed)), tmp_path)
    with pytest.raises(ModelError, match="plain values"):
        mtsm.save(mtsm.ImageCaptioner(IMPORTED, made_from(InCall, gain=np.ones(1, "f"))), tmp_path)
    assert type(mtsm.load(tmp_path).model) is mtsm.Captioner


def test_a_class_that_has_not_been_imported_is_named(tmp_path, monkeypatch):
    mtsm.save(mtsm.ImageCaptioner(IMPORTED, made_from(InCall)), tmp_path)
    monkeypatch.setattr(keras.saving, "get_registered_object", lambda name: None)
    with pytest.raises(RunError, match="'tests>InCall', which is not registered"):
        mtsm.load(tmp_path)


@pytest.mark.slow
def test_training_from_a_saved_subclass_keeps_it_and_its_extractor(
    my_parts, tiny_settings, vocabulary, colours, tmp_path
):
    extractor = mtsm.RegionExtractor(tiny_settings.features)
    extractor.build(None)
    extractor.backbone.weights[0].assign(2 * extractor.backbone.weights[0])
    model = my_parts.Adapted(vocabulary, tiny_settings.model)
    mtsm.save(mtsm.ImageCaptioner(extractor, model), tmp_path / "saved")
    settings, train = tiny_settings.override({"train.epochs": 1}), colours.split("train")
    with interrupted(step=2):
        mtsm.train(train, tmp_path / "run", settings, from_run=tmp_path / "saved")
    (tmp_path / "saved").rename(tmp_path / "gone")
    mtsm.train(train, tmp_path / "run", settings, resume=True)

    trained = mtsm.load(tmp_path / "run")
    assert type(trained.model) is my_parts.Adapted
    assert not np.array_equal(trained.model.adapter.kernel, model.adapter.kernel)
    assert trained.extractor.store_settings() == extractor.store_settings() != settings.features
    store = mtsm.FeatureStore(mtsm.RunFolder(tmp_path / "run").stored_features())
    assert store.settings == extractor.store_settings()
