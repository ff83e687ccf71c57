"""How the chief worker leads the others through a run.

The chief alone reads and writes the run folder, validates and decides. The others wait for its
orders, which travel as sums over all workers, so they need not see that folder.
"""

import contextlib
import functools
import json
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from mtsm.errors import ClusterError, MtsmError, RunError
from mtsm.models.fitting.training_step import sum_replicas
from mtsm.training.distributed.replicas import Replicas
from mtsm.training.engine.loop import Stage, Step
from mtsm.utils.signals import killable, uninterrupted

Order = dict[str, Any]

_LOST = (
    tf.errors.AbortedError,
    tf.errors.CancelledError,
    tf.errors.FailedPreconditionError,
    tf.errors.UnavailableError,
)


class Cluster:
    """The workers of a strategy. One worker alone sends nothing."""

    def __init__(self, strategy: tf.distribute.Strategy) -> None:
        self.strategy, self.replicas = strategy, Replicas(strategy)
        self.size = self.replicas.count // len(self.replicas.local)
        self.is_chief = 0 in self.replicas.local
        self._graph = self.replicas.function(sum_replicas, tf.TensorSpec((None,), tf.float64))
        self._others_listen, self._steps = self.size > 1, 0

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        """Name a lost worker as such, and stop the others when the chief stops."""
        try:
            yield
        except BaseException as error:
            if self.size > 1 and isinstance(error, _LOST):
                raise ClusterError(
                    f"A worker was lost: {error.message:.200}", self._steps
                ) from None
            if self.is_chief and self._others_listen:
                reason = str(error) if isinstance(error, MtsmError) else repr(error)
                with contextlib.suppress(KeyboardInterrupt, *_LOST):
                    self.tell({"failure": reason})
            raise

    @contextlib.contextmanager
    def together(self, order: Callable[[], Order]) -> Iterator[None]:
        """Give an order, and do the chief's part of it. No other order can go out meanwhile."""
        if self.size > 1:
            self.tell(order())
        listened, self._others_listen = self._others_listen, False
        yield
        self._others_listen = listened

    @contextlib.contextmanager
    def holding_signals(self) -> Iterator[list[int]]:
        """As `uninterrupted`, where a signal also outranks the loss of a worker."""
        with uninterrupted() as signals:
            try:
                yield signals
            except _LOST:
                if self.size > 1 and signals:
                    raise RunError("Stopped. A worker had gone, so nothing was saved.") from None
                raise

    @contextlib.contextmanager
    def beginning(self, order: Callable[[], Order]) -> Iterator[None]:
        """Order a stage, and build the chief's part of it once every worker has its data."""
        with self.together(order):
            self.wait_until_ready()
            yield

    def wait_until_ready(self, has_failed: bool = False) -> None:
        """Wait until every worker has its data, or one has failed to get it."""
        if self.size > 1:
            with killable():
                (failures,) = self._sum(np.array([has_failed]))
            if failures and not has_failed:
                raise RunError("Another worker cannot start. Its own message says why.")

    def take(self, step: Step) -> tuple[dict[str, float], float]:
        """Take a step that has been ordered."""
        result = step()
        self._steps += 1
        return result

    def tell(self, order: Order) -> None:
        """Send the chief's order. If another worker has had a signal, all stop instead."""
        if self.size > 1:
            self._exchange(json.dumps(order).encode(), signals=())

    def listen(self, signals: Sequence[int]) -> Order:
        """Wait for the chief's order. `signals` are those that this worker has had."""
        return dict(json.loads(self._exchange(b"", signals)))

    def broadcast_state(self, model: keras.Model) -> None:
        """Give every worker the chief's weights, optimiser and random state."""
        for variable in (*model.variables, *model.optimizer.variables) if self.size > 1 else ():
            value = self._from_chief(variable.numpy().ravel())
            variable.assign(value.astype(variable.dtype).reshape(variable.shape))

    def lead(self, model: keras.Model, stage: Stage) -> Stage:
        """Return the stage with each of its steps ordered, from the model as it is now."""
        with self.together(lambda: {"state": True}):
            self.broadcast_state(model)

        if self.size == 1:
            return stage

        def ordered(step: Step, epoch: int, index: int) -> tuple[dict[str, float], float]:
            with self.holding_signals(), self.together(lambda: {"step": [epoch, index]}):
                return self.take(step)

        def steps(epoch: int, first: int) -> Iterator[Step]:
            for index, step in enumerate(stage.steps(epoch, first), first):
                yield functools.partial(ordered, step, epoch, index)

        return Stage(stage.steps_per_epoch, steps)

    def _exchange(self, data: bytes, signals: Sequence[int]) -> bytes:
        listened, self._others_listen = self._others_listen, False
        size, signalled = self._sum(np.array([len(data), len(signals)]))
        if signalled:
            raise KeyboardInterrupt
        received = self._from_chief(np.frombuffer(data.ljust(int(size)), np.uint8))
        self._others_listen = listened
        return received.astype(np.uint8).tobytes()

    def _from_chief(self, values: np.ndarray) -> np.ndarray:
        return self._sum(values if self.is_chief else np.zeros_like(values))

    def _sum(self, values: np.ndarray) -> np.ndarray:
        own = [values.astype(np.float64)] + [np.zeros(len(values))] * (len(self.replicas.local) - 1)
        return np.asarray(self._graph(own)[0])
