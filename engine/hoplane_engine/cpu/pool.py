"""Threads that help a kernel's caller. They take its job from a board, without the GIL.

The caller runs the job too, and all claim its rows from one counter. So a helper that wakes
late, or never (as after a fork), delays nobody.
"""

import math
import os
import threading
import time
import weakref
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from queue import SimpleQueue
from typing import Any

import numpy as np

from hoplane_engine.arrays import Offsets
from hoplane_engine.cpu.memory import address_of, atomic_load, atomic_store, fetch_add
from hoplane_engine.cpu.tasks import make_task, run_task, yield_core
from hoplane_engine.jit import helper, kernel

# Each caller has a place on the board, which holds these int64, as offsets in bytes.
_OWNERS, _SEATS, _VISITORS, _CODE, _ARGUMENTS = range(0, 40, 8)
_PLACE_BYTES, _BOARD_BYTES = 128, 4 * 128

# Costs are in steps of the product, a few nanoseconds each.
_COST_A_WAKING = 10_000  # less is finished before a sleeping thread wakes
_COST_A_SEAT = 1_500
_IDLE_LOOKS = 1_000
_IDLE_SECONDS = 200e-6  # about what those looks take
_CPU_QUOTA = Path("/sys/fs/cgroup/cpu.max")


def available_cores() -> int:
    """Threads beyond a container's quota would only get the whole process throttled."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    with suppress(OSError, ValueError):  # there is no quota
        quota, period = map(int, _CPU_QUOTA.read_text().split())
        return min(math.ceil(quota / period), cores or 1)
    return cores or 1


class Helpers:
    def __init__(self, count: int) -> None:
        board = np.zeros(_BOARD_BYTES // 8, np.int64)
        self._board, self._address, self._count = board, board.ctypes.data, count
        self._wakings: SimpleQueue[bool] = SimpleQueue()
        self._awake: list[None] = []  # a count whose changes are atomic
        self._awake_until = 0.0
        if count:  # a fork while a helper compiled this would leave numba's lock held
            _work_until_idle(board)
        for _ in range(count):
            arguments = board, self._wakings, self._awake
            threading.Thread(target=_help, args=arguments, name="hoplane", daemon=True).start()
            weakref.finalize(self, self._wakings.put, False)

    def run(self, cost: int, launch: Callable[..., None], *arguments: object) -> None:
        """Call launch(board, seats, *arguments), a kernel that passes the first two to `share`."""
        if cost < _COST_A_SEAT:
            return launch(0, 0, *arguments)
        seats = needed = min(cost // _COST_A_WAKING, self._count)
        if time.perf_counter() < self._awake_until:
            seats = min(cost // _COST_A_SEAT, self._count)
        # One that counts as awake may be about to sleep, which only a small job can risk.
        for _ in range(max(needed, seats - len(self._awake)) - self._wakings.qsize()):
            self._wakings.put(True)
        launch(self._address, seats, *arguments)
        self._awake_until = time.perf_counter() + _IDLE_SECONDS
        return None


@helper
def share(board: int, seats: int, work: Any, arguments: Any) -> None:
    """Run the kernel work(*arguments) here and on up to `seats` helpers, and wait for them.

    `work` may fail only before it claims rows, and returns only when none is left to claim.
    """
    code, packed = make_task(work, arguments)
    place = _take_place(board) if seats else 0
    if place:
        atomic_store(place + _CODE, code)
        atomic_store(place + _ARGUMENTS, packed)
        atomic_store(place + _SEATS, seats)
    has_failed = run_task(code, packed)
    if place:
        # A helper signs in before it takes a seat, so none can start after this wait.
        atomic_store(place + _SEATS, 0)
        while atomic_load(place + _VISITORS):
            yield_core()
        fetch_add(place + _OWNERS, -1)
    if has_failed:
        raise MemoryError


@helper
def _take_place(board: int) -> int:
    for place in range(board, board + _BOARD_BYTES, _PLACE_BYTES):
        # After a fork, a visitor may never leave.
        if not fetch_add(place + _OWNERS, 1) and not atomic_load(place + _VISITORS):
            return place
        fetch_add(place + _OWNERS, -1)
    return 0


def _help(board: Offsets, wakings: SimpleQueue[bool], awake: list[None]) -> None:
    while wakings.get():
        awake.append(None)
        _work_until_idle(board)
        awake.pop()


@kernel
def _work_until_idle(board: Offsets) -> None:
    """Between looks, the core goes to any thread that wants it."""
    looks = 0
    while looks < _IDLE_LOOKS:
        for place in range(address_of(board), address_of(board) + _BOARD_BYTES, _PLACE_BYTES):
            if atomic_load(place + _SEATS) > 0:
                fetch_add(place + _VISITORS, 1)
                if fetch_add(place + _SEATS, -1) > 0:
                    run_task(atomic_load(place + _CODE), atomic_load(place + _ARGUMENTS))
                    looks = 0
                fetch_add(place + _VISITORS, -1)
        yield_core()
        looks += 1
