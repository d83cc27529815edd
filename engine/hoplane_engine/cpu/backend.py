"""The launcher: checks shapes, keeps the buffers and shares each layer among the threads."""

import platform
import threading
from collections.abc import Sequence

import numpy as np
from llvmlite.binding import get_host_cpu_name
from numba import config

from hoplane_engine.arrays import Array, Bytes, Floats
from hoplane_engine.backend import Block
from hoplane_engine.cpu import formats, target
from hoplane_engine.cpu.layer import run_layer
from hoplane_engine.cpu.placement import HostPlacement
from hoplane_engine.cpu.pool import Helpers, available_cores
from hoplane_engine.cpu.program import Program, aligned_bytes, assemble
from hoplane_engine.cpu.sampling import HostSampler
from hoplane_engine.layers import Layer, check_table
from hoplane_engine.live.graph import LiveGraph
from hoplane_engine.manifest import Variant
from hoplane_engine.plan import Arithmetic

_TABLE_FORMATS = {np.dtype(np.float32): formats.FP32, np.dtype(np.float16): formats.FP16}
_SAMPLED_ROWS = 64
_UNWEIGHTED = np.empty(0, np.float32)
_NO_ROWS = np.empty((0, 1), np.uint8)


class _Workspace(threading.local):
    """One caller's buffers. They are kept, since fresh pages cost more than filling them."""

    def __init__(self) -> None:
        self._outputs = [aligned_bytes(0), aligned_bytes(0)]

    def output(self, rows: int, stride: int) -> Bytes:
        """Memory for a layer's rows. Two buffers take turns as input and output."""
        self._outputs.reverse()
        needed = (rows + target.TILE_ROWS) * stride
        if len(self._outputs[0]) < needed:
            self._outputs[0] = aligned_bytes(needed + needed // 4)
        return np.ndarray((rows, stride), np.uint8, self._outputs[0])


class CpuBackend(HostSampler):
    device = "cpu"
    lanes = 1  # one batch already fills the cores

    def __init__(self, threads: int | None = None) -> None:
        super().__init__()
        if threads and threads < 0:
            raise ValueError(f"threads must be 1 or more, not {threads}")
        self._threads = threads or available_cores()
        self._helpers = Helpers(self._threads - 1)
        self._workspace = _Workspace()

    @property
    def hardware(self) -> str:
        processor = config.CPU_NAME or get_host_cpu_name()
        vectors = f"{32 * target.LANES}-bit vectors" + (" with bf16" if target.HAS_BF16_DOT else "")
        threads = f"{self._threads} thread{'s' * (self._threads > 1)}"
        return f"{platform.machine()} {processor}, {vectors}, {threads}"

    def load(self, layers: Sequence[Layer], table: Array, arithmetic: Arithmetic) -> list[Program]:
        check_table(table, layers[0])
        exact = arithmetic == "fp32"
        operand = formats.FP32 if exact else formats.BF16_OPERAND
        hidden = [formats.FP32 if exact or layer.adds_on else formats.BF16 for layer in layers[1:]]
        sample = table[:: len(table) // _SAMPLED_ROWS + 1, : layers[0].width]
        density = float(np.count_nonzero(sample) / sample.size)
        inputs, outputs = [_TABLE_FORMATS[table.dtype], *hidden], [*hidden, formats.FP32]
        return [
            assemble(layer, reads, operand, writes, density if layer is layers[0] else 1)
            for layer, reads, writes in zip(layers, inputs, outputs, strict=True)
        ]

    def place(self, graph: LiveGraph, variants: Sequence[Variant]) -> HostPlacement:
        return HostPlacement(self, graph)

    def take_shipped(self) -> int:
        return 0

    def apply(
        self, layer: Program, inputs: Array, block: Block, others: Array | None = None
    ) -> Bytes:
        rows = len(block.own)
        out = self._workspace.output(rows, layer.out_stride)
        table = inputs.view(np.uint8)
        table.setflags(write=False)  # one type, so one compilation, for tables and hidden rows
        self._helpers.run(
            rows * layer.tile_cost // target.TILE_ROWS, run_layer, layer.words, layer.weights,
            table, _NO_ROWS if others is None else others.view(np.uint8),
            block.own, block.offsets, block.sources,
            block.weights if layer.sampling.loops else _UNWEIGHTED, out,
        )  # fmt: skip
        return out

    def spill(self, layer: Program, rows: Bytes) -> Bytes:
        return rows[:, : layer.out_bytes]

    def fetch(self, layer: Program, rows: Bytes) -> Floats:
        return rows.view(np.float32)[:, : layer.output_width].copy()
