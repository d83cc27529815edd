"""Kernels that read neighbour lists.

Node v's list is [starts[v]:stops[v]] of `base` followed by `moved`. A node past `starts` has none.
"""

import numpy as np

from hoplane_engine.arrays import Array, Offsets, Rows
from hoplane_engine.cpu.memory import address_of, copy_words, prefetch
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
    offsets = np.empty(2 * len(nodes) + 1, np.int64)
    offsets, addresses = offsets[: len(nodes) + 1], offsets[len(nodes) + 1 :]
    offsets[0] = total = 0
    for i in range(len(nodes)):
        prefetch(address_of(starts) + 8 * nodes[min(i + _AHEAD, len(nodes) - 1)])
        node, first = np.uint32(nodes[i]), 0
        if node < len(starts):
            first = starts[node]
            total += min(stops[node] - first, fanout)
        origin = address_of(base) if first < len(base) else address_of(moved) - 4 * len(base)
        offsets[i + 1], addresses[i] = total, origin + 4 * first
    sources = np.empty(total, np.int32)
    for i in range(-_AHEAD, len(nodes)):
        ahead = i + _AHEAD
        if ahead < len(nodes):
            prefetch(addresses[ahead])
            prefetch(addresses[ahead] + 4 * (offsets[ahead + 1] - offsets[ahead] - 1))
        if i >= 0:
            copy_words(
                address_of(sources) + 4 * offsets[i], addresses[i], offsets[i + 1] - offsets[i]
            )
    return offsets, sources


@helper
def copy_run(origin: Rows, first: int, out: Rows, start: int, stop: int) -> None:
    copy_words(address_of(out) + 4 * start, address_of(origin) + 4 * first, stop - start)


@kernel
def look_up(values: Rows, nodes: Rows) -> Rows:
    """The last value stands for any past it. numpy's `take` would first widen `nodes`."""
    found = np.empty(len(nodes), np.int32)
    for i in range(len(nodes)):
        found[i] = values[np.uint64(min(nodes[i], len(values) - 1))]
    return found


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
