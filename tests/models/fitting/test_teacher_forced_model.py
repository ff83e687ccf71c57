import keras
import numpy as np
import pytest
import tensorflow as tf

import mtsm
from tests.helpers import log_softmax, random_inputs, tiny_model

INPUTS = random_inputs(0)


def small_model(**changes):
    return tiny_model(**{"decoder_layers": 1, "dropout": 0.0} | changes)


def real_tokens(model, inputs):
    targets = inputs["token_ids"][..., 1:]
    return targets[targets != 0], log_softmax(model(inputs))[..., :-1, :][targets != 0]


@pytest.mark.parametrize(
    ("loss", "smoothing"),
    [(None, 0), ("sparse_categorical_crossentropy", 0), (mtsm.CaptionLoss(0.2), 0.2)],
)
def test_the_loss_is_the_mean_over_real_tokens_however_they_are_batched(loss, smoothing):
    model = small_model()
    targets, logs = real_tokens(model, INPUTS)
    picked = logs[np.arange(len(targets)), targets]
    expected = -((1 - smoothing) * picked + smoothing * logs.mean(-1)).mean()
    model.compile(loss=loss, metrics=["accuracy"], run_eagerly=True)
    for size in 2, 3:
        data = tf.data.Dataset.from_tensor_slices(INPUTS).batch(size)
        result = model.evaluate(data, verbose=0, return_dict=True)
        assert result["loss"] == pytest.approx(expected, rel=1e-5)
        assert result["accuracy"] == pytest.approx((logs.argmax(-1) == targets).mean())


def test_a_users_loss_and_metric_see_real_tokens_alone():
    model, seen = small_model(), []

    def loss(targets, logits):
        seen.append((np.asarray(targets).tolist(), tuple(logits.shape)))
        return keras.losses.sparse_categorical_crossentropy(targets, logits, from_logits=True)

    model.compile(loss=loss, metrics=[keras.metrics.MeanMetricWrapper(loss, "m")], run_eagerly=True)
    model.fit(tf.data.Dataset.from_tensors(INPUTS), verbose=0)
    targets, logs = real_tokens(model, INPUTS)
    assert seen == [(targets.tolist(), logs.shape)] * 2


def test_a_loss_that_expects_probabilities_is_refused():
    with pytest.raises(ValueError, match="from_logits=True"):
        small_model().compile(loss=keras.losses.SparseCategoricalCrossentropy())


def test_xla_is_off_even_where_keras_would_choose_it(monkeypatch):
    monkeypatch.setattr(keras.Model, "_resolve_auto_jit_compile", lambda self: True)
    model = small_model()
    model.compile()
    assert model.jit_compile is False
    model.compile(jit_compile=True)
    assert model.jit_compile is True


@pytest.mark.slow
def test_fit_with_validation_and_keras_callbacks(
    colours, store, vocabulary, tiny_settings, tmp_path
):
    keras.utils.set_random_seed(0)
    model = mtsm.Captioner(vocabulary, tiny_settings.model, tiny_settings.decode)
    assert isinstance(model, tf.keras.Model)
    batches = mtsm.make_batches(colours.split("train"), store, vocabulary, batch_size=4)
    rate = mtsm.EpochDecay(0.02, len(batches), factor=0.9)
    traces = []

    def counted(targets, logits):
        traces.append(logits.shape)
        return keras.ops.mean(logits)

    model.compile(optimizer=keras.optimizers.Adam(rate), metrics=[counted])
    history = model.fit(
        batches,
        validation_data=mtsm.make_batches(colours.split("val"), store, vocabulary, batch_size=2),
        epochs=4,
        callbacks=[
            mtsm.ValidationScores(colours.split("val"), store),
            keras.callbacks.EarlyStopping("val_CIDEr", mode="max", patience=9),
            keras.callbacks.ModelCheckpoint(tmp_path / "last.keras"),
        ],
        verbose=0,
    ).history
    assert history["val_loss"][-1] < history["val_loss"][0] / 2
    assert len(history["val_CIDEr"]) == 4
    # Whatever the shapes: one to create the metric, one to train and one to validate.
    assert len(traces) == 3

    copy = keras.saving.load_model(tmp_path / "last.keras", custom_objects={"counted": counted})
    assert int(copy.optimizer.iterations) == 4 * len(batches)
    assert float(copy.optimizer.learning_rate) == pytest.approx(0.02 * 0.9**4)


@pytest.mark.slow
@pytest.mark.parametrize("policy", ["mixed_float16", "mixed_bfloat16"])
def test_mixed_precision_learns_and_decodes(policy):
    model = small_model(dtype=policy)
    model.compile(optimizer=keras.optimizers.Adam(0.02))
    # A data set of unknown length, whose end the traced step has to notice.
    data = tf.data.Dataset.from_tensors(INPUTS).repeat(15).filter(lambda _: True)
    losses = model.fit(data, epochs=3, verbose=0).history["loss"]
    assert losses[-1] < losses[0] / 2
    assert np.isfinite(model.generate(INPUTS, max_length=5).scores).all()


@pytest.mark.slow
@pytest.mark.parametrize("options", [{"jit_compile": True}, {"steps_per_execution": 2}])
def test_keras_other_ways_of_running_give_the_same_loss(options):
    data, losses = tf.data.Dataset.from_tensors(INPUTS).repeat(4), []
    for chosen in options, {}:
        model = small_model()
        model.compile(optimizer=keras.optimizers.SGD(0.1), **chosen)
        losses.append(model.fit(data, verbose=0).history["loss"])
    assert losses[0] == pytest.approx(losses[1], rel=1e-4)
