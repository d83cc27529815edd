"""An adjacency on the device. A sample is a list's first k, so those are all that it needs."""

import numpy as np
import torch

from hoplane_engine.arrays import Rows
from hoplane_engine.cuda.card import Card
from hoplane_engine.graph import NO_NODE, Edges

LARGEST_FANOUT = 127

_NODES_A_WRITE = 1 << 16


class Heads:
    """Row v of `sources` is v's first `fanout` sources, then NO_NODE."""

    def __init__(self, card: Card, edges: Edges, capacity: int, fanout: int, loops: bool) -> None:
        self._card, self._edges, self.num_nodes = card, edges, capacity
        self.sources = torch.full(
            (capacity, fanout), NO_NODE, dtype=torch.int32, device=card.device
        )
        self.degrees = self.sources.new_zeros(capacity) if loops else None
        self.follow(np.arange(edges.num_nodes, dtype=np.int32))

    def follow(self, nodes: Rows) -> None:
        fanout = self.sources.shape[1]
        for chunk in np.split(nodes, range(_NODES_A_WRITE, len(nodes), _NODES_A_WRITE)):
            offsets, sources = self._edges.first(chunk, fanout)
            rows = np.full((len(chunk), fanout), NO_NODE, np.int32)
            rows[np.arange(fanout) < np.diff(offsets)[:, None]] = sources
            self._card.put_rows(self.sources, chunk, rows)
            if self.degrees is not None:
                self._card.put_rows(self.degrees, chunk, self._edges.degrees_of(chunk))
