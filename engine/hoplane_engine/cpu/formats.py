"""Number formats in memory, and the LLVM IR that moves them to and from fp32 vectors."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, TypeAlias

from llvmlite import ir
from numba.core import cgutils

from hoplane_engine.cpu.target import HAS_BF16_DOT, HAS_FP16_CONVERSION, LANES

Value: TypeAlias = Any
Builder: TypeAlias = Any

FP32, FP16, BF16, BF16_IN_FP32 = range(4)
ITEM_BYTES = (4, 2, 2, 4)

# Without a bf16 dot product, operands are rounded alike but multiplied as fp32. Those products
# are exact, so the answers differ only by the order of the sums.
BF16_OPERAND = BF16 if HAS_BF16_DOT else BF16_IN_FP32
READABLE = (FP32, FP16, BF16)
WRITABLE = tuple(sorted({FP32, BF16, BF16_OPERAND}))

I16, I32, I64, F32 = ir.IntType(16), ir.IntType(32), ir.IntType(64), ir.FloatType()
FLOATS = ir.VectorType(F32, LANES)
WORDS = ir.VectorType(I32, LANES)
HALF_WORDS = ir.VectorType(I16, LANES)


def call(builder: Builder, name: str, result: Any, *arguments: Value) -> Value:
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), arguments)


def offset(builder: Builder, address: Value, index: Value, stride: Value) -> Value:
    """address + index * stride, where the last two may be Python integers."""
    index, stride = (I64(term) if isinstance(term, int) else term for term in (index, stride))
    return builder.add(address, builder.mul(index, stride))


def read(builder: Builder, address: Value, kind: Any) -> Value:
    return builder.load(builder.inttoptr(address, kind.as_pointer()), typ=kind, align=1)


def splat(builder: Builder, scalar: Value) -> Value:
    empty = ir.VectorType(scalar.type, LANES)(ir.Undefined)
    return builder.shuffle_vector(builder.insert_element(empty, scalar, I32(0)), empty, WORDS(None))


def first_lanes(builder: Builder, count: Value) -> Value:
    """A mask. `count` is below 2**31."""
    limit = splat(builder, builder.trunc(count, I32))
    return builder.icmp_signed("<", WORDS(list(range(LANES))), limit)


def multiply_add(builder: Builder, left: Value, right: Value, total: Value) -> Value:
    return call(builder, f"llvm.fmuladd.v{LANES}f32", FLOATS, left, right, total)


def larger(builder: Builder, left: Value, right: Value) -> Value:
    return builder.select(builder.fcmp_ordered(">", left, right), left, right)


def floor(builder: Builder, relu: Value) -> Value:
    """The least that a product may give: 0 with a ReLU."""
    rectify = builder.icmp_signed("!=", relu, I64(0))
    return splat(builder, builder.select(rectify, F32(0), F32(-math.inf)))


def cases(builder: Builder, selector: Value, options: Sequence[int]) -> Iterator[int]:
    """Emit the loop's body once for each option; the one equal to `selector` runs."""
    end = builder.append_basic_block()
    switch = builder.switch(selector, end)
    for option in options:
        block = builder.append_basic_block()
        switch.add_case(I64(option), block)
        builder.position_at_end(block)
        yield option
        builder.branch(end)
    builder.position_at_end(end)


def load(builder: Builder, address: Value, form: int, mask: Value | None = None) -> Value:
    """Read LANES numbers as fp32. Lanes outside `mask` are zero, and their memory is not read."""
    kind = WORDS if ITEM_BYTES[form] == 4 else HALF_WORDS
    if mask is None:
        bits = read(builder, address, kind)
    else:
        pointer = builder.inttoptr(address, kind.as_pointer())
        name = f"llvm.masked.load.v{LANES}{kind.element}.p0"
        bits = call(builder, name, kind, pointer, I32(1), mask, kind(None))
    if form == FP16:
        return _widen_fp16(builder, bits)
    if form == BF16:
        bits = builder.shl(builder.zext(bits, WORDS), _words(16))
    return builder.bitcast(bits, FLOATS)


def store(builder: Builder, address: Value, index: Value, form: int, vector: Value) -> None:
    """Write LANES numbers, starting at item `index` of the row at `address`."""
    if form != FP32:
        vector = _round_to_bf16(builder, vector)
    if form == BF16_IN_FP32:
        vector = builder.shl(builder.zext(vector, WORDS), _words(16))
    target = offset(builder, address, index, ITEM_BYTES[form])
    builder.store(vector, builder.inttoptr(target, vector.type.as_pointer()), align=1)


def _words(value: int) -> Value:
    return WORDS([value] * LANES)


def _widen_fp16(builder: Builder, bits: Value) -> Value:
    if HAS_FP16_CONVERSION:
        return builder.fpext(builder.bitcast(bits, ir.VectorType(ir.HalfType(), LANES)), FLOATS)
    # LLVM would call a library that numba does not link. Tables are finite, so moving the
    # fields into place and correcting the exponent's bias is exact.
    moved = builder.shl(builder.sext(bits, WORDS), _words(13))
    fields = builder.bitcast(builder.and_(moved, _words(0x8FFFE000)), FLOATS)
    return builder.fmul(fields, FLOATS([2.0**112] * LANES))


def _round_to_bf16(builder: Builder, vector: Value) -> Value:
    """To nearest, ties to even."""
    if HAS_BF16_DOT:
        return call(builder, "llvm.x86.avx512bf16.cvtneps2bf16.512", HALF_WORDS, vector)
    bits = builder.bitcast(vector, WORDS)
    odd = builder.and_(builder.lshr(bits, _words(16)), _words(1))
    nudged = builder.add(bits, builder.add(odd, _words(0x7FFF)))
    return builder.trunc(builder.lshr(nudged, _words(16)), HALF_WORDS)
