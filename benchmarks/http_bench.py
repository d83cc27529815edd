"""One worker under load on loopback, beside PyG behind FastAPI; and the SDK's own cost."""

import asyncio
import json
import os
import statistics
import subprocess
import sys
import time
from contextlib import ExitStack

import httpx
import numpy as np

import workspace
from engine_bench import VARIANTS
from hoplane_client import AsyncClient, Client
from markdown_table import print_table
from processes import Process, start_hoplane
from shapes import SHAPES

_LOADS = ((1, 32), (1, 1), (1024, 1))  # nodes a request, connections
_ROUNDS = 3
_SDK_CALLS = 500
_DEFAULTS = "the defaults, reuse warm"
_PATH = "/v1/models/bench/predict"


def load(
    url: str,
    shape: str,
    variant: str,
    nodes: int,
    connections: int,
    new: bool = False,
    seconds: int = 3,
) -> list[float]:
    """Requests a second, then the median and the 99th percentile in milliseconds."""
    command = [workspace.installed("wrk", "wrk"), "-t1", f"-c{connections}", f"-d{seconds}s"]
    command += ["-s", workspace.HERE / "requests.lua", url + _PATH]
    command += [
        "--",
        str(SHAPES[shape].nodes),
        str(nodes),
        "" if variant == _DEFAULTS else variant,
        str(SHAPES[shape].features * new),
    ]
    *figures, errors = json.loads(subprocess.check_output(command).splitlines()[-1])
    if errors:
        sys.exit(f"{errors} requests to {url} failed")
    return figures


def compared(rates: list[list[float]]) -> tuple[str, str]:
    """Pairs of runs, without something and with it: their means, and the change with its error."""
    without, with_it = np.mean(rates, axis=0)
    error = np.std([second / first for first, second in rates]) / len(rates) ** 0.5
    return f"{without:,.0f}", f"{with_it:,.0f} ({with_it / without - 1:+.1%} ± {error:.1%})"


def run(shape: str) -> None:
    peer = [
        workspace.installed("pyg"),
        workspace.HERE / "pyg_peer.py",
        workspace.graph(shape),
        "sage",
    ]
    with ExitStack() as stack:
        ours = stack.enter_context(start_hoplane(f"bench={workspace.bundle(shape)}", "--no-reuse"))
        usual = stack.enter_context(start_hoplane(f"bench={workspace.bundle(shape)}"))
        with Client(usual.url, model="bench") as client:
            for size in {size for size, _ in _LOADS}:  # the tier may differ by size
                variant = client.predict(range(size)).variant
                client.predict(range(SHAPES[shape].nodes), variant=variant)
        urls = dict.fromkeys(VARIANTS, ours.url) | {_DEFAULTS: usual.url}
        for threads in {1, len(os.sched_getaffinity(0))}:
            for form in ("own layers", "fused"):
                name = f"{form}, threads {threads}"
                urls[name] = stack.enter_context(
                    Process(*peer, name, environment=workspace.PEER_ENVIRONMENT)
                ).url
        rows = []
        for size in _LOADS:
            runs = [
                {name: load(urls[name], shape, name, *size) for name in urls}
                for _ in range(_ROUNDS)
            ]
            median = {name: sorted(run[name] for run in runs)[_ROUNDS // 2] for name in urls}
            best = max(urls.keys() - {*VARIANTS, _DEFAULTS}, key=median.get)
            for name in (best, *VARIANTS, _DEFAULTS):
                rate, p50, p99 = median[name]
                server = f"PyG, {name}" if name == best else name
                ratio = rate / median[best][0]
                rows.append(
                    [*size, server, f"{rate:,.0f} ({ratio:.1f}x)", f"{p50:.3g}", f"{p99:.3g}"]
                )
        print_table(["Nodes", "Connections", "Server", "Requests/s", "p50 ms", "p99 ms"], rows)
        asyncio.run(_time_sdk(ours.url))


async def _time_sdk(url: str) -> None:
    rows = []
    for nodes in ([17], list(range(1024))):
        body, headers = {"nodes": nodes}, {"X-Variant": VARIANTS[-1]}
        row = [len(nodes)]
        for bare, sdk in ((httpx.Client(), Client(url)), (httpx.AsyncClient(), AsyncClient(url))):
            bare_seconds, sdk_seconds = [], []
            for _ in range(_SDK_CALLS):
                start = time.perf_counter()
                (await _settled(bare.post(url + _PATH, json=body, headers=headers))).json()
                middle = time.perf_counter()
                await _settled(sdk.predict(nodes, variant=VARIANTS[-1], model="bench"))
                sdk_seconds.append(time.perf_counter() - middle)
                bare_seconds.append(middle - start)
            row += [
                f"{1e3 * statistics.median(times):.3g}" for times in (bare_seconds, sdk_seconds)
            ]
        rows.append(row)
    print_table(["Nodes", "httpx, ms", "Client", "httpx, async", "AsyncClient"], rows)


async def _settled(result: object) -> object:
    return await result if asyncio.iscoroutine(result) else result
