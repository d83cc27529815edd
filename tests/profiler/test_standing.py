"""The alarm and the late labels, on seeded traffic."""

from dataclasses import replace

import numpy as np
import pytest

import drift_simulation as simulation
from drift_simulation import HEALTHY, draw, new_judge, task
from hoplane_engine.task import Task
from hoplane_profiler.disagreement import least_rise, measure_sample
from hoplane_profiler.late_labels import LateLabels
from hoplane_profiler.observed import Observed

METRICS = ["accuracy", "macro-f1"]
LOSING_10 = (0.1325, 0.0325)


@pytest.mark.parametrize("metric", METRICS)
def test_a_loss_of_10_points_leaves_balanced_within_2000_nodes(metric):
    assert (
        max(simulation.nodes_to_leave(seed, metric, LOSING_10, 2, 2_048) for seed in range(20))
        < 2_000
    )


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("skewed", [False, True])
def test_healthy_traffic_seldom_raises_the_alarm(metric, skewed):
    assert sum(simulation.is_ever_alarmed(seed, metric, 10_000, skewed) for seed in range(20)) <= 1


def test_half_a_point_leaves_fast_alone():
    assert simulation.nodes_to_leave(0, "accuracy", (0.0425, 0.0325), 5, 30_000) == np.inf


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("skewed", [False, True])
def test_looking_again_and_again_does_not_break_a_bound(metric, skewed):
    assert not any(simulation.is_ever_understated(seed, metric, skewed) for seed in range(8))


@pytest.mark.parametrize("metric", METRICS)
def test_a_hot_node_weighs_as_traffic_but_is_one_piece_of_evidence(metric):
    rng = np.random.default_rng(0)
    lost, rest = draw(rng, 1, (1, 0)), draw(rng, 3_000, HEALTHY)
    rows = Observed.join([rest, lost[np.zeros(1_000, int)]])
    labels = LateLabels(task(metric), rows)
    assert labels.least_loss(1, 0) < 0.5
    assert labels.most_loss(1, 0) > 25
    assert new_judge(rng, metric).review(rows, None).standings[1].rise == 0


@pytest.mark.parametrize("metric", METRICS)
def test_labels_tighten_widen_and_change_the_reference(metric):
    def verdict(nodes, shares, shadowed=None):
        judge = new_judge(rng := np.random.default_rng(1), metric, nodes=300)
        before, rows = judge.verdict.standings[1].max_loss, draw(rng, nodes, shares)
        after = judge.review(
            shadowed and draw(rng, 4_000, shadowed), LateLabels(task(metric), rows)
        )
        return before, after

    before, few = verdict(30, HEALTHY)
    assert few.standings[1].max_loss == before > 2.5
    assert verdict(20_000, HEALTHY)[1].standings[1].max_loss < 2
    assert verdict(2_000, (0.2, 0.02))[1].standings[1].max_loss > 18
    better = verdict(2_000, (0.02, 0.1))[1]
    assert (better.reference, better.standings[1].max_loss) == (1, 0)
    assert better.standings[0].max_loss > 8
    # Labels clear a variant that disagrees more but loses nothing. Old ones hide no new drift.
    assert verdict(20_000, (0.15, 0.15), shadowed=(0.15, 0.15))[1].standings[1].max_loss < 3
    assert verdict(20_000, HEALTHY, shadowed=LOSING_10)[1].standings[1].max_loss > 5


@pytest.mark.parametrize("metric", METRICS)
def test_a_healthy_hot_node_hides_no_drift(metric):
    judge = new_judge(rng := np.random.default_rng(0), metric)
    rows = Observed.join([draw(rng, 3_000, LOSING_10), draw(rng, 1, (0, 0))[np.zeros(1_000, int)]])
    rows = rows[rng.permutation(len(rows))]
    assert 4 < judge.review(rows, None).standings[1].rise < 8
    assert 4 < LateLabels(task(metric), rows).least_loss(1, 0) < 9


def test_a_corrected_label_replaces_the_wrong_one():
    right = draw(rng := np.random.default_rng(0), 5_000, LOSING_10)
    wrong, judge = replace(right, y=right.decisions[:, 1]), new_judge(rng, "accuracy")
    assert judge.review(None, LateLabels(task("accuracy"), wrong)).reference == 1
    verdict = judge.review(None, LateLabels(task("accuracy"), Observed.join([wrong, right])))
    assert (verdict.reference, verdict.standings[1].max_loss > 10) == (0, True)


@pytest.mark.parametrize("multilabel", [False, True])
def test_a_rare_class_that_is_lost_raises_the_alarm(multilabel):
    """It changes about half a percent of the answers."""
    options = (
        {"multilabel": True, "thresholds": (0.5, 0.5)}
        if multilabel
        else {"positive": 1, "thresholds": (0.5,)}
    )
    fraud, rng = (
        Task(classes=(0, 1), metric="average-precision", **options),
        np.random.default_rng(0),
    )

    def sample(nodes, missed):
        flagged = rng.random(nodes) < 0.01
        both = flagged & (rng.random(nodes) > missed), flagged
        decisions = [np.stack([~d, d], axis=1) if multilabel else d.astype(int) for d in both]
        return measure_sample(fraud, *decisions, np.arange(nodes))

    baseline = sample(20_000, 0.05)
    assert least_rise(fraud, baseline, sample(8_192, 0.05)) == 0
    assert least_rise(fraud, baseline, sample(8_192, 0.6)) > 2
