"""The bundle's feature tables: scaled, in rank order, and laid out for the gather."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from hoplane_engine import layout
from hoplane_engine.arrays import Array, Floats
from hoplane_engine.manifest import ITEM_BYTES, Precision
from hoplane_engine.scaling import Scaling
from hoplane_engine.schema import Schema
from hoplane_engine.writer import BundleWriter

_CELLS_A_CHUNK = 1 << 20
_CACHE_LINE = 64
_NARROW = 8
"""A variant pruned this much gets a table of its own, which is small enough to stay in cache."""


@dataclass(frozen=True)
class FeatureTable:
    values: Floats
    scaling: Scaling
    """How `values` came from the features."""

    @classmethod
    def make(cls, raw: Array, schema: Schema, scaling: Scaling) -> Self:
        values = np.empty((len(raw), len(scaling.features)), np.float32)
        for rows in _chunks(values):
            values[rows] = scaling.apply(schema.encode(raw[rows]))
        return cls(values, scaling)

    def take(self, columns: Array) -> Self:
        return type(self)(self.values.take(columns, axis=1), self.scaling.take(columns))

    def write(self, writer: BundleWriter, name: str, columns: Array, precision: Precision) -> str:
        file, item_bytes = f"tables/{name}-{precision}.npy", ITEM_BYTES[precision]
        stride = _aligned(len(columns) * item_bytes) // item_bytes
        padding = ((0, 0), (0, stride - len(columns)))
        chunks = (
            np.pad(self.values[rows].take(columns, axis=1), padding)
            for rows in _chunks(self.values)
        )
        writer.put_rows(file, (len(self.values), stride), f"<f{item_bytes}", chunks)
        writer.put_array(layout.table_scaling(file), self.scaling.take(columns).to_array())
        return file

    def write_prefixes(
        self, writer: BundleWriter, order: Array, widths: Collection[int], precision: Precision
    ) -> dict[int, str]:
        """Write the tables that serve the first `widths` columns of `order`; return each file."""
        stored = {
            width: width if width * _NARROW <= len(order) else max(widths) for width in widths
        }
        files = {
            w: self.write(writer, f"top{w}", order[:w], precision) for w in set(stored.values())
        }
        return {width: files[stored[width]] for width in widths}


def _aligned(row_bytes: int) -> int:
    """Pad a row so that reading it touches as few cache lines as it can."""
    if row_bytes < _CACHE_LINE:
        return 1 << (row_bytes - 1).bit_length()
    return row_bytes + -row_bytes % _CACHE_LINE


def _chunks(x: Array) -> Iterator[slice]:
    step = max(_CELLS_A_CHUNK // x.shape[1], 1)
    return (slice(start, start + step) for start in range(0, len(x), step))
