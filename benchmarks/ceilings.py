"""What this machine can do at most, and how near each large batch comes."""

import os
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch

import workspace
from engine_bench import VARIANTS, measure
from hoplane_engine import Engine
from hoplane_engine.arrays import Array, Rows
from hoplane_engine.cpu.memory import prefetch
from hoplane_engine.jit import kernel
from markdown_table import print_table
from turns import FANOUT, HIDDEN

_CORES = len(os.sched_getaffinity(0))
_BATCH = 1_024
_LINE_WORDS = 8


def _fastest(work: Callable[[], object], seconds: float = 1.5) -> float:
    times, end = [], time.perf_counter() + seconds
    while (start := time.perf_counter()) < end:
        work()
        times.append(time.perf_counter() - start)
    return min(times)


def product_rate(dtype: torch.dtype) -> float:
    """Operations a second of oneDNN, with pre-packed weights and on every core."""
    rows, weight = torch.randn(4_096, 1_024).to(dtype), torch.randn(512, 1_024).to(dtype)
    packed = torch.ops.mkldnn._reorder_linear_weight(weight, len(rows))
    seconds = _fastest(
        lambda: torch.ops.mkldnn._linear_pointwise(rows, packed, None, "none", [], "")
    )
    return 2 * len(rows) * weight.numel() / seconds


@kernel
def _touch(table: Array, rows: Rows, words: int, ahead: int) -> int:
    """Read one word of each cache line, and do nothing else."""
    total = 0
    for i in range(len(rows) - ahead):
        for word in range(0, words, _LINE_WORDS):
            prefetch(np.int64(table.ctypes.data) + 8 * (rows[i + ahead] * table.shape[1] + word))
            total += table[rows[i], word]
    return total


def read_seconds(table: Array, batches: list[Rows], row_bytes: int) -> float:
    """For one batch's rows, on every core and with the best distance of prefetch."""
    words, times = table.view(np.int64), []
    with ThreadPoolExecutor(_CORES) as pool:
        for ahead in (2, 8, 32):
            parts = np.array_split(np.concatenate(batches), _CORES)
            jobs = [(words, part, row_bytes // 8, ahead) for part in parts]
            times.append(
                _fastest(lambda jobs=jobs: list(pool.map(_touch, *zip(*jobs, strict=True))), 0.5)
            )
    return min(times) / len(batches)


def run(shapes: list[str]) -> None:
    rates = dict(zip(VARIANTS, map(product_rate, (torch.float32, torch.bfloat16)), strict=True))
    fp32, bf16 = (f"{rate / 1e9:.0f}" for rate in rates.values())
    print(f"oneDNN reaches {fp32} GFLOP/s in fp32, and {bf16} in bf16.\n")
    rows, rng = [], np.random.default_rng(0)
    for shape in shapes:
        engine, ms = Engine.open(workspace.bundle(shape)), measure(shape)[_BATCH]
        edges, classes, hidden, inputs = engine.graph.edges, len(engine.task.classes), [], []
        for seeds in rng.integers(edges.num_nodes, size=(4, _BATCH), dtype=np.int32):
            hidden.append(np.union1d(seeds, edges.first(seeds, FANOUT[0])[1]))
            inputs.append(np.concatenate([hidden[-1], edges.first(hidden[-1], FANOUT[1])[1]]))
        peer = min(time for name, time in ms.items() if "hoplane" not in name)
        for variant in (v for v in engine.bundle.manifest.variants if v.name in VARIANTS):
            first = np.mean(list(map(len, hidden))) * variant.columns * HIDDEN
            product_ms = 4e3 * (first + _BATCH * HIDDEN * classes) / rates[variant.name]
            table = engine.bundle.files.arrays[variant.table]
            read_ms = 1e3 * read_seconds(table, inputs, variant.bytes_per_node)
            rate = np.mean(list(map(len, inputs))) * variant.bytes_per_node / read_ms / 1e6
            floor, ours = max(product_ms, read_ms), ms[f"hoplane {variant.name}"]
            times = f"{product_ms:.3g}", f"{read_ms:.3g} ({rate:.0f} GB/s)", f"{ours:.3g}"
            rows.append(
                [shape, variant.name, *times, f"{floor / ours:.0%}", f"{peer / floor:.1f}x"]
            )
    header = ["Shape", "Variant", "Products alone, ms", "Reads alone, ms", "Hoplane, ms"]
    print_table([*header, "Of the ceiling", "The ceiling against the peer"], rows)
