"""Seeded traffic for the drift alarm and the late labels' bounds, without an engine."""

import numpy as np

from hoplane_engine.task import Calibration, Task
from hoplane_profiler.evidence import Evidence
from hoplane_profiler.late_labels import LateLabels
from hoplane_profiler.observed import Observed
from hoplane_profiler.standing import Judge
from hoplane_server.drift.sampler import ROUND_NODES

HEALTHY = (0.0375, 0.0325)
"""Where only the reference is right, and only the variant: they disagree on 7% of the nodes."""
VALIDATION_NODES = 10_000

_KEPT_ROWS = 16_384


def task(metric: str) -> Task:
    return Task(classes=tuple(range(8)), metric=metric)


def draw(rng: np.random.Generator, nodes: int, shares: tuple[float, float]) -> Observed:
    """Variant 0 is the reference."""
    y, kind = (
        rng.integers(8, size=nodes),
        np.digitize(rng.random(nodes), np.cumsum([*shares, 0.05])),
    )
    wrong = (y + rng.integers(1, 8, nodes)) % 8
    decisions = [np.where(np.isin(kind, fails), wrong, y) for fails in ((1, 2), (0, 2))]
    keys = rng.integers(2**63, size=nodes)
    return Observed(keys, np.ones((nodes, 2), bool), np.stack(decisions, axis=1), y)


def traffic(
    rng: np.random.Generator, nodes: int, shares: tuple[float, float], skewed: bool
) -> Observed:
    """Skewed traffic follows Zipf's law, so that a few nodes make up much of it."""
    rows = draw(rng, nodes, shares)
    if not skewed:
        return rows
    weights = 1 / np.arange(1, nodes + 1)
    return rows[rng.choice(nodes, nodes, p=weights / weights.sum())]


def new_judge(rng: np.random.Generator, metric: str, nodes: int = VALIDATION_NODES) -> Judge:
    rows = draw(rng, nodes, HEALTHY)
    outputs = [(np.eye(8, dtype=np.float32)[d], Calibration()) for d in rows.decisions.T]
    rate = (rows.decisions[:, 0] != rows.decisions[:, 1]).mean()
    evidence = Evidence.gather(task(metric), rows.y, outputs, np.array([[0, rate], [rate, 0]]))
    return Judge(evidence, nodes, [0, 1], 0, is_fixed=False)


def losses(judge: Judge, rows: Observed, start: int = 0) -> np.ndarray:
    """The variant's max_loss after each round of shadowing from row `start` on."""
    stops = range(start + ROUND_NODES, len(rows) + 1, ROUND_NODES)
    verdicts = (judge.review(rows[max(stop - _KEPT_ROWS, 0) : stop], None) for stop in stops)
    return np.array([verdict.standings[1].max_loss for verdict in verdicts])


def is_ever_alarmed(seed: int, metric: str, nodes: int, skewed: bool) -> bool:
    judge = new_judge(rng := np.random.default_rng(seed), metric)
    before = judge.verdict.standings[1].max_loss
    return bool(losses(judge, traffic(rng, nodes, HEALTHY, skewed)).max() > before)


def nodes_to_leave(
    seed: int, metric: str, shares: tuple[float, float], tolerance: float, nodes: int
) -> float:
    """How many are shadowed after the shift, before the variant leaves the tier."""
    judge = new_judge(rng := np.random.default_rng(seed), metric)
    rows = Observed.join([draw(rng, _KEPT_ROWS, HEALTHY), draw(rng, nodes, shares)])
    (rounds,) = (losses(judge, rows, _KEPT_ROWS) > tolerance).nonzero()
    return ROUND_NODES * (rounds[0] + 1) if len(rounds) else np.inf


def is_ever_understated(seed: int, metric: str, skewed: bool) -> bool:
    """Whether the labels' bound on a loss of 2 points falls below that, in 40 looks."""
    rows = traffic(np.random.default_rng(seed), 10_000, (0.045, 0.025), skewed)
    stops = np.geomspace(10, len(rows), 40).astype(int)
    return any(LateLabels(task(metric), rows[:stop]).most_loss(1, 0) < 2 for stop in stops)
