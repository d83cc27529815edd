"""Feature columns that are the label in disguise, as `label_name` beside `label`."""

from itertools import compress

import numpy as np

from hoplane_engine.arrays import Array, Rows
from hoplane_engine.schema import Schema
from hoplane_variants.data.labels import Labels
from hoplane_variants.errors import DataError, brief

_ENOUGH_OF_A_CLASS = 5
_MAX_NODES = 5_000


def without_label_copies(
    x: Array, schema: Schema, labels: Labels, n_id: Rows, notes: list[str]
) -> tuple[Array, Schema]:
    """Drop the columns that, on the training nodes `n_id`, follow from the label."""
    n_id = n_id[:: len(n_id) // _MAX_NODES + 1]
    training, follows = x[n_id], np.zeros(x.shape[1], bool)
    for y in labels.y[n_id].reshape(len(n_id), -1).T:
        follows |= _follows(training, y)
    sizes = [column.size for column in schema.columns]
    is_copy = follows[[span.start for span in schema.spans]] & np.equal(sizes, 1)
    if not is_copy.any():
        return x, schema
    copies = brief([column.name for column in compress(schema.columns, is_copy)])
    if is_copy.all():
        raise DataError(f"every feature column repeats the label: {copies}")
    notes.append(f"Not features (they repeat the label; --feature-columns overrides): {copies}")
    return x[:, ~is_copy.repeat(sizes)], Schema(columns=tuple(compress(schema.columns, ~is_copy)))


def _follows(x: Array, y: Array) -> Array:
    """Whether each column has one value in each class, gaps aside, and not the same in all."""
    classes, counts = np.unique(y, return_counts=True)
    is_steady, values = np.ones(x.shape[1], bool), []
    for label in classes[counts >= _ENOUGH_OF_A_CLASS]:
        rows = x[y == label]
        low, high, gaps = np.fmin.reduce(rows), np.fmax.reduce(rows), np.isnan(rows).mean(axis=0)
        is_steady &= (gaps == 1) | ((low == high) & (gaps < 0.5))
        values.append(np.where(gaps == 1, np.inf, low))
    return is_steady & (np.array(values) != values[0]).any(axis=0) if values else ~is_steady
