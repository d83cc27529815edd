"""Runs a plan on any back end."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from hoplane_engine.arrays import Array, Floats, Rows
from hoplane_engine.backend import Backend, Block, LoadedLayer
from hoplane_engine.graph import Edges
from hoplane_engine.plan import Sampling
from hoplane_engine.reuse.store import RowStore

Sampler: TypeAlias = Callable[[Rows, Sampling], Block]
Locator: TypeAlias = Callable[[Block], tuple[Block, Array | None]]
"""Points a block at the feature rows that are newer than the table's, and gives those rows."""

# Hops that use kept rows cannot share a block, so past this many edges the rest do without them.
_MOST_EDGES_HELD = 1 << 25
_FEW = 8


class Hop(NamedTuple):
    block: Block
    nodes: Rows
    """Those whose rows it computes."""
    others: Array | None = None


def execute(
    backend: Backend,
    layers: Sequence[LoadedLayer],
    table: Any,
    edges: Edges,
    n_id: Rows,
    locate: Locator | None = None,
    stores: Sequence[RowStore] = (),
) -> Floats:
    """Return the last layer's float32 rows; row i belongs to n_id[i], which must be in range.

    With `stores`, each earlier layer's rows are looked up in its own, and offered to it.
    """
    samplings, repeats = [layer.sampling for layer in layers], None
    if samplings[-1].fanout is None and len(n_id) > _FEW:  # a hub, asked many times, costs one
        n_id, repeats = np.unique(n_id, return_inverse=True)
    hops = find_hops(
        backend, partial(backend.sample, edges), samplings, n_id, edges.num_nodes, stores
    )
    block, nodes, others = hops.pop()
    if locate:
        block, others = locate(block)
    rows = backend.apply(layers[0], table, block, others)
    for index, hop in enumerate(reversed(hops)):
        result = backend.apply(layers[index + 1], rows, hop.block, hop.others)
        if stores:  # only now, since new rows may take the places of those just read
            stores[index].offer(nodes, backend.spill(layers[index], rows))
        rows, nodes = result, hop.nodes
    fetched = backend.fetch(layers[-1], rows)
    return fetched if repeats is None else fetched[repeats]


def find_hops(
    backend: Backend,
    sample: Sampler,
    samplings: Sequence[Sampling],
    n_id: Rows,
    num_nodes: int,
    stores: Sequence[RowStore] = (),
) -> list[Hop]:
    """The last hop first. The first hop's block reads rows of the graph.

    A node's hidden row depends on that node alone, so each is computed once for the batch, and
    no layer costs more than a pass over the graph.
    """
    hops: list[Hop] = []
    index, held = len(samplings) - 1, 0
    while index:
        # Alike hops over all neighbours read nested sets of nodes, so they share one block.
        sampling, fresh, sizes = samplings[index], n_id, []
        store = stores[index - 1] if stores and held < _MOST_EDGES_HELD else None
        states, kept = (store.states, store.rows) if store and store.filled else (None, None)
        nests = hops and sampling.fanout is None and states is None
        while nests and index > 1 and samplings[index - 1] == sampling:
            sizes.append(len(n_id))
            _, n_id = backend.compact(sample(fresh, sampling)._replace(own=n_id), num_nodes)
            fresh, index = n_id[sizes[-1] :], index - 1
        block, inputs = backend.compact(sample(n_id, sampling), num_nodes, states)
        if store and states is not None and not hops and len(block.sources):
            store.fresh_share = int(np.count_nonzero(block.sources >= 0)) / len(block.sources)
        for size in sizes:
            hops.append(Hop(block.first(size), n_id[:size]))
        hops.append(Hop(block, n_id, kept))
        n_id, index, held = inputs, index - 1, held + len(block.sources)
    hops.append(Hop(sample(n_id, samplings[0]), n_id))
    return hops
