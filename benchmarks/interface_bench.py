"""What each interface adds to each kind of request, start-up, and the cost of the metrics."""

import statistics
import subprocess
import sys
import time
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

import workspace
from hoplane_variants.builder import build_bundle
from hoplane_variants.data.sources import load as load_data
from hoplane_variants.settings import Settings
from http_bench import compared, load
from interfaces import NAMES, open_interfaces
from markdown_table import print_table
from processes import Process, start_hoplane
from shapes import SHAPES

_VARIANT = "sage-8x-fp16"
_ROUNDS = 5
_WITHOUT_METRICS = """
from hoplane_cli.main import main
from hoplane_server.metrics import ModelMetrics
ModelMetrics.answered = ModelMetrics.batched = lambda *_: None
main()
"""


def text_bundle(shape: str) -> Path:
    data = load_data(str(workspace.graph(shape)), Path())
    data = replace(data, ids=[f"account-{row}" for row in range(len(data.x))])
    return build_bundle(
        data, workspace.WORK / "text", Settings.parse(epochs=1, prune="1,8", psgnn="none")
    ).path


def run(shape: str) -> None:
    bundles, rows = {"plain": workspace.bundle(shape), "text": text_bundle(shape)}, []
    rng, (count, _, width, *_) = np.random.default_rng(0), SHAPES[shape]
    with open_interfaces(bundles, reuse=True) as interfaces:
        plain, text = (partial(interfaces.predict, model, _VARIANT) for model in bundles)
        for size in (1, 1024):
            nodes = rng.integers(count, size=size).tolist()
            new = [
                {
                    "id": f"new-{i}",
                    "features": rng.normal(size=width).round(4).tolist(),
                    "neighbors": nodes[:10],
                }
                for i in range(min(size, 100))
            ]
            rows += [
                ["Labels", size, *plain(nodes)],
                ["Text ids", size, *text([f"account-{node}" for node in nodes])],
                ["Probabilities", size, *plain(nodes, ["probabilities"])],
                ["Embeddings", size, *plain(nodes, ["embeddings"])],
                ["New nodes", len(new), *plain([node["id"] for node in new], new=new)],
            ]
        for size in (1, 1024):
            edges = partial(rng.integers, count, size=(size, 2))
            rows.append(["New edges, stored", size, *interfaces.add_edges("plain", edges)])
    print_table(["Request", "Size", *NAMES], rows)


def start_up(shape: str) -> None:
    helps, starts = [], []
    for _ in range(_ROUNDS):
        start = time.perf_counter()
        subprocess.run(
            [sys.executable, "-m", "hoplane_cli", "--help"], check=True, capture_output=True
        )
        helps.append(time.perf_counter() - start)
        with start_hoplane(workspace.bundle(shape)) as server:
            starts.append(server.start_seconds)
    medians = [f"{statistics.median(times):.2f}" for times in (helps, starts)]
    print_table(["`hoplane --help`, s", f"A server of the {shape} shape is ready, s"], [medians])


def metrics_cost(shape: str) -> None:
    rows, bundle = [], f"bench={workspace.bundle(shape)}"
    options = ("serve", bundle, "--no-reuse", "--shadow-share", 0, "--port")
    with (
        Process(sys.executable, "-c", _WITHOUT_METRICS, *options) as bare,
        Process(sys.executable, "-m", "hoplane_cli", *options) as counting,
    ):
        for connections in (32, 1):
            rates = [
                [
                    load(server.url, shape, _VARIANT, 1, connections, seconds=1)[0]
                    for server in (bare, counting)
                ]
                for _ in range(3 * _ROUNDS)
            ]
            rows.append([connections, *compared(rates)])
    print_table(["Connections", "Requests/s without metrics", "With them"], rows)
