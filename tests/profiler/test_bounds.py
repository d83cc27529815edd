import numpy as np
import pytest
from scipy.optimize import minimize_scalar
from scipy.special import xlogy
from scipy.stats import norm

from hoplane_engine.task import Task
from hoplane_profiler.bounds import paired_upper_bound
from hoplane_profiler.evidence import Evidence
from hoplane_profiler.report import pick_reference

DRAWS = 10_000
ACCURACY = Task(classes=(0, 1, 2), metric="accuracy")


def accuracy_evidence(correct, disagreement):
    summaries = np.outer(correct.mean(axis=1), [1, 0, 0])
    differing = (1 - np.eye(len(correct))) * disagreement
    return Evidence(ACCURACY, np.ones(correct.shape[1], bool), correct, summaries, None, differing)


@pytest.mark.parametrize(
    ("losses", "wins", "nodes"), [(0, 0, 50), (9, 2, 250), (3, 40, 900), (0, 7, 7)]
)
def test_the_bound_is_where_the_score_test_starts_to_reject(losses, wins, nodes):
    loss = paired_upper_bound(losses, wins, nodes, comparisons=1)

    def misfit(rate):
        rest = nodes - losses - wins
        return -xlogy(losses, rate + loss) - xlogy(wins, rate) - xlogy(rest, 1 - 2 * rate - loss)

    limits = (max(0, -loss), (1 - loss) / 2)
    rate = minimize_scalar(misfit, bounds=limits, options={"xatol": 1e-12}).x
    score = (nodes * loss - losses + wins - 0.5) / np.sqrt(nodes * (2 * rate + loss * (1 - loss)))
    assert score == pytest.approx(norm.ppf(0.95), abs=1e-4)


def test_every_count_has_a_bound_between_what_was_seen_and_everything():
    for nodes in (1, 2, 9):
        for losses in range(nodes + 1):
            for wins in range(nodes - losses + 1):
                assert (losses - wins) / nodes <= paired_upper_bound(losses, wins, nodes, 7) <= 1


@pytest.mark.parametrize(
    ("nodes", "good", "bad", "tolerance", "win_rate"),
    [
        (250, 1, 7, 5, 0.01),
        (500, 1, 1, 2, 0.02),
        (500, 1, 1, 1, 0),
        (275, 1, 1, 1, 0),
        (2_000, 1, 7, 1, 0.03),
        (2_000, 4, 4, 2, 0.005),
    ],
)
def test_few_draws_admit_any_variant_worse_than_its_tolerance(
    nodes, good, bad, tolerance, win_rate
):
    """The hardest case: each bad variant loses a hair more than the tolerance to each good one."""
    rng = np.random.default_rng(0)
    accuracy, variants = 0.85, good + bad
    true_loss = np.repeat([0, tolerance + 1e-4], [good, bad])
    win_rates = np.r_[0, [win_rate] * (variants - 1)][:, None]
    loss_rates = win_rates + true_loss[:, None] / 100
    admitting = 0
    for _ in range(DRAWS):
        first = rng.random(nodes) < accuracy
        flip_rates = np.where(first, loss_rates / accuracy, win_rates / (1 - accuracy))
        correct = first ^ (rng.random((variants, nodes)) < flip_rates)
        evidence = accuracy_evidence(correct, 1)
        reference = pick_reference(evidence.scores, [1.0] * variants)
        too_bad = np.flatnonzero(true_loss - true_loss[reference] > tolerance)
        admitting += any(evidence.max_loss(variant, reference) <= tolerance for variant in too_bad)
    print(f"admitted in {admitting / DRAWS:.2%} of draws")
    assert admitting <= 0.06 * DRAWS


def twins(disagreement, nodes=250):
    return accuracy_evidence(np.ones((2, nodes), bool), disagreement)


def test_disagreement_on_all_nodes_bounds_a_twin_more_tightly():
    assert twins(0.5).max_loss(1, 0) > 1
    assert twins(0.001).max_loss(1, 0) == pytest.approx(0.1)
    assert twins(0.5).max_loss(0, 0) == 0


def test_the_suggested_number_of_labels_would_admit_the_variant():
    needed = twins(0.5).labels_needed(1, 0, tolerance=0.5)
    assert twins(0.5, needed).max_loss(1, 0) <= 0.5 < twins(0.5, int(0.85 * needed)).max_loss(1, 0)
