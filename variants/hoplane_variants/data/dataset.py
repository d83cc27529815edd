"""A graph whose arrays have been checked against each other."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from hoplane_engine.arrays import Array
from hoplane_engine.graph import MAX_NODES
from hoplane_engine.schema import Column, Schema
from hoplane_variants.data.labels import Labels, read_labels
from hoplane_variants.errors import DataError

MASKS = ("train_mask", "val_mask", "test_mask")
ARRAYS = ("x", "edge_index", "y", *MASKS)


@dataclass(frozen=True)
class Dataset:
    x: Array
    """[nodes, cells]: raw rows, as `schema` lays them out."""
    schema: Schema
    edge_index: Array
    """[2, edges]: sources, then targets."""
    labels: Labels | None
    masks: dict[str, Array]
    """Those of MASKS that the data has, each bool [nodes, splits]."""
    ids: list[str] | None = None
    """None where they are the row numbers."""
    time: Array | None = None
    directed: bool | None = None
    """Unless the user says otherwise. If False, each edge stands for its reverse too."""
    graph_version: int = 0
    log_id: str | None = None
    masks_are_own: bool = True
    """False where an earlier build chose them."""
    features_are_guessed: bool = False
    notes: tuple[str, ...] = ()
    """What the reader assumed or left out."""

    @property
    def required_labels(self) -> Labels:
        if self.labels is None:
            raise DataError("the data has no labels: it needs an array `y`")
        return self.labels


def from_arrays(arrays: Mapping[str, Array]) -> Dataset:
    for name, meaning in (("x", "features"), ("edge_index", "edges")):
        if name not in arrays:
            raise DataError(
                f"the data has no {meaning}: it needs an array `{name}`, "
                f"and holds {', '.join(map(repr, arrays)) or 'nothing'}"
            )
    x = _features(arrays["x"])
    ignored = ", ".join(repr(name) for name in arrays if name not in ARRAYS)
    return Dataset(
        x=x,
        schema=Schema(columns=(Column(name="x", kind="list", size=x.shape[1]),)),
        edge_index=read_edges(arrays["edge_index"], len(x)),
        labels=read_labels(arrays["y"], len(x)) if "y" in arrays else None,
        masks={name: read_mask(name, arrays[name], len(x)) for name in MASKS if name in arrays},
        notes=(f"Arrays ignored: {ignored}",) if ignored else (),
    )


def _features(x: Array) -> Array:
    if x.ndim != 2 or not x.size or x.dtype.kind not in "biuf":
        raise DataError(
            f"x must be numbers of shape [nodes, columns], not {x.dtype} {list(x.shape)}"
        )
    if len(x) > MAX_NODES:
        raise DataError(f"x has {len(x):,} nodes; the limit is {MAX_NODES:,}")
    if not np.isfinite([x.min(), x.max()]).all():
        bad = ~np.isfinite(x)
        node, column = np.unravel_index(bad.argmax(), x.shape)
        raise DataError(
            f"x holds {'NaN' if np.isnan(x[node, column]) else 'infinity'} at node {node}, "
            f"column {column} (values that are not finite: {bad.sum():,}). Fill them in"
        )
    is_exact = np.can_cast(x.dtype, np.float32) or np.array_equal(x, x.astype(np.float32))
    return np.ascontiguousarray(x, np.float32 if is_exact else np.float64)


def read_edges(edge_index: Array, num_nodes: int) -> Array:
    if not edge_index.size:
        return np.empty((2, 0), np.int32)
    if edge_index.ndim != 2 or 2 not in edge_index.shape or edge_index.dtype.kind not in "iuf":
        raise DataError(
            "edge_index must be node numbers of shape [2, edges], "
            f"not {edge_index.dtype} {list(edge_index.shape)}"
        )
    if len(edge_index) != 2:
        edge_index = edge_index.T
    valid = (edge_index >= 0) & (edge_index < num_nodes)
    if edge_index.dtype.kind == "f":
        valid &= edge_index == np.floor(edge_index)
    if not valid.all():
        edge = int(valid.all(axis=0).argmin())
        source, target = edge_index[:, edge]
        raise DataError(
            f"edge {edge} of edge_index ({source} -> {target}) is out of range: "
            f"x has the nodes 0 to {num_nodes - 1}"
        )
    return np.ascontiguousarray(edge_index, np.int32)


def read_mask(name: str, mask: Array, num_nodes: int) -> Array:
    fits = mask.ndim in (1, 2) and len(mask) == num_nodes and mask.size
    if not fits or mask.dtype.kind not in "biuf" or not np.isin(mask, (0, 1)).all():
        raise DataError(
            f"{name} must hold true or false for each of the {num_nodes:,} nodes, not node "
            f"numbers or other values; it is {mask.dtype} {list(mask.shape)}"
        )
    return mask.astype(bool).reshape(num_nodes, -1)
