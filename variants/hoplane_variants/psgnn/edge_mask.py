"""Edge pruning and sprouting (Eq. 3.6 to 3.8)."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from hoplane_engine.arrays import Array, Floats, Rows
from hoplane_engine.edge_rule import distances
from hoplane_engine.graph import Adjacency
from hoplane_engine.hash_order import build_adjacency
from hoplane_variants.psgnn.schedule import surviving


@dataclass(frozen=True)
class Links:
    """The graph's edges and the candidates. An edge and its reverse are one link, with one fate."""

    adjacency: Adjacency
    link_of_edge: Array
    ends: Rows
    """[2, links]."""
    sizes: Array
    """How many edges each link stands for; 0 for a loop, which stays and is not counted."""
    is_original: Array

    @classmethod
    def join(cls, original: Adjacency, candidates: Rows, keys: Array) -> Self:
        """`candidates` is [2, pairs]. Those that the graph joins, either way, are left out."""
        nodes, edge_index = original.num_nodes, original.edge_index
        known = _link_numbers(edge_index, nodes)
        new = candidates[:, ~np.isin(_link_numbers(candidates, nodes), known)]
        adjacency = build_adjacency(np.concatenate([edge_index, new, new[::-1]], axis=1), keys)
        numbers, link_of_edge, sizes = np.unique(
            _link_numbers(adjacency.edge_index, nodes), return_inverse=True, return_counts=True
        )
        ends = np.array(np.divmod(numbers, nodes), np.int32)
        return cls(
            adjacency, link_of_edge, ends, sizes * (ends[0] != ends[1]), np.isin(numbers, known)
        )


def _link_numbers(edge_index: Rows, nodes: int) -> Array:
    return np.asarray(edge_index.min(axis=0).astype(np.int64) * nodes + edge_index.max(axis=0))


class EdgeMask:
    predictions: Floats
    """Those of the last update."""
    cutoff: float
    """The greatest distance between them along a kept edge."""

    def __init__(self, links: Links) -> None:
        self._links = links
        self._kept = links.is_original
        self._edges = int(links.sizes[links.is_original].sum())

    @property
    def sparsity(self) -> float:
        return 1 - int(self._links.sizes[self._kept].sum()) / self._edges if self._edges else 0.0

    def update(self, sparsity: float, regrowth: float, predictions: Floats) -> Adjacency:
        links, count = self._links, surviving(self._edges, sparsity)
        distance = distances(predictions, *links.ends)
        kept = (links.sizes == 0) & links.is_original
        kept[self._nearest(distance, self._kept, count - int(regrowth * count))] = True
        kept[self._nearest(distance, ~kept, count - links.sizes[kept].sum())] = True
        self._kept, self.predictions = kept, predictions
        self.cutoff = float(distance[kept].max(initial=0))
        return links.adjacency.keeping(kept[links.link_of_edge])

    def _nearest(self, distance: Floats, among: Array, edges: int) -> Array:
        """The fewest links, nearest first, that hold `edges` edges."""
        links = np.flatnonzero(among & (self._links.sizes > 0))
        if edges <= 0:
            return links[:0]
        if edges < len(links):
            links = links[np.argpartition(distance[links], edges)[:edges]]
        links = links[np.argsort(distance[links])]
        return links[: np.searchsorted(np.cumsum(self._links.sizes[links]), edges) + 1]
