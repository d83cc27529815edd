"""Users' labels into class numbers."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from hoplane_engine.arrays import Array, Rows
from hoplane_engine.task import Label
from hoplane_variants.errors import DataError

UNLABELLED = -1
MAX_CLASSES = 10_000


@dataclass(frozen=True)
class Labels:
    y: Array
    """Each node's position in `classes` or, if multi-label, a 0 or 1 for each; or UNLABELLED."""
    classes: tuple[Label, ...]

    @property
    def multilabel(self) -> bool:
        return self.y.ndim == 2

    @property
    def labelled(self) -> Array:
        return np.asarray((self.y[:, 0] if self.multilabel else self.y) != UNLABELLED)

    def counts(self, n_id: Array) -> Array:
        if self.multilabel:
            return np.asarray(self.y[n_id].sum(axis=0))
        return np.bincount(self.y[n_id], minlength=len(self.classes))

    def strata(self, n_id: Array) -> Array:
        """Each node's class or, if it has several, the rarest."""
        if not self.multilabel:
            return self.y[n_id]
        by_rarity = self.y[n_id][:, np.argsort(self.counts(n_id), kind="stable")]
        return np.where(by_rarity.any(axis=1), by_rarity.argmax(axis=1), -1)

    def known_from(self, n_id: Rows) -> Self:
        """Keep the classes that occur in `n_id`, so that test labels cannot shape a model."""
        if self.multilabel:
            return self
        return self.numbered_as([self.classes[index] for index in np.unique(self.y[n_id])])

    def numbered_as(self, classes: Sequence[Label]) -> Self:
        """Any class outside `classes` becomes UNLABELLED."""
        position = {label: index for index, label in enumerate(classes)}
        recode = [position.get(label, UNLABELLED) for label in self.classes]
        return type(self)(np.array([*recode, UNLABELLED], np.int32)[self.y], tuple(classes))


def read_labels(y: Array, num_nodes: int, classes: Sequence[Label] | None = None) -> Labels:
    """NaN, empty text and -1 mean "no label", but for the two classes -1 and 1.

    A matrix has a column for each of `classes`.
    """
    if y.ndim not in (1, 2) or len(y) != num_nodes or not y.size:
        raise DataError(
            f"y must hold a label, or a row of 0s and 1s, for each of the {num_nodes:,} nodes, "
            f"but its shape is {list(y.shape)}"
        )
    labels = _single(y.ravel()) if y.size == num_nodes else _from_matrix(y, classes)
    if not labels.labelled.any():
        raise DataError("the data has no labels: every one is -1, NaN or empty")
    check_class_count(len(labels.classes))
    return labels


def check_class_count(count: int) -> None:
    if count > MAX_CLASSES:
        raise DataError(f"there are {count:,} different labels; the limit is {MAX_CLASSES:,}")


def _single(y: Array) -> Labels:
    if y.dtype.kind in "SU":
        y = np.char.decode(y, "utf-8", "replace") if y.dtype.kind == "S" else y
        labelled = (y != "") & (y != "nan")  # what NumPy makes of NaN among text
    elif y.dtype.kind in "biuf":
        labelled = ~np.isnan(y)
        _check_whole(y[labelled])
        if set(np.unique(y[labelled]).tolist()) != {-1, 1}:
            labelled &= y != -1
    else:
        raise DataError(f"y must hold whole numbers or text, not {y.dtype}")
    values, numbers = np.unique(y[labelled], return_inverse=True)
    encoded = np.full(len(y), UNLABELLED, np.int32)
    encoded[labelled] = numbers
    return Labels(encoded, tuple(v if isinstance(v, str) else int(v) for v in values.tolist()))


def _from_matrix(y: Array, classes: Sequence[Label] | None) -> Labels:
    if y.dtype.kind not in "biuf":
        raise DataError(f"a y of several columns must hold 0s and 1s, not {y.dtype}")
    labelled = ((y == 0) | (y == 1)).all(axis=1)
    if (mixed := ~labelled & ~(np.isnan(y) | (y == -1)).all(axis=1)).any():
        raise DataError(
            f"y has several columns, so node {mixed.argmax()} must have only 0s and 1s, "
            "or only NaN or -1 for no label"
        )
    names = tuple(classes or range(y.shape[1]))
    if len(set(names)) < len(names):
        raise DataError("two label columns have the same name")
    if ((y[labelled] == 1).sum(axis=1) == 1).all():  # one-hot
        return Labels(
            np.where(labelled, (y == 1).argmax(axis=1), UNLABELLED).astype(np.int32), names
        )
    return Labels(np.where(labelled[:, None], y == 1, np.int8(UNLABELLED)), names)


def _check_whole(values: Array) -> None:
    if values.dtype.kind != "f":
        return
    odd = values[(values != np.floor(values)) | (np.abs(values.astype(np.float64)) > 2.0**53)]
    if len(odd):
        raise DataError(f"y holds {odd[0]}, but a class is a whole number or text")
