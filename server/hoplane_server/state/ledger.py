"""What a store must offer to hold a model's late labels and live evidence."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Protocol

FORMAT = "v1"
"""It is part of every name, so that a later format can live beside this one."""

IDLE_STREAM_SECONDS = 30 * 24 * 3_600
"""A stream belongs to one bundle, and goes once that has not been served for this long."""


class Stretch(NamedTuple):
    total: int
    """The rows that the stream has ever been given."""
    parts: list[bytes]


class Ledger(Protocol):
    """Each call is atomic and durable, and raises LogUnavailableError if the store fails."""

    def add(self, stream: str, part: bytes, rows: int, keep: int, key: str = "") -> None:
        """Only the parts that hold the last `keep` rows stay. A `key` among them is not added."""

    def read(self, stream: str, after: int) -> Stretch:
        """The parts that came after the total was `after`."""

    def put_labels(self, labels: Mapping[str, bytes], key: str, digest: str) -> str:
        """Unless `key` was seen within RECEIPT_SECONDS. Return the key's first digest."""

    def drop_labels(self, nodes: Sequence[str]) -> None: ...

    def labels(self) -> dict[str, bytes]: ...
