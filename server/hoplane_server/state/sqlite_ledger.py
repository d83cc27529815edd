"""The ledger as a file of its own, so that it never holds up an update."""

import time
from collections.abc import Mapping
from pathlib import Path

from hoplane_server.state.ledger import FORMAT, IDLE_STREAM_SECONDS, Stretch
from hoplane_server.state.sqlite_file import SqliteFile

_STREAMS, _PARTS, _LABELS = (f"{name}_{FORMAT}" for name in ("streams", "parts", "labels"))
_TABLES = f"""
CREATE TABLE IF NOT EXISTS {_STREAMS} (stream TEXT PRIMARY KEY, total INTEGER, written REAL);
CREATE TABLE IF NOT EXISTS {_PARTS} (
    stream TEXT, total INTEGER, key TEXT, content BLOB,
    PRIMARY KEY (stream, total), UNIQUE (stream, key)
);
CREATE TABLE IF NOT EXISTS {_LABELS} (node TEXT PRIMARY KEY, label BLOB) WITHOUT ROWID;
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

    def put_labels(self, labels: Mapping[str, bytes]) -> None:
        with self._file.transaction("IMMEDIATE") as db:
            db.executemany(f"REPLACE INTO {_LABELS} VALUES (?, ?)", labels.items())

    def labels(self) -> dict[str, bytes]:
        if not self._file.exists():
            return {}
        with self._file.transaction("DEFERRED") as db:
            return dict(db.execute(f"SELECT node, label FROM {_LABELS}"))
