"""What the PSGNN variants of one build share: the training labels, and the possible edges."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from hoplane_engine.arrays import Floats
from hoplane_engine.plan import Sampling
from hoplane_variants.minibatch import Inputs
from hoplane_variants.preparation import Prepared
from hoplane_variants.psgnn.candidates import HYPEREDGE_FANOUT, nearest_neighbours, strong_pairs
from hoplane_variants.psgnn.edge_mask import Links
from hoplane_variants.psgnn.propagation import seed_labels


@dataclass(frozen=True)
class Guidance:
    seeds: Floats
    links: Links
    is_homophilic: bool

    @classmethod
    def find(cls, data: Prepared, inputs: Inputs, is_homophilic: bool, seed: int) -> Self:
        """Where edges join unlike nodes, a neighbour's neighbour is no candidate."""
        everyone, topology = np.arange(len(data.x), dtype=np.int32), None
        if is_homophilic:
            topology = inputs.backend.sample(inputs.adjacency, everyone, Sampling(HYPEREDGE_FANOUT))
        pairs = strong_pairs(nearest_neighbours(inputs.table, seed), topology)
        seeds = seed_labels(data.labels, data.split.train)
        return cls(seeds, Links.join(inputs.adjacency, pairs, data.keys), is_homophilic)
