"""Bounds from labels that arrive while serving. They hold however often they are looked at."""

from functools import cached_property

import numpy as np

from hoplane_engine.arrays import Array
from hoplane_engine.task import Task
from hoplane_profiler.bounds import influence_upper_bound, looking_again, paired_upper_bound
from hoplane_profiler.metrics import Assessment, assess_outputs, correct, is_share_of_nodes
from hoplane_profiler.observed import Observed, last_of_each, repeats

_RISK_DIVISOR = 5  # they add 1% to the 5% that the validation bounds may fail


class LateLabels:
    def __init__(self, task: Task, observed: Observed, restarts: int = 0) -> None:
        """`restarts` counts the earlier starts of the window; each start gets less of the risk."""
        self._task, self.observed, self._restarts = task, observed.with_latest_labels(), restarts
        variants = observed.ran.shape[1]
        pairs = max(variants * (variants - 1), 1)
        self._comparisons = _RISK_DIVISOR * pairs * (restarts + 1) * (restarts + 2)
        self._assessed: dict[tuple[int, int], Assessment] = {}
        self._bounds: dict[tuple[int, int], float] = {}

    def rows(self, variant: int, reference: int) -> Array:
        """A PSGNN variant has no answer for a node that came after the build."""
        return np.flatnonzero(self.observed.ran[:, variant] & self.observed.ran[:, reference])

    def worth(self, variant: int, reference: int) -> float:
        """In independent nodes."""
        counts = repeats(self.observed.keys[self.rows(variant, reference)])
        return len(counts) ** 2 / max(int(counts.sum()), 1)

    def most_loss(self, variant: int, reference: int) -> float:
        """In points. Below 0, `variant` is the better one."""
        if (variant, reference) not in self._bounds:
            self._bounds[variant, reference] = 100 * min(self._bound(variant, reference), 1.0)
        return self._bounds[variant, reference]

    def least_loss(self, variant: int, reference: int) -> float:
        """As in the alarm, the distinct nodes can show a loss that hot ones would hide."""
        bound, rows = -self.most_loss(reference, variant), self.rows(variant, reference)
        if len(self._once_each.observed) == len(self.observed) or not len(rows):
            return bound
        seen = 100 * (self._assess(reference, rows).score - self._assess(variant, rows).score)
        return max(bound, min(-self._once_each.most_loss(reference, variant), float(seen)))

    @cached_property
    def _once_each(self) -> "LateLabels":
        return LateLabels(
            self._task, self.observed[last_of_each(self.observed.keys)], self._restarts
        )

    def _bound(self, variant: int, reference: int) -> float:
        rows, worth = self.rows(variant, reference), self.worth(variant, reference)
        if not len(rows):
            return 1.0
        comparisons = looking_again(self._comparisons, worth)
        if is_share_of_nodes(self._task):
            ours, theirs = (correct(*self._outputs(v, rows)[:2]) for v in (variant, reference))
            losses, wins = (worth * nodes.mean() for nodes in (theirs & ~ours, ours & ~theirs))
            return paired_upper_bound(losses, wins, worth, comparisons)
        mine, best = self._assess(variant, rows), self._assess(reference, rows)
        _, nodes = np.unique(self.observed.keys[rows], return_inverse=True)
        gaps = np.bincount(nodes, best.influence - mine.influence)
        worst = max(mine.worst, best.worst) * len(rows) / worth
        seen = best.score - mine.score + influence_upper_bound(gaps, worst, comparisons)
        return float(seen + best.unseen * (1 - seen))

    def _assess(self, variant: int, rows: Array) -> Assessment:
        if (key := (variant, len(rows))) not in self._assessed:
            self._assessed[key] = assess_outputs(self._task, *self._outputs(variant, rows))
        return self._assessed[key]

    def _outputs(self, variant: int, rows: Array) -> tuple[Array, Array, Array | None]:
        y, probabilities = self.observed.y, self.observed.probabilities
        assert y is not None
        ranked = None if probabilities is None else probabilities[rows, variant]
        return y[rows], self.observed.decisions[rows, variant], ranked
