"""The feature tables: scaled, in rank order, and laid out for the gather."""

from collections.abc import Iterator

import numpy as np

from hoplane_engine.arrays import Array, Floats
from hoplane_engine.manifest import ITEM_BYTES, Precision
from hoplane_engine.scaling import Scaling
from hoplane_engine.writer import BundleWriter

_CELLS_A_CHUNK = 1 << 22
_CACHE_LINE = 64
_NARROW = 8
"""A variant pruned this much gets a table of its own, which is small enough to stay in cache."""


def scale_features(x: Array, scaling: Scaling) -> Floats:
    scaled = np.empty(x.shape, np.float32)
    for rows in _chunks(x):
        scaled[rows] = scaling.apply(x[rows])
    return scaled


def write_tables(
    writer: BundleWriter, x: Floats, order: Array, widths: list[int], precision: Precision
) -> dict[int, str]:
    """Write the tables that serve `widths`, and return the file for each width."""
    stored = {width: width if width * _NARROW <= len(order) else max(widths) for width in widths}
    names = {width: f"tables/{precision}-{width}.npy" for width in set(stored.values())}
    for width, name in names.items():
        stride = _aligned(width * ITEM_BYTES[precision]) // ITEM_BYTES[precision]
        padding = ((0, 0), (0, stride - width))
        chunks = (np.pad(x[rows].take(order[:width], axis=1), padding) for rows in _chunks(x))
        writer.put_rows(name, (len(x), stride), f"<f{ITEM_BYTES[precision]}", chunks)
    return {width: names[stored[width]] for width in widths}


def _aligned(row_bytes: int) -> int:
    """Pad a row so that reading it touches as few cache lines as it can."""
    if row_bytes < _CACHE_LINE:
        return 1 << (row_bytes - 1).bit_length()
    return row_bytes + -row_bytes % _CACHE_LINE


def _chunks(x: Array) -> Iterator[slice]:
    step = max(_CELLS_A_CHUNK // x.shape[1], 1)
    return (slice(start, start + step) for start in range(0, len(x), step))
