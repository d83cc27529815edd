"""The same operations from torch's own kernels, for a machine on which Triton cannot run."""

import torch
from torch import Tensor
from torch.nn import functional

from hoplane_engine.arrays import Rows
from hoplane_engine.backend import Block
from hoplane_engine.cuda.lane import Lane
from hoplane_engine.cuda.program import Product, Program, to_bf16
from hoplane_engine.cuda.table import DeviceTable


class TorchOps:
    name = "torch kernels"

    def ship(self, lane: Lane, layer: Program, table: DeviceTable, nodes: Rows) -> Tensor:
        upload, cache = lane.card.upload, table.cache
        if table.is_resident:
            return _prefixes(layer, table.rows, upload(nodes))
        if not cache:
            return lane.push(layer, table.rows.numpy(), nodes)
        on_device, (misses,) = upload(nodes), (cache.slot_of[nodes] < 0).nonzero()
        cache.reads.index_add_(0, on_device, torch.ones_like(on_device))
        rows = _prefixes(layer, cache.rows, cache.slots.index_select(0, on_device).clamp(min=0))
        missing = lane.push(layer, table.rows.numpy(), nodes[misses])
        return rows.index_copy_(0, upload(misses), missing[:, : layer.input_width])

    def aggregate(self, program: Program, rows: Tensor, block: Block) -> Tensor:
        layer, reduce, parts = program.layer, program.layer.aggregate.reduce, []
        rows = to_bf16(rows) if program.rounds else rows.float()
        own = rows[:, layer.own_column : program.input_width].index_select(0, block.own)
        values, sources = rows[:, : layer.width].contiguous(), block.sources.long()
        weights = _attention(program, block) if program.scores else None
        for part, (own_gain, gain) in enumerate(layer.parts):
            parts.append(own_gain * own)
            if gain and len(sources):
                parts[-1] += gain * functional.embedding_bag(
                    sources,
                    values,
                    block.offsets[:-1],
                    mode=reduce if reduce in ("mean", "max") else "sum",
                    per_sample_weights=block.weights if weights is None else weights[part],
                )
        return torch.cat(parts, dim=1)

    def multiply(self, product: Product, rows: Tensor, out: Tensor, own: Tensor | None) -> None:
        rows = to_bf16(rows) if product.rounds else rows.float()
        result = torch.addmm(product.bias, rows, product.weight)
        out.copy_(result.relu_() if product.relu else result)


def _prefixes(layer: Program, table: Tensor, rows: Tensor) -> Tensor:
    return table.view(layer.dtype)[:, : layer.input_width].index_select(0, rows)


def _attention(program: Program, block: Block) -> Tensor:
    """[heads, edges]. The block's weights are each row's two terms for each head."""
    as_source, as_target = block.weights.chunk(2, dim=1)

    def by_edge(values: Tensor) -> Tensor:
        return values.repeat_interleave(block.offsets.diff(), 0, output_size=len(block.sources))

    def over_sources(values: Tensor, reduce: str) -> Tensor:
        return by_edge(torch.segment_reduce(values, reduce, offsets=block.offsets, unsafe=True))

    scores = as_source.index_select(0, block.sources) + by_edge(
        as_target.index_select(0, block.own)
    )
    scores = functional.leaky_relu(scores, program.layer.aggregate.slope)
    weights = (scores - over_sources(scores, "max")).exp()
    return (weights / over_sources(weights, "sum")).T.contiguous()
