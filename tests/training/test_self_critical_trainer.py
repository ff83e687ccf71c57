import keras
import numpy as np
import pytest

import mtsm
from tests import numpy_reference
from tests.helpers import FEATURE_WIDTH, tiny_model

IMAGES, SAMPLES, MAX_LENGTH = [3, 0], 3, 4


def policy(model, regions, caption, temperature):
    """Yield the log-probabilities that each token was drawn from, by the model in NumPy."""
    features = regions.features.astype("float64")
    for count in range(len(caption)):
        logits = numpy_reference.logits(model, features, regions.boxes, [1, *caption[:count]])[-1]
        logits[[0, 1, 3]] = -np.inf
        logits[2] = logits[2] if count else -np.inf
        logits[4:] = logits[4:] if count < MAX_LENGTH else -np.inf
        yield logits / temperature - np.logaddexp.reduce(logits / temperature)


@pytest.mark.parametrize(
    ("preset", "changes", "baseline", "temperature"),
    [
        ("fc4", {}, "greedy", 1.0),
        pytest.param("mtsm-small", {}, "mean", 0.7, marks=pytest.mark.slow),
        pytest.param("fc-sa", {"look_ahead_mask": False}, "mean", 1.0, marks=pytest.mark.slow),
    ],
)
def test_the_gradient_is_equation_7(
    preset, changes, baseline, temperature, colours, store, monkeypatch
):
    model, seen = tiny_model(preset, **changes), []
    model.decoding = model.decoding_with(max_length=MAX_LENGTH)

    def reward(token_ids, images):
        seen.append((token_ids, images))
        return np.sin(token_ids @ np.arange(token_ids.shape[1]) + images)

    options = {"baseline": baseline, "samples": SAMPLES, "temperature": temperature}
    sgd = keras.optimizers.SGD(1.0)  # The weights then move by minus the gradient.
    trainer = mtsm.SelfCriticalTrainer(
        model, colours, store, reward=reward, optimizer=sgd, **options
    )
    # The unmasked decoder stands for those that take a whole teacher-forced pass.
    assert (trainer.policy.recorder is None) == bool(changes)
    before = model.get_weights()
    logs = trainer.train_step(IMAGES, [1, 2])
    gradient = [old - new for old, new in zip(before, model.get_weights(), strict=True)]
    model.set_weights(before)

    terms = []  # Each sample's regions, tokens, reward and baseline.
    token_ids, images = seen[0]
    for image in IMAGES:
        regions, own = store[colours[image].key()], token_ids[images == image]
        captions = [np.trim_zeros(row).tolist() for row in own]
        rewards = reward(own, np.full(len(own), image))
        if baseline == "greedy":
            assert captions[0] == [np.argmax(p) for p in policy(model, regions, captions[0], 1)]
            terms += [(regions, captions[i], rewards[i], rewards[0]) for i in range(1, SAMPLES + 1)]
        else:
            others = [np.delete(rewards, i).mean() for i in range(SAMPLES)]
            terms += zip([regions] * SAMPLES, captions, rewards, others, strict=True)

    def surrogate():
        """Its gradient is Equation 7's, averaged over the samples."""
        return -np.mean(
            [
                (r - b)
                * sum(p[t] for p, t in zip(policy(model, x, y, temperature), y, strict=True))
                for x, y, r, b in terms
            ]
        )

    steps = [p[p > -np.inf] for x, y, *_ in terms for p in policy(model, x, y, temperature)]
    assert logs == pytest.approx(
        {
            "loss": surrogate(),
            "reward": np.mean([term[2] for term in terms]),
            "baseline": np.mean([term[3] for term in terms]),
            "length": np.mean([len(term[1]) - 1 for term in terms]),
            "entropy": np.mean([-np.exp(p) @ p for p in steps]),
        },
        abs=1e-3,
    )

    # Central differences along random directions, in float64.
    random = np.random.default_rng(0)
    for _ in range(2):
        direction = {id(w): random.normal(size=w.shape) for w in model.weights}
        values = []
        for step in 1e-6, -1e-6:

            def moved(layer, step=step, direction=direction):
                return [np.float64(w.numpy()) + step * direction[id(w)] for w in layer.weights]

            with monkeypatch.context() as patch:
                patch.setattr(numpy_reference, "weights", moved)
                values.append(surrogate())
        slope = sum((g * d).sum() for g, d in zip(gradient, direction.values(), strict=True))
        assert abs(slope) > 0.05
        assert slope == pytest.approx((values[0] - values[1]) / 2e-6, rel=5e-3)


