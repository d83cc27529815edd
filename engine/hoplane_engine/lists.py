"""Kernels that read neighbour lists.

Node v's list is [starts[v]:stops[v]] of `base` followed by `moved`. A node past `starts` has none.
"""

import numpy as np

from hoplane_engine.arrays import Array, Offsets, Rows
from hoplane_engine.cpu.memory import prefetch
from hoplane_engine.jit import helper, kernel

_AHEAD = 24


@kernel
def list_of(starts: Offsets, stops: Offsets, base: Rows, moved: Rows, node: int) -> Rows:
    if node >= len(starts):
        return base[:0]
    start, stop = starts[node], stops[node]
    return base[start:stop] if start < len(base) else moved[start - len(base) : stop - len(base)]


@kernel
def first_of(
    starts: Offsets, stops: Offsets, base: Rows, moved: Rows, nodes: Rows, fanout: int
) -> tuple[Offsets, Rows]:
    """Return each node's first `fanout` neighbours, as CSR offsets and sources."""
    offsets = np.empty(len(nodes) + 1, np.int64)
    firsts = np.zeros(len(nodes), np.int64)
    offsets[0] = total = 0
    for i in range(len(nodes)):
        node = np.uint32(nodes[i])
        if node < len(starts):
            firsts[i] = starts[node]
            total += min(stops[node] - firsts[i], fanout)
        offsets[i + 1] = total
    sources = np.empty(total, np.int32)
    for i in range(-_AHEAD, len(nodes)):
        if i + _AHEAD < len(nodes):
            first = firsts[i + _AHEAD]
            upcoming = np.int64(base.ctypes.data) + 4 * first
            if first >= len(base):
                upcoming = np.int64(moved.ctypes.data) + 4 * (first - len(base))
            prefetch(upcoming)
            prefetch(upcoming + 4 * (offsets[i + _AHEAD + 1] - offsets[i + _AHEAD] - 1))
        if i >= 0 and firsts[i] < len(base):
            copy_run(base, firsts[i], sources, offsets[i], offsets[i + 1])
        elif i >= 0:
            copy_run(moved, firsts[i] - len(base), sources, offsets[i], offsets[i + 1])
    return offsets, sources


@helper
def copy_run(origin: Rows, first: int, out: Rows, start: int, stop: int) -> None:
    for k in range(stop - start):
        out[np.uint64(start + k)] = origin[np.uint64(first + k)]


@kernel
def count_others(starts: Offsets, stops: Offsets, base: Rows, moved: Rows, nodes: Rows) -> Rows:
    """How many neighbours each node has, other than itself."""
    counts = np.zeros(len(nodes), np.int32)
    for i in range(len(nodes)):
        for source in list_of(starts, stops, base, moved, nodes[i]):
            counts[i] += source != nodes[i]
    return counts


@kernel
def are_among_first(
    starts: Offsets,
    stops: Offsets,
    base: Rows,
    moved: Rows,
    sources: Rows,
    targets: Rows,
    fanout: int,
) -> Array:
    """Whether each source is one of its target's first `fanout` neighbours."""
    found = np.zeros(len(sources), np.bool_)
    for i in range(len(sources)):
        for source in list_of(starts, stops, base, moved, targets[i])[:fanout]:
            found[i] |= source == sources[i]
    return found
