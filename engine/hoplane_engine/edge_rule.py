"""How a PSGNN variant judges an edge: by the distance between its two ends' predictions."""

import numpy as np

from hoplane_engine.arrays import Floats, Rows
from hoplane_engine.jit import kernel


@kernel
def distances(predictions: Floats, sources: Rows, targets: Rows) -> Floats:
    """The Euclidean distance for each edge. Both directions get the same, to the bit."""
    out = np.empty(len(sources), np.float32)
    for edge in range(len(sources)):
        source, target, total = np.uint32(sources[edge]), np.uint32(targets[edge]), np.float32(0)
        for i in range(predictions.shape[1]):
            total += (predictions[source, i] - predictions[target, i]) ** 2
        out[edge] = np.sqrt(total)
    return out
