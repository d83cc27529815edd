"""Runs a plan on any back end."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeAlias

from hoplane_engine.arrays import Array, Floats, Rows
from hoplane_engine.backend import Backend, Block, LoadedLayer
from hoplane_engine.graph import Adjacency
from hoplane_engine.plan import Sampling

Sampler: TypeAlias = Callable[[Rows, Sampling], Block]


def execute(
    backend: Backend, layers: Sequence[LoadedLayer], table: Array, adjacency: Adjacency, n_id: Rows
) -> Floats:
    """Return the last layer's float32 rows; row i belongs to n_id[i], which must be in range."""
    hops = [layer.sampling for layer in layers]
    blocks = find_blocks(backend, partial(backend.sample, adjacency), hops, n_id, len(table))
    rows = table
    for layer in layers:
        rows = backend.apply(layer, rows, blocks.pop())
    return backend.fetch(layers[-1], rows)


def find_blocks(
    backend: Backend, sample: Sampler, hops: Sequence[Sampling], n_id: Rows, num_nodes: int
) -> list[Block]:
    """A block for each hop, the last hop's first. The first hop's reads rows of the graph.

    A node's hidden row depends on that node alone, so each is computed once for the batch, and
    no layer costs more than a pass over the graph.
    """
    blocks: list[Block] = []
    hop = len(hops) - 1
    while hop:
        # Alike hops over all neighbours read nested sets of nodes, so they share one block.
        sizes = []
        fresh, nests = n_id, bool(blocks) and hops[hop].fanout is None
        while nests and hop > 1 and hops[hop - 1] == hops[hop]:
            sizes.append(len(n_id))
            _, n_id = backend.compact(sample(fresh, hops[hop])._replace(own=n_id), num_nodes)
            fresh, hop = n_id[sizes[-1] :], hop - 1
        block, n_id = backend.compact(sample(n_id, hops[hop]), num_nodes)
        for size in sizes:
            blocks.append(block._replace(own=block.own[:size], offsets=block.offsets[: size + 1]))
        blocks.append(block)
        hop -= 1
    blocks.append(sample(n_id, hops[0]))
    return blocks
