"""The matrix product of one tile, which fetches the next tile's rows while it computes.

A BLAS cannot be told what to prefetch, so with one the memory bus and the multipliers take
turns. Here they work at once. Each output is summed in one fixed order, so a node's answer is
the same to the bit in any batch.
"""

import numpy as np
from llvmlite import ir
from numba import int64, void
from numba.core import cgutils

from hoplane_engine.arrays import Array, Floats
from hoplane_engine.cpu import formats
from hoplane_engine.cpu.formats import (
    BF16,
    FLOATS,
    FP32,
    I32,
    I64,
    WORDS,
    Builder,
    Value,
    cases,
    offset,
)
from hoplane_engine.cpu.memory import emit_prefetch
from hoplane_engine.cpu.target import HAS_BF16_DOT, LANES, PANEL, TILE_ROWS
from hoplane_engine.jit import intrinsic

ROW_STEP = 2
"""A tile's height is rounded up to a multiple of this."""
_PANEL_BYTES = 4 * PANEL
PACE_BITS = 32


def operand_bits(weight: Floats, operand: int) -> Array:
    """The weights as fp32 words: rounded to bf16, unless the operands are fp32."""
    words: Array = np.ascontiguousarray(weight, dtype=np.float32).view(np.uint32)
    return words if operand == FP32 else (words + 0x7FFF + ((words >> 16) & 1)) & 0xFFFF0000


def pack(weight: Floats, bias: Floats, operand: int) -> Floats:
    """Lay the [out, in] weights of up to PANEL outputs out as `multiply_panel` streams them.

    A panel is PANEL biases, then `depth` groups of PANEL words. A word holds one input's weight
    for one output or, in bf16, two inputs' weights.
    """
    words = operand_bits(weight, operand)
    if operand == BF16:
        words = np.pad(words, ((0, 0), (0, words.shape[1] % 2)))
        words = (words[:, ::2] >> 16) | words[:, 1::2]
    panel = np.zeros((1 + words.shape[1], PANEL), np.float32)
    panel[0, : len(bias)] = bias
    panel.view(np.uint32)[1:, : len(bias)] = words.T
    return panel


@intrinsic(void(*[int64] * 15))
def multiply_panel(
    builder: Builder, out: Value, out_format: Value, out_stride: Value,
    tile: Value, operand: Value, tile_stride: Value, height: Value,
    panel: Value, depth: Value, listed: Value, relu: Value,
    upcoming: Value, row_bytes: Value, cursor: Value, pace: Value,
) -> None:  # fmt: skip
    """Each form of `_multiply` is a function of its own: together they run short of registers."""
    arguments = [out, out_format, out_stride, tile, operand, tile_stride, height]
    arguments += [panel, depth, listed, relu, upcoming, row_bytes, cursor, pace]
    signature = ir.FunctionType(ir.VoidType(), [I64] * len(arguments))
    for skips in cases(
        builder, builder.zext(builder.icmp_signed("!=", listed, I64(0)), I64), (0, 1)
    ):
        function = ir.Function(builder.module, signature, builder.module.get_unique_name("panel"))
        function.linkage = "internal"
        function.attributes.add("noinline")
        _multiply(own := ir.IRBuilder(function.append_basic_block()), bool(skips), *function.args)
        own.ret_void()
        builder.call(function, arguments)


