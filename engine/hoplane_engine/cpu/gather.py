"""Gather and aggregate in one pass: neighbours are summed in registers, never copied."""

import math

from numba import float32, int64, void
from numba.core import cgutils

from hoplane_engine.cpu import formats
from hoplane_engine.cpu.formats import FLOATS, I32, I64, Builder, Value, cases, offset, splat
from hoplane_engine.cpu.target import LANES
from hoplane_engine.jit import intrinsic

_VECTORS_A_PASS = 4


@intrinsic(void(*[int64] * 10, float32, float32))
def aggregate_row(
    builder: Builder,
    out: Value,
    out_format: Value,
    table: Value,
    table_format: Value,
    row_bytes: Value,
    width: Value,
    own: Value,
    sources: Value,
    count: Value,
    maximum: Value,
    own_weight: Value,
    scale: Value,
) -> None:
    """out[:width] = own_weight * table[own] + scale * sum(table[sources[:count]]).

    With `maximum`, the largest value stands for the sum; with no sources, both are 0.
    `out`, `table` and `sources` (int32) are addresses. No column past `width` is read, and
    zeros are written from `width` to the next multiple of LANES.
    """
    own_weight, scale = splat(builder, own_weight), splat(builder, scale)
    takes_largest = builder.select(builder.icmp_signed(">", count, I64(0)), maximum, I64(0))
    totals = [cgutils.alloca_once(builder, FLOATS) for _ in range(_VECTORS_A_PASS)]

    def sum_columns(form: int, column: Value, vectors: int, mask: Value | None) -> None:
        item_bytes = formats.ITEM_BYTES[form]
        first = offset(builder, table, column, item_bytes)

        def load(row: Value, vector: int) -> Value:
            start = offset(builder, first, row, row_bytes)
            address = offset(builder, start, vector, LANES * item_bytes)
            return formats.load(builder, address, form, mask)

        for largest in cases(builder, takes_largest, (0, 1)):
            for total in totals[:vectors]:
                builder.store(FLOATS([-math.inf if largest else 0.0] * LANES), total)
            with cgutils.for_range(builder, count) as neighbour:
                source = formats.read(builder, offset(builder, sources, neighbour.index, 4), I32)
                for vector, total in enumerate(totals[:vectors]):
                    terms = builder.load(total), load(builder.sext(source, I64), vector)
                    joined = formats.larger(builder, *terms) if largest else builder.fadd(*terms)
                    builder.store(joined, total)
        results = [
            formats.multiply_add(
                builder, builder.load(total), scale, builder.fmul(load(own, vector), own_weight)
            )
            for vector, total in enumerate(totals[:vectors])
        ]
        for stored_as in cases(builder, out_format, formats.WRITABLE):
            for vector, result in enumerate(results):
                index = offset(builder, column, vector, LANES)
                formats.store(builder, out, index, stored_as, result)

    stride = I64(_VECTORS_A_PASS * LANES)
    whole = builder.sub(width, builder.srem(width, stride))
    for form in cases(builder, table_format, formats.READABLE):
        with cgutils.for_range_slice(builder, I64(0), whole, stride) as (column, _):
            sum_columns(form, column, _VECTORS_A_PASS, None)
        with cgutils.for_range_slice(builder, whole, width, I64(LANES)) as (column, _):
            left = splat(builder, builder.trunc(builder.sub(width, column), I32))
            mask = builder.icmp_signed("<", formats.WORDS(list(range(LANES))), left)
            sum_columns(form, column, 1, mask)
