"""The executor's primitives on a GPU."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from queue import LifoQueue
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from hoplane_engine.arrays import Array, Bytes, Floats
from hoplane_engine.backend import Block
from hoplane_engine.cpu.sampling import HostSampler
from hoplane_engine.cuda.card import Card
from hoplane_engine.cuda.lane import Lane
from hoplane_engine.cuda.placement import CudaPlacement
from hoplane_engine.cuda.program import Product, Program, assemble
from hoplane_engine.cuda.table import DeviceTable
from hoplane_engine.cuda.torch_ops import TorchOps
from hoplane_engine.errors import DeviceMemoryError
from hoplane_engine.layers import Layer, check_table
from hoplane_engine.live.graph import LiveGraph
from hoplane_engine.manifest import Variant
from hoplane_engine.plan import Arithmetic

if TYPE_CHECKING:
    from hoplane_engine.cuda.triton_ops import TritonOps

_MOST_LANES = 5


class _Caller(threading.local):
    lane: Lane | None = None
    shipped = 0


class CudaBackend(HostSampler):
    """Its `sample` and `compact` run on the host. `passes` has those that run on the device."""

    lanes = 2
    triton: "TritonOps"

    def __init__(self, card: Card, cache_megabytes: float = 0) -> None:
        """Each graph may keep `cache_megabytes` of its features on the device."""
        super().__init__()
        self.card, self.device = card, str(card.device)
        self._cache_megabytes, self._caller = cache_megabytes, _Caller()
        self._idle_lanes: LifoQueue[Lane | None] = LifoQueue()
        for _ in range(_MOST_LANES):
            self._idle_lanes.put(None)
        self.has_triton = card.runs_triton()
        self._ops: TritonOps | TorchOps = TorchOps()
        if self.has_triton:
            from hoplane_engine.cuda import triton_ops

            self._ops = self.triton = triton_ops.TritonOps(card)

    @property
    def hardware(self) -> str:
        return f"{self.card.name}, {self._ops.name}, {self._cache_megabytes:g} MB of device cache"

    @property
    def lane(self) -> Lane:
        """The batch's. A sweep takes none, and works on the caller's own stream."""
        if not self._caller.lane:
            self._caller.lane = Lane(self.card)
        return self._caller.lane

    @contextmanager
    def taking_lane(self) -> Iterator[Lane]:
        """There are few, since each keeps the memory of its CUDA graphs."""
        caller, before, lane = self._caller, self._caller.lane, self._idle_lanes.get()
        try:
            caller.lane = lane = lane or Lane(self.card)
            with self.card.on(lane.stream):
                try:
                    yield lane
                finally:  # this waits, so that even after a failure nothing still reads the table
                    lane.forget_block()
                    caller.shipped += lane.take_shipped()
        finally:
            caller.lane = before
            self._idle_lanes.put(lane)

    def take_shipped(self) -> int:
        shipped, self._caller.shipped = self._caller.shipped, 0
        return shipped

    def out_of_memory(self, what: str) -> DeviceMemoryError:
        return DeviceMemoryError(f"{self.card.name} has too little free memory for {what}")

    def place(self, graph: LiveGraph, variants: Sequence[Variant]) -> CudaPlacement:
        return CudaPlacement(self, graph, variants, int(self._cache_megabytes * 2**20))

    def load(self, layers: Sequence[Layer], table: Array, arithmetic: Arithmetic) -> list[Program]:
        check_table(table, layers[0])
        is_bf16, dtype = arithmetic == "bf16", getattr(torch, table.dtype.name)
        try:
            programs = [assemble(self.card, layers[0], dtype, False, is_bf16)] + [
                assemble(self.card, layer, torch.float32, is_bf16 and not layer.adds_on, is_bf16)
                for layer in layers[1:]
            ]
        except torch.OutOfMemoryError:
            raise self.out_of_memory("the weights") from None
        self.card.wait()
        return programs

    def apply(
        self, layer: Program, inputs: Any, block: Block, others: Array | None = None
    ) -> Tensor:
        if not len(block.own):
            return torch.empty((0, layer.layer.output_width), device=self.card.device)
        if not isinstance(block.own, Tensor):
            inputs, block = self._receive(layer, inputs, block, others)
        elif isinstance(inputs, DeviceTable) and inputs.is_resident and not layer.scores:
            inputs = inputs.rows.view(layer.dtype)
        elif isinstance(inputs, DeviceTable):
            block, nodes = self.triton.compact(block, len(inputs))
            inputs = self.triton.ship(self.lane, layer, inputs, nodes)
        if layer.scores:
            terms = self._multiply([layer.scores], inputs, len(layer.scores.bias), None)
            block = block._replace(weights=terms)
        rows = self._ops.aggregate(layer, inputs, block)
        for stage in layer.stages:
            rows = self._multiply(stage.products, rows, stage.width, block.own)
            for function in stage.then:
                rows = function(rows)
            if stage.residual:
                own = block.own.clamp(max=len(inputs) - 1)  # NO_NODE's row is never read
                rows += inputs[:, : stage.width].index_select(0, own)
        return rows

    def spill(self, layer: Program, rows: Tensor) -> Bytes:
        return self.fetch(layer, rows).view(np.uint8)

    def fetch(self, layer: Program, rows: Tensor) -> Floats:
        return self.card.download(rows)[0]

    def _receive(
        self, layer: Program, inputs: Any, block: Block, others: Array | None
    ) -> tuple[Tensor, Block]:
        """Bring a block that the host sampled to the device, with each row that it reads."""
        lane = self.lane
        if not isinstance(inputs, Tensor):
            block, nodes = self.compact(block, len(inputs))
            if not len(nodes):
                inputs = torch.empty(
                    (0, layer.input_width), dtype=layer.dtype, device=self.card.device
                )
            elif isinstance(inputs, DeviceTable):
                inputs = self._ops.ship(lane, layer, inputs, nodes)
            else:
                inputs = lane.push(layer, inputs, nodes)
        if others is not None:
            entries = np.concatenate([block.own, block.sources])
            elsewhere = entries < 0
            used, places = np.unique(~entries[elsewhere], return_inverse=True)
            entries[elsewhere] = len(inputs) + places
            both = inputs, lane.push(layer, others, used)
            inputs = torch.cat([rows[:, : layer.input_width] for rows in both])
            block = block._replace(own=entries[: len(block.own)], sources=entries[len(block.own) :])
        return inputs, lane.send(block)

    def _multiply(
        self, products: list[Product], rows: Tensor, width: int, own: Tensor | None
    ) -> Tensor:
        out = rows.new_empty((len(rows), width), dtype=torch.float32)
        for product in products:
            self._ops.multiply(product, rows[:, product.inputs], out[:, product.outputs], own)
        return out
