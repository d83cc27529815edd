"""The log as one SQLite file, which the workers of a machine share."""

import sqlite3
import time
from pathlib import Path

from hoplane_server.state.log import (
    NO_UPDATES,
    RECEIPT_SECONDS,
    Entry,
    Page,
    Sizes,
    parts,
)
from hoplane_server.state.sqlite_file import SqliteFile

_TABLES = """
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
    def __init__(self, folder: Path, model: str) -> None:
        path = folder / f"{model}.sqlite"
        self._file, self.place = SqliteFile(path, _TABLES), str(path)

    def read(self, after: int) -> Page:
        if not self._file.exists():
            return NO_UPDATES
        with self._file.transaction("DEFERRED") as db:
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
        if not self._file.exists():
            return None
        with self._file.transaction("DEFERRED") as db:
            return next(iter(_column(db, "SELECT content FROM receipts WHERE key = ?", key)), None)

    def append(self, identity: bytes, entry: Entry, is_first: bool) -> Sizes | None:
        with self._file.transaction("IMMEDIATE") as db:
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
        with self._file.transaction("IMMEDIATE") as db:
            moved = db.execute(
                "UPDATE log SET snapshot_version = :version, snapshot_bytes = :size, "
                "tail_weight = 0 WHERE identity = :identity AND snapshot_version < :version",
                {"version": version, "size": len(snapshot), "identity": identity},
            )
            if moved.rowcount:
                db.execute("DELETE FROM entries WHERE version <= ?", (version,))
                db.execute("DELETE FROM snapshot")
                db.executemany("INSERT INTO snapshot VALUES (?, ?)", enumerate(parts(snapshot)))


def _column(db: sqlite3.Connection, query: str, *values: object) -> list[bytes]:
    return [value for (value,) in db.execute(query, values)]
