"""The training step as one graph over all of a process's replicas."""

from collections.abc import Sequence

import keras

from mtsm.models.fitting.training_step import Execution, Objective, TrainingStep
from mtsm.models.inputs import Inputs
from mtsm.training.distributed.replicas import Replicas


class ReplicatedStep:
    """Runs `TrainingStep` on every replica of the model's strategy. It is traced once."""

    def __init__(
        self,
        model: keras.Model,
        optimizer: keras.optimizers.Optimizer,
        objective: Objective,
        execution: Execution,
    ) -> None:
        self.replicas = Replicas(model.distribute_strategy)
        step = TrainingStep(model, optimizer, objective, execution)
        self._graph = self.replicas.function(step, objective.specs)

    def __call__(self, shards: Sequence[Inputs]) -> dict[str, float]:
        """Take each local replica's images, and return the whole batch's sums and `count`."""
        return {name: float(value) for name, value in self._graph(shards)[0].items()}
