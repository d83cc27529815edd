"""Joins concurrent requests into one call of the engine, with no timer."""

import asyncio
from collections import deque
from collections.abc import Callable
from concurrent.futures import Executor
from functools import partial
from itertools import accumulate, pairwise
from typing import NamedTuple, TypeAlias, TypeVar

import numpy as np

from hoplane_engine.arrays import Rows
from hoplane_engine.live.lock import SharedLock
from hoplane_engine.prediction import Prediction

T = TypeVar("T")

MAX_BATCH_NODES = 4_096
INLINE_MS = 1.0
"""A request that costs less runs on the event loop: a thread would add more than it saves."""


class Work(NamedTuple):
    """Requests are joined when they ask for the same work."""

    variant: str
    embeddings: bool
    removals: int = 0
    """The graph's count of them, from before the request's rows were found."""


Result: TypeAlias = tuple[Prediction, slice]
"""A batch's prediction, and one request's rows of it."""


class _Job(NamedTuple):
    n_id: Rows
    result: asyncio.Future[Result]


_Queues: TypeAlias = dict[Work, deque[_Job]]


class Batcher:
    """Small requests that arrive in one turn of the event loop run together at its end.

    Large ones run on `executor`, `lanes` batches at a time, and gather meanwhile. All run under
    `reading`, for which the event loop never waits: during an update, every request is large.
    """

    def __init__(
        self,
        run: Callable[[Work, Rows], Prediction],
        executor: Executor,
        reading: SharedLock,
        lanes: int = 1,
    ) -> None:
        self._run = run
        self._reading = reading
        self._executor = executor
        self._small: _Queues = {}
        self._large: _Queues = {}
        self._lanes = lanes
        self._draining: set[object] = set()

    def submit(self, work: Work, n_id: Rows, estimate_ms: float) -> asyncio.Future[Result]:
        loop = asyncio.get_running_loop()
        job = _Job(n_id, loop.create_future())
        if estimate_ms > INLINE_MS:
            self._queue_large(work, [job])
        else:
            if not self._small:
                loop.call_soon(self._drain_small)
            self._small.setdefault(work, deque()).append(job)
        return job.result

    async def run_alone(self, function: Callable[[], T], estimate_ms: float) -> T:
        """For a request that can share no batch."""
        if estimate_ms <= INLINE_MS and self._reading.acquire(blocking=False):
            try:
                return function()
            finally:
                self._reading.release()
        return await self._on_thread(function)

    def _on_thread(self, function: Callable[[], T]) -> asyncio.Future[T]:
        def locked() -> T:
            with self._reading:
                return function()

        return asyncio.get_running_loop().run_in_executor(self._executor, locked)

    def _queue_large(self, work: Work, jobs: list[_Job]) -> None:
        self._large.setdefault(work, deque()).extend(jobs)
        if len(self._draining) < self._lanes:
            self._draining.add(asyncio.create_task(self._drain_large()))

    def _drain_small(self) -> None:
        while self._small:
            work, jobs = _take(self._small)
            if self._reading.acquire(blocking=False):
                outcomes = self._attempt(work, jobs)
                self._reading.release()
                _deliver(jobs, outcomes)
            else:
                self._queue_large(work, jobs)

    async def _drain_large(self) -> None:
        try:
            while self._large:
                work, jobs = _take(self._large)
                _deliver(jobs, await self._on_thread(partial(self._attempt, work, jobs)))
        finally:
            self._draining.discard(asyncio.current_task())

    def _attempt(self, work: Work, jobs: list[_Job]) -> list[Result | Exception]:
        """After a failure each request runs alone, so that one cannot fail the others."""
        try:
            n_id = jobs[0].n_id if len(jobs) == 1 else np.concatenate([job.n_id for job in jobs])
            prediction = self._run(work, n_id)
        except Exception as error:  # it belongs to the requests, which would otherwise hang
            return [error] if len(jobs) == 1 else [self._attempt(work, [job])[0] for job in jobs]
        ends = accumulate((len(job.n_id) for job in jobs), initial=0)
        return [(prediction, slice(*rows)) for rows in pairwise(ends)]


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


def _deliver(jobs: list[_Job], outcomes: list[Result | Exception]) -> None:
    for (_, result), outcome in zip(jobs, outcomes, strict=True):
        if result.cancelled():
            continue
        if isinstance(outcome, Exception):
            result.set_exception(outcome)
        else:
            result.set_result(outcome)
