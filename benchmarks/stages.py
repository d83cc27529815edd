"""Where a prediction's time goes, for 1x fp32."""

import statistics
import time
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import workspace
from engine_bench import BATCHES
from hoplane_engine import Engine
from hoplane_engine.executor import find_hops
from hoplane_engine.layers import group_layers
from markdown_table import print_table

_SECONDS = 1.5
_CACHED_ROWS = 8


def _profile(engine: Engine, batch: int) -> list[str]:
    (variant, *_), backend, edges = (
        engine.bundle.manifest.variants,
        engine.backend,
        engine.graph.edges,
    )
    table, weights = (
        engine.graph.built.tables[variant.table],
        engine.bundle.files.weights[variant.weights],
    )
    first, last = backend.load(
        group_layers(variant.plan.steps, weights, variant.columns), table, "fp32"
    )
    rng, seconds, end = np.random.default_rng(0), defaultdict(list), time.perf_counter() + _SECONDS

    def timed(stage: str, work: Callable[..., Any], *arguments: object) -> Any:
        start = time.perf_counter()
        result = work(*arguments)
        seconds[stage].append(time.perf_counter() - start)
        return result

    sample, samplings = partial(backend.sample, edges), [first.sampling, last.sampling]
    while time.perf_counter() < end:
        whole, staged = rng.integers(len(table), size=(2, batch), dtype=np.int32)
        timed("whole", engine.predict, whole, variant.name)
        outer, (block, *_) = timed(
            "sampling", find_hops, backend, sample, samplings, staged, len(table)
        )
        rows = timed("first", backend.apply, first, table, block)
        timed("last", backend.apply, last, rows, outer.block)
        near = block._replace(own=block.own % _CACHED_ROWS, sources=block.sources % _CACHED_ROWS)
        timed("cached", backend.apply, first, table, near)
    return [f"{1e3 * statistics.median(times):.3g}" for times in seconds.values()]


def run(shapes: list[str]) -> None:
    rows = []
    for arch, shape in (*(("sage", shape) for shape in shapes), ("gcn", shapes[-1])):
        engine = Engine.open(workspace.bundle(shape, arch), reuse_megabytes=0)
        rows += [[arch, shape, batch, *_profile(engine, batch)] for batch in BATCHES]
    stages = ["Whole call, ms", "Sampling", "First layer", "Last layer", "First, from cache"]
    print_table(["Model", "Shape", "Batch", *stages], rows)
