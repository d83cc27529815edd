"""Joins concurrent requests into one call of the engine, with no timer."""

import asyncio
from collections import deque
from collections.abc import Callable
from concurrent.futures import Executor
from typing import NamedTuple, TypeAlias

import numpy as np

from hoplane_engine.arrays import Rows
from hoplane_engine.prediction import Prediction

MAX_BATCH_NODES = 4_096
INLINE_MS = 1.0
"""A request that costs less runs on the event loop: a thread would add more than it saves."""


class Work(NamedTuple):
    """Requests are joined when they ask for the same work."""

    variant: str
    embeddings: bool


Result: TypeAlias = tuple[Prediction, slice]
"""A batch's prediction, and one request's rows of it."""


class _Job(NamedTuple):
    n_id: Rows
    result: asyncio.Future[Result]


_Queues: TypeAlias = dict[Work, deque[_Job]]


class Batcher:
    """Small requests that arrive in one turn of the event loop run together at its end.

    Large ones run on `executor`, one batch at a time, and gather while it is busy.
    """

    def __init__(self, run: Callable[[Work, Rows], Prediction], executor: Executor) -> None:
        self._run = run
        self._executor = executor
        self._small: _Queues = {}
        self._large: _Queues = {}
        self._draining: asyncio.Task[None] | None = None

    def submit(self, work: Work, n_id: Rows, estimate_ms: float) -> asyncio.Future[Result]:
        loop = asyncio.get_running_loop()
        job = _Job(n_id, loop.create_future())
        is_small = estimate_ms <= INLINE_MS
        if is_small and not self._small:
            loop.call_soon(self._drain_small)
        elif not is_small and self._draining is None:
            self._draining = loop.create_task(self._drain_large())
        (self._small if is_small else self._large).setdefault(work, deque()).append(job)
        return job.result

    def _drain_small(self) -> None:
        while self._small:
            work, jobs = _take(self._small)
            _deliver(jobs, self._attempt(work, jobs))

    async def _drain_large(self) -> None:
        loop = asyncio.get_running_loop()
        try:
            while self._large:
                work, jobs = _take(self._large)
                _deliver(
                    jobs, await loop.run_in_executor(self._executor, self._attempt, work, jobs)
                )
        finally:
            self._draining = None

    def _attempt(self, work: Work, jobs: list[_Job]) -> Prediction | Exception:
        try:
            n_id = jobs[0].n_id if len(jobs) == 1 else np.concatenate([job.n_id for job in jobs])
            return self._run(work, n_id)
        except Exception as error:  # it belongs to the requests, which would otherwise hang
            return error


def _take(queues: _Queues) -> tuple[Work, list[_Job]]:
    """One batch from the oldest queue. What is left of it goes to the back."""
    work = next(iter(queues))
    queue = queues.pop(work)
    jobs = [queue.popleft()]
    nodes = len(jobs[0].n_id)
    while queue and (nodes := nodes + len(queue[0].n_id)) <= MAX_BATCH_NODES:
        jobs.append(queue.popleft())
    if queue:
        queues[work] = queue
    return work, jobs


def _deliver(jobs: list[_Job], outcome: Prediction | Exception) -> None:
    start = 0
    for n_id, result in jobs:
        rows = slice(start, start + len(n_id))
        start = rows.stop
        if result.cancelled():
            continue
        if isinstance(outcome, Exception):
            result.set_exception(outcome)
        else:
            result.set_result((outcome, rows))
