"""The alarm: how much more a variant disagrees with the reference than it used to."""

import math
from typing import NamedTuple

import numpy as np

from hoplane_engine.arrays import Array
from hoplane_engine.task import Task
from hoplane_profiler.metrics import correct, is_share_of_nodes
from hoplane_profiler.observed import last_of_each, repeats

# In standard errors. The traffic is looked at again and again; the baseline was drawn once.
_TRAFFIC_MARGIN, _BASELINE_MARGIN = 4.5, 3.0


class Disagreement(NamedTuple):
    """One entry for all nodes or, where the metric is not a share of nodes, for each class."""

    rates: Array
    sizes: Array
    """How many independent nodes each rate is worth."""

    @property
    def variances(self) -> Array:
        smoothed = (self.rates * self.sizes + 1) / (self.sizes + 2)
        return np.asarray(smoothed * (1 - smoothed) / np.maximum(self.sizes, 1))


class Sample(NamedTuple):
    as_asked: Disagreement
    once_each: Disagreement


def measure_sample(task: Task, ours: Array, theirs: Array, keys: Array) -> Sample:
    once = last_of_each(keys)
    return Sample(
        measure(task, ours, theirs, repeats(keys)),
        measure(task, ours[once], theirs[once], np.ones(len(once))),
    )


def measure(task: Task, ours: Array, theirs: Array, counts: Array) -> Disagreement:
    """A class's rate is 1 - F1 between the two variants' decisions."""
    if is_share_of_nodes(task):
        size = len(ours) ** 2 / counts.sum()
        return Disagreement(np.array([1 - correct(ours, theirs).mean()]), np.array([size]))

    def by_class(decisions: Array) -> Array:
        """How many rows are given each class, and the sum of their `repeats`."""
        if task.multilabel:
            return np.asarray(np.stack([np.ones_like(counts), counts]).astype("f4") @ decisions)
        sums = [np.bincount(decisions + 1, w, len(task.classes) + 1) for w in (None, counts)]
        return np.array(sums)[:, 1:]

    both = by_class(ours & theirs if task.multilabel else np.where(ours == theirs, ours, -1))
    total = by_class(ours) + by_class(theirs)
    rows, weight = total - both
    found = 1 - 2 * both[0] / np.maximum(total[0], 1), rows**2 / np.maximum(weight, 1)
    classes = slice(None) if task.positive is None else [task.positive]
    return Disagreement(*(figures[classes] for figures in found))


def class_weights(task: Task, baseline: Disagreement, live: Disagreement) -> Array:
    weights = (baseline.sizes > 0) * (live.sizes > 0) * 1.0
    weights *= baseline.sizes if task.metric == "micro-f1" else 1
    return np.asarray(weights / (weights.sum() or 1))


def least_rise(task: Task, baseline: Sample, live: Sample) -> float:
    """A lower confidence bound, in points, and never below 0.

    A few hot nodes leave the traffic little effective size. The distinct nodes can still show a
    rise then, and it counts as far as the traffic has it too.
    """
    seen, margin = rise(task, baseline.as_asked, live.as_asked)
    among_nodes, their_margin = rise(task, baseline.once_each, live.once_each)
    return 100 * max(seen - margin, min(among_nodes - their_margin, seen), 0.0)


def rise(task: Task, baseline: Disagreement, live: Disagreement) -> tuple[float, float]:
    """Its estimate, and the margin of that."""
    weights = class_weights(task, baseline, live)
    variances = _TRAFFIC_MARGIN**2 * live.variances + _BASELINE_MARGIN**2 * baseline.variances
    return float(weights @ (live.rates - baseline.rates)), math.sqrt(weights**2 @ variances)
