"""A bounded queue, first come first served, and the threads that empty it."""

import asyncio
import math
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from hoplane_client.errors import Overloaded
from hoplane_server.asking import Abandoned, late
from hoplane_server.jobs import MAX_BATCH_NODES, Job, attempt, deliver

_MOST_JOBS = 4_096
_MOST_JOBS_A_BATCH = 256  # looking through all for each would take longer than running them
_MARGIN = 1.25  # on every estimate
_ROOM_TO_BATCH = 0.6  # of a long wait, left free so that jobs can still be joined


class JobQueue:
    def __init__(self, name: str, threads: int, longest_ms: float) -> None:
        self._longest_ms, self._changed = longest_ms, threading.Condition()
        self._jobs: list[Job] = []
        self._queued_ms = 0.0
        self._busy_until = [0.0] * threads
        for index in range(threads):
            threading.Thread(target=self._serve, args=(index,), name=name, daemon=True).start()

    def __len__(self) -> int:
        return len(self._jobs)

    def backlog_ms(self) -> float:
        now = time.perf_counter()
        running = sum(max(until - now, 0) for until in self._busy_until)
        return (self._queued_ms + 1e3 * running) / len(self._busy_until)

    def add(self, job: Job) -> None:
        """An idle queue takes any job: only running it can show that an estimate is wrong."""
        with self._changed:
            if self._jobs or all(self._busy_until):
                self._admit(job)
            self._jobs.append(job)
            self._queued_ms += job.cost_ms
            self._changed.notify()
        _watch(job)

    def _admit(self, job: Job) -> None:
        backlog, left_ms = self.backlog_ms(), 1e3 * (job.ask.due - time.perf_counter())
        if len(self._jobs) >= _MOST_JOBS or (self._jobs and backlog > self._longest_ms):
            raise Overloaded(f"the queue is full, with about {backlog:,.0f} ms of work")
        if (
            _MARGIN * (backlog + job.cost_ms) + _ROOM_TO_BATCH * max(backlog - job.cost_ms, 0)
            > left_ms
        ):
            raise Overloaded(
                f"behind about {backlog:,.0f} ms of work, this would miss its deadline"
            )

    def _serve(self, index: int) -> None:
        while True:
            with self._changed:
                self._busy_until[index] = 0
                while not (jobs := self._take()):
                    self._changed.wait_for(self.__len__)
                self._busy_until[index] = time.perf_counter() + sum(j.cost_ms for j in jobs) / 1e3
            self._run(jobs)
            del jobs  # or a replaced model would stay in memory until the next batch

    def _run(self, jobs: list[Job]) -> None:
        with jobs[0].work.reading:
            outcomes = attempt(jobs)
        _on_loop(jobs[0], deliver, jobs, outcomes)

    def _take(self) -> list[Job]:
        """The oldest job, and those of its work that can join it without making anyone late."""
        oldest, rest = self._jobs[:_MOST_JOBS_A_BATCH], self._jobs[_MOST_JOBS_A_BATCH:]
        now, waiting = time.perf_counter(), [job for job in oldest if not job.result.done()]
        batch: list[Job] = []
        self._jobs, nodes, ahead_ms, slack_ms = [], 0, 0.0, math.inf
        for job in waiting:
            left_ms = 1e3 * (job.ask.due - now)
            if left_ms <= (job.cost_ms if rest or job is not waiting[-1] else 0):
                _on_loop(job, job.fail, late())
                continue
            fits = nodes + len(job.n_id) <= MAX_BATCH_NODES and _MARGIN * job.cost_ms <= slack_ms
            if not batch or (fits and job.work == batch[0].work):
                batch.append(job)
                nodes, slack_ms = nodes + len(job.n_id), slack_ms - _MARGIN * job.cost_ms
            else:
                self._jobs.append(job)
            ahead_ms += job.cost_ms
            slack_ms = min(slack_ms, left_ms - _MARGIN * ahead_ms)
        rest_ms = self._queued_ms - sum(job.cost_ms for job in oldest) if rest else 0
        self._queued_ms = sum(job.cost_ms for job in self._jobs) + rest_ms
        self._jobs += rest
        return batch


def _watch(job: Job) -> None:
    """End the job when its deadline passes or its client leaves. It is then never computed."""
    loop, ask = job.result.get_loop(), job.ask
    watchers: list[asyncio.TimerHandle | asyncio.Task[None]] = []

    async def end_on_departure() -> None:
        if ask.departure:
            await ask.departure()
            job.fail(Abandoned())

    def stop_watching(_: object) -> None:
        while watchers:
            watchers.pop().cancel()

    if ask.due < math.inf:
        watchers.append(loop.call_later(ask.due - time.perf_counter(), job.fail, late()))
    watchers.append(loop.create_task(end_on_departure()))
    job.result.add_done_callback(stop_watching)


def _on_loop(job: Job, function: Callable[..., None], *arguments: object) -> None:
    with suppress(RuntimeError):  # the server has stopped
        job.result.get_loop().call_soon_threadsafe(function, *arguments)
