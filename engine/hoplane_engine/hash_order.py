"""Edges into an adjacency whose first k neighbours are a fair sample of k."""

import numpy as np

from hoplane_engine.arrays import Array, Offsets, Rows
from hoplane_engine.graph import Adjacency
from hoplane_engine.jit import helper, kernel


def build_adjacency(edge_index: Array, keys: Array) -> Adjacency:
    """Order each node's in-neighbours by a hash of both ends' `keys`, and merge repeats.

    `keys` holds a distinct 64-bit number for each node, derived from its id. The order thus
    depends neither on the order of the edges nor on how the nodes are numbered. It is part of
    the bundle format.
    """
    if edge_index.size and not 0 <= edge_index.min() <= edge_index.max() < len(keys):
        raise ValueError("an edge names a node outside the graph")
    sources, targets = np.ascontiguousarray(edge_index, dtype=np.int32)
    indptr = np.zeros(len(keys) + 1, np.int64)
    np.cumsum(np.bincount(targets, minlength=len(keys)), out=indptr[1:])
    indices = np.empty(len(sources), np.int32)
    _order(sources, targets, keys.astype(np.uint64), indptr.copy(), indptr, indices)
    return Adjacency(indptr, indices[: indptr[-1]])


@helper
def mix(key: np.uint64) -> np.uint64:
    """SplitMix64's output function: a bijection, so distinct keys never tie."""
    key += np.uint64(0x9E3779B97F4A7C15)
    key = (key ^ (key >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    key = (key ^ (key >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return key ^ (key >> np.uint64(31))


@helper
def edge_hash(source_key: np.uint64, target_key: np.uint64) -> np.uint64:
    return mix(mix(target_key) ^ source_key)


@kernel
def _order(
    sources: Rows, targets: Rows, keys: Array, ends: Offsets, indptr: Offsets, indices: Rows
) -> None:
    for edge in range(len(sources)):
        indices[ends[targets[edge]]] = sources[edge]
        ends[targets[edge]] += 1
    start = kept = 0
    for node in range(len(keys)):
        neighbours = indices[start : ends[node]].copy()
        hashes = np.empty(len(neighbours), np.uint64)
        for k in range(len(neighbours)):
            hashes[k] = edge_hash(keys[neighbours[k]], keys[node])
        previous = -1
        for k in np.argsort(hashes, kind="mergesort"):
            if neighbours[k] != previous:
                indices[kept] = previous = neighbours[k]
                kept += 1
        start = ends[node]
        indptr[node + 1] = kept
