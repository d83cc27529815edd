"""Runs a plan on any back end."""

from collections.abc import Sequence

from hoplane_engine.arrays import Array, Floats, Rows
from hoplane_engine.backend import Backend, LoadedLayer
from hoplane_engine.graph import Adjacency


def execute(
    backend: Backend, layers: Sequence[LoadedLayer], table: Array, adjacency: Adjacency, n_id: Rows
) -> Floats:
    """Return the last layer's float32 rows; row i belongs to n_id[i], which must be in range.

    A node's hidden row depends on that node alone, so each is computed once for the batch.
    """
    blocks = []
    for layer in layers[:0:-1]:
        sampled = backend.sample(adjacency, n_id, layer.fanout)
        block, n_id = backend.compact(sampled, len(table))
        blocks.append(block)
    rows = backend.apply(layers[0], table, backend.sample(adjacency, n_id, layers[0].fanout))
    for layer in layers[1:]:
        rows = backend.apply(layer, rows, blocks.pop())
    return backend.fetch(layers[-1], rows)
