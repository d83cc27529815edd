"""The data's edges into the adjacency that is trained on and served."""

from dataclasses import dataclass

import numpy as np

from hoplane_engine.arrays import Array
from hoplane_engine.graph import Adjacency
from hoplane_engine.hash_order import build_adjacency


@dataclass(frozen=True)
class Edges:
    adjacency: Adjacency
    directed: bool
    merged: int
    """How many of the listed edges repeated an earlier one."""


def connect(edge_index: Array, keys: Array, directed: bool | None) -> Edges:
    """Keep the edges as given, or add their reverses where `directed` is False.

    Left to itself, the graph is called undirected if every edge has its reverse.
    """
    adjacency = build_adjacency(edge_index, keys)
    merged = edge_index.shape[1] - len(adjacency.indices)
    if directed is None:
        reverse = build_adjacency(edge_index[::-1], keys)
        directed = not (
            np.array_equal(adjacency.indptr, reverse.indptr)
            and np.array_equal(adjacency.indices, reverse.indices)
        )
    elif not directed:
        adjacency = build_adjacency(np.concatenate([edge_index, edge_index[::-1]], axis=1), keys)
    return Edges(adjacency, directed, merged)


def among(adjacency: Adjacency, visible: Array) -> Adjacency:
    """Only the edges whose two ends are `visible`, still in hash order."""
    into_visible = np.repeat(visible, np.diff(adjacency.indptr))
    return adjacency.keeping(visible[adjacency.indices] & into_visible)
