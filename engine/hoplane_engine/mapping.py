"""Memory-mapped arrays, and control over how much of them this process holds."""

import math
import mmap
from collections.abc import Iterable
from contextlib import suppress
from typing import IO, Any

import numpy as np

from hoplane_engine.arrays import Array, Bytes

_HUGE_PAGE = 2 << 20


def write_in_huge_pages(file: IO[bytes], pieces: Iterable[Bytes]) -> None:
    """Linux caches a file in pages as large as its aligned writes, and later maps it in those."""
    page = bytearray()
    for piece in pieces:
        first = min(-len(page) % _HUGE_PAGE, len(piece))
        last = len(piece) - (len(piece) - first) % _HUGE_PAGE
        page += piece[:first].data
        if len(page) == _HUGE_PAGE:
            file.write(page)
            page = bytearray()
        file.write(piece[first:last].data)
        page += piece[last:].data
    file.write(page)


def map_file(file: IO[bytes]) -> mmap.mmap:
    mapping = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    prefer_huge_pages(mapping)
    return mapping


def array_in(mapping: mmap.mmap) -> Array:
    """The array of a mapped .npy file.

    numpy's own loader reads the header first, and Linux then reads the rest in small pages.
    """
    np.lib.format.read_magic(mapping)
    shape, is_fortran, dtype = np.lib.format.read_array_header_1_0(mapping)
    items = np.frombuffer(mapping, dtype, math.prod(shape), mapping.tell())
    return items.reshape(shape, order="F" if is_fortran else "C")


def prefer_huge_pages(mapping: mmap.mmap) -> None:
    with suppress(AttributeError, OSError):  # they are Linux's, and optional there
        mapping.madvise(mmap.MADV_HUGEPAGE)


def release(array: Array) -> None:
    """Let go of a mapped array's pages. They stay in the page cache, and return when read."""
    owner: Any = array
    while isinstance(owner, np.ndarray | memoryview):
        owner = owner.base if isinstance(owner, np.ndarray) else owner.obj
    if isinstance(owner, mmap.mmap):
        owner.madvise(mmap.MADV_DONTNEED)


def touch(array: Array) -> None:
    """Read every page, so that no request has to fault one in."""
    array.reshape(-1).view(np.uint8)[:: mmap.PAGESIZE].sum()
