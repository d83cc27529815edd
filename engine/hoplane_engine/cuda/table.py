"""A feature table as the device reads it."""

import numpy as np
import torch

from hoplane_engine.arrays import Rows
from hoplane_engine.cuda.cache import RowCache, rows_within
from hoplane_engine.cuda.card import Card
from hoplane_engine.cuda.program import in_vectors
from hoplane_engine.live.graph import LiveGraph
from hoplane_engine.mapping import release

_ROWS_A_WRITE = 1 << 14


def stride_of(graph: LiveGraph, name: str) -> int:
    table = graph.built.tables[name]
    return in_vectors(table.shape[1] * table.itemsize)


class DeviceTable:
    """`rows` holds the bytes of `capacity` nodes: on the device if `budget` allows, else pinned."""

    def __init__(self, card: Card, graph: LiveGraph, name: str, capacity: int, budget: int) -> None:
        self._card, self._features, self._name = card, graph.features, name
        built, shape = graph.built.tables[name], (capacity, stride_of(graph, name))
        self.is_resident = budget >= shape[0] * shape[1]
        self.cache: RowCache | None = None
        if self.is_resident:
            self.rows = torch.zeros(shape, dtype=torch.uint8, device=card.device)
        else:
            self.rows = card.registered(shape[0] * shape[1]).view(shape)
        for start in range(0, len(built), _ROWS_A_WRITE):
            chunk = torch.from_numpy(built[start : start + _ROWS_A_WRITE].view(np.uint8).copy())
            self.rows[start : start + len(chunk), : chunk.shape[1]].copy_(chunk)
        release(built)
        self.follow(np.flatnonzero(graph.features.places).astype(np.int32))
        if not self.is_resident and (kept := rows_within(budget, *shape)):
            self.cache = RowCache(card, self.rows.numpy(), kept)

    def __len__(self) -> int:
        return len(self.rows)

    def follow(self, nodes: Rows) -> None:
        """Take these nodes' written rows. A removed node's becomes zeros."""
        places, written = self._features.places, self._features.tables[self._name].view(np.uint8)
        for chunk in np.split(nodes, range(_ROWS_A_WRITE, len(nodes), _ROWS_A_WRITE)):
            rows = np.zeros((len(chunk), self.rows.shape[1]), np.uint8)
            has_row = chunk < len(places)
            has_row[has_row] = places[chunk[has_row]] < 0
            rows[has_row, : written.shape[1]] = written[~places[chunk[has_row]]]
            if self.is_resident:
                self._card.put_rows(self.rows, chunk, rows)
            else:
                self.rows.numpy()[chunk] = rows
            if self.cache:
                self.cache.refresh(chunk)
