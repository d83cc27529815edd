"""Kernels that lay changes over neighbour lists, which stay in hash order.

Node v's key is keys[v] or, past their end, in `more_keys`. Edges come sorted by their target.
"""

import numpy as np

from hoplane_engine.arrays import Array, Offsets, Rows
from hoplane_engine.hash_order import edge_hash
from hoplane_engine.jit import helper, kernel
from hoplane_engine.lists import copy_run, list_of

UNCHANGED = -1


@helper
def _key(keys: Array, more_keys: Array, node: int) -> np.uint64:
    return keys[node] if node < len(keys) else more_keys[node - len(keys)]  # type: ignore[no-any-return]


@helper
def _place(listed: Rows, low: int, source: int, target: int, keys: Array, more_keys: Array) -> int:
    """Where, from `low` on, `source` is or belongs."""
    target_key, high = _key(keys, more_keys, target), len(listed)
    wanted = edge_hash(_key(keys, more_keys, source), target_key)
    while low < high:
        middle = (low + high) // 2
        if edge_hash(_key(keys, more_keys, listed[middle]), target_key) < wanted:
            low = middle + 1
        else:
            high = middle
    return low


@kernel
def _merge(
    listed: Rows,
    target: int,
    sources: Rows,
    present: Array,
    keys: Array,
    more_keys: Array,
    out: Rows,
) -> tuple[int, int]:
    """Write the changed list to `out`. Return its length, and the first place that differs."""
    hashes = np.empty(len(sources), np.uint64)
    for k in range(len(sources)):
        hashes[k] = edge_hash(_key(keys, more_keys, sources[k]), _key(keys, more_keys, target))
    read, count, first_change, previous = 0, 0, UNCHANGED, -1
    for k in np.argsort(hashes):
        if sources[k] == previous:
            continue
        previous = sources[k]
        place = _place(listed, read, previous, target, keys, more_keys)
        was_present = place < len(listed) and listed[place] == previous
        if was_present != present[k]:
            count += _append(out, count, listed[read:place])
            first_change = count if first_change == UNCHANGED else first_change
            out[count] = previous
            count, read = count + present[k], place + was_present
    return count + _append(out, count, listed[read:]), first_change


@helper
def _append(out: Rows, count: int, items: Rows) -> int:
    copy_run(items, 0, out, count, count + len(items))
    return len(items)


@kernel
def change_lists(
    starts: Offsets, stops: Offsets, base: Rows, moved: Rows, room: Rows, used: int,
    nodes: Rows, bounds: Offsets, needed: Offsets, sources: Rows, present: Array, keys: Array,
) -> tuple[Rows, int]:  # fmt: skip
    """Node i takes the edges bounds[i]:bounds[i + 1]. If its list outgrows its `room`, it gets
    needed[i] of `moved`, from `used` on. Return each first place that differs, and `used`."""
    places = np.empty(len(nodes), np.int32)
    merged = np.empty(needed.max() + 1, np.int32)
    for i, node in enumerate(nodes):
        listed, edges = list_of(starts, stops, base, moved, node), slice(bounds[i], bounds[i + 1])
        count, places[i] = _merge(listed, node, sources[edges], present[edges], keys, keys, merged)
        if places[i] == UNCHANGED:
            continue
        if count > room[node]:
            starts[node], room[node], used = len(base) + used, needed[i], used + needed[i]
        stops[node] = starts[node] + count
        _append(moved, starts[node] - len(base), merged[:count])
    return places, used


@kernel
def add_to_samples(
    nodes: Rows, offsets: Offsets, sampled: Rows, fanout: int,
    sources: Rows, targets: Rows, keys: Array, more_keys: Array,
) -> tuple[Offsets, Rows]:  # fmt: skip
    """The samples that the nodes would have with these further edges."""
    firsts, lasts = np.searchsorted(targets, nodes), np.searchsorted(targets, nodes, side="right")
    spare = np.minimum(lasts - firsts, fanout).sum() + len(sources) + 1
    merged, ends = np.empty(len(sampled) + spare, np.int32), np.zeros(len(nodes) + 1, np.int64)
    present = np.ones(len(sources), np.bool_)
    earlier = np.full(len(sources) + 1, -1)  # by its first edge, where a node was merged before
    for i, node in enumerate(nodes):
        listed, added = sampled[offsets[i] : offsets[i + 1]], sources[firsts[i] : lasts[i]]
        twin = earlier[firsts[i]]
        if len(added) and twin < 0:
            count, _ = _merge(listed, node, added, present, keys, more_keys, merged[ends[i] :])
            earlier[firsts[i]] = i
        elif len(added):
            count = _append(merged, ends[i], merged[ends[twin] : ends[twin + 1]])
        else:
            count = _append(merged, ends[i], listed)
        ends[i + 1] = ends[i] + min(count, fanout)
    return ends, merged[: ends[-1]]


@kernel
def are_listed(
    starts: Offsets,
    stops: Offsets,
    base: Rows,
    moved: Rows,
    sources: Rows,
    targets: Rows,
    keys: Array,
) -> Array:
    """Whether each edge is in the graph. Its ends need not be."""
    found = np.zeros(len(sources), np.bool_)
    for i in range(len(sources)):
        if 0 <= sources[i] < len(keys) and 0 <= targets[i] < len(keys):
            listed = list_of(starts, stops, base, moved, targets[i])
            place = _place(listed, 0, sources[i], targets[i], keys, keys)
            found[i] = place < len(listed) and listed[place] == sources[i]
    return found
