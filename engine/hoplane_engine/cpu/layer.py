"""The kernel of one hop. While a group of rows is multiplied, the next one is gathered."""

from typing import NamedTuple

import numpy as np

from hoplane_engine.arrays import Array, Bytes, Floats, Offsets, Rows
from hoplane_engine.cpu.attention import attend
from hoplane_engine.cpu.formats import FP32, ITEM_BYTES
from hoplane_engine.cpu.gather import SUM, aggregate_row
from hoplane_engine.cpu.memory import fetch_add, prefetch
from hoplane_engine.cpu.product import PACE_BITS, ROW_STEP, list_used_words, multiply_panel
from hoplane_engine.cpu.rowwise import run_row_steps
from hoplane_engine.cpu.sparse_product import multiply_sparse, transpose_rows
from hoplane_engine.cpu.target import CACHE_LINE, TILE_ROWS
from hoplane_engine.jit import helper, kernel

# The int64 words that start a program. Each product follows: its own words, then its panels'.
WIDTH, TABLE_FORMAT, OPERAND, OUT_FORMAT, MODE, MEAN, PARTS, OWN_COLUMN, ATTENTION = range(9)
TILE_STRIDE, STEPS, WIDE_FLOATS, TRANSPOSED_BYTES, SKIPS_ZEROS, HEADER_WORDS = range(9, 15)
END, OUTPUTS, RELU, ROW_STEPS, ROW_STEPS_START, RESIDUAL, SPARSE_INPUTS, DENSE_WORDS = range(8)
START, DEPTH, FIRST_INPUT, FIRST_OUTPUT, PANEL_WORDS = range(5)

# The weights start with these for each part of the aggregate.
OWN_WEIGHT, REDUCTION_WEIGHT, SLOPE, PART_FLOATS = range(4)

# The words that threads share, a cache line apart.
CLAIMED, FINISHED, PROGRESS_WORDS = 0, 8, 16

