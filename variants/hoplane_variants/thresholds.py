"""The probability from which a class is given. Calibration lets all variants share it."""

import numpy as np

from hoplane_engine.arrays import Array, Floats
from hoplane_engine.task import Calibration, Task
from hoplane_profiler.calibration import best_f1_threshold


def with_best_f1(task: Task, y: Array, logits: Floats, calibration: Calibration) -> Task:
    truth = _positives(task, y)
    probabilities = _of_interest(task, task.probabilities(logits, calibration))
    if task.metric == "macro-f1":  # every label counts alike, so each has its own
        thresholds = list(map(best_f1_threshold, truth.T, probabilities.T))
    else:
        thresholds = [best_f1_threshold(truth, probabilities)] * truth.shape[1]
    return task.model_copy(update={"thresholds": tuple(thresholds)})


def with_own_boundary(task: Task, calibration: Calibration) -> Task:
    """The thresholds at which a model gives the labels that its own logits give."""
    undecided = task.probabilities(np.zeros((1, len(task.classes)), np.float32), calibration)
    return task.model_copy(update={"thresholds": tuple(_of_interest(task, undecided)[0].tolist())})


def describe(task: Task, y: Array, logits: Floats, calibration: Calibration) -> str:
    truth, given = _positives(task, y), _positives(task, task.decide(logits, calibration))
    hits, low, high = 100 * (truth & given).sum(), min(task.thresholds), max(task.thresholds)
    return (
        f"Threshold {low:.3g}{f' to {high:.3g}' * (high > low)}: precision "
        f"{hits / max(given.sum(), 1):.1f} and recall {hits / max(truth.sum(), 1):.1f} "
        "on the early-stopping nodes"
    )


def _positives(task: Task, labels: Array) -> Array:
    return np.asarray(labels == 1 if task.multilabel else (labels == task.positive)[:, None])


def _of_interest(task: Task, probabilities: Floats) -> Floats:
    return probabilities if task.positive is None else probabilities[:, [task.positive]]
