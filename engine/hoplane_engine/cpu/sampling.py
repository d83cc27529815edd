"""Kernels that turn sampled edges into the blocks that a hop reads."""

import threading

import numpy as np

from hoplane_engine.arrays import Floats, Offsets, Rows
from hoplane_engine.backend import Block
from hoplane_engine.cpu.memory import address_of, prefetch
from hoplane_engine.graph import Edges
from hoplane_engine.jit import kernel
from hoplane_engine.lists import copy_run
from hoplane_engine.plan import Sampling

UNSEEN = -1

_AHEAD = 24
_NONE_KEPT = np.empty(0, np.int32)


class _Positions(threading.local):
    by_node: Rows = np.empty(0, np.int32)


class HostSampler:
    """The two primitives of a `Backend` that read and write lists of nodes."""

    def __init__(self) -> None:
        self._positions = _Positions()

    def sample(self, edges: Edges, nodes: Rows, sampling: Sampling) -> Block:
        block = Block(nodes, *edges.first(nodes, sampling.fanout))
        return with_loops(block, edges) if sampling.loops else block

    def compact(self, block: Block, num_nodes: int, kept: Rows | None = None) -> tuple[Block, Rows]:
        positions = self._positions
        if len(positions.by_node) < num_nodes:
            positions.by_node = np.full(num_nodes + num_nodes // 8, UNSEEN, np.int32)
        kept = _NONE_KEPT if kept is None else kept
        frontier, own = renumber(block.own, block.sources, positions.by_node, kept)
        return Block(own, block.offsets, block.sources, block.weights), frontier


def with_loops(block: Block, edges: Edges) -> Block:
    """The block, with each node as its own first source and with GCN's weights."""
    offsets, sources = _add_loops(block.own, block.offsets, block.sources)
    return Block(block.own, offsets, sources, _weigh(offsets, edges.degrees_of(sources)))


@kernel
def _add_loops(own: Rows, offsets: Offsets, sources: Rows) -> tuple[Offsets, Rows]:
    ends = np.zeros(len(own) + 1, np.int64)
    looped = np.empty(len(own) + len(sources), np.int32)
    count = 0
    for i in range(len(own)):
        node, first, last = own[i], offsets[i], offsets[i + 1]
        looped[count] = node
        count += 1
        for edge in range(first, last):
            if sources[np.uint64(edge)] == node:
                copy_run(sources, first, looped, count, count + edge - first)
                count, first = count + edge - first, edge + 1
        copy_run(sources, first, looped, count, count + last - first)
        ends[i + 1] = count = count + last - first
    return ends, looped[:count]


@kernel
def _weigh(offsets: Offsets, degrees: Rows) -> Floats:
    weights = np.empty(len(degrees), np.float32)
    for edge in range(len(degrees)):
        weights[edge] = np.float32(1) / np.sqrt(np.float32(degrees[edge] + 1))
    for i in range(len(offsets) - 1):
        loop, sampled = offsets[i], offsets[i + 1] - offsets[i] - 1
        factor = weights[loop] * np.float32(degrees[loop] / max(sampled, 1))
        weights[loop] *= weights[loop]
        for edge in range(loop + 1, offsets[i + 1]):
            weights[np.uint64(edge)] *= factor
    return weights


@kernel
def renumber(own: Rows, sources: Rows, position: Rows, kept: Rows) -> tuple[Rows, Rows]:
    """Return the distinct nodes of both lists, and `own` as positions among them.

    `sources` becomes positions in place. `position` has an entry for every node of the graph,
    and is UNSEEN before and after. `kept` is as in `Backend.compact`, or empty: a negative
    entry then stays as it is.
    """
    frontier = np.empty(min(len(own) + len(sources), len(position)) + 1, np.int32)
    own_positions = np.empty(len(own), np.int32)
    count = 0
    for i in range(len(own) + len(sources)):
        node = own[i] if i < len(own) else sources[np.uint64(i - len(own))]
        if i + _AHEAD < len(own) + len(sources) and len(sources):
            prefetch(address_of(position) + 4 * sources[np.uint64(max(i + _AHEAD - len(own), 0))])
        place = kept[np.uint32(node)] if len(kept) else node
        if place >= 0:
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
