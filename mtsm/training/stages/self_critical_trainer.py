"""Self-critical sequence training, as a loop that drives Keras's callbacks."""

import contextlib
import functools
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Self

import keras
import numpy as np

from mtsm.datasets.dataset import Dataset
from mtsm.errors import SettingsError
from mtsm.features.batches import epoch_order, pad_regions, usable_images
from mtsm.features.store import FeatureStore
from mtsm.inference.recognising import with_hints
from mtsm.models.captioner import Captioner
from mtsm.models.fitting.training_step import Execution
from mtsm.models.tuned_captioner import TunedCaptioner
from mtsm.runs.position import Position
from mtsm.settings.groups import ScstSettings, Settings
from mtsm.settings.presets import get_preset
from mtsm.settings.rewards import CUSTOM_REWARD
from mtsm.text.prompts import hint_inputs
from mtsm.training.engine.loop import Stage, Step, run_epochs
from mtsm.training.engine.monitoring import EpochProgress
from mtsm.training.engine.schedules import make_scst_optimizer
from mtsm.training.engine.step import ReplicatedStep
from mtsm.training.engine.validation import ValidationScores
from mtsm.training.stages.policy_gradient import PolicyGradient
from mtsm.training.stages.rewards import Reward, make_reward
from mtsm.utils.iteration import chunked


