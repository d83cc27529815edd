"""How often a variant that is worse than its tolerance is admitted, for each metric.

A large population with 1% positives gives each variant's true loss, and validation sets are
drawn from it. The tolerance is a hair under the true loss: the hardest case.
"""

from concurrent.futures import ProcessPoolExecutor
from functools import partial
from typing import NamedTuple

import numpy as np

from hoplane_engine.task import Calibration, Task
from hoplane_profiler.evidence import Evidence
from hoplane_profiler.metrics import assess
from hoplane_profiler.report import pick_reference
from markdown_table import print_table

KINDS = {"binary": 2, "4 classes": 4, "5 labels": 5}
METRICS = ("accuracy", "micro-f1", "macro-f1", "roc-auc", "average-precision")
FAULTS = ("misses", "false alarms", "noise")

_POPULATION = 200_000
_POSITIVE_SHARE = 0.01
_PLAIN = Calibration()


class Scenario(NamedTuple):
    kind: str
    metric: str
    fault: str
    nodes: int
    bad_variants: int = 1
    """With one, the whole 5% risk falls on it."""


def _population(scenario: Scenario, rng: np.random.Generator) -> tuple[Task, np.ndarray, list]:
    classes, multilabel = KINDS[scenario.kind], "labels" in scenario.kind
    if multilabel:  # half of the positives share a cause, so that labels fail together
        shared = rng.random((_POPULATION, 1)) < _POSITIVE_SHARE / 2
        truth = shared | (rng.random((_POPULATION, classes)) < _POSITIVE_SHARE / 2)
        y = truth.astype(np.int8)
    else:
        shares = [1 - _POSITIVE_SHARE * (classes - 1)] + [_POSITIVE_SHARE] * (classes - 1)
        y = rng.choice(classes, _POPULATION, p=shares).astype(np.int32)
        truth = y[:, None] == np.arange(classes)
    best = 3.5 * truth + rng.standard_normal(truth.shape) - 2.8
    logits = [best]
    for _ in range(scenario.bad_variants):
        chance = rng.random((_POPULATION, 1))
        faults = {
            "misses": -6.0 * (truth & (chance < 0.25)),
            "false alarms": 8.0 * (~truth & (chance < 0.0025)),
            "noise": 0.5 * rng.standard_normal(truth.shape),
        }
        logits.append(best + faults[scenario.fault])
    if not multilabel:
        for variant in logits:
            variant[:, 0] = 0
    task = Task(
        classes=tuple(range(classes)),
        metric=scenario.metric,
        multilabel=multilabel,
        positive=1 if classes == 2 else None,
        thresholds=(0.5,) * (classes if multilabel else classes == 2),
    )
    return task, y, [variant.astype(np.float32) for variant in logits]


def share_admitting(scenario: Scenario, draws: int) -> float:
    rng = np.random.default_rng(0)
    task, y, logits = _population(scenario, rng)
    true_scores = np.array([100 * assess(task, y, variant, _PLAIN).score for variant in logits])
    tolerance = true_scores[0] - true_scores[1:].max() - 1e-9
    assert tolerance > 0, "the faulty variants must be worse"
    admitting = 0
    for _ in range(draws):
        val = rng.integers(_POPULATION, size=scenario.nodes)
        outputs = [(variant[val], _PLAIN) for variant in logits]
        evidence = Evidence.gather(task, y[val], outputs, 1 - np.eye(len(logits)))
        reference = pick_reference(evidence.scores, [1.0] * len(logits))
        too_bad = np.flatnonzero(true_scores[reference] - true_scores > tolerance)
        admitting += any(evidence.max_loss(variant, reference) <= tolerance for variant in too_bad)
    return admitting / draws


def run(draws: int = 10_000) -> None:
    sizes = ((500, 3), (2_500, 1))
    scenarios = [
        Scenario(kind, metric, fault, *size)
        for metric in METRICS
        for kind in KINDS
        for fault in FAULTS
        for size in sizes
    ]
    with ProcessPoolExecutor() as pool:
        shares = list(pool.map(partial(share_admitting, draws=draws), scenarios))
    worst = np.reshape(shares, (len(METRICS), len(KINDS), -1)).max(axis=2)
    rows = [[m, *(f"{share:.1%}" for share in row)] for m, row in zip(METRICS, worst, strict=True)]
    print_table(["Metric", *KINDS], rows)
