"""The kernel of one hop. While a group of rows is multiplied, the next one is gathered."""

from typing import NamedTuple

import numpy as np

from hoplane_engine.arrays import Bytes, Floats, Offsets, Rows
from hoplane_engine.cpu.attention import attend
from hoplane_engine.cpu.formats import FP32, ITEM_BYTES
from hoplane_engine.cpu.gather import SUM, aggregate_row
from hoplane_engine.cpu.memory import address_of, atomic_load, fetch_add, prefetch
from hoplane_engine.cpu.pool import share
from hoplane_engine.cpu.product import PACE_BITS, ROW_STEP, list_used_words, multiply_panel
from hoplane_engine.cpu.rowwise import run_row_steps
from hoplane_engine.cpu.sparse_product import multiply_sparse, transpose_rows
from hoplane_engine.cpu.target import CACHE_LINE, MAX_GROUP_ROWS, TILE_ROWS
from hoplane_engine.jit import helper, kernel

# The int64 words that start a program. Each product follows: its own words, then its panels'.
WIDTH, TABLE_FORMAT, OPERAND, OUT_FORMAT, MODE, MEAN, PARTS, OWN_COLUMN, ATTENTION = range(9)
TILE_STRIDE, STEPS, WIDE_FLOATS, TRANSPOSED_BYTES, SKIPS_ZEROS, HEADER_WORDS = range(9, 15)
END, OUTPUTS, RELU, ROW_STEPS, ROW_STEPS_START, RESIDUAL, SPARSE_INPUTS, DENSE_WORDS = range(8)
START, DEPTH, FIRST_INPUT, FIRST_OUTPUT, PANEL_WORDS = range(5)

# The weights start with these for each part of the aggregate.
OWN_WEIGHT, REDUCTION_WEIGHT, SLOPE, PART_FLOATS = range(4)

_MAX_LINES = 4096  # more would be evicted before their use


class _Hop(NamedTuple):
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
    """For each tile, how many of its words are not all zero, and then their places."""
    wide: Floats
    """Where a product waits, in fp32, for its activations and normalisations."""


class _Group(NamedTuple):
    """Rows start:stop of the block, and where their numbers go."""

    start: int
    stop: int
    address: int
    form: int
    stride: int


@kernel
def run_layer(
    board: int,
    seats: int,
    program: Offsets,
    weights: Floats,
    table: Bytes,
    others: Bytes,
    own: Rows,
    offsets: Offsets,
    sources: Rows,
    edge_weights: Floats,
    out: Bytes,
) -> None:
    """Row i of `out` comes from table[own[i]] and table[sources[offsets[i]:offsets[i + 1]]].

    A negative number r stands for others[~r]. `out` needs room for whole tiles and panels.
    """
    most = 1
    for row in range(len(own)):
        most = max(most, offsets[row + 1] - offsets[row])
    claimed = np.zeros(1, np.int64)
    job = program, weights, table, others, own, offsets, sources, edge_weights, out
    share(board, seats, _compute_rows, (*job, claimed, seats + 1, most))