@pytest.mark.slow
@pytest.mark.parametrize(("baseline", "dtype"), [("greedy", "float32"), ("mean", "mixed_float16")])
def test_a_tiny_model_climbs_a_known_reward(baseline, dtype, colours, store):
    """The best caption is the image's colour, said twice."""
    train, vocabulary = colours.split("train"), mtsm.Vocabulary(["red", "green", "blue", "grey"])

    def reward(token_ids, images):
        is_right = (token_ids == 4 + images[:, None] % 3).sum(axis=1)
        return is_right.clip(max=2) / 2 - 0.25 * abs((token_ids > 3).sum(axis=1) - 2)

    keras.utils.set_random_seed(0)
    sizes = {"width": 16, "num_heads": 2, "inner_width": 16, "feature_width": FEATURE_WIDTH}
    model = mtsm.Captioner.from_preset(
        "mtsm-small", vocabulary, dtype=dtype, decoder_layers=1, **sizes
    )
    model.decoding = model.decoding_with(max_length=4)
    model.compile(own := keras.optimizers.SGD(), auto_scale_loss=False)
    options = {"baseline": baseline, "samples": 16, "batch_size": 18, "learning_rate": 5e-3}
    trainer = mtsm.SelfCriticalTrainer(model, train, store, reward=reward, **options)
    first = trainer.fit(2).history
    stop = keras.callbacks.EarlyStopping("reward", min_delta=0.01, patience=25, mode="max")
    later = trainer.fit(400, callbacks=[stop])
    assert first["reward"][0] < 0.2 < 0.9 < later.history["reward"][-1]
    assert later.history["entropy"][-1] < first["entropy"][0] / 2
    assert later.epoch[0] == 2
    assert later.epoch[-1] < 400
    found = model.generate(mtsm.pad_regions([store[one.key()] for one in train.take(3)]))
    texts = list(map(vocabulary.decode, found.token_ids[:, 0]))
    assert texts == ["red red", "green green", "blue blue"]
    assert model.optimizer is own


@pytest.mark.slow
def test_a_rollout_gives_the_gradient_of_a_whole_pass_with_any_activation(colours, store):
    model, ends = tiny_model(decoder_layers=1), []
    for block in *model.encoder.blocks, *model.decoder.blocks:
        block.inner.activation = keras.activations.gelu
    model.decoding, start = model.decoding_with(max_length=MAX_LENGTH), model.get_weights()
    for steps in 1, 2:
        model.set_weights(start)
        options = {"optimizer": keras.optimizers.SGD(1.0), "accumulation_steps": steps}
        trainer = mtsm.SelfCriticalTrainer(
            model, colours, store, reward=lambda ids, _: np.sin(ids.sum(axis=1)), **options
        )
        assert (trainer.policy.recorder is None) == (steps == 2)
        trainer.train_step(IMAGES, [1, 2])
        ends.append(np.concatenate(model.get_weights(), axis=None))
    assert np.abs(ends[0] - np.concatenate(start, axis=None)).max() > 0.01
    np.testing.assert_allclose(*ends, atol=1e-4)


@pytest.mark.slow
def test_weights_that_are_not_finite_give_a_loss_that_is_not(colours, store):
    model = tiny_model(decoder_layers=1)
    model.decoder.embedding.bias.assign(np.full(len(model.vocabulary), np.nan))
    trainer = mtsm.SelfCriticalTrainer(model, colours, store)
    assert np.isnan(trainer.train_step(IMAGES, [1, 2])["loss"])
