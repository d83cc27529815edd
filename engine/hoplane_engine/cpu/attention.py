"""One head's attention over one node's sources."""

import math

import numpy as np

from hoplane_engine.arrays import Floats, Offsets
from hoplane_engine.cpu.gather import dot_row
from hoplane_engine.jit import helper


@helper
def attend(
    scores: Floats, sources: Offsets, form: int, width: int, vectors: int, slope: float
) -> float:
    """Write each source's weight to `scores`, and return the factor that makes their sum 1.

    `sources` holds the rows' addresses, the node's own first. At `vectors` is the sources'
    vector, then the target's.
    """
    own = dot_row(sources[0], form, vectors + 4 * width, width)
    largest, total = np.float32(-np.inf), 0.0
    for k in range(len(sources)):
        score = own + dot_row(sources[k], form, vectors, width)
        scores[k] = score if score > 0 else score * slope
        largest = max(largest, scores[k])
    for k in range(len(sources)):
        scores[k] = math.exp(scores[k] - largest)
        total += scores[k]
    return 1 / total
