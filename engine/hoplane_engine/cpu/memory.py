"""Prefetches, atomic counters and memcpy, which numba lacks."""

from llvmlite import ir
from numba import int64, void
from numba.core import cgutils

from hoplane_engine.cpu.formats import I32, I64, Builder, Value, call
from hoplane_engine.jit import intrinsic


def emit_prefetch(builder: Builder, address: Value) -> None:
    pointer = builder.inttoptr(address, ir.IntType(8).as_pointer())
    for_reading, into_l2, data = I32(0), I32(2), I32(1)
    call(builder, "llvm.prefetch.p0", ir.VoidType(), pointer, for_reading, into_l2, data)


prefetch = intrinsic(void(int64))(emit_prefetch)


@intrinsic(int64(int64, int64))
def fetch_add(builder: Builder, address: Value, amount: Value) -> Value:
    """Add to the int64 at `address` atomically, and return what it held."""
    return builder.atomic_rmw("add", builder.inttoptr(address, I64.as_pointer()), amount, "seq_cst")


@intrinsic(void(int64, int64, int64))
def copy_bytes(builder: Builder, target: Value, source: Value, count: Value) -> None:
    pointers = (
        builder.inttoptr(address, ir.IntType(8).as_pointer()) for address in (target, source)
    )
    cgutils.raw_memcpy(builder, *pointers, count, 1)
