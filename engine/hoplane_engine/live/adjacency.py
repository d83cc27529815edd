"""An adjacency that follows updates. A list that changes moves to this process's own memory."""

from typing import NamedTuple

import numpy as np

from hoplane_engine import lists
from hoplane_engine.arrays import Array, Offsets, Rows, read_only, with_room
from hoplane_engine.graph import MAX_NODES, Adjacency
from hoplane_engine.jit import kernel
from hoplane_engine.live.merging import UNCHANGED, are_listed, change_lists


class Touched(NamedTuple):
    nodes: Rows
    """Those whose lists changed."""
    places: Rows
    """The first place at which each did."""


UNTOUCHED = Touched(np.empty(0, np.int32), np.empty(0, np.int32))


class LiveAdjacency:
    def __init__(self, base: Adjacency) -> None:
        self.num_nodes = base.num_nodes
        self.num_edges = len(base.indices)
        self._lists = base.lists
        self._starts, self._stops, self._base, _ = base.lists
        self._moved, self._room, self._used = np.empty(0, np.int32), np.empty(0, np.int32), 0
        self._degrees: Rows | None = None

    def first(self, nodes: Rows, fanout: int | None) -> tuple[Offsets, Rows]:
        return lists.first_of(*self._lists, nodes, MAX_NODES if fanout is None else fanout)

    def degrees_of(self, nodes: Rows) -> Rows:
        """A node past the graph's has none."""
        if self._degrees is None:
            everyone = np.arange(self.num_nodes + 1, dtype=np.int32)
            self._degrees = lists.count_others(*self._lists, everyone)
        return lists.look_up(self._degrees, nodes)

    def are_among_first(self, sources: Rows, targets: Rows, fanout: int) -> Array:
        return lists.are_among_first(*self._lists, sources, targets, fanout)

    def contains(self, sources: Rows, targets: Rows, keys: Array) -> Array:
        return are_listed(*self._lists, sources, targets, keys)

    def change(self, sources: Rows, targets: Rows, present: Array, keys: Array) -> Touched:
        """Add or remove each edge. One that is listed twice must be so alike."""
        self.num_nodes = len(keys)
        if not len(sources):
            return UNTOUCHED
        # Sorting both in one number is several times as fast as an argsort.
        packed = np.sort(targets.astype(np.int64) << 32 | sources.astype(np.int64) << 1 | present)
        targets, sources = (
            (packed >> 32).astype(np.int32),
            (packed >> 1).astype(np.int32) & 2**31 - 1,
        )
        bounds = np.flatnonzero(np.diff(targets, prepend=-1, append=-1))
        nodes = targets[bounds[:-1]]
        self._own_lists()
        before = self._stops[nodes] - self._starts[nodes]
        most = before + np.diff(bounds)
        needed = most + most // 4 + 2
        self._reserve(int(needed[most > self._room[nodes]].sum()))
        places, self._used = change_lists(
            self._starts, self._stops, self._base, self._moved, self._room, self._used,
            nodes, bounds, needed, sources, (packed & 1).astype(bool), keys,
        )  # fmt: skip
        self._lists = (
            read_only(self._starts),
            read_only(self._stops),
            self._base,
            read_only(self._moved),
        )
        self.num_edges += int((self._stops[nodes] - self._starts[nodes] - before).sum())
        touched = Touched(nodes[places != UNCHANGED], places[places != UNCHANGED])
        if self._degrees is not None:
            self._degrees = with_room(self._degrees, self.num_nodes + 1)
            self._degrees[touched.nodes] = lists.count_others(*self._lists, touched.nodes)
        return touched

    def _own_lists(self) -> None:
        if not self._starts.flags.writeable:
            self._starts, self._stops = self._starts.copy(), self._stops.copy()
        self._starts, self._stops, self._room = (
            with_room(array, self.num_nodes) for array in (self._starts, self._stops, self._room)
        )

    def _reserve(self, more: int) -> None:
        """Repacking drops the room that moved lists have left behind."""
        if self._used + more <= len(self._moved):
            return
        nodes = np.flatnonzero(self._room)
        lengths = self._stops[nodes] - self._starts[nodes]
        rooms = self._room[nodes]
        ends = np.cumsum(rooms)
        self._used = int(rooms.sum())
        moved = np.empty((self._used + more) * 3 // 2, np.int32)
        _repack(self._moved, self._starts[nodes] - len(self._base), lengths, moved, ends - rooms)
        self._starts[nodes] = len(self._base) + ends - rooms
        self._stops[nodes] = self._starts[nodes] + lengths
        self._moved = moved


@kernel
def _repack(old: Rows, starts: Offsets, lengths: Offsets, new: Rows, new_starts: Offsets) -> None:
    for i in range(len(starts)):
        lists.copy_run(old, starts[i], new, new_starts[i], new_starts[i] + lengths[i])
