"""Orders the feature columns, most useful first."""

import numpy as np

from hoplane_engine.arrays import Array, Rows
from hoplane_variants.lowering import Lowered
from hoplane_variants.minibatch import Inputs


def saliency(master: Lowered, inputs: Inputs, n_id: Rows) -> Array:
    """Score each column: the norm of its first-layer weights times the spread of what they see.

    SAGE's own and neighbour halves add up.
    """
    first = master.layers(inputs.width)[0]
    block = inputs.backend.sample(inputs.adjacency, n_id, first.aggregate.fanout)
    seen = inputs.aggregate(first.aggregate, block)
    effect = np.linalg.norm(first.dense[0].weight, axis=0) * seen.std(axis=0, dtype=np.float64)
    return np.asarray(effect.reshape(-1, inputs.width).sum(axis=0))


def rank_columns(master: Lowered, inputs: Inputs, n_id: Rows) -> Array:
    return np.argsort(-saliency(master, inputs, n_id), kind="stable")
