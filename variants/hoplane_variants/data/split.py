"""Which nodes train, stop the training, bound the loss, and test."""

from dataclasses import dataclass
from itertools import combinations

import numpy as np

from hoplane_engine.arrays import Array, Rows
from hoplane_variants.data.dataset import MASKS, Dataset
from hoplane_variants.data.labels import UNLABELLED
from hoplane_variants.errors import DataError
from hoplane_variants.settings import Shares, SplitChoice

DEFAULT_SHARES = (0.5, 0.25, 0.25)

_SPARE_TRAINING_NODES = 500
_MAX_STOP_NODES = 5_000


@dataclass(frozen=True)
class Split:
    """Disjoint, sorted, labelled nodes. Early stopping has its own, so `val` stays unseen."""

    train: Rows
    stop: Rows
    val: Rows
    test: Rows
    origin: str


def make_split(dataset: Dataset, choice: SplitChoice, seed: int) -> Split:
    rng = np.random.default_rng(seed)
    y = dataset.labels.y
    if choice is None and not dataset.masks:
        choice = DEFAULT_SHARES
    if isinstance(choice, tuple):
        train, val, test = _stratified(np.flatnonzero(y != UNLABELLED), y, choice, rng)
        origin = "stratified " + "/".join(f"{100 * share:g}" for share in choice)
    else:
        train, val, test = _from_masks(dataset, choice if isinstance(choice, int) else 0)
        origin = "the data's own"
        if "val_mask" not in dataset.masks:
            train, val, _ = _stratified(train, y, (2 / 3, 1 / 3, 0), rng)
            origin += ", with a third of training as validation"

    trained_classes = np.unique(y[train])
    if len(trained_classes) == 1:
        only = dataset.labels.classes[trained_classes[0]]
        raise DataError(f"every training node has the label {only!r}; a classifier needs two")
    if len(train) >= min(_SPARE_TRAINING_NODES, len(val)):
        share = min(0.15, _MAX_STOP_NODES / max(len(train), 1))
        train, stop, _ = _stratified(train, y, (1 - share, share, 0), rng)
    else:
        val, stop, _ = _stratified(val, y, (0.75, 0.25, 0), rng)
    if not (len(train) and len(stop) and len(val)):
        raise DataError(
            f"too few labelled nodes: the split leaves {len(train)} to train on, "
            f"{len(stop)} for early stopping and {len(val)} for validation"
        )
    return Split(*(np.sort(part).astype(np.int32) for part in (train, stop, val, test)), origin)  # type: ignore[call-arg, arg-type]


def _stratified(nodes: Array, y: Array, shares: Shares, rng: np.random.Generator) -> list[Array]:
    """Cut `nodes` into three parts with like class mixes. The first gets one of every class."""
    nodes = rng.permutation(nodes)
    nodes = nodes[np.argsort(y[nodes], kind="stable")]
    _, starts, counts = np.unique(y[nodes], return_index=True, return_counts=True)
    rank = np.arange(len(nodes)) - np.repeat(starts, counts)
    place = (rank + rng.random(len(nodes))) / np.repeat(counts, counts) * (rank > 0)
    ends = np.rint(np.cumsum(shares) * len(nodes)).astype(int)
    return np.split(nodes[np.argsort(place, kind="stable")], ends)[:3]


def _from_masks(dataset: Dataset, index: int) -> list[Array]:
    if "train_mask" not in dataset.masks:
        raise DataError("the data has no train_mask; give shares, as in --split 0.5,0.25,0.25")
    available = max(mask.shape[1] for mask in dataset.masks.values())
    if uneven := [name for name, m in dataset.masks.items() if m.shape[1] not in (1, available)]:
        raise DataError(f"{uneven[0]} does not have the {available} splits of the other masks")
    if index >= available:
        raise DataError(f"--split {index}: the data has only the splits 0 to {available - 1}")
    masks = {name: mask[:, index % mask.shape[1]] for name, mask in dataset.masks.items()}
    for first, second in combinations(masks, 2):
        if len(shared := np.flatnonzero(masks[first] & masks[second])):
            raise DataError(f"node {shared[0]} is in both {first} and {second}")
    labelled = dataset.labels.y != UNLABELLED
    return [np.flatnonzero(masks.get(name, False) & labelled) for name in MASKS]
