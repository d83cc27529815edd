"""An update as users give it, checked against the graph."""

import reprlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from hoplane_engine.arrays import Array
from hoplane_engine.errors import FeatureError, UpdateError
from hoplane_engine.live.changes import Changes, edge_numbers, numbered
from hoplane_engine.live.graph import LiveGraph
from hoplane_engine.node_ids import MISSING, NodeId, Nodes, canonical, unknown
from hoplane_engine.schema import Texts

Pairs: TypeAlias = Sequence[Sequence[NodeId]] | Array
GivenNodes: TypeAlias = Sequence[Mapping[str, Any]]
"""Each has an `id` and `features`."""

MAX_ID_LENGTH = 1_024


@dataclass(frozen=True)
class Update:
    """Applied in this order, all or nothing."""

    upsert_nodes: GivenNodes = ()
    add_edges: Pairs = ()
    remove_edges: Pairs = ()
    remove_nodes: Nodes = ()


class Counts(NamedTuple):
    """Edges and removed nodes count only if they change the graph."""

    upserted_nodes: int
    added_edges: int
    removed_edges: int
    removed_nodes: int


def check_update(graph: LiveGraph, update: Update) -> tuple[Changes, Counts]:
    """The changes that would make the next version. The graph must not change meanwhile."""
    written = read_nodes(graph, update.upsert_nodes, "upsert_nodes")
    adding, removing = (flatten(pairs) for pairs in (update.add_edges, update.remove_edges))
    named = [list(written), adding + removing, canonical(update.remove_nodes)]
    ids, (upserted, ends, removed) = numbered(named)
    ends, added = ends.reshape(-1, 2).T, len(adding) // 2

    rows = graph.nodes.find(ids)
    exists = rows != MISSING
    for absent in np.flatnonzero(~exists).tolist():  # its removal is stored all the same
        _check_id(ids[absent], reprlib.repr(ids[absent]))
    exists[upserted] = True
    if not (found := exists[ends[:, :added].T.ravel()]).all():
        raise unknown(adding[found.argmin()], f"add_edges[{found.argmin() // 2}]: ")
    numbers = edge_numbers(ends, graph.directed)
    if (twice := np.isin(numbers[added:], numbers[:added])).any():
        edge = removing[2 * twice.argmax() :][:2]
        raise UpdateError(
            f"remove_edges[{twice.argmax()}]: {reprlib.repr(edge)} is in add_edges too"
        )

    version, present = graph.version + 1, np.arange(ends.shape[1]) < added
    distinct = np.unique(numbers, return_index=True)[1]
    sources, targets = rows[np.ascontiguousarray(ends[:, distinct])]
    changing = present[distinct][
        graph.edges.contains(sources, targets, graph.nodes.keys) != present[distinct]
    ]
    counts = Counts(
        len(written),
        int(changing.sum()),
        int((~changing).sum()),
        int(exists[np.unique(removed)].sum()),
    )
    changes = Changes(
        version=version,
        ids=ids,
        removed=removed,
        removed_at=np.full(len(removed), version),
        written=upserted,
        written_at=np.full(len(upserted), version),
        numbers=np.array([raw for raw, _ in written.values()]).reshape(
            -1, graph.features.schema.cells
        ),
        texts=[texts for _, texts in written.values()],
        ends=ends,
        present=present,
        edge_at=np.full(len(present), version),
    )
    return changes.settled(graph.directed), counts


def read_nodes(
    graph: LiveGraph, nodes: GivenNodes, field: str
) -> dict[NodeId, tuple[Array, Texts]]:
    """Each node's whole raw row. Features by name are laid over those that it has."""
    features, written = graph.features, dict[NodeId, tuple[Array, Texts]]()
    ids = canonical([node["id"] for node in nodes])
    for index, (node, given) in enumerate(zip(ids, nodes, strict=True)):
        _check_id(node, f"{field}[{index}]")
        values = given["features"]
        if isinstance(values, Mapping):
            if node in written:
                values = features.schema.merged(*written[node], values)
            elif (row := int(graph.nodes.find([node])[0])) != MISSING:
                values = features.schema.merged(*features.read(row), values)
        try:
            written[node] = features.schema.read(values)
            features.check(written[node][0])
        except FeatureError as error:
            raise FeatureError(f"{field}[{index}], node {reprlib.repr(node)}: {error}") from None
    return written


def _check_id(node: NodeId, place: str) -> None:
    if isinstance(node, str) and not 0 < len(node) <= MAX_ID_LENGTH:
        raise UpdateError(f"{place}: an id has 1 to {MAX_ID_LENGTH:,} characters")


def flatten(pairs: Pairs) -> list[NodeId]:
    """Each edge's source, then its target."""
    listed = pairs.tolist() if hasattr(pairs, "tolist") else pairs
    if not set(map(len, listed)) <= {2} or str in set(map(type, listed)):
        raise UpdateError("each edge must be a pair: [source, target]")
    return canonical(list(chain.from_iterable(listed)))
