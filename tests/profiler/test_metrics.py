import numpy as np
import pytest
from sklearn import metrics as sklearn

import admission
from hoplane_engine.task import Calibration, Task
from hoplane_profiler import metrics
from hoplane_profiler.calibration import best_f1_threshold, calibrate
from hoplane_profiler.evidence import Evidence

PLAIN = Calibration()


def task_for(kind, metric):
    if kind == "labels":
        return Task(classes=(0, 1, 2), metric=metric, multilabel=True, thresholds=(0.5,) * 3)
    if kind == "binary":
        return Task(classes=(0, 1), metric=metric, positive=1, thresholds=(0.5,))
    return Task(classes=(0, 1, 2), metric=metric)


def sample(task, nodes=400, seed=0):
    """Labels drawn from the logits' own probabilities. The logits are coarse, so that some tie."""
    rng = np.random.default_rng(seed)
    logits = (2 * rng.standard_normal((nodes, len(task.classes)))).round(1).astype(np.float32)
    chances = task.probabilities(logits, PLAIN)
    if task.multilabel:
        return (rng.random(chances.shape) < chances).astype(np.int8), logits
    return (rng.random((nodes, 1)) > chances.cumsum(axis=1)[:, :-1]).sum(axis=1), logits


@pytest.mark.parametrize("kind", ["binary", "classes", "labels"])
@pytest.mark.parametrize("metric", admission.METRICS)
def test_scores_and_influences_match_scikit_learn(kind, metric):
    task = task_for(kind, metric)
    y, logits = sample(task)
    given, chances = task.decide(logits, PLAIN), task.probabilities(logits, PLAIN)
    ranked = (
        (y, chances[:, 1]) if kind == "binary" else (np.eye(3)[y] if y.ndim == 1 else y, chances)
    )

    def score(weights):
        return {
            "accuracy": lambda: sklearn.accuracy_score(y, given, sample_weight=weights),
            "micro-f1": lambda: sklearn.f1_score(y, given, average="micro", sample_weight=weights),
            "macro-f1": lambda: sklearn.f1_score(y, given, average="macro", sample_weight=weights),
            "roc-auc": lambda: sklearn.roc_auc_score(*ranked, sample_weight=weights),
            "average-precision": lambda: sklearn.average_precision_score(
                *ranked, sample_weight=weights
            ),
        }[metric]()

    ours, nudge = metrics.assess(task, y, logits, PLAIN), 1e-5
    assert ours.score == pytest.approx(score(None))
    for node in range(5):
        slope = (score(1 + nudge * (np.arange(len(y)) == node)) - ours.score) / nudge
        assert ours.influence[node] == pytest.approx(slope, abs=1e-7)


@pytest.mark.parametrize("kind", admission.KINDS)
@pytest.mark.parametrize("metric", admission.METRICS)
def test_few_draws_admit_a_bad_variant_at_one_percent_positives(kind, metric):
    """A short form of `scripts/bench --only admission`."""
    scenario = admission.Scenario(kind, metric, "misses", nodes=2_500)
    assert admission.share_admitting(scenario, draws=300) <= 0.06


@pytest.mark.parametrize("metric", ["macro-f1", "roc-auc", "average-precision"])
def test_a_bound_is_wide_with_few_positives_and_narrows_with_more(metric):
    task = task_for("binary", metric)

    def bound_between_twins(nodes):
        y = (np.arange(nodes) % 100 == 0).astype(int)
        logits = np.eye(2, dtype=np.float32)[y]
        return Evidence.gather(task, y, [(logits, PLAIN)] * 2, 1 - np.eye(2)).max_loss(1, 0)

    assert bound_between_twins(500) > 10
    assert bound_between_twins(300_000) < 1


def test_a_class_with_no_validation_node_counts_as_lost():
    y = np.arange(9_000) % 2
    outputs = [(np.eye(3, dtype=np.float32)[y], PLAIN)] * 2
    evidence = Evidence.gather(task_for("classes", "macro-f1"), y, outputs, 1 - np.eye(2))
    assert evidence.scores == [100, 100]
    assert 33.3 < evidence.max_loss(1, 0) < 34


@pytest.mark.parametrize("kind", ["binary", "classes", "labels"])
@pytest.mark.parametrize("confidence", [0.3, 5, 2_000])
def test_calibration_recovers_the_true_probabilities(kind, confidence):
    task = task_for(kind, "macro-f1")
    y, logits = sample(task, nodes=20_000)
    distorted = (logits + np.float32([1, 0, -1][: logits.shape[1]])) * confidence
    recovered = task.probabilities(distorted, calibrate(task, y, distorted))
    assert np.abs(recovered - task.probabilities(logits, PLAIN)).max() < 0.03


def test_the_threshold_has_the_best_f1():
    y, logits = sample(task := task_for("binary", "roc-auc"), nodes=150)
    chances = task.probabilities(logits, PLAIN)[:, 1]
    best = max(sklearn.f1_score(y, chances >= cut) for cut in np.unique(chances))
    assert sklearn.f1_score(y, chances >= best_f1_threshold(y == 1, chances)) == pytest.approx(best)
