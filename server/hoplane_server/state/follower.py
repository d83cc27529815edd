"""Keeps a served graph up with its log, through any failure of the store."""

import asyncio
import math
import os
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import TypeVar

from hoplane_client.errors import Unavailable
from hoplane_engine.engine import Engine
from hoplane_engine.errors import StateError
from hoplane_engine.live.changes import Changes
from hoplane_server.asking import late
from hoplane_server.logs import logger
from hoplane_server.state.log import LogUnavailableError
from hoplane_server.state.replica import Replica
from hoplane_server.state.store import Store

T = TypeVar("T")

_POLL_SECONDS, _FAILED_POLL_SECONDS = 0.02, 0.25
_WAIT_SECONDS = 1.0
_NOT_STORED = (
    "updates cannot be stored now; the server's log has the cause. "
    "Send this one again, with the same Idempotency-Key"
)


class Follower:
    def __init__(self, name: str, engine: Engine, store: Store) -> None:
        """Returns with the graph at the log's head, or raises why it is not."""
        self._name, self._engine = name, engine
        apply = partial(_apply, name, engine)
        self.replica = Replica(store, name, engine.bundle.manifest, engine.graph, apply)
        self.replica.catch_up()
        version, place = engine.graph.version, self.replica.log.place
        logger.info("%s is at graph version %d, with its updates in %s", name, version, place)
        self._writer = ThreadPoolExecutor(1, thread_name_prefix="hoplane-update")
        self._is_wanted, self._is_failing = threading.Event(), False
        self._is_stopped = False
        threading.Thread(target=self._follow, name="hoplane-follow", daemon=True).start()

    @property
    def staleness(self) -> float:
        return time.monotonic() - self.replica.current_at

    def stop(self) -> None:
        """Writes that are under way still finish."""
        self._is_stopped = True

    async def write(self, work: Callable[[], T]) -> T:
        """Updates run in turn, off the event loop. None waits in line for a dead store."""

        def attempt() -> T:
            self._refuse_if_failing()
            try:
                return work()
            except (LogUnavailableError, StateError) as error:
                logger.warning("An update of %s failed: %s", self._name, error)
                self._is_failing = True
                raise Unavailable(_NOT_STORED) from None

        self._refuse_if_failing()
        return await asyncio.get_running_loop().run_in_executor(self._writer, attempt)

    def _refuse_if_failing(self) -> None:
        if self._is_failing and self.staleness > _WAIT_SECONDS:
            raise Unavailable(_NOT_STORED)

    async def reach(self, version: int, due: float = math.inf) -> None:
        graph, deadline = self._engine.graph, time.monotonic() + _WAIT_SECONDS
        self._is_wanted.set()
        while graph.version < version:
            if time.perf_counter() > due:
                raise late()
            if time.monotonic() > deadline:
                raise Unavailable(
                    f"this replica is at graph version {graph.version}, not {version}"
                )
            await asyncio.sleep(0.001)

    def _follow(self) -> None:
        while not self._is_stopped:
            self._is_wanted.wait(_FAILED_POLL_SECONDS if self._is_failing else _POLL_SECONDS)
            self._is_wanted.clear()
            try:
                self.replica.catch_up()
            except Exception as error:  # whatever it was, the next poll may succeed
                if not self._is_failing:
                    logger.error("%s no longer follows its updates: %s", self._name, error)
                self._is_failing = True
            else:
                if self._is_failing:
                    logger.info("%s follows its updates again", self._name)
                self._is_failing = False


def _apply(name: str, engine: Engine, changes: Changes) -> None:
    try:
        engine.apply(changes)
    except StateError:
        raise
    except Exception:
        # Half a graph would give wrong answers. The log is whole, so a restart mends it.
        logger.exception("%s could not apply an update, and must restart", name)
        os._exit(1)
