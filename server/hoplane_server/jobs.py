"""A request's share of the engine's work, and how several run as one batch."""

import asyncio
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import accumulate, pairwise
from typing import Any, Protocol, TypeAlias

import numpy as np

from hoplane_engine.arrays import Rows
from hoplane_engine.live.lock import SharedLock
from hoplane_server.asking import Ask

MAX_BATCH_NODES = 4_096

Result: TypeAlias = tuple[Any, slice]
"""What the batch gave, and one job's rows of it."""


class Work(Protocol):
    """Jobs with equal work are joined."""

    @property
    def reading(self) -> SharedLock: ...

    def run(self, n_id: Rows, waited: float) -> Any:
        """Called under `reading`, `waited` seconds after the batch's first job was made."""


@dataclass(slots=True)
class Job:
    work: Work
    n_id: Rows
    cost_ms: float
    ask: Ask
    result: asyncio.Future[Result]
    made: float = field(default_factory=time.perf_counter)

    def fail(self, error: Exception) -> None:
        if not self.result.done():
            self.result.set_exception(error)


def attempt(jobs: Sequence[Job]) -> list[Result | Exception]:
    """After a failure each job runs alone, so that one cannot fail the others."""
    first = jobs[0]
    try:
        if len(jobs) == 1:
            return [(first.work.run(first.n_id, time.perf_counter() - first.made), slice(None))]
        n_id = np.concatenate([job.n_id for job in jobs])
        outcome = first.work.run(n_id, time.perf_counter() - first.made)
    except Exception as error:  # it belongs to the requests, which would otherwise hang
        return [error] if len(jobs) == 1 else [attempt([job])[0] for job in jobs]
    ends = accumulate([len(job.n_id) for job in jobs], initial=0)
    return [(outcome, slice(start, stop)) for start, stop in pairwise(ends)]


def deliver(jobs: Sequence[Job], outcomes: Sequence[Result | Exception]) -> None:
    for job, outcome in zip(jobs, outcomes, strict=True):
        if isinstance(outcome, Exception):
            job.fail(outcome)
        elif not job.result.done():
            job.result.set_result(outcome)
