"""The Triton kernels.

Lists of nodes may hold PAD, so that their sizes need not be known on the host. Every sum runs in
fp32 and in one fixed order, so an answer is the same to the bit in any batch.
"""

# mypy: disable-error-code="untyped-decorator"

from collections.abc import Callable
from typing import Any

import triton
import triton.language as tl
from triton.language import tensor

from hoplane_engine.graph import NO_NODE

PAD = tl.constexpr(NO_NODE)


def _kernel(*varying: str) -> Callable[[Any], Any]:
    """Triton would compile again, in some request, when these change their divisibility."""
    return triton.jit(do_not_specialize=varying, do_not_specialize_on_alignment=varying)  # type: ignore[no-any-return]


@triton.jit
def _to_bf16(x: tensor) -> tensor:
    """Rounded to nearest even, and still fp32. Such values multiply exactly in tf32."""
    bits = x.to(tl.int32, bitcast=True)
    rounded = ((bits + 0x7FFF + ((bits >> 16) & 1)) & -0x10000).to(tl.float32, bitcast=True)
    return tl.where(x == x, rounded, x)  # a GPU's NaN would overflow into -0


@_kernel("nodes", "count", "stride", "fanout")
def sample(
    heads: tensor, degrees: tensor, nodes: tensor, sources: tensor, weights: tensor, count: tensor,
    stride: tensor, fanout: tensor,
    loops: tl.constexpr, tile_rows: tl.constexpr, tile_slots: tl.constexpr,
) -> None:  # fmt: skip
    """Give each node `fanout` + `loops` sources from its row of `heads`, as `with_loops` does."""
    row = (tl.program_id(0) * tile_rows + tl.arange(0, tile_rows))[:, None].to(tl.int64)
    slot = tl.arange(0, tile_slots)[None, :]
    node = tl.load(nodes + row, mask=row < count, other=PAD)
    is_listed = (node != PAD) & (slot >= loops) & (slot < fanout + loops)
    source = tl.load(heads + node.to(tl.int64) * stride + (slot - loops), mask=is_listed, other=PAD)
    place, is_kept = row * (fanout + loops) + slot, (row < count) & (slot < fanout + loops)
    if loops:
        source = tl.where(source == node, PAD, source)
        sampled = tl.sum((source != PAD).to(tl.float32), axis=1)[:, None]
        source = tl.where(slot == 0, node, source)
        degree = tl.load(degrees + source, mask=source != PAD, other=0).to(tl.float32)
        own_degree = tl.load(degrees + node, mask=node != PAD, other=0).to(tl.float32)
        scaled_up = tl.where(slot == 0, 1.0, own_degree / tl.maximum(sampled, 1.0))
        weight = scaled_up / tl.sqrt((degree + 1) * (own_degree + 1))
        tl.store(weights + place, weight, mask=is_kept)
    tl.store(sources + place, source, mask=is_kept)


@_kernel("count")
def claim(nodes: tensor, holders: tensor, count: tensor, tile: tl.constexpr) -> None:
    """Any one of a node's entries becomes its holder. No answer depends on which."""
    entry = tl.program_id(0) * tile + tl.arange(0, tile)
    node = tl.load(nodes + entry, mask=entry < count, other=PAD)
    tl.store(holders + node, entry, mask=node != PAD)


@_kernel("count")
def number(
    nodes: tensor, holders: tensor, places: tensor, distinct: tensor, taken: tensor, count: tensor,
    tile: tl.constexpr,
) -> None:  # fmt: skip
    """Each holder puts its node in `distinct`, and notes the place."""
    entry = tl.program_id(0) * tile + tl.arange(0, tile)
    node = tl.load(nodes + entry, mask=entry < count, other=PAD)
    holds = tl.load(holders + node, mask=node != PAD, other=-1) == entry
    first = tl.atomic_add(taken, tl.sum(holds.to(tl.int32)))
    place = first + tl.cumsum(holds.to(tl.int32)) - 1
    tl.store(distinct + place, node, mask=holds)
    tl.store(places + entry, place, mask=holds)


@_kernel("count")
def renumber(
    nodes: tensor, holders: tensor, places: tensor, count: tensor, tile: tl.constexpr
) -> None:
    entry = tl.program_id(0) * tile + tl.arange(0, tile)
    node = tl.load(nodes + entry, mask=entry < count, other=PAD)
    holder = tl.load(holders + node, mask=node != PAD, other=0)
    tl.store(nodes + entry, tl.load(places + holder, mask=node != PAD), mask=node != PAD)


@_kernel("count", "table_vectors", "vectors", "bytes_a_miss")
def ship(
    table: tensor, cache: tensor, slots: tensor, reads: tensor, nodes: tensor, out: tensor,
    shipped: tensor, count: tensor, table_vectors: tensor, vectors: tensor, bytes_a_miss: tensor,
    cached: tl.constexpr, tile_rows: tl.constexpr, tile_words: tl.constexpr,
) -> None:  # fmt: skip
    """Copy the first `vectors` 16-byte vectors of each node's row. The nodes are distinct.

    `table` may be pinned host memory: what crosses the bus is then just what is loaded here.
    """
    row = (tl.program_id(0) * tile_rows + tl.arange(0, tile_rows)).to(tl.int64)
    word = (tl.program_id(1) * tile_words + tl.arange(0, tile_words))[None, :]
    node = tl.load(nodes + row, mask=row < count, other=PAD)
    is_node, is_wanted = node != PAD, word < 4 * vectors
    misses = is_node
    if cached:
        slot = tl.load(slots + node, mask=is_node, other=-1)
        misses = is_node & (slot < 0)
    origin = table + (node.to(tl.int64) * table_vectors * 4)[:, None] + word
    words = tl.load(origin, mask=misses[:, None] & is_wanted, other=0)
    if cached:
        origin = cache + (slot.to(tl.int64) * table_vectors * 4)[:, None] + word
        words |= tl.load(origin, mask=(slot >= 0)[:, None] & is_wanted, other=0)
    tl.store(out + (row * vectors * 4)[:, None] + word, words, mask=is_node[:, None] & is_wanted)
    if tl.program_id(1) == 0:
        moved = tl.sum(misses.to(tl.int64)) * bytes_a_miss
        tl.atomic_add(shipped, moved, mask=moved > 0, sem="relaxed")
        if cached:
            tl.atomic_add(reads + node, 1, mask=is_node, sem="relaxed")


