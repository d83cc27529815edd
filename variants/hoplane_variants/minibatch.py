"""A network's forward pass over a freshly sampled neighbourhood."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from torch_geometric.utils import softmax

from hoplane_engine.arrays import Array, Floats, Rows
from hoplane_engine.backend import Backend, Block
from hoplane_engine.cpu.sampling import with_loops
from hoplane_engine.executor import execute, find_hops
from hoplane_engine.graph import Adjacency
from hoplane_engine.layers import Layer
from hoplane_engine.plan import OWN_ROW, Aggregate, Join, Reduce, Sampling
from hoplane_variants import torch_ops
from hoplane_variants.architectures.network import Network
from hoplane_variants.lowering import Lowered


@dataclass(frozen=True)
class Inputs:
    """What a network reads: the first `width` columns of `table`, over `adjacency`."""

    backend: Backend
    table: Array
    width: int
    adjacency: Adjacency
    device: str = "cpu"
    """Where the network trains. `backend` samples and gathers for it, on the host."""

    def tensor(self, array: Array) -> Tensor:
        return torch.from_numpy(array).to(self.device)

    def logits(self, model: Lowered, n_id: Rows) -> Floats:
        """As the engine will serve them."""
        layers = self.backend.load(model.layers(self.width), self.table, "fp32")
        return execute(self.backend, layers, self.table, self.adjacency, n_id)

    def aggregate(self, layer: Layer, block: Block) -> Floats:
        """Aggregate the features with the engine's kernel; they need no gradient.

        To spare a copy, the result is the back end's own buffer, which its next call may reuse,
        and each row ends in padding of zeros.
        """
        (loaded,) = self.backend.load([layer], self.table, "fp32")
        rows: Floats = self.backend.apply(loaded, self.table, block).view(np.float32)
        rows[:, layer.output_width :] = 0
        return rows


def draw(adjacency: Adjacency, rng: np.random.Generator, nodes: Rows, sampling: Sampling) -> Block:
    """Sample neighbours without replacement: a window of the hash order, at a random place."""
    starts = adjacency.indptr[nodes]
    degrees = adjacency.indptr[nodes + 1] - starts
    counts = degrees.clip(0, sampling.fanout)
    offsets = np.concatenate([[0], np.cumsum(counts)])
    shifts = rng.integers(np.maximum(degrees, 1)) - offsets[:-1]
    within = (np.arange(offsets[-1]) + np.repeat(shifts, counts)) % np.repeat(degrees, counts)
    block = Block(nodes, offsets, adjacency.indices[np.repeat(starts, counts) + within])
    return with_loops(block, adjacency) if sampling.loops else block


def forward(
    network: Network,
    inputs: Inputs,
    n_id: Rows,
    rng: np.random.Generator,
    input_dropout: float = 0.0,
) -> Tensor:
    """Return [len(n_id), classes] training logits, computing only the rows that each hop needs."""

    def sample(nodes: Rows, sampling: Sampling) -> Block:
        if sampling.fanout:
            return draw(inputs.adjacency, rng, nodes, sampling)
        return inputs.backend.sample(inputs.adjacency, nodes, sampling)

    copies_rows = network.multiplies_first or input_dropout > 0
    samplings = [OWN_ROW.sampling] * copies_rows + network.hops
    hops = find_hops(inputs.backend, sample, samplings, n_id, len(inputs.table))
    steps = _TrainingSteps(inputs, [hop.block for hop in hops], rng)
    if copies_rows:
        steps.read_features(input_dropout)
    network.describe(steps)
    return steps.h


class _TrainingSteps:
    h: Tensor
    _before: tuple[Tensor, Tensor]
    """The rows that entered the last propagation, and which of them were its targets'."""

    def __init__(self, inputs: Inputs, blocks: list[Block], rng: np.random.Generator) -> None:
        self._inputs = inputs
        self._blocks = blocks
        self._rng = rng
        self._tensor = inputs.tensor
        self._h0: Tensor | None = None

    def read_features(self, dropout: float) -> None:
        table = self._inputs.table[:, : self._inputs.width]
        self.h = self._tensor(
            torch_ops.dropped_rows(table, self._blocks.pop().own, dropout, self._seed())
        )

    def aggregate(
        self, reduce: Reduce, join: Join, fanout: int | None, own_weight: Tensor | None = None
    ) -> None:
        block = self._blocks.pop()
        if not hasattr(self, "h"):
            self._aggregate_features(block, reduce, join, own_weight)
        elif reduce == "gcn":
            self._propagate(block, own_weight if join == "teleport" else None)
        else:
            # A node's own row is a bag of one, so that the backward pass fills one matrix.
            count = len(block.own)
            members = self._tensor(np.concatenate([block.own, block.sources], dtype=np.int64))
            starts = self._tensor(np.r_[:count, count + block.offsets[:-1]])
            both = functional.embedding_bag(members, self.h, starts, mode=reduce)
            self._join(both, 0, join, own_weight)

    def _aggregate_features(
        self, block: Block, reduce: Reduce, join: Join, own_weight: Tensor | None
    ) -> None:
        if own_weight is not None and own_weight.requires_grad:
            side_by_side = Aggregate(reduce=reduce, join="concat", fanout=None)
            both = self._tensor(
                self._inputs.aggregate(Layer(side_by_side, self._inputs.width), block)
            )
            self._join(both[:, : 2 * self._inputs.width], 1, join, own_weight)
        else:
            weight = 1.0 if own_weight is None else own_weight.item()
            step = Aggregate(reduce=reduce, join=join, own_weight=weight, fanout=None)
            self.h = self._tensor(self._inputs.aggregate(Layer(step, self._inputs.width), block))

    def _join(self, both: Tensor, axis: int, join: Join, own_weight: Tensor | None) -> None:
        own, neighbours = both.chunk(2, dim=axis)
        own = own if own_weight is None else own_weight * own
        self.h = torch.cat([own, neighbours], dim=1) if join == "concat" else own + neighbours

    def _propagate(self, block: Block, teleport: Tensor | None) -> None:
        self._before = self.h, self._tensor(block.own)
        weights = self._tensor(block.weights[:, None])
        spread = torch_ops.weighted_sum(self.h[:, None], weights, block).flatten(1)
        if teleport is not None:
            self._h0 = (self.h if self._h0 is None else self._h0).index_select(0, self._before[1])
            spread = spread.lerp(self._h0, teleport.item())
        self.h = spread

    def attend(self, conv: Any, fanout: int | None) -> None:
        block = self._blocks.pop()
        z = torch_ops.linear(self.h, conv.lin.weight, None).view(len(self.h), conv.heads, -1)
        ends = block.sources, np.repeat(block.own, np.diff(block.offsets))
        source, target = (
            (z * vectors).sum(dim=2).index_select(0, self._tensor(rows))
            for vectors, rows in zip((conv.att_src, conv.att_dst), ends, strict=True)
        )
        scores = functional.leaky_relu(source + target, conv.negative_slope)
        weights = softmax(scores, ptr=self._tensor(block.offsets))
        heads = torch_ops.weighted_sum(
            z, torch_ops.dropout(weights, conv.dropout, self._seed()), block
        )
        self.h = heads.flatten(1) if conv.concat else heads.mean(dim=1)
        self.h = self.h if conv.bias is None else self.h + conv.bias

    def linear(self, weight: Tensor, bias: Tensor | None) -> None:
        padding = self.h.shape[1] - weight.shape[1]
        padded = functional.pad(weight, (0, padding)) if padding else weight
        self.h = torch_ops.linear(self.h, padded.to(self.h.device), bias)

    def normalise(self, norm: Any) -> None:
        self.h = norm(self.h)

    def unit_length(self) -> None:
        self.h = functional.normalize(self.h, dim=1)

    def activate(self, act: Any, dropout: float = 0.0) -> None:
        is_relu = isinstance(act, torch.nn.ReLU)
        h = self.h if is_relu or act is None else act(self.h)
        self.h = torch_ops.dropout(h, dropout, self._seed(), after_relu=is_relu)

    def residual(self) -> None:
        rows, own = self._before
        self.h = self.h + rows.index_select(0, own)

    def mark_embedding(self) -> None:
        pass

    def _seed(self) -> int:
        return int(self._rng.integers(2**62))
