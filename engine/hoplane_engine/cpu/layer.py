"""The kernel of one hop. While a group of rows is multiplied, the next one is gathered."""

import numpy as np

from hoplane_engine.arrays import Bytes, Floats, Offsets, Rows
from hoplane_engine.cpu import words as w
from hoplane_engine.cpu.formats import FP32, ITEM_BYTES
from hoplane_engine.cpu.gather import SUM, aggregate_row
from hoplane_engine.cpu.hop import MAX_LINES, Group, Hop, aggregate, gather, locate, start_reading
from hoplane_engine.cpu.memory import address_of, atomic_load, fetch_add
from hoplane_engine.cpu.pool import share
from hoplane_engine.cpu.product import (
    PANEL_BYTES,
    ROW_PANELS,
    ROW_STEP,
    list_used_words,
    multiply_panel,
)
from hoplane_engine.cpu.rowwise import run_row_steps
from hoplane_engine.cpu.sparse_product import multiply_sparse, transpose_rows
from hoplane_engine.cpu.target import CACHE_LINE, MAX_GROUP_ROWS, TILE_ROWS
from hoplane_engine.jit import helper, kernel

BY_ROWS_BELOW = 0.35
"""With a smaller share of non-zero words, multiplying just those, row by row, measures faster."""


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
    `Helpers.run` gives the first two arguments.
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
    rows, operand, stride = len(own), program[w.OPERAND], program[w.TILE_STRIDE]
    group_rows = _group_rows(program, rows, rows, threads)
    scratch_bytes = CACHE_LINE + 3 * group_rows * stride + program[w.TRANSPOSED_BYTES]
    scratch = np.empty(MAX_LINES + scratch_bytes // 8, np.int64)
    spare = (address_of(scratch) + 8 * MAX_LINES + CACHE_LINE) & -CACHE_LINE
    filling, filled = spare + group_rows * stride, spare + 2 * group_rows * stride
    if program[w.ATTENTION]:
        edge_weights = np.empty(most_sources, np.float32)
    row_span = program[w.WIDTH] * ITEM_BYTES[program[w.TABLE_FORMAT]] + CACHE_LINE - 1
    row_span = (row_span & -CACHE_LINE) + CACHE_LINE * (len(others) > 0)  # those are not aligned
    hop = Hop(
        program, weights, address_of(table), table.strides[0],
        address_of(others), others.strides[0],
        own, offsets, sources, edge_weights, np.empty(most_sources, np.int64), scratch, row_span,
        filled + group_rows * stride,
        np.empty((group_rows, program[w.SKIPS_ZEROS] * stride // 4), np.int32),
        np.empty((group_rows, program[w.WIDE_FLOATS]), np.float32),
    )  # fmt: skip

    result = Group(0, 0, 0, 0, 0)
    while True:
        wanted = _group_rows(program, rows, rows - atomic_load(address_of(claimed)), threads)
        start = min(fetch_add(address_of(claimed), wanted), rows)
        stop = min(start + wanted, rows)
        target = address_of(out) + start * out.strides[0]
        next_result = Group(start, stop, target, program[w.OUT_FORMAT], out.strides[0])
        upcoming = Group(start, stop, filling, operand, stride)
        if len(program) == w.HEADER_WORDS:
            gather(hop, next_result)
        elif result.start == result.stop:
            gather(hop, upcoming)
        else:
            _multiply_and_gather(hop, filled, spare, result, upcoming)
        result, filling, filled = next_result, filled, filling
        if start == stop:
            break


@helper
def _group_rows(program: Offsets, rows: int, left: int, threads: int) -> int:
    """Large groups read the weights less often; small last ones let the threads end together."""
    # Fewer rows than these take no less time.
    fewest = TILE_ROWS if program[w.TRANSPOSED_BYTES] else 2 * ROW_STEP
    least = min(max(ROW_STEP * -(-rows // (ROW_STEP * threads)), fewest), TILE_ROWS)
    return max(least, min(left // (4 * threads * TILE_ROWS) * TILE_ROWS, MAX_GROUP_ROWS))


@helper
def _multiply_and_gather(hop: Hop, inputs: int, spare: int, result: Group, upcoming: Group) -> None:
    """Run the products on `inputs`. Meanwhile each gathers its share of the upcoming rows."""
    program, rows = hop.program, result.stop - result.start
    rows += rows % ROW_STEP
    steps, dense = 0, w.HEADER_WORDS
    while dense < len(program):
        end, first_steps = program[dense + w.END], steps
        for panel in range(dense + w.DENSE_WORDS, end, w.PANEL_WORDS):
            steps += program[panel + w.DEPTH]
        passed_on = Group(
            result.start, result.stop, spare, program[w.OPERAND], program[w.TILE_STRIDE]
        )
        out = final = result if end == len(program) else passed_on
        is_unfinished = program[dense + w.ROW_STEPS] | program[dense + w.RESIDUAL]
        if is_unfinished:
            out = Group(0, rows, address_of(hop.wide), FP32, hop.wide.strides[0])
        by_rows = (
            dense == w.HEADER_WORDS and program[w.SKIPS_ZEROS] and _has_few_words(hop, inputs, rows)
        )
        transpose_rows(
            hop.transposed, inputs, program[w.OPERAND], program[w.TILE_STRIDE], rows,
            program[dense + w.SPARSE_INPUTS],
        )  # fmt: skip
        pieces = rows if by_rows else (end - dense - w.DENSE_WORDS) // w.PANEL_WORDS
        start, stop = _due(upcoming, first_steps, program), _due(upcoming, steps, program)
        gathered = start
        for piece in range(pieces):
            due = start + (stop - start) * (piece + 1) // pieces
            if by_rows:
                _multiply_row(hop, dense, piece, inputs, out, gathered, due)
            else:
                _multiply_group(hop, dense, piece, inputs, rows, out, gathered, due)
            aggregate(hop, upcoming, gathered, due)
            gathered = due
        if is_unfinished:
            _finish_rows(hop, dense, rows, final)
        inputs, spare, dense = spare, inputs, end


@helper
def _due(upcoming: Group, steps: int, program: Offsets) -> int:
    return int(upcoming.start + (upcoming.stop - upcoming.start) * steps // program[w.STEPS])


@helper
def _has_few_words(hop: Hop, inputs: int, rows: int) -> bool:
    """It leaves them listed in `hop.used`."""
    depth, used = hop.program[w.HEADER_WORDS + w.DENSE_WORDS + w.DEPTH], 0
    for row in range(rows):
        listed, words = address_of(hop.used[row, 1:]), inputs + row * hop.program[w.TILE_STRIDE]
        hop.used[row, 0] = list_used_words(listed, words, depth)
        used += hop.used[row, 0]
        if used > BY_ROWS_BELOW * rows * depth:
            return False
    return True


@helper
def _multiply_row(
    hop: Hop, dense: int, row: int, inputs: int, out: Group, start: int, stop: int
) -> None:
    """One row's non-zero words by every panel, while prefetching for rows start:stop."""
    program, steps = hop.program, hop.used[row, 0]
    cursor, pace = start_reading(hop, start, stop, steps)
    for panel in range(dense + w.DENSE_WORDS, program[dense + w.END], ROW_PANELS * w.PANEL_WORDS):
        writes = out.address + program[panel + w.FIRST_OUTPUT] * ITEM_BYTES[out.form]
        multiply_panel(
            writes + row * out.stride, out.form, 0,
            inputs + row * program[w.TILE_STRIDE], program[w.OPERAND],
            (program[panel + w.DEPTH] + 1) * PANEL_BYTES,
            min((program[dense + w.END] - panel) // w.PANEL_WORDS, ROW_PANELS),
            address_of(hop.weights) + 4 * program[panel + w.START], steps,
            address_of(hop.used[row, 1:]), program[dense + w.RELU],
            address_of(hop.reads), hop.row_span, cursor, pace,
        )  # fmt: skip


@helper
def _multiply_group(
    hop: Hop, dense: int, index: int, inputs: int, rows: int, out: Group, start: int, stop: int
) -> None:
    """Every row by one panel, while prefetching for rows start:stop."""
    program, panel = hop.program, dense + w.DENSE_WORDS + index * w.PANEL_WORDS
    operand, stride, relu = program[w.OPERAND], program[w.TILE_STRIDE], program[dense + w.RELU]
    weights, depth = (
        address_of(hop.weights) + 4 * program[panel + w.START],
        program[panel + w.DEPTH],
    )
    reads = inputs + program[panel + w.FIRST_INPUT] * ITEM_BYTES[operand]
    writes = out.address + program[panel + w.FIRST_OUTPUT] * ITEM_BYTES[out.form]
    tiles = 0 if program[dense + w.SPARSE_INPUTS] else (rows + TILE_ROWS - 1) // TILE_ROWS
    cursor, pace = start_reading(hop, start, stop, tiles * depth)
    if not tiles:
        multiply_sparse(writes, out.form, out.stride, rows, hop.transposed, weights, relu)
    for row in range(0, tiles * TILE_ROWS, TILE_ROWS):
        multiply_panel(
            writes + row * out.stride, out.form, out.stride, reads + row * stride, operand, stride,
            min(rows - row, TILE_ROWS), weights, depth, 0, relu,
            address_of(hop.reads), hop.row_span, cursor, pace,
        )  # fmt: skip
        cursor += depth * pace


@helper
def _finish_rows(hop: Hop, dense: int, rows: int, out: Group) -> None:
    width, steps = (
        hop.program[dense + w.OUTPUTS],
        hop.weights[hop.program[dense + w.ROW_STEPS_START] :],
    )
    for row in range(rows):
        run_row_steps(hop.wide[row, :width], steps, hop.program[dense + w.ROW_STEPS])
        # The row is copied into its format, with the node's input row as a neighbour or without.
        hop.addresses[0] = locate(hop, hop.own[min(out.start + row, out.stop - 1)])
        aggregate_row(
            out.address + row * out.stride, out.form, FP32, width,
            address_of(hop.wide) + row * hop.wide.strides[0], address_of(hop.addresses),
            hop.program[dense + w.RESIDUAL], SUM, 0, 1.0, 1.0,
        )  # fmt: skip
