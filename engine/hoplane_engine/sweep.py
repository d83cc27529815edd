"""Runs a plan over many nodes, layer by layer, so that each hidden row is computed once."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from pathlib import Path
from tempfile import TemporaryFile

import numpy as np

from hoplane_engine.arrays import Array, Floats, Rows
from hoplane_engine.backend import Backend, Block, LoadedLayer
from hoplane_engine.graph import Adjacency
from hoplane_engine.mapping import map_file, release

_ROWS_AND_EDGES_A_CHUNK = 1 << 19


def sweep(
    backend: Backend,
    layers: Sequence[LoadedLayer],
    table: Array,
    adjacency: Adjacency,
    n_id: Rows,
    scratch: Path,
) -> Iterator[Floats]:
    """Yield what `execute` returns, to the bit, in consecutive chunks of rows.

    Hidden rows go to an unnamed file in `scratch`, so memory holds one layer's input at most.
    """

    def blocks(layer: LoadedLayer, nodes: Rows) -> Iterator[Block]:
        for chunk in _chunks(adjacency, nodes, layer.sampling.fanout):
            yield backend.sample(adjacency, chunk, layer.sampling)

    def outputs(layer: LoadedLayer, nodes: Rows) -> Iterator[Array]:
        for block in blocks(layer, nodes):
            if position is not None:
                block = block._replace(own=position[block.own], sources=position[block.sources])
            yield backend.apply(layer, inputs, block)
        release(inputs)

    targets = [n_id]
    for layer in layers[:0:-1]:
        needed = np.zeros(len(table), bool)
        needed[targets[0]] = True
        for block in () if needed.all() else blocks(layer, targets[0]):
            needed[block.sources] = True
        targets.insert(0, np.flatnonzero(needed).astype(np.int32))

    inputs: Array = table
    position: Rows | None = None
    for layer, nodes in zip(layers[:-1] if len(n_id) else (), targets, strict=False):
        with TemporaryFile(dir=scratch) as file:
            for rows in outputs(layer, nodes):
                file.write(backend.spill(layer, rows).copy().data)
            file.flush()
            hidden = map_file(file)
        inputs = np.frombuffer(hidden, np.uint8).reshape(len(nodes), -1)
        position = np.empty(len(table), np.int32)
        position[nodes] = np.arange(len(nodes))
    for rows in outputs(layers[-1], n_id):
        yield backend.fetch(layers[-1], rows)


def _chunks(adjacency: Adjacency, nodes: Rows, fanout: int | None) -> Iterator[Rows]:
    edges = (adjacency.indptr[nodes + 1] - adjacency.indptr[nodes]).clip(0, fanout)
    # A row of output takes as much memory as many edges do.
    part = np.cumsum(edges + 32) // _ROWS_AND_EDGES_A_CHUNK
    starts = np.flatnonzero(np.diff(part, prepend=-1)).tolist()
    return (nodes[start:stop] for start, stop in pairwise([*starts, len(nodes)]))
