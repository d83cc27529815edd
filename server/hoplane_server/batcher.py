"""Decides where each job runs, and joins concurrent ones into one call of the engine.

Small jobs that arrive in one turn of the event loop run together at its end, with no timer. The
others go to a queue: one for a few nodes and one for many, so that the many never hold up the few.
"""

import asyncio
import time

from hoplane_client.errors import Overloaded
from hoplane_engine.arrays import Rows
from hoplane_server.asking import Ask, late
from hoplane_server.job_queue import JobQueue
from hoplane_server.jobs import Job, Result, Work, attempt, deliver

INLINE_MS = 1.0
"""A job that costs less runs on the event loop: a thread would add more than it saves."""
FEW_NODES = 128

_LONGEST_TURN_MS = 20


class Batcher:
    def __init__(self, lanes: int, longest_queue_ms: float) -> None:
        self._few = JobQueue("hoplane-few", 1, longest_queue_ms)
        self._many = JobQueue("hoplane-many", lanes, longest_queue_ms)
        self._turn: dict[Work, list[Job]] = {}
        self._turn_ms = 0.0

    def depth(self) -> tuple[int, float]:
        """The jobs that wait, and the longest wait in seconds."""
        queues = self._few, self._many
        return sum(map(len, queues)), max(queue.backlog_ms() for queue in queues) / 1e3

    def backlog_ms(self, size: int) -> float:
        return self._turn_ms + self._queue(size).backlog_ms()

    def submit(
        self, work: Work, n_id: Rows, ask: Ask, size: int, cost_ms: float, is_small: bool
    ) -> asyncio.Future[Result]:
        """`size` is in nodes. A job `is_small` if it takes INLINE_MS at most, without reuse."""
        loop = asyncio.get_running_loop()
        job = Job(work, n_id, cost_ms, ask, loop.create_future())
        if not is_small or self._turn_ms > _LONGEST_TURN_MS:
            self._queue(size).add(job)
            return job.result
        if not self._turn:
            loop.call_soon(self._end_turn)
        self._turn.setdefault(work, []).append(job)
        self._turn_ms += cost_ms
        return job.result

    def _queue(self, size: int) -> JobQueue:
        return self._few if size <= FEW_NODES else self._many

    def _end_turn(self) -> None:
        turn, self._turn, self._turn_ms = self._turn, {}, 0.0
        for work, waiting in turn.items():
            now, reading = time.perf_counter(), work.reading
            jobs = [job for job in waiting if job.ask.due > now]
            for job in waiting if len(jobs) < len(waiting) else ():
                if job.ask.due <= now:
                    job.fail(late())
            if jobs and reading.acquire(blocking=False):
                outcomes = attempt(jobs)
                reading.release()
                deliver(jobs, outcomes)
                continue
            for job in jobs:  # an update is under way, and the event loop never waits
                try:
                    self._few.add(job)
                except Overloaded as error:
                    job.fail(error)
