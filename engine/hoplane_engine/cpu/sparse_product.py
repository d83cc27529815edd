"""The product with mostly zero weights, which costs a step for each weight that is left.

A group of rows is transposed, so that one weight multiplies one column of all of them at once.
Each output is summed in the order of its inputs, as in the dense product.
"""

import numpy as np
from numba import int64, void
from numba.core import cgutils

from hoplane_engine.arrays import Array, Floats
from hoplane_engine.cpu import formats
from hoplane_engine.cpu.formats import (
    F32,
    FP32,
    I32,
    I64,
    ITEM_BYTES,
    Builder,
    Value,
    cases,
    offset,
)
from hoplane_engine.cpu.product import operand_bits
from hoplane_engine.cpu.target import LANES, MAX_GROUP_ROWS
from hoplane_engine.jit import helper, intrinsic

_VECTOR_BYTES = 4 * LANES
_MAX_VECTORS = MAX_GROUP_ROWS // LANES


def pack_sparse(weight: Floats, bias: Floats, first_input: int, operand: int) -> Floats:
    """A panel of up to LANES outputs: their biases, their counts, then (input, weight) pairs."""
    heads = np.zeros((2, LANES), np.uint32)
    heads[:, : len(bias)] = (
        bias.astype(np.float32).view(np.uint32),
        np.count_nonzero(weight, axis=1),
    )
    outputs, inputs = np.nonzero(weight)
    pairs = np.column_stack([first_input + inputs, operand_bits(weight[outputs, inputs], operand)])
    words: Array = np.concatenate([heads.ravel(), pairs.ravel()]).astype(np.uint32)
    return words.view(np.float32)


def scratch_bytes(width: int) -> int:
    """Room for one panel's sums, then for `width` transposed columns."""
    return (2 * LANES + width) * _MAX_VECTORS * _VECTOR_BYTES


@helper
def transpose_rows(scratch: int, tile: int, form: int, stride: int, rows: int, width: int) -> None:
    column_bytes = _VECTOR_BYTES * ((rows + LANES - 1) // LANES)
    for row in range(0, rows, LANES):
        for column in range(0, width, LANES):
            _transpose(
                scratch + (LANES + column) * column_bytes + 4 * row, FP32, column_bytes, LANES,
                tile + row * stride + column * ITEM_BYTES[form], form, stride, rows - row,
            )  # fmt: skip


@helper
def multiply_sparse(
    out: int, form: int, stride: int, rows: int, scratch: int, panel: int, relu: int
) -> None:
    """out[:rows, :LANES] = the rows that `transpose_rows` left in `scratch`, times the panel."""
    vectors = (rows + LANES - 1) // LANES
    _sum_outputs(scratch, vectors, panel, relu)
    for row in range(0, rows, LANES):
        _transpose(
            out + row * stride, form, stride, rows - row,
            scratch + 4 * row, FP32, vectors * _VECTOR_BYTES, LANES,
        )  # fmt: skip


@intrinsic(void(*[int64] * 4))
def _sum_outputs(
    builder: Builder, scratch: Value, vectors: Value, panel: Value, relu: Value
) -> None:
    floor = formats.floor(builder, relu)
    totals = [cgutils.alloca_once(builder, formats.FLOATS) for _ in range(_MAX_VECTORS)]
    next_pair = cgutils.alloca_once_value(builder, offset(builder, panel, 2, _VECTOR_BYTES))
    for count in cases(builder, vectors, range(1, _MAX_VECTORS + 1)):
        columns = offset(builder, scratch, LANES, count * _VECTOR_BYTES)
        with cgutils.for_range(builder, I64(LANES)) as output:
            head = offset(builder, panel, output.index, 4)
            for total in totals[:count]:
                builder.store(formats.splat(builder, formats.read(builder, head, F32)), total)
            length = formats.read(builder, offset(builder, head, LANES, 4), I32)
            first = builder.load(next_pair)
            builder.store(end := offset(builder, first, builder.zext(length, I64), 8), next_pair)
            with cgutils.for_range_slice(builder, first, end, I64(8)) as (pair, _):
                index = builder.zext(formats.read(builder, pair, I32), I64)
                weight = formats.splat(
                    builder, formats.read(builder, offset(builder, pair, 1, 4), F32)
                )
                column = offset(builder, columns, index, count * _VECTOR_BYTES)
                for vector, total in enumerate(totals[:count]):
                    inputs = formats.load(
                        builder, offset(builder, column, vector, _VECTOR_BYTES), FP32
                    )
                    builder.store(
                        formats.multiply_add(builder, inputs, weight, builder.load(total)), total
                    )
            sums = offset(builder, scratch, output.index, count * _VECTOR_BYTES)
            for vector, total in enumerate(totals[:count]):
                value = formats.larger(builder, floor, builder.load(total))
                formats.store(builder, sums, vector * LANES, FP32, value)


@intrinsic(void(*[int64] * 8))
def _transpose(
    builder: Builder,
    out: Value,
    out_format: Value,
    out_stride: Value,
    out_rows: Value,
    source: Value,
    source_format: Value,
    source_stride: Value,
    source_rows: Value,
) -> None:
    """A square of LANES x LANES. On either side, the last row stands in for any beyond it."""

    def row_address(start: Value, stride: Value, rows: Value, row: int) -> Value:
        is_inside = builder.icmp_signed("<", I64(row), rows)
        return offset(
            builder, start, builder.select(is_inside, I64(row), builder.sub(rows, I64(1))), stride
        )

    slots = [cgutils.alloca_once(builder, formats.FLOATS) for _ in range(LANES)]
    for form in cases(builder, source_format, formats.WRITABLE):
        for row, slot in enumerate(slots):
            address = row_address(source, source_stride, source_rows, row)
            builder.store(formats.load(builder, address, form), slot)
    square, half = [builder.load(slot) for slot in slots], LANES // 2
    halves = [
        formats.WORDS([start + lane // 2 + lane % 2 * LANES for lane in range(LANES)])
        for start in (0, half)
    ]
    for _ in range(LANES.bit_length() - 1):  # that many perfect shuffles make a transposition
        square = [
            builder.shuffle_vector(square[row], square[row + half], lanes)
            for row in range(half)
            for lanes in halves
        ]
    for form in cases(builder, out_format, formats.WRITABLE):
        for row, vector in enumerate(square):
            formats.store(builder, row_address(out, out_stride, out_rows, row), 0, form, vector)
