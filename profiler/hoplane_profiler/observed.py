"""What the variants answered for some of the live traffic."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from hoplane_engine.arrays import Array, Floats


@dataclass(frozen=True)
class Observed:
    """A row each time that a node was sampled, the oldest first."""

    keys: Array
    """Equal for the rows of one node."""
    ran: Array
    """[rows, variants]: whether the variant answered."""
    decisions: Array
    """[rows, variants, ...]."""
    y: Array | None = None
    probabilities: Floats | None = None
    """[rows, variants, classes], if there are labels and the metric ranks."""

    def __len__(self) -> int:
        return len(self.keys)

    def __getitem__(self, rows: slice | Array) -> Self:
        return type(self)(**{name: array[rows] for name, array in self.arrays().items()})

    def arrays(self) -> dict[str, Array]:
        return {name: array for name, array in vars(self).items() if array is not None}

    def with_latest_labels(self) -> Self:
        _, latest, nodes = np.unique(self.keys[::-1], return_index=True, return_inverse=True)
        return replace(self, y=None if self.y is None else self.y[::-1][latest][nodes][::-1])

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        columns: Sequence[Mapping[str, Array]] = [part.arrays() for part in parts]
        return cls(**{name: np.concatenate([c[name] for c in columns]) for name in columns[0]})


def last_of_each(keys: Array) -> Array:
    """The place of each node's last row."""
    return np.asarray(len(keys) - 1 - np.unique(keys[::-1], return_index=True)[1])


def repeats(keys: Array) -> Array:
    """For each row, how many rows its node has.

    Rows with a sum s of these are worth rows^2 / s independent ones (Kish's effective size).
    """
    _, nodes, counts = np.unique(keys, return_inverse=True, return_counts=True)
    return counts[nodes]
