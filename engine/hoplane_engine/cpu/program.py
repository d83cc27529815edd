"""A layer, packed into the words and weights that the layer kernel reads."""

from dataclasses import dataclass

import numpy as np

from hoplane_engine.arrays import Bytes, Floats, Offsets
from hoplane_engine.cpu import layer as words
from hoplane_engine.cpu.formats import FP32, ITEM_BYTES
from hoplane_engine.cpu.product import pack
from hoplane_engine.cpu.rowwise import pack_row_steps
from hoplane_engine.cpu.target import CACHE_LINE, LANES, PANEL, TILE_ROWS
from hoplane_engine.plan import Layer

_STEPS_A_ROW = 8


@dataclass(frozen=True, slots=True)
class Program:
    words: Offsets
    weights: Floats
    own_weight: float
    fanout: int | None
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


def assemble(layer: Layer, table_format: int, operand: int, out_format: int) -> Program:
    header = np.zeros(words.HEADER_WORDS, np.int64)
    products = np.zeros((len(layer.dense), words.DENSE_WORDS), np.int64)
    parts = [np.empty(0, np.float32)]
    for product, dense in zip(products, layer.dense, strict=True):
        relu = [step.name for step in dense.then] == ["relu"]
        row_steps = [] if relu else dense.then
        panels, product[words.DEPTH] = pack(dense.weight, dense.bias, operand)
        product[words.START] = sum(map(len, parts))
        product[words.OUTPUTS] = len(dense.bias)
        product[words.RELU] = relu
        product[words.ROW_STEPS] = len(row_steps)
        product[words.ROW_STEPS_START] = product[words.START] + len(panels)
        packed_steps = pack_row_steps(row_steps, len(dense.bias))
        parts += [panels, np.pad(packed_steps, (0, -len(packed_steps) % PANEL))]
    weights = aligned_bytes(4 * sum(map(len, parts))).view(np.float32)
    np.concatenate(parts, out=weights)

    aggregated = layer.aggregate.output_width(layer.width)
    widest = max([aggregated, *(len(dense.bias) for dense in layer.dense)])
    header[words.WIDTH] = layer.width
    header[words.TABLE_FORMAT] = table_format
    header[words.OPERAND] = operand
    header[words.OUT_FORMAT] = out_format
    header[words.MEAN] = layer.aggregate.reduce == "mean"
    header[words.MAXIMUM] = layer.aggregate.reduce == "max"
    header[words.CONCAT] = layer.aggregate.join == "concat"
    header[words.TILE_STRIDE] = _stride(widest, operand)
    header[words.STEPS] = products[:, words.DEPTH] @ -(-products[:, words.OUTPUTS] // PANEL)
    header[words.WIDE_FLOATS] = _stride(widest, FP32) // 4 * products[:, words.ROW_STEPS].any()

    tile_cost = int(header[words.STEPS]) + TILE_ROWS * (_STEPS_A_ROW + layer.width // 8)
    return Program(
        words=np.concatenate([header, products.ravel()]),
        weights=weights,
        own_weight=layer.aggregate.own_weight,
        fanout=layer.aggregate.fanout,
        output_width=layer.output_width,
        out_bytes=layer.output_width * ITEM_BYTES[out_format],
        out_stride=_stride(layer.output_width, out_format, PANEL if layer.dense else LANES),
        tile_cost=tile_cost,
    )


def _stride(width: int, form: int, overrun: int = PANEL) -> int:
    """Bytes a row, with room for a last store that runs over.

    An odd number of cache lines keeps a tile's rows out of each other's cache sets.
    """
    return CACHE_LINE * (-(-(width + overrun) * ITEM_BYTES[form] // CACHE_LINE) | 1)
