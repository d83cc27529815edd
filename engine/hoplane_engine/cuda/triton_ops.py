"""Launches the Triton kernels."""

import torch
from torch import Tensor
from triton import cdiv, next_power_of_2

from hoplane_engine.arrays import Rows
from hoplane_engine.backend import Block
from hoplane_engine.cuda import kernels
from hoplane_engine.cuda.card import Card
from hoplane_engine.cuda.lane import Lane
from hoplane_engine.cuda.program import VECTOR_BYTES, Product, Program
from hoplane_engine.cuda.table import DeviceTable
from hoplane_engine.graph import NO_NODE
from hoplane_engine.plan import Sampling

_ENTRIES = 1_024
_SHIPPED_WORDS, _WIDEST_ROW_WORDS = 2_048, 128
_AGGREGATE_TILE = {"tile_edges": 16, "tile_columns": 128}
_PRODUCT_TILE = {"tile_rows": 64, "tile_outputs": 64, "tile_depth": 32}


class TritonOps:
    name = "Triton kernels"

    def __init__(self, card: Card) -> None:
        self._card, self._launch = card, card.launch

    def sample(
        self, heads: Tensor, degrees: Tensor | None, nodes: Tensor, sampling: Sampling
    ) -> Block:
        """Every node gets as many sources. Those that it lacks are NO_NODE."""
        count, fanout, loops = len(nodes), sampling.fanout or 0, int(sampling.loops)
        sources = self._empty(count * (fanout + loops), torch.int32)
        weights = self._empty(len(sources), torch.float32) if loops else None
        if slots := next_power_of_2(fanout + loops):
            rows = max(_ENTRIES // slots, 1)
            self._launch(
                kernels.sample, (cdiv(count, rows),),
                heads, degrees if loops else None, nodes, sources, weights,
                count, heads.shape[1], fanout, loops=loops, tile_rows=rows, tile_slots=slots,
            )  # fmt: skip
        offsets = torch.arange(count + 1, device=self._card.device) * (fanout + loops)
        return Block(nodes, offsets, sources, weights)

    def compact(self, block: Block, num_nodes: int) -> tuple[Block, Tensor]:
        """As `Backend.compact`, but the inputs come in any order, followed by NO_NODE."""
        nodes = torch.cat([block.own, block.sources])
        count, grid = len(nodes), (cdiv(len(nodes), _ENTRIES),)
        holders, places = self._empty(num_nodes, torch.int32), torch.empty_like(nodes)
        distinct, taken = nodes.new_full((min(count, num_nodes),), NO_NODE), nodes.new_zeros(1)
        for kernel, *arrays in (
            (kernels.claim,),
            (kernels.number, places, distinct, taken),
            (kernels.renumber, places),
        ):
            self._launch(kernel, grid, nodes, holders, *arrays, count, tile=_ENTRIES)
        outputs = len(block.own)
        return block._replace(own=nodes[:outputs], sources=nodes[outputs:]), distinct

    def ship(self, lane: Lane, layer: Program, table: DeviceTable, nodes: Rows | Tensor) -> Tensor:
        nodes = nodes if isinstance(nodes, Tensor) else self._card.upload(nodes)
        words, cache = layer.row_bytes // 4, table.cache
        out = self._empty((len(nodes), words), torch.int32)
        columns = min(next_power_of_2(words), _WIDEST_ROW_WORDS)
        rows, held = _SHIPPED_WORDS // columns, table.rows.view(torch.int32)
        cached = (cache.rows.view(torch.int32), cache.slots, cache.reads) if cache else (None,) * 3
        with lane.transferring():
            self._launch(
                kernels.ship, (cdiv(len(nodes), rows), cdiv(words, columns)),
                held, *cached, nodes, out, lane.pulled,
                len(nodes), table.rows.shape[1] // VECTOR_BYTES, layer.row_bytes // VECTOR_BYTES,
                0 if table.is_resident else layer.row_bytes,
                cached=bool(cache), tile_rows=rows, tile_words=columns,
            )  # fmt: skip
        return out.view(layer.dtype)

    def aggregate(self, program: Program, rows: Tensor, block: Block) -> Tensor:
        layer, count, parts = program.layer, len(block.own), len(program.gains)
        out = self._empty((count, parts * layer.width), torch.float32)
        self._launch(
            kernels.aggregate, (count, parts, cdiv(layer.width, _AGGREGATE_TILE["tile_columns"])),
            rows, *block, program.gains, out,
            rows.stride(0), layer.width, layer.own_column, parts, layer.aggregate.slope,
            reduce=layer.aggregate.reduce, rounds=program.rounds, **_AGGREGATE_TILE,
        )  # fmt: skip
        return out

    def multiply(self, product: Product, rows: Tensor, out: Tensor, own: Tensor | None) -> None:
        (depth, outputs), tile = product.weight.shape, _PRODUCT_TILE
        self._launch(
            kernels.multiply,
            (cdiv(len(rows), tile["tile_rows"]), cdiv(outputs, tile["tile_outputs"])),
            rows, product.weight, product.bias, own, out,
            len(rows), rows.stride(0), out.stride(0), outputs,
            depth=depth, rounds=product.rounds, precision="tf32" if product.is_bf16 else "ieee",
            relu=product.relu, num_warps=8, **tile,
        )  # fmt: skip

    def _empty(self, shape: int | tuple[int, int], dtype: torch.dtype) -> Tensor:
        return torch.empty(shape, dtype=dtype, device=self._card.device)
