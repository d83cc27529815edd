"""The engine's answer."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from hoplane_engine.arrays import Floats
from hoplane_engine.manifest import Label


@dataclass
class Prediction:
    """Row i belongs to the i-th node asked for; column j to classes[j]."""

    logits: Floats
    classes: Sequence[Label]
    variant: str
    graph_version: int
    embeddings: Floats | None = None

    @cached_property
    def labels(self) -> list[Label]:
        return [self.classes[index] for index in self.logits.argmax(axis=1).tolist()]

    @cached_property
    def probabilities(self) -> Floats:
        odds: Floats = np.exp(self.logits - self.logits.max(axis=1, keepdims=True))
        odds /= odds.sum(axis=1, keepdims=True)
        return odds
