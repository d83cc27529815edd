"""Many predictions at once, or one update."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager


class SharedLock:
    """`with lock` shares it. A waiting writer holds new readers back. It is not re-entrant."""

    def __init__(self) -> None:
        self._door, self._reader_left = threading.Lock(), threading.Event()
        self._readers: list[None] = []  # a count whose changes are atomic

    def acquire(self, blocking: bool = True) -> bool:
        # A reader signs in before it looks at the door, and a writer shuts it before it counts.
        self._readers.append(None)
        if not self._door.locked():
            return True
        self.release()
        if blocking:
            with self._door:
                self._readers.append(None)
        return blocking

    def release(self, *_: object) -> None:
        self._readers.pop()
        if self._door.locked():
            self._reader_left.set()

    __enter__, __exit__ = acquire, release

    @contextmanager
    def exclusive(self) -> Iterator[None]:
        with self._door:
            while self._readers:
                self._reader_left.wait()
                self._reader_left.clear()
            yield