@kernel
def _compute_rows(
    program: Offsets, weights: Floats, table: Bytes, others: Bytes,
    own: Rows, offsets: Offsets, sources: Rows, edge_weights: Floats, out: Bytes,
    claimed: Offsets, threads: int, most_sources: int,
) -> None:  # fmt: skip
    rows, operand, stride = len(own), program[OPERAND], program[TILE_STRIDE]
    group_rows = _group_rows(rows, rows, threads)
    scratch_bytes = CACHE_LINE + 3 * group_rows * stride + program[TRANSPOSED_BYTES]
    scratch = np.empty(_MAX_LINES + scratch_bytes // 8, np.int64)
    spare = (address_of(scratch) + 8 * _MAX_LINES + CACHE_LINE) & -CACHE_LINE
    filling, filled = spare + group_rows * stride, spare + 2 * group_rows * stride
    if program[ATTENTION]:
        edge_weights = np.empty(most_sources, np.float32)
    row_span = (program[WIDTH] * ITEM_BYTES[program[TABLE_FORMAT]] + CACHE_LINE - 1) & -CACHE_LINE
    hop = _Hop(
        program, weights, address_of(table), table.strides[0],
        address_of(others), others.strides[0],
        own, offsets, sources, edge_weights, np.empty(most_sources, np.int64), scratch, row_span,
        filled + group_rows * stride,
        np.empty((MAX_GROUP_ROWS // TILE_ROWS, program[SKIPS_ZEROS] * stride // 4), np.int32),
        np.empty((group_rows, program[WIDE_FLOATS]), np.float32),
    )  # fmt: skip

    result = _Group(0, 0, 0, 0, 0)
    while True:
        wanted = _group_rows(rows, rows - atomic_load(address_of(claimed)), threads)
        start = min(fetch_add(address_of(claimed), wanted), rows)
        stop = min(start + wanted, rows)
        target = address_of(out) + start * out.strides[0]
        next_result = _Group(start, stop, target, program[OUT_FORMAT], out.strides[0])
        upcoming = _Group(start, stop, filling, operand, stride)
        if len(program) == HEADER_WORDS:
            _gather(hop, next_result)
        elif result.start == result.stop:
            _gather(hop, upcoming)
        else:
            _multiply_and_gather(hop, filled, spare, result, upcoming)
        result, filling, filled = next_result, filled, filling
        if start == stop:
            break


@helper
def _group_rows(rows: int, left: int, threads: int) -> int:
    """Large groups read the weights less often; small last ones let the threads end together."""
    least = min(ROW_STEP * (1 + max(rows - 1, 0) // (ROW_STEP * threads)), TILE_ROWS)
    return max(least, min(left // (4 * threads * TILE_ROWS) * TILE_ROWS, MAX_GROUP_ROWS))


@helper
def _listed(hop: _Hop, tile: int) -> int:
    return address_of(hop.used) + tile * hop.used.strides[0] + 4


@helper
def _locate(hop: _Hop, row: int) -> int:
    return hop.table + row * hop.row_bytes if row >= 0 else hop.others + ~row * hop.other_row_bytes


@helper
def _gather(hop: _Hop, group: _Group) -> None:
    for start in range(group.start, group.stop, TILE_ROWS):
        stop = min(start + TILE_ROWS, group.stop)
        _prefetch_reads(hop, _list_reads(hop, start, stop))
        _aggregate(hop, group, start, stop)


@helper
def _multiply_and_gather(
    hop: _Hop, inputs: int, spare: int, result: _Group, upcoming: _Group
) -> None:
    """Run the products on `inputs`. Each panel prefetches, then aggregates, its share of rows."""
    program = hop.program
    operand, stride, rows = program[OPERAND], program[TILE_STRIDE], result.stop - result.start
    rows += rows % ROW_STEP
    tiles = (rows + TILE_ROWS - 1) // TILE_ROWS
    row_lines = hop.row_span // CACHE_LINE
    steps, gathered, dense = 0, upcoming.start, HEADER_WORDS
    while dense < len(program):
        end = program[dense + END]
        passed_on = _Group(result.start, result.stop, spare, operand, stride)
        out = final = result if end == len(program) else passed_on
        is_unfinished = program[dense + ROW_STEPS] | program[dense + RESIDUAL]
        if is_unfinished:
            out = _Group(0, rows, address_of(hop.wide), FP32, hop.wide.strides[0])
        sparse_inputs, relu = program[dense + SPARSE_INPUTS], program[dense + RELU]
        transpose_rows(hop.transposed, inputs, operand, stride, rows, sparse_inputs)
        skips, used_steps = program[SKIPS_ZEROS] and dense == HEADER_WORDS, 0
        for tile in range(tiles if skips else 0):
            row, depth = tile * TILE_ROWS, program[dense + DENSE_WORDS + DEPTH]
            hop.used[tile, 0] = list_used_words(
                _listed(hop, tile), inputs + row * stride, stride, min(rows - row, TILE_ROWS), depth
            )
            used_steps += hop.used[tile, 0]
        for panel in range(dense + DENSE_WORDS, end, PANEL_WORDS):
            depth, weights = (
                program[panel + DEPTH],
                address_of(hop.weights) + 4 * program[panel + START],
            )
            reads = inputs + program[panel + FIRST_INPUT] * ITEM_BYTES[operand]
            writes = out.address + program[panel + FIRST_OUTPUT] * ITEM_BYTES[out.form]
            steps += depth
            due = upcoming.start + (upcoming.stop - upcoming.start) * steps // program[STEPS]
            count = _list_reads(hop, gathered, due)
            # A dense step prefetches one line at most; the surplus goes at once.
            panel_steps = used_steps if skips else tiles * depth
            surplus = count if sparse_inputs else max(count - panel_steps // row_lines, 0)
            _prefetch_reads(hop, surplus)
            pace = ((count - surplus) << PACE_BITS) // max(panel_steps, 1)
            cursor = surplus << PACE_BITS if pace else 0
            if sparse_inputs:
                multiply_sparse(writes, out.form, out.stride, rows, hop.transposed, weights, relu)
            for tile in range(0 if sparse_inputs else tiles):
                row, tile_steps = tile * TILE_ROWS, hop.used[tile, 0] if skips else depth
                multiply_panel(
                    writes + row * out.stride, out.form, out.stride,
                    reads + row * stride, operand, stride,
                    min(rows - row, TILE_ROWS), weights, tile_steps,
                    _listed(hop, tile) if skips else 0, relu,
                    address_of(hop.reads), hop.row_span, cursor, pace,
                )  # fmt: skip
                cursor += tile_steps * pace
            _aggregate(hop, upcoming, gathered, due)
            gathered = due
        if is_unfinished:
            _finish_rows(hop, dense, rows, final)
        inputs, spare, dense = spare, inputs, end


@helper
def _finish_rows(hop: _Hop, dense: int, rows: int, out: _Group) -> None:
    width, steps = hop.program[dense + OUTPUTS], hop.weights[hop.program[dense + ROW_STEPS_START] :]
    for row in range(rows):
        run_row_steps(hop.wide[row, :width], steps, hop.program[dense + ROW_STEPS])
        # The row is copied into its format, with the node's input row as a neighbour or without.
        hop.addresses[0] = _locate(hop, hop.own[min(out.start + row, out.stop - 1)])
        aggregate_row(
            out.address + row * out.stride, out.form, FP32, width,
            address_of(hop.wide) + row * hop.wide.strides[0], address_of(hop.addresses),
            hop.program[dense + RESIDUAL], SUM, 0, 1.0, 1.0,
        )  # fmt: skip


@helper
def _list_reads(hop: _Hop, start: int, stop: int) -> int:
    """List the addresses of the rows that rows start:stop will read, and return how many."""
    hop.reads[0], first_edge = hop.table, hop.offsets[start]
    owns, edges = stop - start, hop.offsets[stop] - first_edge
    count = min(owns + edges, _MAX_LINES * CACHE_LINE // hop.row_span)
    for k in range(count):
        row = hop.own[start + k] if k < owns else hop.sources[np.uint64(first_edge + k - owns)]
        hop.reads[np.uint64(k)] = _locate(hop, row)
    return int(count)


@helper
def _prefetch_reads(hop: _Hop, count: int) -> None:
    for first in hop.reads[:count]:
        for line in range(first, first + hop.row_span, CACHE_LINE):
            prefetch(line)


@helper
def _aggregate(hop: _Hop, group: _Group, start: int, stop: int) -> None:
    program = hop.program
    width, form = program[WIDTH], program[TABLE_FORMAT]
    if start < stop == group.stop:
        # A tile's spare row repeats the last one: stale memory could hold slow denormals.
        stop += (group.start - stop) % ROW_STEP
    for slot in range(start, stop):
        row = min(slot, group.stop - 1)
        first, degree = hop.offsets[row], hop.offsets[row + 1] - hop.offsets[row]
        scale = 1.0 / max(degree, 1) if program[MEAN] else 1.0
        address = group.address + (slot - group.start) * group.stride
        own = _locate(hop, hop.own[row]) + program[OWN_COLUMN] * ITEM_BYTES[form]
        for k in range(degree):
            hop.addresses[np.uint64(k)] = _locate(hop, hop.sources[np.uint64(first + k)])
        for part in range(program[PARTS]):
            weights, gains = address_of(hop.edge_weights) + 4 * first, part * PART_FLOATS
            if program[ATTENTION]:
                weights = address_of(hop.edge_weights)
                scale = attend(
                    hop.edge_weights, hop.addresses[:degree], form, width,
                    address_of(hop.weights) + 4 * (program[ATTENTION] + 2 * width * part),
                    hop.weights[gains + SLOPE],
                )  # fmt: skip
            gain = hop.weights[gains + REDUCTION_WEIGHT]
            aggregate_row(
                address + part * width * ITEM_BYTES[group.form], group.form,
                form, width, own, address_of(hop.addresses), degree if gain else 0,
                program[MODE], weights,
                hop.weights[gains + OWN_WEIGHT], gain * scale,
            )  # fmt: skip
