"""Requests that arrive at a set rate, whether or not earlier ones were answered."""

import asyncio
import json
import re
import time
from collections.abc import Iterable, Mapping
from itertools import cycle
from typing import NamedTuple

import numpy as np
import uvloop

NODES = 1_024

_BODIES = 200


class Reply(NamedTuple):
    sent: float
    """Seconds from the start."""
    ms: float
    status: int
    body: bytes


class Sender:
    """Bare sockets, since a client library would take much of a core from the server."""

    def __init__(self, port: int, num_nodes: int, headers: Mapping[str, object]) -> None:
        rng, self._port, self._idle = np.random.default_rng(0), port, []
        head = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
        bodies = (
            json.dumps({"nodes": ids})
            for ids in rng.integers(num_nodes, size=(_BODIES, NODES)).tolist()
        )
        self._requests = cycle(
            f"POST /v1/models/bench/predict HTTP/1.1\r\nHost: localhost\r\n{head}"
            f"Content-Length: {len(body)}\r\n\r\n{body}".encode()
            for body in bodies
        )

    def at(self, times: Iterable[float]) -> list[Reply]:
        """Each latency is counted from the time at which the request was due."""

        async def run() -> list[Reply]:
            start, tasks = time.perf_counter(), []
            for due in times:
                await asyncio.sleep(start + due - time.perf_counter())
                tasks.append(asyncio.create_task(self._send(start, due)))
            return await self._finish(tasks)

        return uvloop.run(run())

    def closed_loop(self, connections: int, seconds: float) -> float:
        """Answers a second, when each connection waits for its last."""

        async def keep_sending(start: float) -> int:
            answers = 0
            while (now := time.perf_counter() - start) < seconds:
                answers += (await self._send(start, now)).status == 200
            return answers

        async def run() -> float:
            start = time.perf_counter()
            answers = await self._finish([keep_sending(start) for _ in range(connections)])
            return sum(answers) / (time.perf_counter() - start)

        return uvloop.run(run())

    async def _finish(self, tasks: list) -> list:
        results = await asyncio.gather(*tasks)
        while self._idle:
            self._idle.pop()[1].close()
        return results

    async def _send(self, start: float, due: float) -> Reply:
        streams = (
            self._idle.pop()
            if self._idle
            else await asyncio.open_connection("127.0.0.1", self._port)
        )
        reader, writer = streams
        writer.write(next(self._requests))
        head = await reader.readuntil(b"\r\n\r\n")
        body = await reader.readexactly(int(re.search(rb"content-length: (\d+)", head)[1]))
        self._idle.append(streams)
        return Reply(due, 1e3 * (time.perf_counter() - start - due), int(head[9:12]), body)


def poisson(rate: float, seconds: float, start: float = 0) -> np.ndarray:
    rng = np.random.default_rng(0)
    return start + np.sort(rng.uniform(0, seconds, round(rate * seconds)))
