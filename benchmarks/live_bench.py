"""Durable updates, the restart after them, and new nodes, through a real server."""

import time
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import workspace
from builder_bench import peak_gigabytes
from engine_bench import VARIANTS
from hoplane_client import Client
from http_bench import load
from markdown_table import print_table
from processes import start_hoplane, start_redis
from shapes import SHAPES

_BATCH, _BATCHES = 1_000, 10_000
_ROUNDS = 3


def updates(shape: str) -> None:
    rows = [[name, *_update(shape, name == "Redis")] for name in ("SQLite", "Redis")]
    headers = ["Log", "Edges/s", "p50 ms", "p99 ms", "Worst ms", "Peak resident GB"]
    print_table([*headers, "Restart, s"], rows)


def _update(shape: str, with_redis: bool) -> list[str]:
    rng, seconds = np.random.default_rng(0), []
    with TemporaryDirectory(dir=workspace.WORK) as folder, ExitStack() as stack:
        options = ["--state-dir", folder]
        if with_redis:
            redis = stack.enter_context(start_redis(Path(folder)))
            options += ["--redis-url", f"redis://127.0.0.1:{redis.port}"]
        server = stack.enter_context(start_hoplane(f"bench={workspace.bundle(shape)}", *options))
        with Client(server.url, model="bench") as client:
            for _ in range(_BATCHES):
                edges, start = (
                    rng.integers(SHAPES[shape].nodes, size=(_BATCH, 2)),
                    time.perf_counter(),
                )
                client.update(add_edges=edges)
                seconds.append(time.perf_counter() - start)
            before = client.predict(range(1_000), outputs=["logits"])
            status = Path(f"/proc/{server.child.pid}/status").read_text()
            server.kill()
            server.start()
            if client.predict(range(1_000), outputs=["logits"]) != before:
                raise AssertionError("the restart changed the answers")
    times = (f"{1e3 * time:,.1f}" for time in np.quantile(seconds, [0.5, 0.99, 1]))
    rate = _BATCH * _BATCHES / sum(seconds)
    return [f"{rate:,.0f}", *times, peak_gigabytes(status), f"{server.start_seconds:.1f}"]


def new_nodes(shape: str) -> None:
    rows = []
    with start_hoplane(f"bench={workspace.bundle(shape)}", "--no-reuse") as server:
        for variant in VARIANTS:
            runs = [
                [load(server.url, shape, variant, 1, 1, new)[1] for new in (False, True)]
                for _ in range(_ROUNDS)
            ]
            stored, new = np.median(runs, axis=0)
            rows.append([variant, f"{stored:.3g}", f"{new:.3g} ({new / stored:.1f}x)"])
    print_table(["Variant", "A stored node, ms", "A new node, ms"], rows)
