"""A layer, packed into the words and weights that the layer kernel reads."""

from dataclasses import dataclass
from itertools import accumulate

import numpy as np

from hoplane_engine.arrays import Array, Bytes, Floats, Offsets
from hoplane_engine.cpu import words
from hoplane_engine.cpu.formats import BF16, BF16_IN_FP32, FP32, ITEM_BYTES
from hoplane_engine.cpu.gather import MAXIMUM, SUM, WEIGHTED
from hoplane_engine.cpu.layer import BY_ROWS_BELOW
from hoplane_engine.cpu.product import pack
from hoplane_engine.cpu.rowwise import pack_row_steps
from hoplane_engine.cpu.sparse_product import pack_sparse, scratch_bytes
from hoplane_engine.cpu.target import CACHE_LINE, LANES, PANEL, TILE_ROWS
from hoplane_engine.layers import Dense, Layer
from hoplane_engine.plan import Sampling

_STEPS_A_ROW = 8
_WEIGHTS_A_STEP = 8  # of the sparse product, in the time of one step of the dense one
_WEIGHTS_AN_OUTPUT = 8  # what it spends on an output besides
SPARSE_BELOW = {FP32: 0.16, BF16: 0.08, BF16_IN_FP32: 0.16}
"""By operand, the share of non-zero weights under which the sparse product measures faster."""
SKIPS_BELOW = 0.2
"""With a smaller share of non-zero features, an aggregate may be worth searching for zeros."""
_ROWS_AN_AGGREGATE = 4
_MODES = {"max": MAXIMUM, "gcn": WEIGHTED, "attention": WEIGHTED}


@dataclass(frozen=True, slots=True)
class Program:
    words: Offsets
    weights: Floats
    sampling: Sampling
    output_width: int
    out_bytes: int
    out_stride: int
    tile_cost: int
    """In steps of the product, a few nanoseconds each."""


def aligned_bytes(size: int) -> Bytes:
    """Uninitialised memory that starts on a cache line."""
    memory = np.empty(size + CACHE_LINE, np.uint8)
    start = -memory.ctypes.data % CACHE_LINE
    return memory[start : start + size]


def assemble(
    layer: Layer, table_format: int, operand: int, out_format: int, density: float
) -> Program:
    """`density` is the share of the layer's inputs that are not zero."""
    aggregate, weights = layer.aggregate, _Weights()
    weights.add(np.array([(*gains, aggregate.slope) for gains in layer.parts]))
    program = [0] * words.HEADER_WORDS
    if layer.attention is not None:
        program[words.ATTENTION] = weights.add(layer.attention.transpose(1, 0, 2))
    widest = max([len(layer.parts) * layer.width, *(len(dense.bias) for dense in layer.dense)])
    for dense in layer.dense:
        relu = [step.name for step in dense.then] == ["relu"]
        sparse_cost = np.count_nonzero(dense.weight) + _WEIGHTS_AN_OUTPUT * len(dense.bias)
        skips = density < SKIPS_BELOW and dense is layer.dense[0] and len(dense.groups) == 1
        used_words = 1 - (1 - density) ** _ROWS_AN_AGGREGATE if skips else 1
        dense_cost = dense.weight.size * min(used_words / BY_ROWS_BELOW, 1)
        is_sparse = bool(sparse_cost < SPARSE_BELOW[operand] * dense_cost)
        row_steps, panels = [] if relu else dense.then, _panels(dense, is_sparse, operand, weights)
        product = [0] * words.DENSE_WORDS
        product[words.END] = len(program) + len(product) + len(panels)
        product[words.OUTPUTS] = len(dense.bias)
        product[words.RELU] = relu
        product[words.ROW_STEPS] = len(row_steps)
        product[words.ROW_STEPS_START] = weights.add(pack_row_steps(row_steps, len(dense.bias)))
        product[words.RESIDUAL] = dense.residual
        if is_sparse:
            product[words.SPARSE_INPUTS] = len(dense.groups) * dense.weight.shape[1]
            program[words.TRANSPOSED_BYTES] = scratch_bytes(widest)
        elif skips:
            program[words.SKIPS_ZEROS] = True
        program += product + panels
        program[words.STEPS] += sum(panels[words.DEPTH :: words.PANEL_WORDS])
        if row_steps or dense.residual:
            program[words.WIDE_FLOATS] = _stride(widest, FP32) // 4

    program[words.WIDTH] = layer.width
    program[words.TABLE_FORMAT] = table_format
    program[words.OPERAND] = operand
    program[words.OUT_FORMAT] = out_format
    program[words.MODE] = _MODES.get(aggregate.reduce, SUM)
    program[words.MEAN] = aggregate.reduce == "mean"
    program[words.PARTS] = len(layer.parts)
    program[words.OWN_COLUMN] = layer.own_column
    program[words.TILE_STRIDE] = _stride(widest, operand)
    return Program(
        words=np.array(program, np.int64),
        weights=weights.joined(),
        sampling=aggregate.sampling,
        output_width=layer.output_width,
        out_bytes=layer.output_width * ITEM_BYTES[out_format],
        out_stride=_stride(layer.output_width, out_format, PANEL if layer.dense else LANES),
        tile_cost=program[words.STEPS] + TILE_ROWS * (_STEPS_A_ROW + layer.width // 8),
    )


class _Weights:
    """A layer's numbers in one array. Each piece starts on a cache line."""

    def __init__(self) -> None:
        self._pieces: dict[int, Array] = {}
        self._size = 0

    def add(self, piece: Array) -> int:
        start = self._size
        self._pieces[start] = piece.ravel()
        self._size += piece.size + -piece.size % (CACHE_LINE // 4)
        return start

    def joined(self) -> Floats:
        joined = aligned_bytes(4 * self._size).view(np.float32)
        for start, piece in self._pieces.items():
            joined[start : start + len(piece)] = piece
        return joined


def _panels(dense: Dense, is_sparse: bool, operand: int, weights: _Weights) -> list[int]:
    """Each panel's words. Where a group's last panel runs over, the next group overwrites it."""
    listed, start, size = [], 0, LANES if is_sparse else PANEL
    for group, stop in enumerate(accumulate(dense.groups)):
        first_input = group * dense.weight.shape[1]
        # The next product reads bf16 in pairs, so an odd last output needs a zero after it.
        for first in range(start, stop + (stop == len(dense.bias) and stop % 2), size):
            outputs = slice(first, min(first + size, stop))
            weight, bias = dense.weight[outputs], dense.bias[outputs]
            if is_sparse:
                panel = pack_sparse(weight, bias, first_input, operand)
                depth = len(panel) // (2 * _WEIGHTS_A_STEP)
            else:
                panel = pack(weight, bias, operand)
                depth = len(panel) - 1
            listed += [weights.add(panel), depth, first_input, first]
        start = stop
    return listed


def _stride(width: int, form: int, overrun: int = PANEL) -> int:
    """Bytes a row, with room for a last store that runs over.

    An odd number of cache lines keeps a tile's rows out of each other's cache sets.
    """
    return CACHE_LINE * (-(-(width + overrun) * ITEM_BYTES[form] // CACHE_LINE) | 1)
