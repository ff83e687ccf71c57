"""The devices among which each batch is split, as one process sees them."""

from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf


class Replicas:
    """A strategy's replicas. Without a strategy there is one.

    Attributes:
        count: On all the workers.
        local: The numbers of this process's own.
    """

    def __init__(self, strategy: tf.distribute.Strategy) -> None:
        self.strategy, self.count = strategy, int(strategy.num_replicas_in_sync)
        numbers = self._for_each(lambda number: number)
        self.local = list(map(int, strategy.experimental_local_results(numbers)))

    @property
    def shards(self) -> list[slice]:
        """Which of a batch's images each local replica takes. That may be none."""
        return [slice(number, None, self.count) for number in self.local]

    def function(self, work: Callable[[Any], Any], spec: Any) -> Callable[[Sequence[Any]], Any]:
        """Return a graph from an input for each local replica to each one's output."""

        def run(inputs: list[Any]) -> Any:
            values = self._for_each(dict(zip(self.local, inputs, strict=True)).__getitem__)
            return self.strategy.experimental_local_results(self.strategy.run(work, (values,)))

        graph = tf.function(run, input_signature=[[spec] * len(self.local)], autograph=False)
        return lambda inputs: graph(list(inputs))

    def _for_each(self, value: Callable[[int], Any]) -> Any:
        return self.strategy.experimental_distribute_values_from_function(
            lambda context: value(context.replica_id_in_sync_group)
        )
