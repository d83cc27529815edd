"""What each interface adds to each kind of request, start-up, and the cost of the metrics."""

import asyncio
import json
import socket
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import httptools
import numpy as np

import workspace
from hoplane_client import AsyncClient, Client
from hoplane_engine import Engine
from hoplane_variants.builder import build_bundle
from hoplane_variants.data.sources import load as load_data
from hoplane_variants.settings import Settings
from http_bench import compared, load
from markdown_table import print_table
from processes import Process, start_hoplane
from shapes import SHAPES

_VARIANT = "sage-8x-fp16"
_ROUNDS, _TURN_SECONDS = 5, 0.06
_WITHOUT_METRICS = """
from hoplane_cli.main import main
from hoplane_server.metrics import ModelMetrics
ModelMetrics.answered = ModelMetrics.batched = lambda *_: None
main()
"""


class Wire:
    """One prepared request on a bare socket, so that its time is the server's."""

    def __init__(self, port: int, path: str, body: bytes, json_length: int = 0) -> None:
        head = f"POST {path} HTTP/1.1\r\nHost: localhost\r\nX-Variant: {_VARIANT}\r\n"
        head += f"Inference-Header-Content-Length: {json_length or len(body)}\r\n"
        self._request = f"{head}Content-Length: {len(body)}\r\n\r\n".encode() + body
        self._socket, self._parser = (
            socket.create_connection(("127.0.0.1", port)),
            httptools.HttpResponseParser(self),
        )

    def __call__(self) -> None:
        self._socket.sendall(self._request)
        self._is_done = False
        while not self._is_done:
            self._parser.feed_data(self._socket.recv(1 << 18))
        if self._parser.get_status_code() != 200:
            raise ConnectionError(f"the server answered {self._parser.get_status_code()}")

    def on_message_complete(self) -> None:
        self._is_done = True


def binary_v2(port: int, model: str, nodes: list, outputs: list[str]) -> Wire:
    if is_text := isinstance(nodes[0], str):
        data = b"".join(len(node).to_bytes(4, "little") + node.encode() for node in nodes)
    else:
        data = np.array(nodes, "<i8").tobytes()
    tensor = {"name": "nodes", "shape": [len(nodes)], "datatype": "BYTES" if is_text else "INT64"}
    head = json.dumps({
        "inputs": [tensor | {"parameters": {"binary_data_size": len(data)}}],
        "outputs": [{"name": name} for name in ("labels", *outputs)],
        "parameters": {"binary_data_output": True},
    }).encode()  # fmt: skip
    return Wire(port, f"/v2/models/{model}/infer", head + data, len(head))


def take_turns(calls: list[Callable[[], object] | None]) -> list[str]:
    seconds = [[] for _ in calls]
    for _ in range(_ROUNDS):
        for call, times in zip(calls, seconds, strict=True):
            end = time.perf_counter() + _TURN_SECONDS
            while call and (start := time.perf_counter()) < end:
                call()
                times.append(time.perf_counter() - start)
    return [f"{1e3 * statistics.median(times):.3g}" if times else "" for times in seconds]


def text_bundle(shape: str) -> Path:
    data = load_data(str(workspace.graph(shape)), Path())
    data = replace(data, ids=[f"account-{row}" for row in range(len(data.x))])
    return build_bundle(
        data, workspace.WORK / "text", Settings.parse(epochs=1, prune="1,8", psgnn="none")
    ).path


def run(shape: str) -> None:
    bundles, rows = {"plain": workspace.bundle(shape), "text": text_bundle(shape)}, []
    engines = {name: Engine.open(path) for name, path in bundles.items()}
    rng, (count, _, width, *_) = np.random.default_rng(0), SHAPES[shape]
    with (
        start_hoplane(*(f"{n}={path}" for n, path in bundles.items())) as server,
        asyncio.Runner() as runner,
    ):
        client, async_client = Client(server.url), AsyncClient(server.url)
        wait = runner.get_loop().run_until_complete

        def predicting(model: str, nodes: list, outputs: list[str], new_nodes: list) -> list[str]:
            def in_process() -> object:
                answer = engines[model].predict(
                    nodes, _VARIANT, embeddings="embeddings" in outputs, new_nodes=new_nodes
                )
                return [getattr(answer, name) for name in ("labels", *outputs)]

            fields = {"outputs": outputs, "new_nodes": new_nodes}
            body = json.dumps({"nodes": nodes} | {k: v for k, v in fields.items() if v}).encode()
            options = fields | {"variant": _VARIANT, "model": model}
            return take_turns([
                in_process,
                Wire(server.port, f"/v1/models/{model}/predict", body),
                None if new_nodes else binary_v2(server.port, model, nodes, outputs),
                lambda: client.predict(nodes, **options),
                lambda: wait(async_client.predict(nodes, **options)),
            ])  # fmt: skip

        def updating(size: int) -> list[str]:
            def edges() -> np.ndarray:
                return rng.integers(count, size=(size, 2))

            return take_turns([
                lambda: engines["plain"].update(add_edges=edges()), None, None,
                lambda: client.update(add_edges=edges(), model="plain"),
                lambda: wait(async_client.update(add_edges=edges(), model="plain")),
            ])  # fmt: skip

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
                ["Labels", size, *predicting("plain", nodes, [], [])],
                ["Text ids", size, *predicting("text", [f"account-{n}" for n in nodes], [], [])],
                ["Probabilities", size, *predicting("plain", nodes, ["probabilities"], [])],
                ["Embeddings", size, *predicting("plain", nodes, ["embeddings"], [])],
                ["New nodes", len(new), *predicting("plain", [n["id"] for n in new], [], new)],
            ]
        rows += [["New edges, stored", size, *updating(size)] for size in (1, 1024)]
    print_table(
        ["Request", "Size", "Engine", "`/v1`", "`/v2`, binary", "`Client`", "`AsyncClient`"], rows
    )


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
