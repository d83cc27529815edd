"""Raw feature values into the numbers that the tables hold."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from hoplane_engine.arrays import Array, Floats

LINEAR_RANGE = 8.0


@dataclass(frozen=True)
class Scaling:
    """z = (x - centre) / scale, which grows only logarithmically beyond LINEAR_RANGE.

    No finite value then overflows fp16, and neither an offset (timestamps) nor a long tail
    (amounts) squeezes the ordinary values together.
    """

    centre: Array
    scale: Array

    @classmethod
    def fit(cls, x: Array) -> Self:
        """Take each column's median, and the median of its non-zero distances from that.

        A sparse column's median is 0, so it stays sparse.
        """
        centre, scale = np.zeros(x.shape[1]), np.ones(x.shape[1])
        for index, raw in enumerate(np.ascontiguousarray(x.T)):
            column = raw.astype(np.float64)
            centre[index] = _lower_median(column)
            distances = np.abs(column[column != centre[index]] - centre[index])
            if len(distances):
                scale[index] = min(_lower_median(distances), np.finfo(np.float64).max)
        return cls(centre, scale)

    def apply(self, x: Array) -> Floats:
        with np.errstate(over="ignore"):
            z = (x - self.centre) / self.scale
        far = np.abs(z) > LINEAR_RANGE
        beyond = np.nan_to_num(z[far]) / LINEAR_RANGE
        z[far] = np.sign(beyond) * LINEAR_RANGE * (1 + np.log(np.abs(beyond)))
        return z.astype(np.float32)  # type: ignore[no-any-return]


def _lower_median(values: Array) -> float:
    middle = (len(values) - 1) // 2
    return float(np.partition(values, middle)[middle])
