"""Scores, each with what a bound needs: how much every node moved it."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from hoplane_engine.arrays import Array, Floats
from hoplane_engine.task import Calibration, Task


class Assessment(NamedTuple):
    score: float
    """From 0 to 1."""
    influence: Array
    """For each node, the score's derivative by that node's weight."""
    worst: float
    """The most that one further node could move the gap between two such variants."""
    unseen: float = 0.0
    """The share of the classes that the score leaves out, for want of examples."""

    @property
    def standard_error(self) -> float:
        return float(np.linalg.norm(self.influence))


def is_share_of_nodes(task: Task) -> bool:
    """With one label a node, micro-F1 is accuracy."""
    return task.metric == "accuracy" or (task.metric == "micro-f1" and not task.multilabel)


def uses_labels_alone(task: Task) -> bool:
    return task.metric not in _RANKING


def correct(y: Array, decisions: Array) -> Array:
    return np.asarray((decisions == y).reshape(len(y), -1).all(axis=1))


def assess(task: Task, y: Array, logits: Floats, calibration: Calibration) -> Assessment:
    """Score one variant. `y` holds class numbers or, if multi-label, a 0 or 1 for each class."""
    probabilities = None if uses_labels_alone(task) else task.probabilities(logits, calibration)
    return assess_outputs(task, y, task.decide(logits, calibration), probabilities)


def assess_outputs(
    task: Task, y: Array, decisions: Array, probabilities: Floats | None
) -> Assessment:
    """`probabilities` are for a metric that ranks."""
    if is_share_of_nodes(task):
        right = correct(y, decisions)
        return Assessment(right.mean(), (right - right.mean()) / len(y), 1 / len(y))

    # One node can be wrong about all its labels at once or, with one label, about two classes.
    reach = max(int(y.sum(axis=1).max()), 1) if task.multilabel else 2
    if task.metric == "micro-f1":
        score, influence, worst, _ = f1(y == 1, decisions)
        return Assessment(score, influence.sum(axis=1), reach * worst, float(not y.any()))

    def of_class(labels: Array, index: int) -> Array:
        return np.asarray(labels[:, index] == 1 if task.multilabel else labels == index)

    classes = list(range(len(task.classes)))
    if probabilities is None:
        return _macro(y, classes, reach, of_class, lambda t, c: f1(t, of_class(decisions, c)))
    rank = _RANKING[task.metric]
    classes = classes if task.positive is None else [task.positive]
    return _macro(y, classes, reach, of_class, lambda t, c: rank(t, probabilities[:, c]))


def _macro(
    y: Array,
    classes: list[int],
    reach: int,
    of_class: Callable[[Array, int], Array],
    measure: Callable[[Array, int], Assessment],
) -> Assessment:
    total, influence, worst = 0.0, np.zeros(len(y)), []
    for index in classes:
        truth = of_class(y, index)
        if truth.any() and not truth.all():
            one = measure(truth, index)
            total, influence = total + one.score, influence + one.influence
            worst.append(one.worst)
    seen = max(len(worst), 1)
    largest = sum(sorted(worst)[-reach:])
    return Assessment(total / seen, influence / seen, largest / seen, 1 - len(worst) / len(classes))


def f1(truth: Array, given: Array) -> Assessment:
    hits, size = truth & given, max(int(truth.sum()) + int(given.sum()), 1)
    score = 2 * int(hits.sum()) / size
    influence = (2 * hits - score * (truth.astype(np.float32) + given)) / size
    return Assessment(score, influence, 2 * (1 - score) / (size + 2) + score / (size + 1))


def roc_auc(truth: Array, scores: Array) -> Assessment:
    level, positives, negatives = _levels(truth, scores)
    outranked = 1 - (np.cumsum(negatives) - negatives / 2) / negatives.sum()
    outranking = (np.cumsum(positives) - positives / 2) / positives.sum()
    score = float(outranked @ positives / positives.sum())
    influence = np.where(
        truth,
        (outranked[level] - score) / positives.sum(),
        (outranking[level] - score) / negatives.sum(),
    )
    return Assessment(score, influence, 1 / (min(positives.sum(), negatives.sum()) + 1))


def average_precision(truth: Array, scores: Array) -> Assessment:
    level, positives, negatives = _levels(truth, scores)
    ranks, total = np.cumsum(positives + negatives), positives.sum()
    precision = np.cumsum(positives) / ranks
    score = float(precision @ positives / total)

    # A node also changes the precision at every positive that it ranks above.
    def at_or_below(effect: Array) -> Array:
        return np.cumsum((positives * effect / ranks)[::-1])[::-1]

    raised, lowered = at_or_below(1 - precision), at_or_below(precision)
    influence = np.where(truth, (precision + raised - score)[level], -lowered[level]) / total
    return Assessment(score, influence, max((1 + raised[0]) / (total + 1), lowered[0] / total))


def _levels(truth: Array, scores: Array) -> tuple[Array, Array, Array]:
    """Number the distinct scores from the highest; count the positives and negatives at each."""
    _, level, counts = np.unique(-scores, return_inverse=True, return_counts=True)
    positives = np.bincount(level, weights=truth)
    return level, positives, counts - positives


_RANKING = {"roc-auc": roc_auc, "average-precision": average_precision}
