"""Nodes and edges that exist for one prediction. The graph itself is only read."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from hoplane_engine.arrays import Array, Offsets, Rows, read_only
from hoplane_engine.backend import Block
from hoplane_engine.graph import MAX_NODES
from hoplane_engine.jit import kernel
from hoplane_engine.live.graph import LiveGraph, Wiring
from hoplane_engine.live.merging import add_to_samples
from hoplane_engine.live.update import GivenNodes, Pairs, flatten, read_nodes
from hoplane_engine.node_ids import MISSING, NodeId, Nodes, canonical, digests, unknown


class Patch:
    """A new node takes a row past the graph's. `n_id` holds the rows of `nodes`."""

    def __init__(
        self, graph: LiveGraph, nodes: Nodes, new_nodes: GivenNodes, new_edges: Pairs
    ) -> None:
        self._graph, written = graph, read_nodes(graph, new_nodes, "new_nodes")
        self._raw = np.array([raw for raw, _ in written.values()])
        stored = dict(zip(written, graph.nodes.find(list(written)).tolist(), strict=True))
        new = [node for node, row in stored.items() if row == MISSING]
        self._rows = stored | dict(zip(new, range(len(graph.nodes.keys), MAX_NODES), strict=False))
        self._written = np.array(list(self._rows.values()), np.int32)
        self._new_keys = read_only(digests(new)[0].copy())
        ends = (
            [self._find(flatten(new_edges), lambda at: f"new_edges[{at // 2}]: ")]
            if len(new_edges)
            else []
        )
        for node, target in zip(
            new_nodes, canonical([node["id"] for node in new_nodes]), strict=True
        ):
            sources = self._find(canonical(node.get("neighbors", ())), lambda _: "neighbors: ")
            ends.append(np.full(2 * len(sources), self._rows[target], np.int32))
            ends[-1][::2] = sources
        self._ends = np.concatenate(ends).reshape(-1, 2)
        self.n_id = self._find(canonical(nodes), lambda _: "")

    def _find(self, ids: list[NodeId], place: Callable[[int], str]) -> Rows:
        rows = self._graph.nodes.find(ids)
        for at in (rows == MISSING).nonzero()[0].tolist():
            if ids[at] not in self._rows:
                raise unknown(ids[at], place(at))
            rows[at] = self._rows[ids[at]]
        return rows

    def edges(self, wiring: Wiring) -> "_PatchedEdges":
        ends = self._ends
        if wiring.predictions is not None:
            ends = ends[wiring.admits(ends[:, 0], ends[:, 1])]
        sources, targets = _by_target(ends, self._graph.directed)
        return _PatchedEdges(wiring, sources, targets, self._graph.nodes.keys, self._new_keys)

    def locate(self, table: str, block: Block) -> tuple[Block, Array | None]:
        """The other rows are this patch's, then copies of the written rows that the block reads."""
        features, count = self._graph.features, len(self._written)
        if not count:
            return features.locate(table, block)
        own, sources, slots = _redirect(block.own, block.sources, self._written, features.places)
        others = features.scale(table, self._raw)
        if len(slots):
            others = np.concatenate([others, features.tables[table][slots]])
        return block._replace(own=own, sources=sources), others


class _PatchedEdges:
    def __init__(
        self, wiring: Wiring, sources: Rows, targets: Rows, keys: Array, new_keys: Array
    ) -> None:
        self._stored, self._added, self._keys = (
            wiring.incoming,
            (sources, targets),
            (keys, new_keys),
        )
        self.num_nodes = len(keys) + len(new_keys)

    def first(self, nodes: Rows, fanout: int | None) -> tuple[Offsets, Rows]:
        limit = MAX_NODES if fanout is None else fanout
        return add_to_samples(
            nodes, *self._stored.first(nodes, fanout), limit, *self._added, *self._keys
        )

    def degrees_of(self, nodes: Rows) -> Rows:
        return _raised(self._stored.degrees_of(nodes), nodes, self._gaining)

    @cached_property
    def _gaining(self) -> Rows:
        """The target of each edge that is really new."""
        sources, targets = self._added
        gaining: Rows = targets[
            (sources != targets) & ~self._stored.contains(sources, targets, self._keys[0])
        ]
        return gaining


@kernel
def _by_target(ends: Rows, directed: bool) -> tuple[Rows, Rows]:
    """The distinct edges, sorted by their targets."""
    sources, targets = ends[:, 0].astype(np.int64), ends[:, 1].astype(np.int64)
    packed = targets << 32 | sources
    packed = np.unique(packed if directed else np.concatenate((packed, sources << 32 | targets)))
    return packed.astype(np.int32), (packed >> 32).astype(np.int32)


@kernel
def _raised(degrees: Rows, nodes: Rows, gaining: Rows) -> Rows:
    for i, node in enumerate(nodes):
        degrees[i] += np.searchsorted(gaining, node, side="right") - np.searchsorted(gaining, node)
    return degrees


@kernel
def _redirect(own: Rows, sources: Rows, written: Rows, places: Rows) -> tuple[Rows, Rows, Rows]:
    rows, order = np.concatenate((own, sources)), np.argsort(written)
    ordered, slots = written[order], np.empty(len(own) + len(sources), np.int32)
    copied, count = np.empty(len(rows), np.int64), 0
    for i, node in enumerate(rows):
        at = np.searchsorted(ordered, node)
        if at < len(ordered) and ordered[at] == node:
            rows[i] = ~order[at]
        elif node < len(places) and places[node] < 0:
            copied[count], slots[count] = i, ~places[node]
            count += 1
    distinct = np.unique(slots[:count]) if count else slots[:0]
    for k in range(count):
        rows[copied[k]] = ~(len(written) + np.searchsorted(distinct, slots[k]))
    return rows[: len(own)], rows[len(own) :], distinct