_MAX_LINES = 4096  # more would be evicted before their use
_SPINS = 20_000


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
    lines: Offsets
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
    program: Offsets,
    weights: Floats,
    table: Bytes,
    others: Bytes,
    own: Rows,
    offsets: Offsets,
    sources: Rows,
    edge_weights: Floats,
    out: Bytes,
    progress: Offsets,
    group_rows: int,
    wait: bool,
) -> bool:
    """Claim `group_rows` rows at a time, a multiple of TILE_ROWS, until none is left.

    Row i of `out` comes from table[own[i]] and table[sources[offsets[i]:offsets[i + 1]]].
    A negative number r stands for others[~r].
    `out` needs room for whole tiles and panels. With `wait`, spin briefly for the other
    threads, and return whether every row is finished.
    """
    rows, operand, stride = len(own), program[OPERAND], program[TILE_STRIDE]
    claimed, finished = _address(progress) + 8 * CLAIMED, _address(progress) + 8 * FINISHED
    scratch_bytes = CACHE_LINE + 3 * group_rows * stride + program[TRANSPOSED_BYTES]
    scratch = np.empty(_MAX_LINES + scratch_bytes // 8, np.int64)
    spare = (_address(scratch) + 8 * _MAX_LINES + CACHE_LINE) & -CACHE_LINE
    filling, filled = spare + group_rows * stride, spare + 2 * group_rows * stride
    most = 1
    for row in range(rows):
        most = max(most, offsets[row + 1] - offsets[row])
    if program[ATTENTION]:
        edge_weights = np.empty(most, np.float32)
    hop = _Hop(
        program, weights, _address(table), table.strides[0], _address(others), others.strides[0],
        own, offsets, sources, edge_weights, np.empty(most, np.int64), scratch,
        filled + group_rows * stride,
        np.empty((group_rows // TILE_ROWS, program[SKIPS_ZEROS] * stride // 4), np.int32),
        np.empty((group_rows, program[WIDE_FLOATS]), np.float32),
    )  # fmt: skip

    done, result = 0, _Group(0, 0, 0, 0, 0)
    while True:
        start = min(fetch_add(claimed, group_rows), rows)
        stop = min(start + group_rows, rows)
        target = _address(out) + start * out.strides[0]
        next_result = _Group(start, stop, target, program[OUT_FORMAT], out.strides[0])
        upcoming = _Group(start, stop, filling, operand, stride)
        if len(program) == HEADER_WORDS:
            _gather(hop, next_result)
        elif result.start == result.stop:
            _gather(hop, upcoming)
        else:
            _multiply_and_gather(hop, filled, spare, result, upcoming)
        done += result.stop - result.start
        result, filling, filled = next_result, filled, filling
        if start == stop:
            break

    total = fetch_add(finished, done) + done
    for _ in range(_SPINS if wait else 0):
        if total == rows:
            break
        total = fetch_add(finished, 0)
    return bool(total == rows)


@helper
def _address(array: Array) -> int:
    return np.int64(array.ctypes.data)  # type: ignore[return-value]


@helper
def _listed(hop: _Hop, tile: int) -> int:
    return _address(hop.used) + tile * hop.used.strides[0] + 4


@helper
def _locate(hop: _Hop, row: int) -> int:
    return hop.table + row * hop.row_bytes if row >= 0 else hop.others + ~row * hop.other_row_bytes


@helper
def _gather(hop: _Hop, group: _Group) -> None:
    for start in range(group.start, group.stop, TILE_ROWS):
        stop = min(start + TILE_ROWS, group.stop)
        for line in range(_list_lines(hop, start, stop)):
            prefetch(hop.lines[line])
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
    steps, gathered, dense = 0, upcoming.start, HEADER_WORDS
    while dense < len(program):
        end = program[dense + END]
        passed_on = _Group(result.start, result.stop, spare, operand, stride)
        out = final = result if end == len(program) else passed_on
        is_unfinished = program[dense + ROW_STEPS] | program[dense + RESIDUAL]
        if is_unfinished:
            out = _Group(0, rows, _address(hop.wide), FP32, hop.wide.strides[0])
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
                _address(hop.weights) + 4 * program[panel + START],
            )
            reads = inputs + program[panel + FIRST_INPUT] * ITEM_BYTES[operand]
            writes = out.address + program[panel + FIRST_OUTPUT] * ITEM_BYTES[out.form]
            steps += depth
            share = upcoming.start + (upcoming.stop - upcoming.start) * steps // program[STEPS]
            count = _list_lines(hop, gathered, share)
            # A dense step prefetches one line at most; the surplus goes at once.
            panel_steps = used_steps if skips else tiles * depth
            surplus = count if sparse_inputs else max(count - panel_steps, 0)
            for line in range(surplus):
                prefetch(hop.lines[line])
            pace = ((count - surplus) << PACE_BITS) // max(panel_steps, 1)
            cursor = surplus << PACE_BITS
            if sparse_inputs:
                multiply_sparse(writes, out.form, out.stride, rows, hop.transposed, weights, relu)
            for tile in range(0 if sparse_inputs else tiles):
                row, tile_steps = tile * TILE_ROWS, hop.used[tile, 0] if skips else depth
                multiply_panel(
                    writes + row * out.stride, out.form, out.stride,
                    reads + row * stride, operand, stride,
                    min(rows - row, TILE_ROWS), weights, tile_steps,
                    _listed(hop, tile) if skips else 0, relu, _address(hop.lines), cursor, pace,
                )  # fmt: skip
                cursor += tile_steps * pace
            _aggregate(hop, upcoming, gathered, share)
            gathered = share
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
            _address(hop.wide) + row * hop.wide.strides[0], _address(hop.addresses),
            hop.program[dense + RESIDUAL], SUM, 0, 1.0, 1.0,
        )  # fmt: skip


@helper
def _list_lines(hop: _Hop, start: int, stop: int) -> int:
    """List the cache lines that rows start:stop will read, and return how many."""
    used_bytes = hop.program[WIDTH] * ITEM_BYTES[hop.program[TABLE_FORMAT]]
    hop.lines[0], count = hop.table, 0
    first_edge = hop.offsets[start]
    for edge in range(first_edge - (stop - start), hop.offsets[stop]):
        is_own = edge < first_edge
        row = hop.own[stop + edge - first_edge] if is_own else hop.sources[np.uint64(edge)]
        first = _locate(hop, row)
        line = first & -CACHE_LINE
        while line < first + used_bytes:
            if count == _MAX_LINES:
                return count
            hop.lines[np.uint64(count)] = line
            count += 1
            line += CACHE_LINE
    return count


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
            weights, gains = _address(hop.edge_weights) + 4 * first, part * PART_FLOATS
            if program[ATTENTION]:
                weights = _address(hop.edge_weights)
                scale = attend(
                    hop.edge_weights, hop.addresses[:degree], form, width,
                    _address(hop.weights) + 4 * (program[ATTENTION] + 2 * width * part),
                    hop.weights[gains + SLOPE],
                )  # fmt: skip
            gain = hop.weights[gains + REDUCTION_WEIGHT]
            aggregate_row(
                address + part * width * ITEM_BYTES[group.form], group.form,
                form, width, own, _address(hop.addresses), degree if gain else 0,
                program[MODE], weights,
                hop.weights[gains + OWN_WEIGHT], gain * scale,
            )  # fmt: skip
