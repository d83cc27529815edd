"""How soon the drift alarm sounds, how seldom it does so wrongly, and what it costs."""

import statistics
import time
from pathlib import Path

import numpy as np

import drift_simulation as simulation
import workspace
from hoplane_client import Client
from hoplane_engine import Engine, layout
from http_bench import compared, load
from markdown_table import print_table
from processes import start_hoplane

_VARIANT = "sage-8x-fp16"
_SEEDS, _SERVED_SEEDS = 200, 5
_HEALTHY_NODES = 50_000
_ROUNDS = 15


def simulated() -> None:
    rows = []
    for metric in ("accuracy", "macro-f1"):
        seeds = range(_SEEDS)
        left = [simulation.nodes_to_leave(s, metric, (0.1325, 0.0325), 2, 4_096) for s in seeds]
        shares = [
            [simulation.is_ever_alarmed(s, metric, _HEALTHY_NODES, skewed) for s in seeds]
            for skewed in (False, True)
        ]
        mild = (simulation.nodes_to_leave(s, metric, (0.0425, 0.0325), 5, 20_000) for s in seeds)
        shares.append([nodes < np.inf for nodes in mild])
        shares.append([simulation.is_ever_understated(s, metric, s % 2 == 1) for s in seeds])
        rows.append(
            [
                metric,
                f"{statistics.median(left):,.0f}, {max(left):,.0f}",
                *(f"{np.mean(runs):.1%}" for runs in shares),
            ]
        )
    header = ["Metric", "Nodes to leave `balanced`: median, most", "False alarm", "With skew"]
    print_table([*header, "Half a point leaves `fast`", "A label bound fails"], rows)


def served(bundle: Path) -> None:
    """Healthy traffic, then traffic on which the variant loses 10 points, then healthy again."""
    engine, rows = Engine.open(bundle), []
    arrays = engine.bundle.files.arrays
    nodes = np.concatenate([arrays[layout.split_nodes(part)] for part in ("val", "test")])
    for seed in range(_SERVED_SEEDS):
        with start_hoplane(f"m={bundle}") as server, Client(server.url, model="m") as client:
            right, best = (
                np.array(engine.predict(nodes, name).labels) == arrays[layout.LABELS][nodes]
                for name in (_VARIANT, client.report().reference)
            )
            lost, won = best & ~right, right & ~best
            boost = (0.1 * (~lost).sum() + won.sum()) / (0.9 * lost.sum())
            rng, shifted = np.random.default_rng(seed), np.where(lost, boost, 1)
            row = [seed]
            for weights, most in ((np.ones(len(nodes)), 4_000), (shifted, 20_000)):
                row.append(_shadow_until_change(client, rng, nodes, weights / weights.sum(), most))
            rows.append(row)
    differing = (lost | won).mean()
    print(f"Just one of the variant and the reference is right on {differing:.1%} of the nodes.\n")
    print_table(["Seed", "Healthy traffic", "Losing 10 points"], rows)


def _shadow_until_change(
    client: Client, rng: np.random.Generator, nodes: np.ndarray, shares: np.ndarray, most: int
) -> str:
    def standing() -> tuple[int, float]:
        variant = next(v for v in client.report().variants if v.name == _VARIANT)
        return variant.live.shadowed_nodes, variant.max_loss

    (before, loss), start = standing(), time.monotonic()
    shadowed = before
    while loss <= 2 and shadowed - before < most:
        for _ in range(10):
            client.predict(rng.choice(nodes, 100, p=shares), tolerance="balanced")
        shadowed, loss = standing()
    verdict = "stays for" if loss <= 2 else "leaves after"
    return f"{verdict} {shadowed - before:,} nodes, {time.monotonic() - start:.0f} s"


def cost(shape: str) -> None:
    bundle, rows = f"bench={workspace.bundle(shape)}", []
    with (
        start_hoplane(bundle, "--no-reuse") as shadowing,
        start_hoplane(bundle, "--no-reuse", "--shadow-share", 0) as plain,
    ):
        report = Client(plain.url).report("bench")
        variant = next(v.name for v in report.variants[::-1] if v.name != report.reference)
        for size in ((1, 32), (1024, 4)):
            rates = [
                [
                    load(server.url, shape, variant, *size, seconds=2)[0]
                    for server in (plain, shadowing)
                ]
                for _ in range(_ROUNDS)
            ]
            rows.append([*size, *compared(rates)])
    print(f"{variant} answers, and {report.reference} is the reference.\n")
    print_table(["Nodes", "Connections", "Requests/s without", "With shadowing"], rows)
