"""Many predictions at once, or one update."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager


class SharedLock:
    """`with lock` shares it. A waiting writer holds new readers back. It is not re-entrant."""

    def __init__(self) -> None:
        self._door, self._counting, self._room = (threading.Lock() for _ in range(3))
        self._readers = 0

    def acquire(self, blocking: bool = True) -> bool:
        if not self._door.acquire(blocking):
            return False
        with self._counting:
            if not self._readers:
                self._room.acquire()
            self._readers += 1
        self._door.release()
        return True

    def release(self, *_: object) -> None:
        with self._counting:
            self._readers -= 1
            if not self._readers:
                self._room.release()

    __enter__, __exit__ = acquire, release

    @contextmanager
    def exclusive(self) -> Iterator[None]:
        with self._door, self._room:
            yield
