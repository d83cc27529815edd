"""PSGNN's speed and training time on real graphs."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

from hoplane_engine import Engine
from hoplane_engine.cpu.program import SPARSE_BELOW
from hoplane_engine.progress import Progress
from hoplane_profiler import latency
from hoplane_profiler.report import stored_report
from hoplane_variants.builder import build_bundle
from hoplane_variants.data.sources import load
from hoplane_variants.settings import Settings
from markdown_table import print_table

GRAPHS = ("Cora", "PubMed", "Computers", "Actor")
SPLIT = "0.5,0.25,0.25"


class _Stopwatch(Progress):
    def __init__(self) -> None:
        self.seconds: dict[str, float] = {}

    @contextmanager
    def task(self, description: str, total: int) -> Iterator[Callable[[int], None]]:
        start = time.perf_counter()
        yield lambda _: None
        self.seconds[description] = time.perf_counter() - start


def run(data_root: Path) -> None:
    _compare(GRAPHS[0], "gcn", data_root)  # loads the kernels
    rows = [row for g in GRAPHS for a in ("sage", "gcn") for row in _compare(g, a, data_root)]
    headers = ["Graph", "Variant", "Test", "Columns", "MFLOP", "ms for 1024"]
    print_table([*headers, "With dense products", "Training, s"], rows)


def _compare(graph: str, arch: str, data_root: Path) -> list[list[object]]:
    settings = Settings.parse(
        arch=arch, split=SPLIT, prune="1", precision="fp32", metric="accuracy"
    )
    with TemporaryDirectory() as folder:
        dataset, watch = load(f"pyg:{graph}", data_root), _Stopwatch()
        bundle = build_bundle(dataset, Path(folder, "b"), settings, watch)
        with patch.dict(SPARSE_BELOW, dict.fromkeys(SPARSE_BELOW, 0)):
            without = latency.measure(Engine.open(bundle.path)).ms
        variants, rows = stored_report(bundle).variants, []
    dense = variants[0]
    seconds = {v.name: watch.seconds[f"Training {v.name.removesuffix('-fp32')}"] for v in variants}
    for variant in variants:
        name, ms = variant.name, variant.latency_ms[1024]
        training = seconds[name] + watch.seconds["Finding candidate edges"] * (variant != dense)
        row = [graph, name.removesuffix("-fp32"), f"{variant.test_score:.1f}", variant.columns]
        row += [f"{variant.flops / 1e6:,.0f}", f"{ms:.2f}", "", f"{training:.1f}"]
        if variant != dense:
            row[-3] += f" ({dense.latency_ms[1024] / ms:.1f}x)"
            row[-2] += f"{without[dense.name][1024] / without[name][1024]:.1f}x"
            row[-1] += f" ({training / seconds[dense.name]:.1f}x)"
        rows.append(row)
    return rows
