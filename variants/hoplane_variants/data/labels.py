"""Users' labels into class numbers."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from hoplane_engine.arrays import Array, Rows
from hoplane_engine.manifest import Label
from hoplane_variants.errors import DataError

UNLABELLED = -1
MAX_CLASSES = 10_000


@dataclass(frozen=True)
class Labels:
    y: Rows
    """Each node's position in `classes`, or UNLABELLED."""
    classes: tuple[Label, ...]

    def known_from(self, n_id: Rows) -> Self:
        """Keep the classes that occur in `n_id`, so that test labels cannot shape a model."""
        present = np.unique(self.y[n_id])
        renumbered = np.full(len(self.classes) + 1, UNLABELLED, np.int32)
        renumbered[present] = np.arange(len(present))
        return type(self)(renumbered[self.y], tuple(self.classes[index] for index in present))


def read_labels(y: Array, num_nodes: int) -> Labels:
    """NaN, empty text and -1 mean "no label", but for the two classes -1 and 1."""
    if y.shape not in ((num_nodes,), (num_nodes, 1)):
        raise DataError(
            f"y must hold one label for each of the {num_nodes:,} nodes, "
            f"but its shape is {list(y.shape)}"
        )
    y = y.ravel()
    if y.dtype.kind in "SU":
        y = np.char.decode(y, "utf-8", "replace") if y.dtype.kind == "S" else y
        labelled = y != ""
    elif y.dtype.kind in "biuf":
        labelled = ~np.isnan(y)
        _check_whole(y[labelled])
        if set(np.unique(y[labelled]).tolist()) != {-1, 1}:
            labelled &= y != -1
    else:
        raise DataError(f"y must hold whole numbers or text, not {y.dtype}")

    values, numbers = np.unique(y[labelled], return_inverse=True)
    classes = tuple(value if isinstance(value, str) else int(value) for value in values.tolist())
    if not classes:
        raise DataError("the data has no labels: every value of y is -1, NaN or empty")
    if len(classes) > MAX_CLASSES:
        raise DataError(f"y has {len(classes):,} different labels; the limit is {MAX_CLASSES:,}")
    encoded = np.full(num_nodes, UNLABELLED, np.int32)
    encoded[labelled] = numbers
    return Labels(encoded, classes)


def _check_whole(values: Array) -> None:
    if values.dtype.kind != "f":
        return
    odd = values[(values != np.floor(values)) | (np.abs(values) > 2.0**53)]
    if len(odd):
        raise DataError(f"y holds {odd[0]}, but a class is a whole number or text")
