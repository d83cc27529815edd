"""Reuse at batch 1024, through the engine: warm, under updates, and cold."""

import statistics
import threading
import time
from collections import defaultdict

import numpy as np

import workspace
from engine_bench import VARIANTS, measure
from hoplane_engine import Engine
from hoplane_engine.reuse.budget import Budget
from markdown_table import print_table

_BATCH = 1_024
_SECONDS = 4
_EDGES_AN_UPDATE, _UPDATES_A_SECOND = 10, 100
_COLD_ROUNDS, _COLD_BATCHES = 15, 5


def _seconds(engine: Engine, variant: str, nodes: np.ndarray) -> float:
    start = time.perf_counter()
    engine.predict(nodes, variant)
    return time.perf_counter() - start


def _mean_ms(engine: Engine, rng: np.random.Generator) -> float:
    """The mean, since a median would hide the calls that an update slows."""
    times, end = [], time.perf_counter() + _SECONDS
    while time.perf_counter() < end:
        times.append(
            _seconds(engine, VARIANTS[0], rng.integers(engine.graph.nodes.count, size=_BATCH))
        )
    return 1e3 * statistics.mean(times)


def _under_updates(engine: Engine, rng: np.random.Generator) -> tuple[float, float]:
    """Also return the edges a second that really arrived."""
    stop, start, edges = threading.Event(), time.perf_counter(), np.random.default_rng(1)

    def update() -> None:
        while not stop.wait(start + engine.graph.version / _UPDATES_A_SECOND - time.perf_counter()):
            engine.update(
                add_edges=edges.integers(engine.graph.nodes.count, size=(_EDGES_AN_UPDATE, 2))
            )

    (thread := threading.Thread(target=update)).start()
    ms = [_mean_ms(engine, rng) for _ in range(2)][-1]  # the first reaches a steady state
    stop.set()
    thread.join()
    return ms, _EDGES_AN_UPDATE * engine.graph.version / (time.perf_counter() - start)


def _cold_costs(plain: Engine, variant: str, rng: np.random.Generator) -> np.ndarray:
    """For each of the first batches on an empty memo, its time as a share of that without one."""
    ratios = []
    for _ in range(_COLD_ROUNDS):
        cold = Engine(plain.bundle, plain.backend, Budget())
        fresh = Engine(plain.bundle, plain.backend)
        pairs = rng.integers(plain.graph.nodes.count, size=(_COLD_BATCHES, 2, _BATCH))
        _seconds(plain, variant, pairs[-1, 0][::-1] // 2)  # loading an engine emptied the caches
        ratios.append([_seconds(cold, variant, a) / _seconds(fresh, variant, b) for a, b in pairs])
    return np.median(ratios, axis=0)


def run(shapes: list[str]) -> None:
    rows, ratios, rng = [], defaultdict(list), np.random.default_rng(0)
    for shape in shapes:
        peer = min(ms for name, ms in measure(shape)[_BATCH].items() if "hoplane" not in name)
        engine = Engine.open(workspace.bundle(shape))
        cold = [_cold_costs(engine, variant, rng) for variant in VARIANTS]
        everyone = np.arange(engine.graph.nodes.count)
        for nodes in np.array_split(everyone, len(everyone) // _BATCH):
            engine.predict(nodes, VARIANTS[0])
        warm, (updated, rate) = _mean_ms(engine, rng), _under_updates(engine, rng)
        ratios["warm"].append(peer / warm)
        ratios["under updates"].append(peer / updated)
        times = (f"{ms:.3g} ({peer / ms:.0f}x)" for ms in (warm, updated))
        costs = (f"{shares[0] - 1:+.0%}, {shares.max() - 1:+.0%}" for shares in cold)
        rows.append([shape, f"{peer:.3g}", *times, f"{rate:,.0f}", *costs])
    headers = ["Shape", "Fastest peer, ms", "Warm, ms", "Under updates, ms", "Edges/s"]
    print_table([*headers, *(f"Cold, {variant}" for variant in VARIANTS)], rows)
    means = (f"{statistics.geometric_mean(each):,.0f}x {name}" for name, each in ratios.items())
    print(f"Geometric means: {', '.join(means)}.")
