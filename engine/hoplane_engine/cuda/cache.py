"""The most-read rows of a table, kept on the device."""

import threading
import time
from contextlib import nullcontext

import numpy as np
import torch

from hoplane_engine.arrays import Array, Bytes, Rows
from hoplane_engine.cuda.card import Card
from hoplane_engine.live.lock import SharedLock

_BOOKKEEPING_BYTES = 8
_REVIEW_SECONDS = 30
_NONE = -1


def share_budget(sizes: dict[str, int], budget: int) -> dict[str, int]:
    """Whole tables, the smallest first, while they fit. The others share what is left."""
    shares: dict[str, int] = {}
    for name in sorted(sizes, key=sizes.__getitem__):
        fits = sizes[name] <= budget
        shares[name] = sizes[name] if fits else budget // (len(sizes) - len(shares))
        budget -= shares[name]
    return shares


def rows_within(budget: int, nodes: int, row_bytes: int) -> int:
    return max(budget - _BOOKKEEPING_BYTES * nodes, 0) // row_bytes


class RowCache:
    """Its tensors change only in place, since captured graphs hold their addresses."""

    def __init__(self, card: Card, table: Bytes, capacity: int) -> None:
        self._card, self._table = card, table
        self.rows = torch.zeros((capacity, table.shape[1]), dtype=torch.uint8, device=card.device)
        self.slot_of = np.full(len(table), _NONE, np.int32)
        self.slots = card.upload(self.slot_of)
        self.reads = torch.zeros_like(self.slots)
        self._owners = np.full(capacity, _NONE, np.int32)
        self._batches, self._aged = 0, time.monotonic()
        self._reviewing = threading.Lock()

    def count_batch(self) -> bool:
        """Whether a review is due: often at first, and then at a steady pace."""
        self._batches += 1
        return self._batches.bit_count() == 1 or self._is_old

    @property
    def _is_old(self) -> bool:
        return time.monotonic() - self._aged > _REVIEW_SECONDS

    def review(self, in_use: SharedLock) -> None:
        """Swap in the rows that were read more than kept ones. Only the swap holds batches up."""
        if not self._reviewing.acquire(blocking=False):
            return
        try:
            new, free = self._choose()
            with in_use.exclusive() if len(new) else nullcontext():
                self._swap(new, free)
        finally:
            self._reviewing.release()

    def refresh(self, nodes: Rows) -> None:
        nodes = nodes[self.slot_of[nodes] != _NONE]
        self._card.put_rows(self.rows, self.slot_of[nodes], self._table, nodes)

    def _choose(self) -> tuple[Rows, Array]:
        """The nodes to bring in, and their slots."""
        (reads,) = self._card.download(self.reads)
        if self._is_old:
            self._aged = time.monotonic()
            self.reads.bitwise_right_shift_(1)
        merit = 2 * reads.astype(np.int64) + (self.slot_of != _NONE)
        wanted = np.argpartition(-merit, len(self._owners) - 1)[: len(self._owners)]
        new = wanted[(merit[wanted] > 0) & (self.slot_of[wanted] == _NONE)].astype(np.int32)
        is_free = np.ones(len(self._owners) + 1, bool)
        is_free[self.slot_of[wanted]] = False
        return new, np.flatnonzero(is_free[:-1])[: len(new)]

    def _swap(self, new: Rows, free: Array) -> None:
        """In this order, a failure leaves no node with a slot that lacks its row."""
        leaving = self._owners[free][self._owners[free] != _NONE]
        self._assign(leaving, np.full(len(leaving), _NONE))
        self._card.put_rows(self.rows, free, self._table, new)
        self._owners[free] = new
        self._assign(new, free)

    def _assign(self, nodes: Rows, slots: Array) -> None:
        self._card.put_rows(self.slots, nodes, slots.astype(np.int32))
        self.slot_of[nodes] = slots
