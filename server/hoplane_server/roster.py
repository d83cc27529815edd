"""The files through which the workers of one server agree on what they serve."""

import fcntl
import itertools
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from hoplane_client.errors import Unavailable
from hoplane_engine.plan import Record
from hoplane_profiler.latency import Latency


class Release(Record):
    """Every worker routes by the same `latency`, which also names the build."""

    name: str
    path: Path
    latency: Latency
    revision: int = 0
    replaced: tuple[Path, str] | None = None
    """The bundle that was served before this one, and its id."""


class Roster(Record):
    revision: int = 0
    serving: dict[str, Release]
    proposed: Release | None = None
    """Each worker loads it, but none serves it yet."""
    proposer: int = 0


class Status(Record):
    pid: int
    revision: int = -1
    """The roster's, once the worker has done what that asks."""
    error: str | None = None


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path

    def claim_slot(self) -> int:
        """The lowest number that no living worker has."""
        for slot in itertools.count():
            lock = os.open(self.path / f"slot-{slot}", os.O_CREAT | os.O_WRONLY)
            if _try_lock(lock):
                break
            os.close(lock)
        self.report(slot, Status(pid=os.getpid()))
        return slot

    def read(self) -> bytes:
        return (self.path / "roster.json").read_bytes()

    def announce(self, roster: Roster) -> None:
        self._replace("roster.json", roster)

    def report(self, slot: int, status: Status) -> None:
        self._replace(f"status-{slot}.json", status)

    def statuses(self) -> list[Status]:
        """Those of the living workers."""
        found = (
            Status.model_validate_json(p.read_bytes()) for p in self.path.glob("status-*.json")
        )
        return [status for status in found if is_alive(status.pid)]

    @contextmanager
    def rolling_out(self) -> Iterator[None]:
        with (self.path / "rollout").open("w") as lock:
            if not _try_lock(lock.fileno()):
                raise Unavailable("another rollout is under way")
            yield

    def _replace(self, name: str, record: Record) -> None:
        partial = self.path / f".{name}"
        partial.write_text(record.model_dump_json(), encoding="utf-8")
        partial.replace(self.path / name)


def is_alive(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except OSError:
        return False
    return True


def _try_lock(file: int) -> bool:
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
