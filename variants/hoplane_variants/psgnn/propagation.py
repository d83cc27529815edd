"""Label propagation (section 3.2.1). Only training labels propagate."""

import numpy as np

from hoplane_engine.arrays import Floats, Rows
from hoplane_engine.backend import Backend
from hoplane_engine.graph import Adjacency
from hoplane_engine.layers import Layer
from hoplane_engine.plan import Aggregate
from hoplane_variants.data.labels import Labels
from hoplane_variants.minibatch import Inputs

_HOPS = 10
_MEAN = Aggregate(reduce="mean", join="add", own_weight=0, fanout=None)


def seed_labels(labels: Labels, train: Rows) -> Floats:
    """[nodes, classes]: a training node's class is 1, and all else 0. Absent labels are -1."""
    seeds = np.zeros((len(labels.y), len(labels.classes)), np.float32)
    if labels.multilabel:
        seeds[train] = 2.0 * labels.y[train] - 1
    else:
        seeds[train, labels.y[train]] = 1
    return seeds


def propagate(backend: Backend, adjacency: Adjacency, seeds: Floats, train: Rows) -> Floats:
    """Eq. 3.3, with the training nodes clamped."""
    classes, everyone = seeds.shape[1], np.arange(len(seeds), dtype=np.int32)
    spread, known = seeds.copy(), seeds[train]
    block = backend.sample(adjacency, everyone, _MEAN.sampling)
    inputs = Inputs(backend, spread, classes, adjacency)
    for _ in range(_HOPS):
        spread[:] = inputs.aggregate(Layer(_MEAN, classes), block)[:, :classes]
        spread[train] = known
    return spread
