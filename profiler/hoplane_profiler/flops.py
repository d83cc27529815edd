"""The arithmetic that a variant needs, counted as the PSGNN paper does."""

import numpy as np

from hoplane_engine import layout
from hoplane_engine.bundle import Bundle
from hoplane_engine.layers import group_layers
from hoplane_engine.manifest import Variant


def count_flops(bundle: Bundle, variant: Variant) -> int:
    """For one pass over the whole graph: two for each sampled value and each non-zero weight."""
    degrees = np.diff(bundle.files.arrays[layout.adjacency_files(variant.adjacency)[0]])
    nodes, products = len(degrees), 0
    weights = bundle.files.weights[variant.weights]
    for layer in group_layers(variant.plan.steps, weights, variant.columns):
        fanout, loops = layer.aggregate.sampling
        edges = int(degrees.clip(0, fanout).sum()) + nodes * loops
        products += edges * layer.width * sum(reduction != 0 for _, reduction in layer.parts)
        if layer.attention is not None:
            products += nodes * int(np.count_nonzero(layer.attention))
        products += nodes * sum(int(np.count_nonzero(dense.weight)) for dense in layer.dense)
    return 2 * products