class SelfCriticalTrainer:
    """Raises the reward of a trained model's captions.

    A step samples captions with the cache and no gradients, scores them, and learns from one
    teacher-forced pass over them. A model that was made in a strategy's scope is trained on all
    of that strategy's devices.

    Args:
        model: It is changed in place. Whatever it was compiled with stays as it is.
        dataset: The training images, whose captions are the references.
        store: Their features.
        settings: The `scst` group of settings. By default, the FC paper's.
        reward: What `mtsm.make_reward` takes. By default, the one in the settings.
        optimizer: By default, Adam with the settings' rate.
        seed: For the order of the images, and for the samples.
        xla: Compile the teacher-forced pass with XLA, which is for a GPU.
        **changes: Any of the `scst` settings, such as `baseline="mean"`. How long to train is
            up to `fit`.

    Example:

    ```python
    train, val = dataset.split("train"), dataset.split("val")
    trainer = mtsm.SelfCriticalTrainer.from_preset("mtsm-small", model, train, store)
    len(trainer.fit(epochs=2, validation_data=val).history["val_CIDEr"])  # 2
    ```
    """

    def __init__(
        self,
        model: Captioner,
        dataset: Dataset,
        store: FeatureStore,
        settings: ScstSettings | None = None,
        *,
        reward: Reward | None = None,
        optimizer: keras.optimizers.Optimizer | None = None,
        seed: int = 0,
        xla: bool = False,
        **changes: Any,
    ) -> None:
        self.model, self.dataset, self.store, self.seed = model, dataset, store, seed
        if changes.keys() & {"epochs", "patience"}:
            raise SettingsError(
                "Give `fit` the epochs, and for patience an EarlyStopping callback."
            )
        given = Settings(scst=settings or ScstSettings())
        self.settings = given.override_group("scst", changes).scst
        if reward is None and self.settings.reward == CUSTOM_REWARD:
            raise SettingsError("scst.reward is custom: pass the function as `reward`, in Python.")
        self._keys = usable_images(dataset, store)
        if model.decoding.hints:
            self.dataset = with_hints(dataset, store.settings.precision)
        chosen = self.settings.reward if reward is None else reward
        self.reward = make_reward(chosen, dataset, model.vocabulary)

        model.prepare_generation()
        with model.distribute_strategy.scope(), self._top_blocks_frozen():
            optimizer = optimizer or make_scst_optimizer(self.settings)
            is_scaled = isinstance(optimizer, keras.optimizers.LossScaleOptimizer)
            if model.compute_dtype == "float16" and not is_scaled:
                optimizer = keras.optimizers.LossScaleOptimizer(optimizer)
            if not optimizer.built:
                optimizer.build(model.trainable_weights)
        execution = Execution(self.settings.batch_size, self.settings.accumulation_steps, xla)
        self.optimizer, self.policy = optimizer, PolicyGradient(model, self.settings, execution)
        with self._top_blocks_frozen():
            self._update = ReplicatedStep(model, optimizer, self.policy.objective(), execution)
        self._sample = self._update.replicas.function(
            self.policy.sample, self.policy.sample_specs()
        )
        self._epochs_done = 0

    @classmethod
    def from_preset(
        cls, name: str, model: Captioner, dataset: Dataset, store: FeatureStore, **arguments: Any
    ) -> Self:
        """Return a trainer with a preset's `scst` settings. `arguments` go to the constructor."""
        return cls(model, dataset, store, get_preset(name).scst, **arguments)

    def train_step(self, images: Sequence[int], seed: Sequence[int]) -> dict[str, float]:
        """Learn from the images at these indices of the data set. `seed` is two integers."""
        # Each image has its own random numbers, so its samples do not depend on its replica.
        indices, noise = np.asarray(images), self.policy.uniform_noise(len(images), seed)
        shards = self._update.replicas.shards
        # A replica with no image samples for the first one, and learns nothing from that.
        sampling = [own if len(indices[own]) else slice(1) for own in shards]
        regions = [self._regions(indices[own]) for own in sampling]
        sampled = self._sample(list(zip(regions, (noise[own] for own in sampling), strict=True)))
        batches = [
            inputs | more | self._with_rewards(token_ids.numpy(), indices[own])
            for inputs, (token_ids, more), own in zip(regions, sampled, shards, strict=True)
        ]
        with self._top_blocks_frozen():
            sums = self._update(batches)
        if not sums["count"]:  # Weights that are not finite sample nothing but padding.
            return dict.fromkeys(["loss", "reward", "baseline", "length", "entropy"], math.nan)
        means = {name: sums[name] / sums["count"] for name in ("loss", "reward", "baseline")}
        length = sums["tokens"] / sums["count"] - 1  # Each sample has one end token.
        return means | {"length": length, "entropy": sums["entropy"] / sums["tokens"]}

    def fit(
        self,
        epochs: int = 1,
        *,
        validation_data: Dataset | None = None,
        callbacks: Iterable[keras.callbacks.Callback] = (),
        initial_epoch: int | None = None,
        progress: bool = True,
    ) -> keras.callbacks.History:
        """Train, and return the history as `model.fit` does.

        Args:
            epochs: How many more to run; with `initial_epoch`, the one to end after, as in Keras.
            validation_data: Images in the store, whose scores are added to each epoch's logs.
            callbacks: Keras's own, or any others. Their `model` is the captioner.
            initial_epoch: The number of epochs that an earlier trainer has done.
            progress: Show a progress bar.
        """
        if initial_epoch is None:
            initial_epoch, epochs = self._epochs_done, self._epochs_done + epochs
        self.model.forget_styles()
        history = keras.callbacks.History()
        first: list[keras.callbacks.Callback] = [EpochProgress(progress, "SCST epoch")]
        if validation_data is not None:
            first.insert(0, ValidationScores(validation_data, self.store, progress))

        def count(epoch: int, logs: Any) -> None:
            self._epochs_done = epoch + 1

        hooks = [keras.callbacks.LambdaCallback(on_epoch_end=count), *first, *callbacks, history]
        with self._lend_optimizer():
            run_epochs(self.model, self.stage(), range(initial_epoch, epochs), hooks, Position())
        return history

    def stage(self) -> Stage:
        """Return the steps of each epoch, for the loop."""

        def step(images: list[int], epoch: int, index: int) -> tuple[dict[str, float], float]:
            # The samples depend on these three alone, so a checkpoint needs no random state.
            seed = np.random.default_rng([self.seed, epoch, index]).integers(2**31, size=2)
            return self.train_step(images, seed.tolist()), len(images)

        def steps(epoch: int, first: int) -> Iterator[Step]:
            order = np.array(list(self._keys))[epoch_order(len(self._keys), self.seed, epoch)]
            batches = list(enumerate(chunked(order.tolist(), self.settings.batch_size)))[first:]
            return (functools.partial(step, images, epoch, index) for index, images in batches)

        return Stage(math.ceil(len(self._keys) / self.settings.batch_size), steps)

    def _regions(self, images: np.ndarray) -> dict[str, Any]:
        regions = pad_regions([self.store[self._keys[index]] for index in images])
        if self.model.decoding.hints:
            hints = [self.dataset[index].hints or () for index in images]
            regions |= hint_inputs(self.model.vocabulary, hints)
        return regions | {"features": self.model.checked_features(regions)}

    def _with_rewards(self, sampled: np.ndarray, images: np.ndarray) -> dict[str, np.ndarray]:
        samples = sampled[:, self.policy.num_greedy :]
        if not len(images):
            zeros = np.zeros(samples.shape[:2], np.float32)
            padding = np.full_like(samples, self.model.vocabulary.special_ids.pad)
            return {"token_ids": padding, "rewards": zeros, "baselines": zeros}
        image_indices = np.repeat(images, sampled.shape[1])
        scores = self.reward(sampled.reshape(len(image_indices), -1), image_indices).reshape(
            sampled.shape[:2]
        )
        rewards, baselines = (x.astype(np.float32) for x in self.policy.with_baselines(scores))
        return {"token_ids": samples, "rewards": rewards, "baselines": baselines}

    @contextlib.contextmanager
    def _top_blocks_frozen(self) -> Iterator[None]:
        """Training a backbone on rewards lowers validation CIDEr."""
        blocks = self.model.top_blocks if isinstance(self.model, TunedCaptioner) else None
        if blocks is None or not blocks.trainable:
            yield
            return
        blocks.trainable = False
        try:
            yield
        finally:
            blocks.trainable = True

    @contextlib.contextmanager
    def _lend_optimizer(self) -> Iterator[None]:
        """Callbacks look for the optimiser on the model."""
        own = getattr(self.model, "optimizer", None)
        self.model.optimizer = self.optimizer
        try:
            yield
        finally:
            self.model.optimizer = own