def _multiply(
    builder: Builder,
    skips: bool,
    out: Value,
    out_format: Value,
    out_stride: Value,
    tile: Value,
    operand: Value,
    tile_stride: Value,
    height: Value,
    panel: Value,
    depth: Value,
    listed: Value,
    relu: Value,
    upcoming: Value,
    row_bytes: Value,
    cursor: Value,
    pace: Value,
) -> None:
    """out[:height, :PANEL] = tile[:height] @ panel + bias, then the ReLU if asked for.

    Step k also prefetches from the rows whose addresses are at `upcoming`: cursor + k * pace,
    with PACE_BITS after its point, is a row and a place in it. Strides are in bytes.
    If it `skips`, step k multiplies the word of each row that the int32 listed[k] names.
    """
    totals = [[cgutils.alloca_once(builder, FLOATS) for _ in range(2)] for _ in range(TILE_ROWS)]
    floor = formats.floor(builder, relu)

    def read_pair(address: Value) -> list[Value]:
        return [formats.load(builder, offset(builder, address, i, 4 * LANES), FP32) for i in (0, 1)]

    def prefetch(position: Value) -> None:
        row = builder.lshr(position, I64(PACE_BITS))
        fraction = builder.and_(position, I64(2**PACE_BITS - 1))
        start = formats.read(builder, offset(builder, upcoming, row, 8), I64)
        inside = builder.lshr(builder.mul(fraction, row_bytes), I64(PACE_BITS))
        emit_prefetch(builder, builder.add(start, inside))

    def accumulate(rows: int, paired: bool) -> None:
        with cgutils.for_range(builder, depth) as step:
            prefetch(offset(builder, cursor, step.index, pace))
            place = step.index
            if skips:
                place = builder.zext(
                    formats.read(builder, offset(builder, listed, place, 4), I32), I64
                )
            weights = read_pair(offset(builder, panel, builder.add(place, I64(1)), _PANEL_BYTES))
            column = offset(builder, tile, place, 4)
            for row in range(rows):
                word = formats.read(builder, offset(builder, column, row, tile_stride), formats.F32)
                inputs = formats.splat(builder, word)
                for weight, total in zip(weights, totals[row], strict=True):
                    product = _dot_pairs if paired else formats.multiply_add
                    builder.store(product(builder, inputs, weight, builder.load(total)), total)

    def finish(rows: int, form: int) -> None:
        for row in range(rows):
            for half, total in enumerate(totals[row]):
                value = formats.larger(builder, floor, builder.load(total))
                address = offset(builder, out, row, out_stride)
                formats.store(builder, address, half * LANES, form, value)

    is_paired = builder.zext(builder.icmp_signed("==", operand, I64(BF16)), I64)
    for rows in cases(builder, height, range(ROW_STEP, TILE_ROWS + 1, ROW_STEP)):
        biases = read_pair(panel)
        for row in range(rows):
            for bias, total in zip(biases, totals[row], strict=True):
                builder.store(bias, total)
        for paired in cases(builder, is_paired, (0, 1) if HAS_BF16_DOT else (0,)):
            accumulate(rows, bool(paired))
        for form in cases(builder, out_format, formats.WRITABLE):
            finish(rows, form)


@intrinsic(int64(*[int64] * 5))
def list_used_words(
    builder: Builder, listed: Value, tile: Value, stride: Value, height: Value, depth: Value
) -> Value:
    """List the places, below `depth`, at which any row's word is not zero; return how many.

    The others add nothing to a sum, so leaving them out changes no answer.
    """
    count, used = cgutils.alloca_once_value(builder, I64(0)), cgutils.alloca_once(builder, WORDS)
    with cgutils.for_range_slice(builder, I64(0), depth, I64(LANES)) as (first, _):
        builder.store(WORDS(None), used)
        with cgutils.for_range(builder, height) as row:
            address = offset(builder, offset(builder, tile, row.index, stride), first, 4)
            builder.store(
                builder.or_(builder.load(used), formats.read(builder, address, WORDS)), used
            )
        places = builder.add(
            formats.splat(builder, builder.trunc(first, I32)), WORDS(list(range(LANES)))
        )
        is_inside = formats.first_lanes(builder, builder.sub(depth, first))
        is_used = builder.and_(
            builder.icmp_signed("!=", builder.load(used), WORDS(None)), is_inside
        )
        end = builder.inttoptr(offset(builder, listed, builder.load(count), 4), I32.as_pointer())
        formats.call(
            builder, f"llvm.masked.compressstore.v{LANES}i32", ir.VoidType(), places, end, is_used
        )
        added = builder.ctpop(builder.bitcast(is_used, ir.IntType(LANES)))
        builder.store(builder.add(builder.load(count), builder.zext(added, I64)), count)
    return builder.load(count)


def _dot_pairs(builder: Builder, left: Value, right: Value, total: Value) -> Value:
    pairs = (builder.bitcast(operand, formats.WORDS) for operand in (left, right))
    return formats.call(builder, "llvm.x86.avx512bf16.dpbf16ps.512", FLOATS, total, *pairs)
