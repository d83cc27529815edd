"""Which nodes there are, and their rows."""

from collections.abc import Sequence

import numpy as np

from hoplane_engine.arrays import Array, Rows, read_only, with_room
from hoplane_engine.live.free_list import FreeList
from hoplane_engine.node_ids import (
    MISSING,
    NodeId,
    Nodes,
    RowIds,
    TextIds,
    canonical,
    digests,
    unknown,
)


class LiveNodes:
    """The build's nodes keep their rows. Any later one, even under a removed id, gets another."""

    def __init__(self, built: RowIds | TextIds, keys: Array) -> None:
        self.keys = keys
        """One for each row, in use or not."""
        self.built_count = self.count = len(keys)
        self.removals = 0
        """Rows that were found while this was lower may since have gone to other nodes."""
        self._built, self._key_room = built, keys
        self._is_gone: Array | None = None
        self._added: dict[NodeId, int] = {}
        self._rows = FreeList(len(keys))

    def rows(self, nodes: Nodes) -> Rows:
        plain = self._built.find_plain(nodes) if isinstance(self._built, RowIds) else None
        if plain is not None and (self._is_gone is None or not self._is_gone.take(plain).any()):
            return plain
        rows = self.find(ids := canonical(nodes))
        if len(rows) and rows[first := rows.argmin()] == MISSING:
            raise unknown(ids[first])
        return rows

    def find(self, ids: Sequence[NodeId]) -> Rows:
        """The row of each canonical id, or MISSING."""
        rows = self._built.find(ids)
        if self._is_gone is not None:
            rows[self._is_gone.take(rows)] = MISSING
        if self._added:
            places = np.flatnonzero(rows == MISSING)
            rows[places] = [self._added.get(ids[place], MISSING) for place in places.tolist()]
        return rows

    def are_built(self, rows: Rows) -> bool:
        """Whether the build saw them all."""
        return not len(rows) or bool(rows[rows.argmax()] < self.built_count)

    def add(self, ids: Sequence[NodeId]) -> Rows:
        rows = self._rows.take(len(ids))
        size = self._rows.size
        if len(rows):
            self._key_room = with_room(self._key_room, size)
            self._key_room[rows] = digests(ids)[0]
            self.keys, self.count = read_only(self._key_room[:size]), self.count + len(rows)
            self._added.update(zip(ids, rows.tolist(), strict=True))
        return rows

    def remove(self, ids: Sequence[NodeId], rows: Rows) -> None:
        if len(rows):
            if self._is_gone is None:
                self._is_gone = np.zeros(self.built_count, bool)
            self._is_gone[rows[rows < self.built_count]] = True
            for node in ids:
                if node in self._added:
                    self._rows.give_back(self._added.pop(node))
            self.count, self.removals = self.count - len(rows), self.removals + 1

    def listed(self) -> tuple[list[NodeId], Rows]:
        """Every id, and its row."""
        built = self._built.all()
        kept = (
            np.arange(self.built_count) if self._is_gone is None else np.flatnonzero(~self._is_gone)
        )
        ids = [built[row] for row in kept.tolist()] + list(self._added)
        return ids, np.array([*kept.tolist(), *self._added.values()], np.int32)
