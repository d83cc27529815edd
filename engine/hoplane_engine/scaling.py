"""Features into the numbers that a table holds."""

from typing import NamedTuple, Self

import numpy as np

from hoplane_engine.arrays import Array, Floats

_LINEAR_RANGE = 4.0
_LARGEST = np.finfo(np.float64).max
_MAX_RMS = 2.0
_RESIDUE = 1e-6
_TIGHT_CLUSTER = 50


class Scaling(NamedTuple):
    """Column i of a table is gain[i] * z, where z = (x[features[i]] - centre[i]) / scale[i].

    Beyond linear_range[i], z grows only logarithmically. An empty cell gives 0.
    """

    features: Array
    centre: Array
    scale: Array
    linear_range: Array
    gain: Array

    @classmethod
    def fit(cls, x: Array) -> Self:
        """Afterwards no finite value overflows fp16, and neither an offset (timestamps) nor a
        long tail (amounts) squeezes ordinary values together."""
        width = x.shape[1]
        with np.errstate(over="ignore"):
            centre, scale = np.array([_locate(column) for column in np.ascontiguousarray(x.T)]).T
        plain = cls(np.arange(width), centre, scale, np.full(width, _LINEAR_RANGE), np.ones(width))
        # A column whose values are often far out would drown the others.
        rms = np.sqrt(np.square(plain.apply(x)).mean(axis=0, dtype=np.float64))
        return plain._replace(gain=_MAX_RMS / np.maximum(rms, _MAX_RMS))

    @classmethod
    def dividing(cls, features: Array, scale: Array) -> Self:
        """For a model that was trained elsewhere, on the values as they are."""
        ones = np.ones(len(scale))
        return cls(features, 0 * ones, scale, np.inf * ones, ones)

    @classmethod
    def from_array(cls, stored: Array) -> Self:
        return cls(stored[0].astype(np.int64), *stored[1:])

    def to_array(self) -> Array:
        return np.array(self, np.float64)

    def take(self, columns: Array) -> Self:
        return type(self)(*(part[columns] for part in self))

    def apply(self, x: Array) -> Floats:
        with np.errstate(over="ignore"):
            z: Array = x.take(self.features, axis=1) - self.centre
            z /= self.scale
        z[np.isnan(z)] = 0
        if (far := np.abs(z) > self.linear_range).any():
            limit, beyond = self.linear_range[far.nonzero()[1]], z[far].clip(-_LARGEST, _LARGEST)
            z[far] = np.sign(beyond) * (limit + np.log1p(np.abs(beyond) - limit))
        z *= self.gain
        return z.astype(np.float32)


def _locate(raw: Array) -> tuple[float, float]:
    """The median, and the median distance of the other values. A sparse column stays sparse."""
    column = raw[~np.isnan(raw)].astype(np.float64)
    centre, others, scale = _median_and_spread(column)
    cluster, _, spread = _median_and_spread(others)
    # Timestamps with 0 for "never": what matters is the spread within the cluster.
    if spread and _TIGHT_CLUSTER * spread < scale:
        return cluster, spread
    return centre, scale or 1.0


def _median_and_spread(values: Array) -> tuple[float, Array, float]:
    """Also return the values that differ from the median by more than rounding."""
    centre = _lower_median(values)
    distances = np.nan_to_num(np.abs(values - centre))
    differs = distances > _RESIDUE * min(distances.max(initial=0), 1)
    return centre, values[differs], _lower_median(distances[differs])


def _lower_median(values: Array) -> float:
    middle = (len(values) - 1) // 2
    return float(np.partition(values, middle)[middle]) if len(values) else 0.0
