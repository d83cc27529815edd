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
ROW_PANELS = min(8, TILE_ROWS)
"""As many panels as one row is multiplied by at once."""
PANEL_BYTES = 4 * PANEL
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
    tile: Value, operand: Value, stride: Value, count: Value,
    panel: Value, depth: Value, listed: Value, relu: Value,
    upcoming: Value, row_bytes: Value, cursor: Value, pace: Value,
) -> None:  # fmt: skip
    """out = tile @ panel + bias, then the ReLU if asked for.

    Without `listed`, it multiplies `count` rows, `stride` bytes apart, by one panel. With it,
    it multiplies one row by `count` panels, as far apart, and step k takes the word that the
    int32 listed[k] names.

    Step k also prefetches from the rows whose addresses are at `upcoming`: cursor + k * pace,
    with PACE_BITS after its point, is a row and a place in it.
    """
    arguments = [out, out_format, out_stride, tile, operand, stride, count]
    arguments += [panel, depth, listed, relu, upcoming, row_bytes, cursor, pace]
    signature = ir.FunctionType(ir.VoidType(), [I64] * len(arguments))
    has_list = builder.zext(builder.icmp_signed("!=", listed, I64(0)), I64)
    for skips in cases(builder, has_list, (0, 1)):
        # Each form is a function of its own: together they run short of registers.
        function = ir.Function(builder.module, signature, builder.module.get_unique_name("panel"))
        function.linkage = "internal"
        function.attributes.add("noinline")
        _multiply(own := ir.IRBuilder(function.append_basic_block()), bool(skips), *function.args)
        own.ret_void()
        builder.call(function, arguments)


def _multiply(builder: Builder, skips: bool, *arguments: Value) -> None:
    out, out_format, out_stride, tile, operand, stride, count = arguments[:7]
    panel, depth, listed, relu, upcoming, row_bytes, cursor, pace = arguments[7:]
    slots = [cgutils.alloca_once(builder, FLOATS) for _ in range(2 * TILE_ROWS)]
    floor = formats.floor(builder, relu)

    def read_weights(start: Value, vectors: int) -> list[Value]:
        firsts = [offset(builder, start, index, stride) for index in range(vectors // 2)]
        addresses = [offset(builder, first, half, 4 * LANES) for first in firsts for half in (0, 1)]
        return [formats.load(builder, address, FP32) for address in addresses]

    def prefetch(position: Value) -> None:
        row = builder.lshr(position, I64(PACE_BITS))
        fraction = builder.and_(position, I64(2**PACE_BITS - 1))
        start = formats.read(builder, offset(builder, upcoming, row, 8), I64)
        inside = builder.lshr(builder.mul(fraction, row_bytes), I64(PACE_BITS))
        emit_prefetch(builder, builder.add(start, inside))

    def accumulate(totals: list[list[Value]], paired: bool) -> None:
        with cgutils.for_range(builder, depth) as step:
            prefetch(offset(builder, cursor, step.index, pace))
            place = step.index
            if skips:
                named = formats.read(builder, offset(builder, listed, place, 4), I32)
                place = builder.zext(named, I64)
            start = offset(builder, panel, builder.add(place, I64(1)), PANEL_BYTES)
            weights, column = read_weights(start, len(totals[0])), offset(builder, tile, place, 4)
            for row, sums in enumerate(totals):
                word = formats.read(builder, offset(builder, column, row, stride), formats.F32)
                inputs = formats.splat(builder, word)
                for weight, total in zip(weights, sums, strict=True):
                    product = _dot_pairs if paired else formats.multiply_add
                    builder.store(product(builder, inputs, weight, builder.load(total)), total)

    def finish(totals: list[list[Value]], form: int) -> None:
        for row, sums in enumerate(totals):
            for vector, total in enumerate(sums):
                value = formats.larger(builder, floor, builder.load(total))
                address = offset(builder, out, row, out_stride)
                formats.store(builder, address, vector * LANES, form, value)

    is_paired = builder.zext(builder.icmp_signed("==", operand, I64(BF16)), I64)
    counts = range(1, ROW_PANELS + 1) if skips else range(ROW_STEP, TILE_ROWS + 1, ROW_STEP)
    for known in cases(builder, count, counts):
        totals = [slots[: 2 * known]] if skips else [slots[2 * r : 2 * r + 2] for r in range(known)]
        biases = read_weights(panel, len(totals[0]))
        for sums in totals:
            for bias, total in zip(biases, sums, strict=True):
                builder.store(bias, total)
        for paired in cases(builder, is_paired, (0, 1) if HAS_BF16_DOT else (0,)):
            accumulate(totals, bool(paired))
        for form in cases(builder, out_format, formats.WRITABLE):
            finish(totals, form)


@intrinsic(int64(*[int64] * 3))
def list_used_words(builder: Builder, listed: Value, row: Value, depth: Value) -> Value:
    """List the places, below `depth`, at which the row's word is not zero; return how many.

    The others add nothing to a sum, so leaving them out changes no answer.
    """
    count = cgutils.alloca_once_value(builder, I64(0))
    with cgutils.for_range_slice(builder, I64(0), depth, I64(LANES)) as (first, _):
        words = formats.read(builder, offset(builder, row, first, 4), WORDS)
        places = builder.add(
            formats.splat(builder, builder.trunc(first, I32)), WORDS(list(range(LANES)))
        )
        is_used = builder.and_(
            builder.icmp_signed("!=", words, WORDS(None)),
            formats.first_lanes(builder, builder.sub(depth, first)),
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
