"""The ledger as a file of its own, so that it never holds up an update."""

import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from hoplane_server.state.ledger import FORMAT, IDLE_STREAM_SECONDS, Stretch
from hoplane_server.state.log import RECEIPT_SECONDS
from hoplane_server.state.sqlite_file import SqliteFile

_STREAMS, _PARTS, _LABELS, _RECEIPTS = (
    f"{name}_{FORMAT}" for name in ("streams", "parts", "labels", "receipts")
)
_TABLES = f"""
CREATE TABLE IF NOT EXISTS {_STREAMS} (stream TEXT PRIMARY KEY, total INTEGER, written REAL);
CREATE TABLE IF NOT EXISTS {_PARTS} (
    stream TEXT, total INTEGER, key TEXT, content BLOB,
    PRIMARY KEY (stream, total), UNIQUE (stream, key)
);
CREATE TABLE IF NOT EXISTS {_LABELS} (node TEXT PRIMARY KEY, label BLOB) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS {_RECEIPTS} (key TEXT PRIMARY KEY, digest TEXT, expires REAL);
CREATE INDEX IF NOT EXISTS {_RECEIPTS}_by_expiry ON {_RECEIPTS} (expires);
"""


class SqliteLedger:
    def __init__(self, folder: Path, model: str) -> None:
        self._file = SqliteFile(folder / f"{model}.sqlite-evidence", _TABLES)

    def add(self, stream: str, part: bytes, rows: int, keep: int, key: str = "") -> None:
        now, idle = time.time(), f"FROM {_STREAMS} WHERE written < ?"
        with self._file.transaction("IMMEDIATE") as db:
            if db.execute(
                f"SELECT 1 FROM {_PARTS} WHERE stream = ? AND key = ?", (stream, key)
            ).fetchone():
                return
            ((total,),) = db.execute(
                f"INSERT INTO {_STREAMS} VALUES (?, ?, ?) ON CONFLICT DO UPDATE "
                "SET total = total + excluded.total, written = excluded.written RETURNING total",
                (stream, rows, now),
            )
            db.execute(
                f"INSERT INTO {_PARTS} VALUES (?, ?, ?, ?)", (stream, total, key or None, part)
            )
            db.execute(
                f"DELETE FROM {_PARTS} WHERE stream = ? AND total <= ?", (stream, total - keep)
            )
            for old in (f"FROM {_PARTS} WHERE stream IN (SELECT stream {idle})", idle):
                db.execute(f"DELETE {old}", (now - IDLE_STREAM_SECONDS,))

    def read(self, stream: str, after: int) -> Stretch:
        if not self._file.exists():
            return Stretch(0, [])
        with self._file.transaction("DEFERRED") as db:
            total = db.execute(
                f"SELECT total FROM {_STREAMS} WHERE stream = ?", (stream,)
            ).fetchone()
            parts = db.execute(
                f"SELECT content FROM {_PARTS} WHERE stream = ? AND total > ? ORDER BY total",
                (stream, after),
            )
            return Stretch(total[0] if total else 0, [part for (part,) in parts])

    def put_labels(self, labels: Mapping[str, bytes], key: str, digest: str) -> str:
        with self._file.transaction("IMMEDIATE") as db:
            db.execute(f"DELETE FROM {_RECEIPTS} WHERE expires < ?", (now := time.time(),))
            for (first,) in db.execute(f"SELECT digest FROM {_RECEIPTS} WHERE key = ?", (key,)):
                return str(first)
            if key:
                db.execute(
                    f"INSERT INTO {_RECEIPTS} VALUES (?, ?, ?)",
                    (key, digest, now + RECEIPT_SECONDS),
                )
            db.executemany(f"REPLACE INTO {_LABELS} VALUES (?, ?)", labels.items())
            return digest

    def drop_labels(self, nodes: Sequence[str]) -> None:
        if self._file.exists():
            with self._file.transaction("IMMEDIATE") as db:
                db.executemany(f"DELETE FROM {_LABELS} WHERE node = ?", zip(nodes))

    def labels(self) -> dict[str, bytes]:
        if not self._file.exists():
            return {}
        with self._file.transaction("DEFERRED") as db:
            return dict(db.execute(f"SELECT node, label FROM {_LABELS}"))
