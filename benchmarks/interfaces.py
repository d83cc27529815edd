"""Times one request through the engine, both protocols and both clients, in turns."""

import asyncio
import json
import socket
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import httptools
import numpy as np

from hoplane_client import AsyncClient, Client
from hoplane_engine import Engine
from processes import Process, start_hoplane

NAMES = ("Engine", "`/v1`", "`/v2`, binary", "`Client`", "`AsyncClient`")

_ROUNDS, _TURN_SECONDS = 5, 0.06


class Wire:
    """One prepared request on a bare socket, so that its time is the server's."""

    def __init__(
        self, port: int, path: str, variant: str, body: bytes, json_length: int = 0
    ) -> None:
        head = f"POST {path} HTTP/1.1\r\nHost: localhost\r\nX-Variant: {variant}\r\n"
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


def binary_v2(port: int, model: str, variant: str, nodes: list, outputs: list[str]) -> Wire:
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
    return Wire(port, f"/v2/models/{model}/infer", variant, head + data, len(head))


def take_turns(calls: list[Callable[[], object] | None]) -> list[str]:
    seconds = [[] for _ in calls]
    for _ in range(_ROUNDS):
        for call, times in zip(calls, seconds, strict=True):
            end = time.perf_counter() + _TURN_SECONDS
            while call and (start := time.perf_counter()) < end:
                call()
                times.append(time.perf_counter() - start)
    return [f"{1e3 * statistics.median(times):.3g}" if times else "" for times in seconds]


class Interfaces:
    """Each method gives the median milliseconds for each of NAMES."""

    def __init__(self, engines: dict[str, Engine], server: Process, runner: asyncio.Runner) -> None:
        self._engines, self._port = engines, server.port
        self._client, self._async_client = Client(server.url), AsyncClient(server.url)
        self._wait = runner.get_loop().run_until_complete

    def predict(
        self, model: str, variant: str, nodes: list, outputs: Sequence = (), new: Sequence = ()
    ) -> list[str]:
        def in_process() -> object:
            answer = self._engines[model].predict(
                nodes, variant, embeddings="embeddings" in outputs, new_nodes=new
            )
            return [getattr(answer, name) for name in ("labels", *outputs)]

        fields = {"outputs": outputs, "new_nodes": new}
        body = json.dumps({"nodes": nodes} | {k: v for k, v in fields.items() if v}).encode()
        options = fields | {"variant": variant, "model": model}
        return take_turns([
            in_process,
            Wire(self._port, f"/v1/models/{model}/predict", variant, body),
            None if new else binary_v2(self._port, model, variant, nodes, outputs),
            lambda: self._client.predict(nodes, **options),
            lambda: self._wait(self._async_client.predict(nodes, **options)),
        ])  # fmt: skip

    def add_edges(self, model: str, edges: Callable[[], np.ndarray]) -> list[str]:
        return take_turns([
            lambda: self._engines[model].update(add_edges=edges()), None, None,
            lambda: self._client.update(add_edges=edges(), model=model),
            lambda: self._wait(self._async_client.update(add_edges=edges(), model=model)),
        ])  # fmt: skip


@contextmanager
def open_interfaces(bundles: dict[str, Path], reuse: bool) -> Iterator[Interfaces]:
    options, flags = ({}, []) if reuse else ({"reuse_megabytes": 0}, ["--no-reuse"])
    engines = {name: Engine.open(path, **options) for name, path in bundles.items()}
    with (
        start_hoplane(*(f"{name}={path}" for name, path in bundles.items()), *flags) as server,
        asyncio.Runner() as runner,
    ):
        yield Interfaces(engines, server, runner)
