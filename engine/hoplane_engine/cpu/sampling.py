"""Kernels that find the rows which a hop reads."""

import numpy as np

from hoplane_engine.arrays import Floats, Offsets, Rows
from hoplane_engine.backend import Block
from hoplane_engine.cpu.memory import prefetch
from hoplane_engine.graph import Adjacency
from hoplane_engine.jit import kernel

_AHEAD = 24
UNSEEN = -1


@kernel
def first_neighbours(
    indptr: Offsets, indices: Rows, nodes: Rows, fanout: int
) -> tuple[Offsets, Rows]:
    """Return each node's first `fanout` in-neighbours, as CSR offsets and sources."""
    offsets = np.empty(len(nodes) + 1, np.int64)
    starts = np.empty(len(nodes), np.int64)
    offsets[0] = total = 0
    for i in range(len(nodes)):
        node = np.uint32(nodes[i])
        starts[i] = indptr[node]
        total += min(indptr[node + np.uint32(1)] - starts[i], fanout)
        offsets[i + 1] = total
    sources = np.empty(total, np.int32)
    for i in range(-_AHEAD, len(nodes)):
        if i + _AHEAD < len(nodes):
            upcoming = np.int64(indices.ctypes.data) + 4 * starts[i + _AHEAD]
            prefetch(upcoming)
            prefetch(upcoming + 4 * (offsets[i + _AHEAD + 1] - offsets[i + _AHEAD] - 1))
        if i >= 0:
            for k in range(offsets[i + 1] - offsets[i]):
                sources[np.uint64(offsets[i] + k)] = indices[np.uint64(starts[i] + k)]
    return offsets, sources


def with_loops(block: Block, adjacency: Adjacency) -> Block:
    """The block, with each node as its own first source and with GCN's weights."""
    return Block(block.own, *_weigh(block.own, block.offsets, block.sources, adjacency.degrees))


@kernel
def _weigh(
    own: Rows, offsets: Offsets, sources: Rows, degrees: Rows
) -> tuple[Offsets, Rows, Floats]:
    ends = np.zeros(len(own) + 1, np.int64)
    looped = np.empty(len(own) + len(sources), np.int32)
    weights = np.empty(len(looped), np.float32)
    count = 0
    for i in range(len(own)):
        looped[count] = own[i]
        count += 1
        for edge in range(offsets[i], offsets[i + 1]):
            looped[np.uint64(count)] = sources[np.uint64(edge)]
            count += sources[np.uint64(edge)] != own[i]
        ends[i + 1] = count
    # Apart from the rest, so that many of these scattered reads are in flight at once.
    for edge in range(count):
        weights[edge] = degrees[np.uint32(looped[edge])] + 1
    for edge in range(count):
        weights[edge] = np.float32(1) / np.sqrt(weights[edge])
    for i in range(len(own)):
        first, sampled = ends[i], ends[i + 1] - ends[i] - 1
        factor = weights[first] * np.float32(degrees[np.uint32(own[i])] / max(sampled, 1))
        weights[first] *= weights[first]
        for edge in range(first + 1, ends[i + 1]):
            weights[np.uint64(edge)] *= factor
    return ends, looped[:count], weights[:count]


@kernel
def renumber(own: Rows, sources: Rows, position: Rows) -> tuple[Rows, Rows]:
    """Return the distinct nodes of both lists, and `own` as positions among them.

    `sources` becomes positions in place. `position` has an entry for every node of the graph,
    and is UNSEEN before and after.
    """
    frontier = np.empty(min(len(own) + len(sources), len(position)) + 1, np.int32)
    own_positions = np.empty(len(own), np.int32)
    count = 0
    for i in range(len(own) + len(sources)):
        node = own[i] if i < len(own) else sources[np.uint64(i - len(own))]
        # Written without a branch: whether a node is new cannot be predicted.
        seen_at = position[np.uint32(node)]
        is_new = int(seen_at == UNSEEN)
        place = seen_at + is_new * (count - UNSEEN)
        position[np.uint32(node)] = place
        frontier[np.uint64(count)] = node
        count += is_new
        if i < len(own):
            own_positions[i] = place
        else:
            sources[np.uint64(i - len(own))] = place
    for i in range(count):
        position[np.uint32(frontier[i])] = UNSEEN
    return frontier[:count], own_positions
