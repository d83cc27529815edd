"""Nodes and edges that exist for one prediction. The graph itself is only read."""

from functools import cached_property

import numpy as np

from hoplane_engine.arrays import Array, Offsets, Rows, read_only
from hoplane_engine.backend import Block
from hoplane_engine.graph import MAX_NODES
from hoplane_engine.jit import kernel
from hoplane_engine.live.graph import LiveGraph, Wiring
from hoplane_engine.live.merging import add_to_samples
from hoplane_engine.live.update import GivenNodes, Pairs, flatten, read_nodes
from hoplane_engine.node_ids import MISSING, Nodes, canonical, digests, unknown


class Patch:
    """A new node takes a row past the graph's. `n_id` holds the rows of `nodes`."""

    def __init__(
        self, graph: LiveGraph, nodes: Nodes, new_nodes: GivenNodes, new_edges: Pairs
    ) -> None:
        self._graph, written = graph, read_nodes(graph, new_nodes, "new_nodes")
        self._raw = np.array([raw for raw, _ in written.values()])
        ends = flatten(new_edges)
        given = len(ends)
        for node in new_nodes:
            neighbours = canonical([*node.get("neighbors", ()), node["id"]])
            pairs = neighbours[-1:] * (2 * len(neighbours) - 2)
            pairs[::2] = neighbours[:-1]
            ends += pairs
        ids = [*written, *ends, *canonical(nodes)]
        rows = graph.nodes.find(ids).tolist()
        new = [node for node, row in zip(written, rows, strict=False) if row == MISSING]
        new_rows = dict(zip(new, range(len(graph.nodes.keys), MAX_NODES), strict=False))
        rows = [new_rows.get(node, row) for node, row in zip(ids, rows, strict=True)]
        if MISSING in rows:
            at = rows.index(MISSING) - len(written)
            place = f"new_edges[{at // 2}]: " if at < given else "neighbors: " * (at < len(ends))
            raise unknown(ids[at + len(written)], place)
        found, self._new_keys = np.array(rows, np.int32), read_only(digests(new)[0].copy())
        self._written, self.n_id = found[: len(written)], found[len(written) + len(ends) :]
        self._ends = found[len(written) : len(written) + len(ends)].reshape(-1, 2)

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
    rows, others = np.concatenate((own, sources)), {node: i for i, node in enumerate(written)}
    slots = np.empty(len(rows), np.int32)
    for i, node in enumerate(rows):
        if node not in others and node < len(places) and places[node] < 0:
            slots[len(others) - len(written)] = ~places[node]
            others[node] = len(others)
        if node in others:
            rows[i] = ~others[node]
    return rows[: len(own)], rows[len(own) :], slots[: len(others) - len(written)]
