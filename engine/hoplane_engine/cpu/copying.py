"""Gathers rows as they are, for a device."""

import numpy as np

from hoplane_engine.arrays import Array, Bytes, Rows
from hoplane_engine.cpu.memory import address_of, copy_bytes, prefetch
from hoplane_engine.jit import kernel

_AHEAD = 8


def copy_rows(table: Array, rows: Array, size: int, out: Bytes) -> None:
    """out[i] starts with the first `size` bytes of table[rows[i]]."""
    _copy(table.ctypes.data, table.strides[0], rows.astype(np.int32, copy=False), size, out)


@kernel
def _copy(table: int, stride: int, rows: Rows, size: int, out: Bytes) -> None:
    for i in range(len(rows)):
        prefetch(table + stride * rows[min(i + _AHEAD, len(rows) - 1)])
        copy_bytes(address_of(out) + i * out.strides[0], table + stride * rows[i], size)
