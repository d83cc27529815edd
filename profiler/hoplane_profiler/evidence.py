"""What each variant answered on held-out nodes, and the promises that follow from it."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Self

import numpy as np

from hoplane_engine.arrays import Array
from hoplane_profiler.bounds import paired_upper_bound

TEST_SCORES = "test/scores.npy"

_MOST_LABELS_TO_SUGGEST = 10_000_000


@dataclass(frozen=True)
class Evidence:
    """Validation results. Variants are numbered as in the manifest; scores are in points."""

    labels: Array
    """[validation nodes] class numbers."""
    predictions: Array
    """[variants, validation nodes] class numbers."""
    disagreement: Array
    """[variants, variants]: the share of all non-training nodes on which the two differ."""

    @classmethod
    def from_files(cls, arrays: Mapping[str, Array]) -> Self:
        return cls(*(arrays[f"validation/{field.name}.npy"] for field in fields(cls)))

    def files(self) -> dict[str, Array]:
        return {f"validation/{field.name}.npy": getattr(self, field.name) for field in fields(self)}

    @cached_property
    def _correct(self) -> Array:
        return np.asarray(self.predictions == self.labels)

    @cached_property
    def scores(self) -> list[float]:
        return [100 * int(right) / len(self.labels) for right in self._correct.sum(axis=1)]

    def max_loss(self, variant: int, reference: int, nodes: int | None = None) -> float:
        """The bound on `variant`'s loss; with `nodes`, what that many like these would give."""
        ours, theirs = self._correct[variant], self._correct[reference]
        losses, wins = np.count_nonzero(theirs & ~ours), np.count_nonzero(ours & ~theirs)
        growth = (nodes or len(ours)) / len(ours)
        comparisons = max(len(self.predictions) - 1, 1)
        sampled = paired_upper_bound(
            growth * losses, growth * wins, growth * len(ours), comparisons
        )
        # A variant can lose only where it disagrees, and that is known for every node.
        certain = float(self.disagreement[variant, reference])
        return 100 * max(min(sampled, certain), (losses - wins) / len(ours), 0.0)

    def labels_needed(self, variant: int, reference: int, tolerance: float) -> int | None:
        """About how many validation nodes would admit `variant`, if it kept its present loss."""
        nodes = len(self.labels)
        while self.max_loss(variant, reference, nodes) > tolerance:
            nodes += nodes // 8 + 1
            if nodes > _MOST_LABELS_TO_SUGGEST:
                return None
        return nodes
