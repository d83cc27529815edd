"""A network's forward pass over a freshly sampled neighbourhood."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from hoplane_engine.arrays import Array, Floats, Rows
from hoplane_engine.backend import Backend, Block
from hoplane_engine.graph import Adjacency
from hoplane_engine.plan import Aggregate, Layer
from hoplane_variants.architectures import Network


@dataclass(frozen=True)
class Inputs:
    """What a network reads: the first `width` columns of `table`, over `adjacency`."""

    backend: Backend
    table: Array
    width: int
    adjacency: Adjacency

    def aggregate(self, step: Aggregate, block: Block) -> Floats:
        """Aggregate the features with the engine's kernel; they need no gradient."""
        (layer,) = self.backend.load([Layer(step, self.width, [])], self.table, "fp32")
        return self.backend.fetch(layer, self.backend.apply(layer, self.table, block))


def draw(adjacency: Adjacency, nodes: Rows, fanout: int | None, rng: np.random.Generator) -> Block:
    """Sample neighbours without replacement: a window of the hash order, at a random place."""
    starts = adjacency.indptr[nodes]
    degrees = adjacency.indptr[nodes + 1] - starts
    counts = degrees if fanout is None else np.minimum(degrees, fanout)
    offsets = np.concatenate([[0], np.cumsum(counts)])
    shifts = rng.integers(np.maximum(degrees, 1)) - offsets[:-1]
    within = (np.arange(offsets[-1]) + np.repeat(shifts, counts)) % np.repeat(degrees, counts)
    return Block(nodes, offsets, adjacency.indices[np.repeat(starts, counts) + within])


def forward(network: Network, inputs: Inputs, n_id: Rows, rng: np.random.Generator) -> Tensor:
    """Return [len(n_id), classes] logits, computing only the rows that each layer needs."""
    blocks = []
    for fanout in network.fanouts[:0:-1]:
        sampled = draw(inputs.adjacency, n_id, fanout, rng)
        block, n_id = inputs.backend.compact(sampled, len(inputs.table))
        blocks.append(block)

    side_by_side = Aggregate(reduce=network.aggregation(0).reduce, join="concat", fanout=None)
    gathered = inputs.aggregate(side_by_side, draw(inputs.adjacency, n_id, network.fanouts[0], rng))
    own, neighbours = torch.from_numpy(gathered).split(inputs.width, dim=1)
    h = network.after_convolution(0, network.convolve(0, own, neighbours))
    for layer, block in enumerate(reversed(blocks), start=1):
        rows, offsets, sources = (torch.from_numpy(part).long() for part in block)
        mode = network.aggregation(layer).reduce
        neighbours = embedding_bag(sources, h, offsets[:-1], mode=mode)
        own = h.index_select(0, rows)
        h = network.after_convolution(layer, network.convolve(layer, own, neighbours))
    return h
