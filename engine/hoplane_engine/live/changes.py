"""The last write of each node and edge over a span of versions: one update, or a snapshot.

It holds users' own ids and raw features, so it can be laid over any bundle of the model.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import chain, compress
from typing import Self

import numpy as np
import orjson
import safetensors.numpy
from xxhash import xxh3_64_digest

from hoplane_engine.arrays import Array, Rows
from hoplane_engine.errors import StateError
from hoplane_engine.node_ids import NodeId
from hoplane_engine.schema import Texts

_ARRAYS = (
    "removed",
    "removed_at",
    "written",
    "written_at",
    "numbers",
    "ends",
    "present",
    "edge_at",
)


@dataclass(frozen=True)
class Changes:
    """Nodes are positions in `ids`, and each `_at` is a version. Removals apply first: a write
    that one has undone is not here."""

    version: int
    ids: list[NodeId]
    removed: Rows
    removed_at: Array
    written: Rows
    written_at: Array
    numbers: Array
    texts: list[Texts]
    ends: Rows
    """[2, edges]. In an undirected graph, each stands for its reverse too."""
    present: Array
    edge_at: Array
    follows: str = ""
    """The mark that the log gave the version before these."""

    def to_bytes(self) -> bytes:
        text = np.frombuffer(
            orjson.dumps([self.version, self.follows, self.ids, self.texts]), np.uint8
        )
        arrays = {name: np.ascontiguousarray(getattr(self, name)) for name in _ARRAYS}
        content = safetensors.numpy.save(arrays | {"text": text})
        return content + xxh3_64_digest(content)

    @classmethod
    def from_bytes(cls, stored: bytes) -> Self:
        content = stored[:-8]
        if xxh3_64_digest(content) != stored[-8:]:
            raise StateError("a stored update is damaged: its checksum does not match")
        arrays = safetensors.numpy.load(content)
        version, follows, ids, texts = orjson.loads(arrays.pop("text").data)
        return cls(version=version, follows=follows, ids=ids, texts=texts, **arrays)

    def after(self, version: int) -> Self:
        """What a graph at `version` lacks."""
        return self._only(
            self.removed_at > version, self.written_at > version, self.edge_at > version
        )

    def _only(self, removed: Array, written: Array, edges: Array) -> Self:
        return replace(
            self,
            removed=self.removed[removed],
            removed_at=self.removed_at[removed],
            written=self.written[written],
            written_at=self.written_at[written],
            numbers=self.numbers[written],
            texts=list(compress(self.texts, written.tolist())),
            ends=self.ends.compress(edges, axis=1),
            present=self.present[edges],
            edge_at=self.edge_at[edges],
        )

    def settled(self, directed: bool) -> Self:
        """Keep the last write of each, in the order listed, unless a removal has undone it."""
        removal = np.full(len(self.ids), -1)
        removal[self.removed] = self.removed_at
        sources, targets = self.ends
        return self._only(
            _is_last(self.removed),
            _is_last(self.written) & (self.written_at > removal[self.written]),
            _is_last(edge_numbers(self.ends, directed))
            & (self.edge_at > removal[sources])
            & (self.edge_at > removal[targets]),
        )


def merge(spans: Sequence[Changes], directed: bool) -> Changes:
    """Consecutive spans, the oldest first, as one."""
    if len(spans) == 1:
        return spans[0]
    ids, places = numbered([span.ids for span in spans])

    def joined(name: str) -> Array:
        parts = [getattr(span, name) for span in spans]
        if name in ("removed", "written", "ends"):
            parts = [place[part] for place, part in zip(places, parts, strict=True)]
        return np.concatenate(parts, axis=int(name == "ends"))

    texts = [row for span in spans for row in span.texts]
    arrays = {name: joined(name) for name in _ARRAYS}
    return Changes(
        version=spans[-1].version, follows=spans[0].follows, ids=ids, texts=texts, **arrays
    ).settled(directed)


def numbered(lists: Sequence[Sequence[NodeId]]) -> tuple[list[NodeId], list[Rows]]:
    """The distinct ids, and each list as positions among them."""
    ids = list(dict.fromkeys(chain.from_iterable(lists)))
    position = {node: index for index, node in enumerate(ids)}.__getitem__
    return ids, [np.fromiter(map(position, nodes), np.int32, len(nodes)) for nodes in lists]


def edge_numbers(ends: Rows, directed: bool) -> Array:
    """One number for each distinct edge."""
    first, second = ends if directed else (np.minimum(*ends), np.maximum(*ends))
    numbers: Array = first.astype(np.int64) << 32 | second
    return numbers


def _is_last(values: Array) -> Array:
    is_last = np.ones(len(values), bool)
    if len(values) > 1:
        # A plain sort is far the fastest, and repeats are few.
        ordered = np.sort(values)
        repeated = ordered[1:][ordered[1:] == ordered[:-1]]
        if len(repeated):
            nearest = repeated.take(repeated.searchsorted(values), mode="clip")
            places = np.flatnonzero(nearest == values)[::-1]
            is_last[places] = False
            is_last[places[np.unique(values[places], return_index=True)[1]]] = True
    return is_last
