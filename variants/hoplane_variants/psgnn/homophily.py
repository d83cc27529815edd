"""Whether a graph's edges join nodes of like labels."""

import numpy as np

from hoplane_engine.arrays import Array, Rows
from hoplane_engine.edge_rule import distances
from hoplane_engine.graph import Adjacency
from hoplane_variants.data.labels import Labels
from hoplane_variants.psgnn.propagation import seed_labels

_FEWEST_EDGES = 20
_HOMOPHILIC = 0.3


def homophily(adjacency: Adjacency, labels: Labels, train: Rows) -> float | None:
    """The correlation of the labels at the two ends of an edge between training nodes.

    It is 0 for random edges, however rare a class is; None if there are too few such edges.
    """
    seeds = seed_labels(labels, train)
    is_training = np.zeros(len(seeds), bool)
    is_training[train] = True
    edges = adjacency.edge_index
    edges = edges[:, is_training[edges].all(axis=0) & (edges[0] != edges[1])]
    if edges.shape[1] < _FEWEST_EDGES:
        return None
    shares: Array = np.bincount(edges.ravel(), minlength=len(seeds)) / edges.size
    variance = (shares @ np.square(seeds) - np.square(shares @ seeds)).sum()
    if variance < 1e-9:
        return 1.0
    return float(
        1 - np.square(distances(seeds, *np.ascontiguousarray(edges))).mean() / (2 * variance)
    )


def is_homophilic(score: float | None) -> bool:
    """Without evidence, assume what a GNN does."""
    return score is None or score >= _HOMOPHILIC
