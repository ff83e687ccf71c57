"""The two graphs of an SCST step: sampling captions, and learning from their rewards."""

from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from mtsm.decoding.constraints import Limits, allowed_tokens
from mtsm.decoding.sampling import Sampler, sample
from mtsm.layers.packing import Packing
from mtsm.models.captioner import Captioner
from mtsm.models.fitting.training_step import Execution, Objective, Sums
from mtsm.models.inputs import Inputs
from mtsm.settings.groups import ScstSettings
from mtsm.training.stages.rollout import Recorder

_BANNED_LOGIT = -1e9  # -inf would make the entropy NaN.


class PolicyGradient:
    """Equation 7 of the FC paper, where p is the very distribution that the samples come from.

    So there is no dropout, and the tokens that are never produced have no probability.
    """

    def __init__(self, model: Captioner, settings: ScstSettings, execution: Execution) -> None:
        self.model, self.settings = model, settings
        self.special = model.vocabulary.special_ids
        self.num_greedy = int(settings.baseline == "greedy")
        # A rollout is of the whole batch, and its shapes vary too much for XLA.
        is_plain = execution.accumulation_steps == 1 and not execution.xla
        self.recorder = Recorder(model) if is_plain and Recorder.suits(model) else None

    def uniform_noise(self, images: int, seed: Sequence[int]) -> np.ndarray:
        """Return the random numbers that `sample` takes."""
        captions, length = self.settings.samples + self.num_greedy, self.model.decoding.max_length
        random = np.random.default_rng(np.asarray(seed).astype(np.uint32))
        return random.random((images, captions, length + 1), np.float32)

    def sample_specs(self) -> tuple[dict[str, tf.TensorSpec], tf.TensorSpec]:
        """Return the signature of `sample`."""
        return self.model.training_specs(), tf.TensorSpec((None, None, None))

    def sample(self, inputs: tuple[Inputs, tf.Tensor]) -> tuple[tf.Tensor, Inputs]:
        """Take regions and noise, and return (images, captions, length), a greedy one first.

        The second result is what else the batch of the objective takes.
        """
        (regions, noise), limits, more = inputs, self._limits(), {}
        sampler = Sampler(None, *map(tf.constant, (self.settings.temperature, 0, 1.0)))
        count, steps = tf.shape(noise)[1], 1
        if self.recorder is None:
            arguments = limits, sampler, self.special, self.num_greedy, noise
            token_ids = self.model.run_decoder(sample, regions, count, *arguments)[0]
        else:
            token_ids, more["rollout"] = self.recorder.sample(
                regions, count, self.num_greedy, limits, sampler=sampler, uniform_noise=noise
            )
            steps += tf.reduce_max(more["rollout"].positions)
        lengths = tf.math.count_nonzero(token_ids != self.special.pad, axis=-1, dtype=tf.int32)
        return token_ids[..., : tf.maximum(tf.reduce_max(lengths), steps)], more

    def with_baselines(self, rewards: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Split the rewards of what `sample` gave into the samples' own and their baselines."""
        if self.num_greedy:
            return rewards[:, 1:], np.broadcast_to(rewards[:, :1], rewards[:, 1:].shape)
        return rewards, (rewards.sum(axis=1, keepdims=True) - rewards) / (rewards.shape[1] - 1)

    def objective(self) -> Objective:
        """Return the samples' mean of -(reward - baseline) log p. Their ids have no start token."""
        each = tf.TensorSpec((None, self.settings.samples))
        specs = {"token_ids": tf.TensorSpec((*each.shape, None), tf.int32)}
        specs |= self.model.training_specs() | {"rewards": each, "baselines": each}
        specs |= {"rollout": self.recorder.spec()} if self.recorder else {}
        return Objective(specs, self._count, self._sums)

    def _count(self, batch: Inputs) -> tf.Tensor:
        return tf.math.count_nonzero(batch["token_ids"][..., 0] != self.special.pad)

    def _sums(self, batch: Inputs) -> Sums:
        samples, advantages = batch["token_ids"], batch["rewards"] - batch["baselines"]
        targets = tf.reshape(samples, (-1, tf.shape(samples)[-1]))
        previous = tf.pad(targets[:, :-1], [[0, 0], [1, 0]], constant_values=self.special.start)
        words = Packing(targets != self.special.pad)
        logits_of = self.recorder.logits if self.recorder else self.model.step_logits
        logits = logits_of(batch, previous, words)
        targets = words.pack(targets)
        # A replica without an image has a rollout, and nothing but padding to learn from.
        is_real = tf.cast(targets != self.special.pad, tf.float32)
        allowed = allowed_tokens(
            logits.shape[-1], tf.range(words.length), self._limits(), self.special
        )
        constraints = tf.gather(tf.where(allowed, 0.0, _BANNED_LOGIT), words.positions)
        logits = logits / self.settings.temperature + constraints
        negative_log_likelihood = tf.nn.sparse_softmax_cross_entropy_with_logits(targets, logits)
        weights = tf.gather(tf.reshape(advantages, [-1]), words.indices // words.length)
        # A token's negative log-likelihood and its logit add up to the log-sum-exp.
        log_sum_exp = negative_log_likelihood + tf.gather(logits, targets, batch_dims=1)
        entropy = log_sum_exp - tf.reduce_sum(tf.nn.softmax(logits) * logits, axis=-1)
        return {
            "loss": tf.reduce_sum(is_real * weights * negative_log_likelihood),
            "reward": tf.reduce_sum(batch["rewards"]),
            "baseline": tf.reduce_sum(batch["baselines"]),
            "tokens": tf.reduce_sum(tf.cast(words.mask, tf.float32)),
            "entropy": tf.reduce_sum(is_real * entropy),
        }

    def _limits(self) -> Limits:
        decoding = self.model.decoding
        return Limits(*map(tf.constant, (decoding.min_length, decoding.max_length, 0)))
