"""A network's forward pass over a freshly sampled neighbourhood."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from hoplane_engine.arrays import Array, Floats, Rows
from hoplane_engine.backend import Backend, Block
from hoplane_engine.executor import execute
from hoplane_engine.graph import Adjacency
from hoplane_engine.plan import Aggregate, Join, Layer, Reduce
from hoplane_variants import torch_ops
from hoplane_variants.architectures import Network
from hoplane_variants.lowering import Lowered


@dataclass(frozen=True)
class Inputs:
    """What a network reads: the first `width` columns of `table`, over `adjacency`."""

    backend: Backend
    table: Array
    width: int
    adjacency: Adjacency

    def logits(self, model: Lowered, n_id: Rows) -> Floats:
        """As the engine will serve them."""
        layers = self.backend.load(model.layers(self.width), self.table, "fp32")
        return execute(self.backend, layers, self.table, self.adjacency, n_id)

    def aggregate(self, step: Aggregate, block: Block) -> Floats:
        """Aggregate the features with the engine's kernel; they need no gradient.

        To spare a copy, the result is the back end's own buffer, which its next call may reuse,
        and each row ends in padding of zeros.
        """
        (layer,) = self.backend.load([Layer(step, self.width, [])], self.table, "fp32")
        rows: Floats = self.backend.apply(layer, self.table, block).view(np.float32)
        rows[:, step.output_width(self.width) :] = 0
        return rows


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
    """Return [len(n_id), classes] training logits, computing only the rows that each hop needs."""
    blocks = []
    for fanout in network.fanouts[:0:-1]:
        sampled = draw(inputs.adjacency, n_id, fanout, rng)
        block, n_id = inputs.backend.compact(sampled, len(inputs.table))
        blocks.append(block)
    blocks.append(draw(inputs.adjacency, n_id, network.fanouts[0], rng))
    steps = _TrainingSteps(inputs, blocks, rng)
    network.describe(steps)
    return steps.h


class _TrainingSteps:
    h: Tensor

    def __init__(self, inputs: Inputs, blocks: list[Block], rng: np.random.Generator) -> None:
        self._inputs = inputs
        self._blocks = blocks
        self._rng = rng

    def aggregate(
        self, reduce: Reduce, join: Join, fanout: int | None, own_weight: Tensor | None = None
    ) -> None:
        block = self._blocks.pop()
        if hasattr(self, "h"):
            # A node's own row is a bag of one, so that the backward pass fills one matrix.
            count = len(block.own)
            members = torch.from_numpy(np.concatenate([block.own, block.sources], dtype=np.int64))
            starts = torch.from_numpy(np.r_[:count, count + block.offsets[:-1]])
            own, neighbours = functional.embedding_bag(members, self.h, starts, mode=reduce).chunk(
                2
            )
        else:
            side_by_side = Aggregate(reduce=reduce, join="concat", fanout=fanout)
            self.h = torch.from_numpy(self._inputs.aggregate(side_by_side, block))
            if join == "concat" and own_weight is None:
                return
            own, neighbours = self.h[:, : 2 * self._inputs.width].chunk(2, dim=1)
        own = own if own_weight is None else own_weight * own
        self.h = torch.cat([own, neighbours], dim=1) if join == "concat" else own + neighbours

    def linear(self, weight: Tensor, bias: Tensor | None) -> None:
        padded = functional.pad(weight, (0, self.h.shape[1] - weight.shape[1]))
        self.h = torch_ops.linear(self.h, padded, bias)

    def normalise(self, norm: Any) -> None:
        self.h = norm(self.h)

    def unit_length(self) -> None:
        self.h = functional.normalize(self.h, dim=1)

    def activate(self, act: Any, dropout: float = 0.0) -> None:
        if isinstance(act, torch.nn.ReLU):
            self.h = torch_ops.relu_dropout(self.h, dropout, int(self._rng.integers(2**62)))
        else:
            self.h = functional.dropout(act(self.h) if act else self.h, dropout)

    def mark_embedding(self) -> None:
        pass
