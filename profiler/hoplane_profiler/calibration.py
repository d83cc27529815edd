"""Fits each variant's probabilities to held-out labels, and the threshold that they share."""

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, log_softmax

from hoplane_engine.arrays import Array, Floats
from hoplane_engine.task import Calibration, Task

# Weak priors keep the fit finite where the held-out nodes are few, or all answered rightly.
_LOG_SCALE_VARIANCE, _SHIFT_VARIANCE = 1.0, 4.0


def calibrate(task: Task, y: Array, logits: Floats) -> Calibration:
    """Platt scaling. Where the top logit is the label and the score, it is a temperature alone."""
    shifts = bool(task.thresholds) or task.metric not in ("accuracy", "micro-f1")
    z = logits.astype(np.float64)
    truth = y if task.multilabel else y[:, None] == np.arange(z.shape[1])
    unit = max(float(z.std()) / 5, 1.0)  # a model's logits may be in the thousands

    def cost(parameters: Array) -> tuple[float, Array]:
        log_scale, shift = parameters[0], parameters[1:]
        scaled = z * (np.exp(log_scale) / unit)
        moved = scaled + shift
        if task.multilabel:
            misfit, residual = (np.logaddexp(0, moved) - truth * moved).sum(), expit(moved) - truth
        else:
            logs = log_softmax(moved, axis=1)
            misfit, residual = -logs[truth].sum(), np.exp(logs) - truth
        pull = np.r_[log_scale / _LOG_SCALE_VARIANCE, shift / _SHIFT_VARIANCE]
        slope = np.r_[(residual * scaled).sum(), residual.sum(axis=0) * shifts]
        return float(misfit + pull @ parameters / 2) / len(y), (slope + pull) / len(y)

    limits = [(-10.0, 10.0)] + [(-50.0, 50.0)] * z.shape[1]
    best = minimize(cost, np.zeros(1 + z.shape[1]), jac=True, method="L-BFGS-B", bounds=limits).x
    return Calibration(scale=float(np.exp(best[0]) / unit), shift=tuple(best[1:].tolist()))


def best_f1_threshold(truth: Array, probabilities: Array) -> float:
    """Midway through the gap in which F1 is highest, or 0.5 with no positive to go by."""
    if not truth.any():
        return 0.5
    values, level, counts = np.unique(
        -probabilities.ravel(), return_inverse=True, return_counts=True
    )
    hits = np.cumsum(np.bincount(level, weights=truth.ravel()))
    last = int(np.argmax(hits / (np.cumsum(counts) + hits[-1])))
    return float(-np.append(values, 0)[last : last + 2].mean())
