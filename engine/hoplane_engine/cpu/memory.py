"""Prefetches, atomic counters and copies, which numba lacks."""

import numpy as np
from llvmlite import ir
from numba import int64, void
from numba.core import cgutils

from hoplane_engine.arrays import Array
from hoplane_engine.cpu.formats import I32, I64, WORDS, Builder, Value, call, first_lanes, offset
from hoplane_engine.cpu.target import LANES
from hoplane_engine.jit import helper, intrinsic


@helper
def address_of(array: Array) -> int:
    return np.int64(array.ctypes.data)  # type: ignore[return-value]


def emit_prefetch(builder: Builder, address: Value) -> None:
    pointer = builder.inttoptr(address, ir.IntType(8).as_pointer())
    for_reading, into_l1, data = I32(0), I32(3), I32(1)
    call(builder, "llvm.prefetch.p0", ir.VoidType(), pointer, for_reading, into_l1, data)


prefetch = intrinsic(void(int64))(emit_prefetch)


@intrinsic(int64(int64, int64))
def fetch_add(builder: Builder, address: Value, amount: Value) -> Value:
    """Add to the int64 at `address` atomically, and return what it held."""
    return builder.atomic_rmw("add", builder.inttoptr(address, I64.as_pointer()), amount, "seq_cst")


@intrinsic(int64(int64))
def atomic_load(builder: Builder, address: Value) -> Value:
    return builder.load_atomic(builder.inttoptr(address, I64.as_pointer()), "seq_cst", 8, typ=I64)


@intrinsic(void(int64, int64))
def atomic_store(builder: Builder, address: Value, value: Value) -> None:
    builder.store_atomic(value, builder.inttoptr(address, I64.as_pointer()), "seq_cst", 8)


@intrinsic(void(int64, int64, int64))
def copy_words(builder: Builder, target: Value, source: Value, count: Value) -> None:
    """For short runs of int32, on which a plain loop mispredicts its branches."""
    with cgutils.for_range_slice(builder, I64(0), count, I64(LANES)) as (done, _):
        mask = first_lanes(builder, builder.sub(count, done))
        to, origin = (
            builder.inttoptr(offset(builder, start, done, 4), WORDS.as_pointer())
            for start in (target, source)
        )
        kind = f"v{LANES}i32.p0"
        words = call(builder, f"llvm.masked.load.{kind}", WORDS, origin, I32(1), mask, WORDS(None))
        call(builder, f"llvm.masked.store.{kind}", ir.VoidType(), words, to, I32(1), mask)


@intrinsic(void(int64, int64, int64))
def copy_bytes(builder: Builder, target: Value, source: Value, count: Value) -> None:
    pointers = (
        builder.inttoptr(address, ir.IntType(8).as_pointer()) for address in (target, source)
    )
    cgutils.raw_memcpy(builder, *pointers, count, 1)
