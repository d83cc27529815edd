"""One thread's view of a hop, and how it prefetches and aggregates the rows that it reads."""

from typing import NamedTuple

import numpy as np

from hoplane_engine.arrays import Floats, Offsets, Rows
from hoplane_engine.cpu import words as w
from hoplane_engine.cpu.attention import attend
from hoplane_engine.cpu.formats import ITEM_BYTES
from hoplane_engine.cpu.gather import aggregate_row
from hoplane_engine.cpu.memory import address_of, prefetch
from hoplane_engine.cpu.product import PACE_BITS, ROW_STEP
from hoplane_engine.cpu.target import CACHE_LINE, TILE_ROWS
from hoplane_engine.jit import helper

MAX_LINES = 4096  # more would be evicted before their use


class Hop(NamedTuple):
    program: Offsets
    weights: Floats
    table: int
    row_bytes: int
    others: int
    other_row_bytes: int
    own: Rows
    offsets: Offsets
    sources: Rows
    edge_weights: Floats
    """One for each edge or, with attention, room for one row's."""
    addresses: Offsets
    """Room for those of one row's sources."""
    reads: Offsets
    """Room for the addresses of the rows to prefetch."""
    row_span: int
    """The bytes of a row that are read, in whole cache lines."""
    transposed: int
    used: Rows
    """For each row of a group, how many of its words are not zero, and then their places."""
    wide: Floats
    """Where a product waits, in fp32, for its activations and normalisations."""


class Group(NamedTuple):
    """Rows start:stop of the block, and where their numbers go."""

    start: int
    stop: int
    address: int
    form: int
    stride: int


@helper
def locate(hop: Hop, row: int) -> int:
    return hop.table + row * hop.row_bytes if row >= 0 else hop.others + ~row * hop.other_row_bytes


@helper
def gather(hop: Hop, group: Group) -> None:
    for start in range(group.start, group.stop, TILE_ROWS):
        stop = min(start + TILE_ROWS, group.stop)
        start_reading(hop, start, stop, 0)
        aggregate(hop, group, start, stop)


@helper
def start_reading(hop: Hop, start: int, stop: int, steps: int) -> tuple[int, int]:
    """Return the cursor and the pace with which `steps` steps prefetch for rows start:stop.

    A step prefetches one line at most, so the surplus goes at once.
    """
    hop.reads[0], first_edge = hop.table, hop.offsets[start]
    owns, edges = stop - start, hop.offsets[stop] - first_edge
    count = min(owns + edges, MAX_LINES * CACHE_LINE // hop.row_span)
    for k in range(count):
        row = hop.own[start + k] if k < owns else hop.sources[np.uint64(first_edge + k - owns)]
        hop.reads[np.uint64(k)] = locate(hop, row)
    paced = min(count, steps * CACHE_LINE // hop.row_span)
    for first in hop.reads[: count - paced]:
        for line in range(first, first + hop.row_span, CACHE_LINE):
            prefetch(line)
    return ((count - paced) << PACE_BITS, (paced << PACE_BITS) // steps) if paced else (0, 0)


@helper
def aggregate(hop: Hop, group: Group, start: int, stop: int) -> None:
    program = hop.program
    width, form = program[w.WIDTH], program[w.TABLE_FORMAT]
    if start < stop == group.stop:
        # A tile's spare row repeats the last one: stale memory could hold slow denormals.
        stop += (group.start - stop) % ROW_STEP
    for slot in range(start, stop):
        row = min(slot, group.stop - 1)
        first, degree = hop.offsets[row], hop.offsets[row + 1] - hop.offsets[row]
        scale = 1.0 / max(degree, 1) if program[w.MEAN] else 1.0
        address = group.address + (slot - group.start) * group.stride
        own = locate(hop, hop.own[row]) + program[w.OWN_COLUMN] * ITEM_BYTES[form]
        for k in range(degree):
            hop.addresses[np.uint64(k)] = locate(hop, hop.sources[np.uint64(first + k)])
        for part in range(program[w.PARTS]):
            weights, gains = address_of(hop.edge_weights) + 4 * first, part * w.PART_FLOATS
            if program[w.ATTENTION]:
                weights = address_of(hop.edge_weights)
                scale = attend(
                    hop.edge_weights, hop.addresses[:degree], form, width,
                    address_of(hop.weights) + 4 * (program[w.ATTENTION] + 2 * width * part),
                    hop.weights[gains + w.SLOPE],
                )  # fmt: skip
            gain = hop.weights[gains + w.REDUCTION_WEIGHT]
            aggregate_row(
                address + part * width * ITEM_BYTES[group.form], group.form,
                form, width, own, address_of(hop.addresses), degree if gain else 0,
                program[w.MODE], weights,
                hop.weights[gains + w.OWN_WEIGHT], gain * scale,
            )  # fmt: skip
