"""Threads that help the calling thread with a kernel."""

import os
import threading
import weakref
from collections.abc import Callable
from queue import SimpleQueue
from typing import TypeAlias

_Job: TypeAlias = tuple[Callable[..., object], tuple[object, ...]]


def available_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class Helpers:
    """Offers work without waiting for it to be taken.

    The caller runs the same kernel, and all claim rows from one counter. A helper that wakes
    late, or never (as after a fork), delays nobody.
    """

    def __init__(self, count: int) -> None:
        self._count = count
        self._jobs: SimpleQueue[_Job | None] = SimpleQueue()
        for _ in range(count):
            threading.Thread(target=_help, args=(self._jobs,), name="hoplane", daemon=True).start()
            weakref.finalize(self, self._jobs.put, None)

    def offer(self, wanted: int, function: Callable[..., object], *arguments: object) -> None:
        for _ in range(min(wanted, self._count - self._jobs.qsize())):
            self._jobs.put((function, arguments))


def _help(jobs: SimpleQueue[_Job | None]) -> None:
    for function, arguments in iter(jobs.get, None):
        function(*arguments)
