"""One limit on the memory that all kept rows take."""

import threading
from typing import Protocol
from weakref import WeakKeyDictionary

DEFAULT_MEGABYTES = 1_024


class Holder(Protocol):
    def give_up(self) -> bool:
        """Free all that was claimed, unless it is in use."""


class Budget:
    """First come, first served; once it is spent, one who has under an even share may take it."""

    def __init__(self, megabytes: float = DEFAULT_MEGABYTES) -> None:
        self.total = int(megabytes * 2**20)
        self._held: WeakKeyDictionary[Holder, int] = WeakKeyDictionary()
        self._lock = threading.Lock()

    @property
    def used(self) -> int:
        with self._lock:
            return sum(self._held.values())

    def claim(self, holder: Holder, wanted: int) -> int:
        """Let `holder` have up to `wanted` bytes in all, and return how many it then has."""
        with self._lock:
            own = self._held.pop(holder, 0)
            due = min(wanted, self.total // (len(self._held) + 1))
            free = self.total - sum(self._held.values())
            if free < due:
                for other, size in sorted(self._held.items(), key=lambda item: -item[1]):
                    if free < due < size and other.give_up():
                        free += self._held.pop(other)
            self._held[holder] = granted = max(own, min(wanted, free))
            return granted

    def release(self, holder: Holder) -> None:
        with self._lock:
            self._held.pop(holder, None)
