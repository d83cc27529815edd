"""The engine's answer."""

from dataclasses import dataclass
from functools import cached_property

from hoplane_engine.arrays import Array, Floats
from hoplane_engine.task import Calibration, Label, Task


@dataclass
class Prediction:
    """Row i belongs to the i-th node asked for; column j to classes[j]."""

    logits: Floats
    task: Task
    calibration: Calibration
    variant: str
    graph_version: int
    embeddings: Floats | None = None
    reused: int = 0
    """How many of the rows were kept answers."""
    fresh_share: float = 1.0
    """Of the hidden rows that the others read, the share that was computed too."""

    @property
    def classes(self) -> tuple[Label, ...]:
        return self.task.classes

    @cached_property
    def decisions(self) -> Array:
        return self.task.decide(self.logits, self.calibration)

    @cached_property
    def labels(self) -> list[Label] | list[list[Label]]:
        return self.task.decode(self.decisions)

    @cached_property
    def probabilities(self) -> Floats:
        return self.task.probabilities(self.logits, self.calibration)
