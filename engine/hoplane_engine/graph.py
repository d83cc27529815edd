"""The graph as the executor sees it."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np

from hoplane_engine.arrays import Array, Offsets, Rows, read_only
from hoplane_engine.lists import count_others, first_of, look_up

MAX_NODES = 2**31 - 2
NO_NODE = MAX_NODES + 1
"""Pads a list of nodes on a device."""
_NOT_MOVED = read_only(np.empty(0, np.int32))


class Edges(Protocol):
    """All that a prediction asks of a graph's edges."""

    @property
    def num_nodes(self) -> int: ...

    def first(self, nodes: Rows, fanout: int | None) -> tuple[Offsets, Rows]:
        """Each node's first `fanout` sources, or all, as CSR offsets and a new array."""

    def degrees_of(self, nodes: Rows) -> Rows:
        """How many sources each node has, other than itself."""


@dataclass(frozen=True)
class Adjacency:
    """Node v's in-neighbours are indices[indptr[v]:indptr[v + 1]], in hash order.

    Kernels follow these arrays without bounds checks, so no invalid one can be made.
    """

    indptr: Offsets
    indices: Rows

    def __post_init__(self) -> None:
        for array, dtype in ((self.indptr, np.int64), (self.indices, np.int32)):
            if array.dtype != dtype or array.ndim != 1 or not array.flags.c_contiguous:
                raise ValueError("an adjacency needs int64 offsets and int32 neighbours")
            array.flags.writeable = False
        ends = self.indptr[:1].tolist() + self.indptr[-1:].tolist()
        if ends != [0, len(self.indices)] or (self.indptr[1:] < self.indptr[:-1]).any():
            raise ValueError("the adjacency's offsets do not match its neighbours")
        if len(self.indices) and self.indices.view(np.uint32).max() >= self.num_nodes:
            raise ValueError("the adjacency names a node outside the graph")

    @property
    def num_nodes(self) -> int:
        return len(self.indptr) - 1

    @cached_property
    def lists(self) -> tuple[Offsets, Offsets, Rows, Rows]:
        return self.indptr[:-1], self.indptr[1:], self.indices, _NOT_MOVED

    def first(self, nodes: Rows, fanout: int | None) -> tuple[Offsets, Rows]:
        return first_of(*self.lists, nodes, MAX_NODES if fanout is None else fanout)

    def degrees_of(self, nodes: Rows) -> Rows:
        return look_up(self._degrees, nodes)

    @cached_property
    def _degrees(self) -> Rows:
        return count_others(*self.lists, np.arange(self.num_nodes, dtype=np.int32))

    @property
    def edge_index(self) -> Rows:
        targets = np.repeat(np.arange(self.num_nodes, dtype=np.int32), np.diff(self.indptr))
        return np.stack([self.indices, targets])

    def keeping(self, kept: Array) -> "Adjacency":
        """Only the edges where `kept` is true, still in hash order."""
        return Adjacency(np.searchsorted(np.flatnonzero(kept), self.indptr), self.indices[kept])


@dataclass(frozen=True)
class GraphView:
    """The graph as it was built. Each variant names the table and the adjacency that it reads."""

    version: int
    num_nodes: int
    tables: Mapping[str, Array]
    adjacencies: Mapping[str, Adjacency]

    def __post_init__(self) -> None:
        sizes = [len(table) for table in self.tables.values()]
        sizes += [adjacency.num_nodes for adjacency in self.adjacencies.values()]
        if set(sizes) != {self.num_nodes}:
            raise ValueError(f"not every table and adjacency has {self.num_nodes} nodes")
