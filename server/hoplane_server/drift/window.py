"""The latest rows of one stream of the ledger, which every worker and replica reads alike."""

import safetensors.numpy

from hoplane_engine.writer import serialise
from hoplane_profiler.observed import Observed
from hoplane_server.state.ledger import Ledger


class Window:
    def __init__(self, ledger: Ledger, stream: str, size: int) -> None:
        self._ledger, self._stream, self.size = ledger, stream, size
        self.total = 0
        self.rows: Observed | None = None

    def share(self, rows: Observed, key: str = "") -> None:
        self._ledger.add(self._stream, serialise(rows.arrays()), len(rows), self.size, key)

    def keep(self, parts: list[Observed]) -> None:
        """In this worker alone."""
        self.rows = Observed.join([self.rows, *parts] if self.rows else parts)[-self.size :]

    def catch_up(self) -> bool:
        """Whether the rows changed."""
        total, parts = self._ledger.read(self._stream, self.total)
        if total < self.total:  # the stream was deleted
            self.total, self.rows = 0, None
            self.catch_up()
            return True
        if parts:
            self.keep([Observed(**safetensors.numpy.load(part)) for part in parts])
        self.total = total
        return bool(parts)
