"""The position within an epoch, which a checkpoint stores."""

import dataclasses


@dataclasses.dataclass
class Position:
    """How far the current epoch has come: its finished steps, their means and their time."""

    step: int = 0
    means: dict[str, float] = dataclasses.field(default_factory=dict)
    weight: float = 0.0
    seconds: float = 0.0
    learning_rate: float = 0.0  # At the epoch's start.

    def advance(self, metrics: dict[str, float], weight: float, seconds: float) -> None:
        """Count one more step."""
        self.step, self.weight = self.step + 1, self.weight + weight
        self.seconds += seconds
        for name, value in metrics.items():
            mean = self.means.get(name, 0.0)
            self.means[name] = mean + (value - mean) * weight / self.weight

    def reset(self) -> None:
        """Go to the start of the next epoch."""
        self.step, self.means, self.weight, self.seconds = 0, {}, 0.0, 0.0
