"""The log as one SQLite file, which the workers of a machine share."""

import fcntl
import os
import sqlite3
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from hoplane_engine.writer import sync_folder
from hoplane_server.state.log import (
    NO_UPDATES,
    RECEIPT_SECONDS,
    Entry,
    LogUnavailableError,
    Page,
    Sizes,
    parts,
)

_BUSY_SECONDS = 10
_SETUP = f"""
PRAGMA journal_mode = WAL;
PRAGMA synchronous = FULL;
PRAGMA fullfsync = ON;
PRAGMA journal_size_limit = {64 << 20};
CREATE TABLE IF NOT EXISTS log (
    identity BLOB, head INTEGER, mark TEXT,
    snapshot_version INTEGER, snapshot_bytes INTEGER, tail_weight INTEGER
);
CREATE TABLE IF NOT EXISTS entries (version INTEGER PRIMARY KEY, content BLOB);
CREATE TABLE IF NOT EXISTS snapshot (part INTEGER PRIMARY KEY, content BLOB);
CREATE TABLE IF NOT EXISTS receipts (key TEXT PRIMARY KEY, expires REAL, content BLOB);
CREATE INDEX IF NOT EXISTS receipts_by_expiry ON receipts (expires);
"""


class SqliteLog:
    """The first update makes the file, so a server that gets none writes nothing."""

    def __init__(self, folder: Path, model: str) -> None:
        self._path = folder / f"{model}.sqlite"
        self.place = str(self._path)
        self._threads = threading.local()

    def read(self, after: int) -> Page:
        if not self._exists():
            return NO_UPDATES
        with self._transaction("DEFERRED") as db:
            if not (
                row := db.execute(
                    "SELECT identity, head, mark, snapshot_version FROM log"
                ).fetchone()
            ):
                return NO_UPDATES
            identity, head, mark, snapshot_version = row
            snapshot = None
            if after < snapshot_version:
                snapshot = b"".join(_column(db, "SELECT content FROM snapshot ORDER BY part"))
            entries = _column(
                db, "SELECT content FROM entries WHERE version > ? ORDER BY version", after
            )
            return Page(identity, head, mark, snapshot_version, snapshot, entries)

    def receipt(self, key: str) -> bytes | None:
        if not self._exists():
            return None
        with self._transaction("DEFERRED") as db:
            return next(iter(_column(db, "SELECT content FROM receipts WHERE key = ?", key)), None)

    def append(self, identity: bytes, entry: Entry, is_first: bool) -> Sizes | None:
        with self._transaction("IMMEDIATE") as db:
            if is_first:
                db.execute(
                    "INSERT INTO log SELECT ?, ?, '', 0, 0, 0 WHERE NOT EXISTS (SELECT * FROM log)",
                    (identity, entry.version - 1),
                )
            moved = db.execute(
                "UPDATE log SET head = head + 1, mark = ?, tail_weight = tail_weight + ? "
                "WHERE identity = ? AND head = ?",
                (entry.mark, entry.weight, identity, entry.version - 1),
            )
            if not moved.rowcount:
                return None
            db.execute("INSERT INTO entries VALUES (?, ?)", (entry.version, entry.content))
            db.execute("DELETE FROM receipts WHERE expires < ?", (now := time.time(),))
            if entry.key:
                db.execute(
                    "INSERT INTO receipts VALUES (?, ?, ?)",
                    (entry.key, now + RECEIPT_SECONDS, entry.receipt),
                )
            return Sizes(*db.execute("SELECT snapshot_bytes, tail_weight FROM log").fetchone())

    def compact(self, identity: bytes, version: int, snapshot: bytes) -> None:
        with self._transaction("IMMEDIATE") as db:
            moved = db.execute(
                "UPDATE log SET snapshot_version = :version, snapshot_bytes = :size, "
                "tail_weight = 0 WHERE identity = :identity AND snapshot_version < :version",
                {"version": version, "size": len(snapshot), "identity": identity},
            )
            if moved.rowcount:
                db.execute("DELETE FROM entries WHERE version <= ?", (version,))
                db.execute("DELETE FROM snapshot")
                db.executemany("INSERT INTO snapshot VALUES (?, ?)", enumerate(parts(snapshot)))

    def _exists(self) -> bool:
        with self._failures():
            return self._path.exists()

    @contextmanager
    def _transaction(self, mode: str) -> Iterator[sqlite3.Connection]:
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
            own.db.executescript(_SETUP)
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
                    db.executescript(_SETUP)
                partial.rename(self._path)
                os.fsync(lock)
                sync_folder(folder.parent)

    @contextmanager
    def _failures(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError) as error:
            raise LogUnavailableError(f"cannot use {self.place}: {error}") from error


def _column(db: sqlite3.Connection, query: str, *values: object) -> list[bytes]:
    return [value for (value,) in db.execute(query, values)]
