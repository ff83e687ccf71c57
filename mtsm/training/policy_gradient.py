"""The two graphs of an SCST step: drawing captions, and learning from their rewards."""

import keras
import numpy as np
import tensorflow as tf

from mtsm.config import ScstSettings
from mtsm.decoding.constraints import Limits, allowed_tokens
from mtsm.decoding.sampling import Sampler, sample
from mtsm.layers.packing import Packing
from mtsm.models.captioner import Captioner
from mtsm.models.teacher_forced_model import Inputs
from mtsm.text.vocabulary import PAD_ID, START_ID

_NEVER = -1e9  # -inf would make the entropy NaN.


class PolicyGradient:
    """Equation 7 of the FC paper, where p is the very distribution that the samples come from.

    So there is no dropout, and the tokens that are never produced have no probability.

    Attributes:
        draw: `(regions, seed)` to token ids (images, captions, length). If the baseline is the
            greedy caption, that comes first.
        learn: `(regions, samples, advantages)` to the loss and the entropy, after one update.
    """

    def __init__(
        self, model: Captioner, optimizer: keras.optimizers.Optimizer, settings: ScstSettings
    ) -> None:
        self.model, self.optimizer, self.settings = model, optimizer, settings
        self.num_greedy = int(settings.baseline == "greedy")
        regions, ids = model.region_specs(), tf.TensorSpec((None, None, None), tf.int32)
        self.draw = tf.function(
            self._draw, input_signature=[regions, tf.TensorSpec((2,), tf.int32)], autograph=False
        )
        self.learn = tf.function(
            self._learn,
            input_signature=[regions, ids, tf.TensorSpec((None, None))],
            autograph=False,
        )

    def with_baselines(self, rewards: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Take the rewards of what `draw` gave, and return the samples' own and their baselines."""
        if self.num_greedy:
            return rewards[:, 1:], np.broadcast_to(rewards[:, :1], rewards[:, 1:].shape)
        return rewards, (rewards.sum(axis=1, keepdims=True) - rewards) / (rewards.shape[1] - 1)

    def loss(
        self, regions: Inputs, samples: tf.Tensor, advantages: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Return the samples' mean of -(reward - baseline) log p, and a token's mean entropy."""
        targets = tf.reshape(samples, (-1, tf.shape(samples)[-1]))
        previous = tf.pad(targets[:, :-1], [[0, 0], [1, 0]], constant_values=START_ID)
        words = Packing(targets != PAD_ID)
        logits = self.model.step_logits(regions, previous, words) / self.settings.temperature
        allowed = allowed_tokens(len(self.model.vocabulary), words.positions, self._limits())
        logits = tf.where(allowed, logits, _NEVER)
        surprise = tf.nn.sparse_softmax_cross_entropy_with_logits(words.pack(targets), logits)
        weights = tf.gather(tf.reshape(advantages, [-1]), words.indices // words.length)
        loss = tf.reduce_sum(weights * surprise) / tf.cast(tf.size(advantages), tf.float32)
        logs = tf.nn.log_softmax(tf.stop_gradient(logits))
        return loss, -tf.reduce_mean(tf.reduce_sum(tf.exp(logs) * logs, axis=-1))

    def _limits(self) -> Limits:
        decoding = self.model.decoding
        return Limits(*map(tf.constant, (decoding.min_length, decoding.max_length, 0)))

    def _draw(self, regions: Inputs, seed: tf.Tensor) -> tf.Tensor:
        sampler = Sampler(seed, *map(tf.constant, (self.settings.temperature, 0, 1.0)))
        count = tf.constant(self.settings.samples + self.num_greedy)
        arguments = self._limits(), sampler, self.num_greedy
        token_ids = self.model.run_decoder(sample, regions, count, *arguments).token_ids
        longest = tf.reduce_max(tf.math.count_nonzero(token_ids, axis=-1, dtype=tf.int32))
        return token_ids[..., :longest]

    def _learn(
        self, regions: Inputs, samples: tf.Tensor, advantages: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor]:
        with tf.GradientTape() as tape:
            loss, entropy = self.loss(regions, samples, advantages)
            scaled = self.optimizer.scale_loss(loss)
        weights = self.model.trainable_weights
        self.optimizer.apply(tape.gradient(scaled, weights), weights)
        return loss, entropy
