"""A limit on the bytes that waiting requests hold. Only the event loop uses it."""

from collections.abc import Iterator
from contextlib import contextmanager

from hoplane_client.errors import Overloaded


class Allowance:
    def __init__(self, size: int, what: str) -> None:
        self._left, self._what = size, what

    @contextmanager
    def holding(self, size: int) -> Iterator[None]:
        if size > self._left:
            raise Overloaded(f"too many {self._what}")
        self._left -= size
        try:
            yield
        finally:
            self._left += size
