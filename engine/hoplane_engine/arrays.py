"""The array types that the packages share, and two ways to reshape their memory."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Floats: TypeAlias = NDArray[np.float32]
Rows: TypeAlias = NDArray[np.int32]
"""Row numbers: of a feature table, or of a layer's output."""
Offsets: TypeAlias = NDArray[np.int64]
Bytes: TypeAlias = NDArray[np.uint8]


def read_only(array: Array) -> Array:
    """A view. numba compiles a kernel again for a writable array where it had a mapped one."""
    view = array.view()
    view.flags.writeable = False
    return view


def with_room(array: Array, rows: int) -> Array:
    """`array`, or a copy padded with zeros, with at least `rows` rows. It grows by a quarter."""
    if rows <= len(array):
        return array
    grown = np.zeros((max(rows, len(array) * 5 // 4), *array.shape[1:]), array.dtype)
    grown[: len(array)] = array
    return grown