@_kernel("own", "offsets", "sources", "weights", "stride", "width", "own_column", "parts")
def aggregate(
    rows: tensor, own: tensor, offsets: tensor, sources: tensor, weights: tensor, gains: tensor,
    out: tensor, stride: tensor, width: tensor, own_column: tensor, parts: tensor, slope: tensor,
    reduce: tl.constexpr, rounds: tl.constexpr, tile_edges: tl.constexpr,
    tile_columns: tl.constexpr,
) -> None:  # fmt: skip
    """Some columns of one part of one output: gains[0] * its own row + gains[1] * the reduction.

    `weights` has one entry for each edge or, with attention, two for each row and head.
    """
    output, part = tl.program_id(0).to(tl.int64), tl.program_id(1)
    node = tl.load(own + output).to(tl.int64)
    if node != PAD:
        column = tl.program_id(2) * tile_columns + tl.arange(0, tile_columns)
        own_gain, gain = tl.load(gains + 2 * part), tl.load(gains + 2 * part + 1)
        start, stop = tl.load(offsets + output), tl.load(offsets + output + 1)
        stop = tl.where(gain != 0, stop, start)
        total = tl.full([tile_columns], -float("inf") if reduce == "max" else 0.0, tl.float32)
        mass, peak = tl.full([], 0.0, tl.float32), tl.full([], -3e38, tl.float32)
        while start < stop:
            edge = start + tl.arange(0, tile_edges)
            source = tl.load(sources + edge, mask=edge < stop, other=PAD).to(tl.int64)
            is_edge = source != PAD
            is_read = is_edge[:, None] & (column < width)[None, :]
            values = tl.load(rows + source[:, None] * stride + column[None, :], is_read, other=0.0)
            values = values.to(tl.float32)
            if rounds:
                values = _to_bf16(values)
            weight = is_edge.to(tl.float32)
            if reduce == "gcn":
                weight = tl.load(weights + edge, mask=is_edge, other=0.0)
            if reduce == "attention":
                score = tl.load(weights + source * 2 * parts + part, mask=is_edge, other=0.0)
                score += tl.load(weights + (node * 2 + 1) * parts + part)
                score = tl.where(is_edge, tl.where(score > 0, score, score * slope), -float("inf"))
                higher = tl.maximum(peak, tl.max(score))
                weight, shrink = tl.exp(score - higher), tl.exp(peak - higher)
                total, mass, peak = total * shrink, mass * shrink, higher
            if reduce == "max":
                values = tl.where(is_edge[:, None], values, -float("inf"))
                total = tl.maximum(total, tl.max(values, axis=0))
            else:
                total += tl.sum(values * weight[:, None], axis=0)
            mass += tl.sum(weight)
            start += tile_edges
        if reduce == "mean" or reduce == "attention":
            total /= tl.maximum(mass, 1.0)
        if reduce == "max":
            total = tl.where(mass > 0, total, 0.0)
        is_read = column < tl.where(own_gain != 0, width, 0)
        term = tl.load(rows + node * stride + own_column + column, is_read, other=0.0)
        term = term.to(tl.float32)
        if rounds:
            term = _to_bf16(term)
        result = own_gain * term + gain * total
        tl.store(out + (output * parts + part) * width + column, result, mask=column < width)


@_kernel("own", "count", "stride", "out_stride")
def multiply(
    rows: tensor, weight: tensor, bias: tensor, own: tensor, out: tensor, count: tensor,
    stride: tensor, out_stride: tensor, outputs: tensor,
    depth: tl.constexpr, rounds: tl.constexpr, precision: tl.constexpr, relu: tl.constexpr,
    tile_rows: tl.constexpr, tile_outputs: tl.constexpr, tile_depth: tl.constexpr,
) -> None:  # fmt: skip
    """out = rows @ weight + bias. With `own`, the tiles from its first PAD on are left out."""
    first, is_needed = tl.program_id(0).to(tl.int64) * tile_rows, True
    if own is not None:
        is_needed = tl.load(own + first) != PAD
    if is_needed:
        row = (first + tl.arange(0, tile_rows))[:, None]
        output = (tl.program_id(1) * tile_outputs + tl.arange(0, tile_outputs))[None, :]
        total = tl.zeros([tile_rows, tile_outputs], tl.float32)
        for start in range(0, depth, tile_depth):
            k = start + tl.arange(0, tile_depth)
            is_read = (row < count) & (k < depth)[None, :]
            left = tl.load(rows + row * stride + k[None, :], is_read, other=0.0).to(tl.float32)
            if rounds:
                left = _to_bf16(left)
            is_read = (k < depth)[:, None] & (output < outputs)
            right = tl.load(weight + k[:, None] * outputs + output, is_read, other=0.0)
            total = tl.dot(left, right, total, input_precision=precision)
        total += tl.load(bias + output, mask=output < outputs, other=0.0)
        if relu:
            total = tl.maximum(total, 0.0, propagate_nan=tl.PropagateNan.ALL)
        tl.store(out + row * out_stride + output, total, mask=(row < count) & (output < outputs))
