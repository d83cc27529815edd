"""Hands out row numbers, so that nodes which come and go do not grow the arrays."""

import numpy as np

from hoplane_engine.arrays import Rows


class FreeList:
    def __init__(self, size: int) -> None:
        self.size = size
        """Every number handed out so far is below it."""
        self._free: list[int] = []

    def take(self, count: int) -> Rows:
        reused = [self._free.pop() for _ in range(min(count, len(self._free)))]
        fresh = range(self.size, self.size + count - len(reused))
        self.size += len(fresh)
        return np.array([*reused, *fresh], np.int32)

    def give_back(self, row: int) -> None:
        self._free.append(row)
