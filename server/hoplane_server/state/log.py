"""What a store must offer to hold a model's updates."""

from typing import NamedTuple, Protocol

from hoplane_engine.errors import HoplaneError

RECEIPT_SECONDS = 24 * 3_600
SNAPSHOT_PART_BYTES = 8 << 20


class LogUnavailableError(HoplaneError):
    """The store cannot be read or written now. A write that raised this may have been made."""


class Page(NamedTuple):
    identity: bytes | None
    """Set by the first update, and never changed. None before it."""
    head: int
    mark: str
    """The head's. It tells two histories apart after a log was set back and written again."""
    snapshot_version: int
    snapshot: bytes | None
    """Only if the reader's version is below the snapshot's."""
    entries: list[bytes]


NO_UPDATES = Page(None, 0, "", 0, None, [])


class Entry(NamedTuple):
    version: int
    mark: str
    content: bytes
    weight: int
    key: str
    """Empty if there is none."""
    receipt: bytes


class Sizes(NamedTuple):
    snapshot_bytes: int
    tail_weight: int
    """Of the entries that came after the last snapshot was stored."""


class Log(Protocol):
    """Each call is atomic, and may come from any thread."""

    @property
    def place(self) -> str:
        """For messages. It holds no password."""

    def read(self, after: int) -> Page: ...

    def receipt(self, key: str) -> bytes | None: ...

    def append(self, identity: bytes, entry: Entry, is_first: bool) -> Sizes | None:
        """Durably add `entry` if the log has that identity and ends just before it, or if it
        `is_first` and there is no log. Else return None."""

    def compact(self, identity: bytes, version: int, snapshot: bytes) -> None:
        """Replace the entries up to `version`, unless a later snapshot has."""


def parts(snapshot: bytes) -> list[memoryview]:
    """Both stores limit the size of one value."""
    starts = range(0, len(snapshot), SNAPSHOT_PART_BYTES)
    return [memoryview(snapshot)[start : start + SNAPSHOT_PART_BYTES] for start in starts]
