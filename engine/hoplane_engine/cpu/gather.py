"""Gather and aggregate in one pass: neighbours are summed in registers, never copied."""

import math
from collections.abc import Callable
from functools import reduce

from numba import float32, int64, void
from numba.core import cgutils

from hoplane_engine.cpu import formats
from hoplane_engine.cpu.formats import FLOATS, I32, I64, Builder, Value, cases, offset, splat
from hoplane_engine.cpu.target import LANES
from hoplane_engine.jit import intrinsic

SUM, MAXIMUM, WEIGHTED = range(3)

_VECTORS_A_PASS = 4


@intrinsic(void(*[int64] * 9, float32, float32))
def aggregate_row(
    builder: Builder,
    out: Value,
    out_format: Value,
    row_format: Value,
    width: Value,
    own: Value,
    sources: Value,
    count: Value,
    mode: Value,
    weights: Value,
    own_weight: Value,
    scale: Value,
) -> None:
    """out[:width] = own_weight * own + scale * sum(sources[:count]).

    By `mode`, the largest value or the sum by `weights` stands for the sum; with no sources, it
    is 0. `out`, `own`, `sources`, its entries and `weights` (fp32) are addresses. No column past
    `width` is read, and zeros are written from `width` to the next multiple of LANES.
    """
    own_weight, scale = splat(builder, own_weight), splat(builder, scale)
    mode = builder.select(builder.icmp_signed(">", count, I64(0)), mode, I64(SUM))
    totals = [cgutils.alloca_once(builder, FLOATS) for _ in range(_VECTORS_A_PASS)]

    def join(way: int, edge: Value, total: Value, term: Value) -> Value:
        if way == WEIGHTED:
            weight = formats.read(builder, offset(builder, weights, edge, 4), formats.F32)
            return formats.multiply_add(builder, term, splat(builder, weight), total)
        return formats.larger(builder, total, term) if way == MAXIMUM else builder.fadd(total, term)

    def sum_columns(form: int, column: Value, vectors: int, mask: Value | None) -> None:
        item_bytes = formats.ITEM_BYTES[form]
        own_first = offset(builder, own, column, item_bytes)

        def load(start: Value, vector: int) -> Value:
            address = offset(builder, start, vector, LANES * item_bytes)
            return formats.load(builder, address, form, mask)

        for way in cases(builder, mode, (SUM, MAXIMUM, WEIGHTED)):
            for total in totals[:vectors]:
                builder.store(FLOATS([-math.inf if way == MAXIMUM else 0.0] * LANES), total)
            with cgutils.for_range(builder, count) as neighbour:
                source = formats.read(builder, offset(builder, sources, neighbour.index, 8), I64)
                row = offset(builder, source, column, item_bytes)
                for vector, total in enumerate(totals[:vectors]):
                    joined = join(way, neighbour.index, builder.load(total), load(row, vector))
                    builder.store(joined, total)
        results = [
            formats.multiply_add(
                builder,
                builder.load(total),
                scale,
                builder.fmul(load(own_first, vector), own_weight),
            )
            for vector, total in enumerate(totals[:vectors])
        ]
        for stored_as in cases(builder, out_format, formats.WRITABLE):
            for vector, result in enumerate(results):
                index = offset(builder, column, vector, LANES)
                formats.store(builder, out, index, stored_as, result)

    _over_columns(builder, row_format, width, sum_columns)


@intrinsic(float32(*[int64] * 4))
def dot_row(builder: Builder, row: Value, row_format: Value, vector: Value, width: Value) -> Value:
    """row[:width] . vector[:width], at those addresses. `vector` is fp32."""
    zeros = FLOATS([0.0] * LANES)
    totals = [cgutils.alloca_once_value(builder, zeros) for _ in range(_VECTORS_A_PASS)]

    def add_columns(form: int, column: Value, vectors: int, mask: Value | None) -> None:
        for index, total in enumerate(totals[:vectors]):
            item = offset(builder, column, index, LANES)
            left, right = (
                formats.load(builder, offset(builder, start, item, formats.ITEM_BYTES[f]), f, mask)
                for start, f in ((row, form), (vector, formats.FP32))
            )
            builder.store(formats.multiply_add(builder, left, right, builder.load(total)), total)

    _over_columns(builder, row_format, width, add_columns)
    lanes = reduce(builder.fadd, map(builder.load, totals))
    for bit in range(LANES.bit_length() - 1):
        partners = formats.WORDS([lane ^ (1 << bit) for lane in range(LANES)])
        lanes = builder.fadd(lanes, builder.shuffle_vector(lanes, lanes, partners))
    return builder.extract_element(lanes, I32(0))


def _over_columns(
    builder: Builder, form: Value, width: Value, emit: Callable[[int, Value, int, Value], None]
) -> None:
    """Call emit(format, column, vectors, mask) for whole passes, then for masked single vectors."""
    stride = I64(_VECTORS_A_PASS * LANES)
    whole = builder.sub(width, builder.srem(width, stride))
    for known in cases(builder, form, formats.READABLE):
        with cgutils.for_range_slice(builder, I64(0), whole, stride) as (column, _):
            emit(known, column, _VECTORS_A_PASS, None)
        with cgutils.for_range_slice(builder, whole, width, I64(LANES)) as (column, _):
            emit(known, column, 1, formats.first_lanes(builder, builder.sub(width, column)))
