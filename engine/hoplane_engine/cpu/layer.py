"""The kernel of one hop. While a group of rows is multiplied, the next one is gathered."""

from typing import NamedTuple

import numpy as np

from hoplane_engine.arrays import Array, Bytes, Floats, Offsets, Rows
from hoplane_engine.cpu.formats import FP32, ITEM_BYTES
from hoplane_engine.cpu.gather import aggregate_row
from hoplane_engine.cpu.memory import fetch_add, prefetch
from hoplane_engine.cpu.product import PACE_BITS, PANEL_BYTES, ROW_STEP, multiply_panel
from hoplane_engine.cpu.rowwise import run_row_steps
from hoplane_engine.cpu.target import CACHE_LINE, PANEL, TILE_ROWS
from hoplane_engine.jit import helper, kernel

# The int64 words that start a program. DENSE_WORDS more follow for each product.
WIDTH, TABLE_FORMAT, OPERAND, OUT_FORMAT, MEAN, MAXIMUM, CONCAT = range(7)
TILE_STRIDE, STEPS, WIDE_FLOATS, HEADER_WORDS = range(7, 11)
START, DEPTH, OUTPUTS, RELU, ROW_STEPS, ROW_STEPS_START, DENSE_WORDS = range(7)

# The words that threads share, a cache line apart.
CLAIMED, FINISHED, PROGRESS_WORDS = 0, 8, 16

_MAX_LINES = 4096  # more would be evicted before their use
_SPINS = 20_000


class _Hop(NamedTuple):
    program: Offsets
    weights: Floats
    own_weight: float
    table: int
    row_bytes: int
    own: Rows
    offsets: Offsets
    sources: Rows
    lines: Offsets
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
    own_weight: float,
    table: Bytes,
    own: Rows,
    offsets: Offsets,
    sources: Rows,
    out: Bytes,
    progress: Offsets,
    group_rows: int,
    wait: bool,
) -> bool:
    """Claim `group_rows` rows at a time, a multiple of TILE_ROWS, until none is left.

    Row i of `out` comes from table[own[i]] and table[sources[offsets[i]:offsets[i + 1]]].
    `out` needs room for whole tiles and panels. With `wait`, spin briefly for the other
    threads, and return whether every row is finished.
    """
    rows, operand, stride = len(own), program[OPERAND], program[TILE_STRIDE]
    claimed, finished = _address(progress) + 8 * CLAIMED, _address(progress) + 8 * FINISHED
    scratch = np.empty(_MAX_LINES + (3 * group_rows * stride + CACHE_LINE) // 8, np.int64)
    spare = (_address(scratch) + 8 * _MAX_LINES + CACHE_LINE) & -CACHE_LINE
    filling, filled = spare + group_rows * stride, spare + 2 * group_rows * stride
    hop = _Hop(
        program, weights, own_weight, _address(table), table.strides[0],
        own, offsets, sources, scratch, np.empty((group_rows, program[WIDE_FLOATS]), np.float32),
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
    tiles = (rows + TILE_ROWS - 1) // TILE_ROWS
    steps, gathered = 0, upcoming.start
    for dense in range(HEADER_WORDS, len(program), DENSE_WORDS):
        is_last = dense + DENSE_WORDS == len(program)
        out = final = result if is_last else _Group(0, rows, spare, operand, stride)
        if program[dense + ROW_STEPS]:
            out = _Group(0, rows, _address(hop.wide), FP32, hop.wide.strides[0])
        depth, panels = program[dense + DEPTH], _address(hop.weights) + 4 * program[dense + START]
        for panel in range((program[dense + OUTPUTS] + PANEL - 1) // PANEL):
            steps += depth
            share = upcoming.start + (upcoming.stop - upcoming.start) * steps // program[STEPS]
            count = _list_lines(hop, gathered, share)
            # A step prefetches one line at most; the surplus goes at once.
            surplus = max(count - tiles * depth, 0)
            for line in range(surplus):
                prefetch(hop.lines[line])
            pace = ((count - surplus) << PACE_BITS) // (tiles * depth)
            for tile in range(tiles):
                row = tile * TILE_ROWS
                multiply_panel(
                    out.address + row * out.stride + panel * PANEL * ITEM_BYTES[out.form],
                    out.form, out.stride,
                    inputs + row * stride, operand, stride,
                    min(rows + -rows % ROW_STEP - row, TILE_ROWS),
                    panels + panel * (depth + 1) * PANEL_BYTES,
                    depth, program[dense + RELU],
                    _address(hop.lines), (surplus << PACE_BITS) + tile * depth * pace, pace,
                )  # fmt: skip
            _aggregate(hop, upcoming, gathered, share)
            gathered = share
        if program[dense + ROW_STEPS]:
            _finish_rows(hop, dense, rows + rows % ROW_STEP, final)
        inputs, spare = spare, inputs


@helper
def _finish_rows(hop: _Hop, dense: int, rows: int, out: _Group) -> None:
    width, steps = hop.program[dense + OUTPUTS], hop.weights[hop.program[dense + ROW_STEPS_START] :]
    for row in range(rows):
        run_row_steps(hop.wide[row, :width], steps, hop.program[dense + ROW_STEPS])
        aggregate_row(  # with no neighbours, it copies a row into another format
            out.address + row * out.stride, out.form, _address(hop.wide), FP32,
            hop.wide.strides[0], width, row, 0, 0, 0, 1.0, 1.0,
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
        first = hop.table + row * hop.row_bytes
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
    width, concat = hop.program[WIDTH], hop.program[CONCAT]
    if start < stop == group.stop:
        # A tile's spare row repeats the last one: stale memory could hold slow denormals.
        stop += (group.start - stop) % ROW_STEP
    for slot in range(start, stop):
        row = min(slot, group.stop - 1)
        degree = hop.offsets[row + 1] - hop.offsets[row]
        scale = 1.0 / max(degree, 1) if hop.program[MEAN] else 1.0
        address = group.address + (slot - group.start) * group.stride
        for part in range(1 + concat):
            aggregate_row(
                address + part * width * ITEM_BYTES[group.form], group.form,
                hop.table, hop.program[TABLE_FORMAT], hop.row_bytes, width,
                hop.own[row], _address(hop.sources) + 4 * hop.offsets[row],
                degree if part == concat else 0, hop.program[MAXIMUM],
                0.0 if part else hop.own_weight, scale,
            )  # fmt: skip
