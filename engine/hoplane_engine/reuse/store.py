"""The kept rows of one layer of one variant."""

from _thread import RLock

import numpy as np

from hoplane_engine.arrays import Array, Bytes, Rows
from hoplane_engine.cpu.memory import address_of, copy_bytes
from hoplane_engine.jit import helper, kernel
from hoplane_engine.reuse.budget import Budget

# A node's state is ~slot if its row is kept, STALE + slot if an update has reached that row, or:
UNKNOWN, WATCHED, STALE = range(3)
"""WATCHED is a row that was computed but is not kept. Kept rows of later layers may rest on it."""

_FILLED, _HAND = range(2)
_FIRST_SLOTS = 1_024


class RowStore:
    """Only the holder of `lock` may use it. When it is full, the oldest slot is taken again."""

    def __init__(self, nodes: int, budget: Budget, lock: RLock, eager: bool) -> None:
        """Unless `eager`, a row is kept from its second use: many are never asked for again."""
        self.states: Rows = np.zeros(nodes, np.int32)
        self.fresh_share = 1.0
        """Of the rows that the next layer last read, the share that was not kept."""
        self._budget, self._lock, self._eager = budget, lock, eager
        self._empty()

    @property
    def filled(self) -> int:
        return int(self._counters[_FILLED])

    def offer(self, nodes: Rows, rows: Bytes) -> None:
        """With no slot free, ask the budget for more, and only then take the oldest."""
        done, evicts = 0, False
        while done < len(nodes):
            owners = self._owners[: self._slots]
            done = _keep(
                self.states,
                self.rows,
                owners,
                self._counters,
                nodes,
                rows,
                done,
                self._eager,
                evicts,
            )
            evicts = done < len(nodes) and not self._grow(rows.shape[1])

    def look_up(self, nodes: Rows, row_bytes: int) -> tuple[Bytes, Rows]:
        """A copy of the nodes' rows, and the positions among them that are not filled in."""
        found = np.empty((len(nodes), row_bytes), np.uint8)
        return found, _fill(self.states, self.rows, nodes, found)

    def watch(self, nodes: Rows) -> None:
        """`offer` without the rows, for a store that is never offered any."""
        self.states[nodes] = WATCHED

    def is_watched(self, nodes: Rows) -> Array:
        states = self.states.take(nodes)
        return np.asarray((states < 0) | (states == WATCHED))

    def invalidate(self, nodes: Rows) -> Rows:
        """Return, once each, those on whose old rows something kept may rest."""
        return _invalidate(self.states, nodes)

    def give_up(self) -> bool:
        if not self._lock.acquire(blocking=False):
            return False
        owners = self._owners[: self.filled]
        self.states[owners] = self.states[owners] < 0
        self._empty()
        self._lock.release()
        return True

    def _empty(self) -> None:
        self.rows: Bytes = np.empty((0, 1), np.uint8)
        self._owners: Rows = np.empty(0, np.int32)
        self._counters, self._slots = np.zeros(2, np.int64), 0

    def _grow(self, row_bytes: int) -> bool:
        slot_bytes, before = row_bytes + self._owners.itemsize, self._slots
        if not len(self.rows):  # the system gives a page its memory when it is first written
            most = min(len(self.states), self._budget.total // slot_bytes)
            self.rows, self._owners = (
                np.empty((most, row_bytes), np.uint8),
                np.empty(most, np.int32),
            )
        wanted = min(before + max(before // 4, _FIRST_SLOTS), len(self.rows))
        self._slots = self._budget.claim(self, wanted * slot_bytes) // slot_bytes
        return self._slots > before


@kernel
def _keep(
    states: Rows, kept: Bytes, owners: Rows, counters: Array,
    nodes: Rows, rows: Bytes, start: int, eager: bool, evicts: bool,
) -> int:  # fmt: skip
    """Return how far it got: unless it `evicts`, up to the first row that finds no slot."""
    for i in range(start, len(nodes)):
        state = states[nodes[i]]
        if state < 0:
            continue
        if state >= STALE:
            slot = state - STALE
        elif (state == UNKNOWN and not eager) or (evicts and not len(owners)):
            states[nodes[i]] = WATCHED
            continue
        elif counters[_FILLED] < len(owners):
            slot = counters[_FILLED]
            counters[_FILLED] += 1
        elif evicts:
            slot = counters[_HAND]
            counters[_HAND] = (slot + 1) % len(owners)
            states[owners[slot]] = WATCHED if states[owners[slot]] < 0 else UNKNOWN
        else:
            return i
        states[nodes[i]], owners[slot] = ~slot, nodes[i]
        copy_bytes(_address(kept, slot), _address(rows, i), kept.shape[1])
    return len(nodes)


@helper
def _address(rows: Bytes, row: int) -> int:
    return address_of(rows) + row * rows.strides[0]


@kernel
def _fill(states: Rows, kept: Bytes, nodes: Rows, found: Bytes) -> Rows:
    missing, count = np.empty(len(nodes), np.int32), 0
    for i in range(len(nodes)):
        state = states[nodes[i]]
        if state < 0:
            copy_bytes(_address(found, i), _address(kept, ~state), kept.shape[1])
        else:
            missing[count] = i
            count += 1
    return missing[:count]


@kernel
def _invalidate(states: Rows, nodes: Rows) -> Rows:
    reached, count = np.empty(len(nodes), np.int32), 0
    for node in nodes:
        if states[node] < 0 or states[node] == WATCHED:
            states[node] = STALE + ~states[node] if states[node] < 0 else UNKNOWN
            reached[count] = node
            count += 1
    return reached[:count]
