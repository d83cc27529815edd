"""A durable SQLite file that threads and workers share. Its first write makes it."""

import fcntl
import os
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from hoplane_engine.writer import sync_folder
from hoplane_server.state.log import LogUnavailableError

_BUSY_SECONDS = 10
_PRAGMAS = f"""
PRAGMA journal_mode = WAL;
PRAGMA synchronous = FULL;
PRAGMA fullfsync = ON;
PRAGMA journal_size_limit = {64 << 20};
"""


class SqliteFile:
    def __init__(self, path: Path, tables: str) -> None:
        self._path, self._setup = path, _PRAGMAS + tables
        self._threads = threading.local()

    def exists(self) -> bool:
        with self._failures():
            return self._path.exists()

    @contextmanager
    def transaction(self, mode: str) -> Iterator[sqlite3.Connection]:
        with self._failures(), self._connection() as db:
            db.execute(f"BEGIN {mode}")
            yield db

    def _connection(self) -> sqlite3.Connection:
        """This thread's, to the file that is there now: writes to a deleted one would be lost."""
        if not self._path.exists():
            self._create()
        own, inode = self._threads, self._path.stat().st_ino
        if getattr(own, "inode", None) != inode:
            own.db = sqlite3.connect(self._path, _BUSY_SECONDS, isolation_level=None)
            own.db.executescript(self._setup)
            own.inode = inode
        return own.db  # type: ignore[no-any-return]

    def _create(self) -> None:
        """Workers may race to do it, so the file gets its name only once it is set up."""
        folder, partial = self._path.parent, self._path.with_name(f".{self._path.name}.new")
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        with ExitStack() as stack:
            stack.callback(os.close, lock := os.open(folder, os.O_RDONLY))
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not self._path.exists():
                for leftover in ("-wal", "-shm"):  # or a deleted log would come back from them
                    Path(f"{self._path}{leftover}").unlink(missing_ok=True)
                partial.touch(mode=0o600)
                with closing(sqlite3.connect(partial)) as db:
                    db.executescript(self._setup)
                partial.rename(self._path)
                os.fsync(lock)
                sync_folder(folder.parent)

    @contextmanager
    def _failures(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError) as error:
            raise LogUnavailableError(f"cannot use {self._path}: {error}") from error
