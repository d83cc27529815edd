"""Which nodes train, stop the training, bound the loss, and test."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import combinations
from typing import Self

import numpy as np

from hoplane_engine import layout
from hoplane_engine.arrays import Array, Rows
from hoplane_variants.data.dataset import MASKS, Dataset
from hoplane_variants.data.labels import Labels
from hoplane_variants.errors import DataError
from hoplane_variants.settings import Shares, SplitChoice

DEFAULT_SHARES = (0.5, 0.25, 0.25)
_PARTS = ("train", "stop", "val", "test")

_SPARE_TRAINING_NODES = 500
_MAX_STOP_NODES = 20_000


@dataclass(frozen=True)
class Split:
    """Disjoint, sorted, labelled nodes. Every choice is made on `stop`, so `val` stays unseen."""

    train: Rows
    stop: Rows
    val: Rows
    test: Rows
    origin: str = ""
    stop_from_training: bool = False

    @property
    def trained_on(self) -> Rows:
        return np.concatenate([self.train, self.stop])

    @property
    def all_but_test(self) -> Rows:
        return np.concatenate([self.trained_on, self.val])

    @classmethod
    def from_files(cls, arrays: Mapping[str, Array]) -> Self:
        train, stop, val, test = (arrays[layout.split_nodes(part)] for part in _PARTS)
        return cls(train, stop, val, test)

    def files(self) -> dict[str, Array]:
        return {layout.split_nodes(part): getattr(self, part) for part in _PARTS}


def is_own(dataset: Dataset, choice: SplitChoice) -> bool:
    """Whether the user chose the validation nodes."""
    has_masks = "val_mask" in dataset.masks and dataset.masks_are_own
    return has_masks and dataset.time is None and not isinstance(choice, tuple)


def make_split(dataset: Dataset, choice: SplitChoice, seed: int, pretrained: bool = False) -> Split:
    """A `pretrained` model has seen all the training nodes, so they cannot spare any."""
    labels, rng = dataset.required_labels, np.random.default_rng(seed)
    labelled = np.flatnonzero(labels.labelled)
    shares = choice if isinstance(choice, tuple) else DEFAULT_SHARES
    percents = "/".join(f"{100 * share:g}" for share in shares)
    if dataset.time is not None:
        train, val, test = _by_time(labelled, dataset.time[labelled], shares)
        origin = f"by time, {percents}"
    elif isinstance(choice, tuple) or (choice is None and not dataset.masks):
        train, val, test = _stratified(labelled, labels, shares, rng)
        origin = f"stratified {percents}"
    else:
        train, val, test = from_masks(dataset, choice if isinstance(choice, int) else 0)
        origin = "the data's own"
        if "val_mask" not in dataset.masks:
            train, val, _ = _stratified(train, labels, (2 / 3, 1 / 3, 0), rng)
            origin += ", with a third of training as validation"

    if len(train) and (labels.y[train] == labels.y[train[0]]).all():
        only = "the same labels" if labels.multilabel else repr(labels.classes[labels.y[train[0]]])
        raise DataError(
            f"the label has one class: every training node is {only}, and a classifier needs two"
        )
    if spares := not pretrained and len(train) >= min(_SPARE_TRAINING_NODES, len(val)):
        share = min(0.15, _MAX_STOP_NODES / max(len(train), 1))
        train, stop, _ = _stratified(train, labels, (1 - share, share, 0), rng)
    else:
        val, stop = stop_from_validation(val, labels, rng)
    if not (len(train) and len(stop) and len(val)):
        raise DataError(
            f"too few labelled nodes: the split leaves {len(train)} to train on, "
            f"{len(stop)} for early stopping and {len(val)} for validation"
        )
    train, stop, val, test = (np.sort(part).astype(np.int32) for part in (train, stop, val, test))
    return Split(train, stop, val, test, origin, spares)


def stop_from_validation(val: Array, labels: Labels, rng: np.random.Generator) -> list[Array]:
    share = min(0.25, _MAX_STOP_NODES / max(len(val), 1))
    return _stratified(val, labels, (1 - share, share, 0), rng)[:2]


def _ends(shares: Shares, count: int) -> Array:
    return np.array([round(sum(shares[:parts]) / sum(shares) * count) for parts in (1, 2)])


def _stratified(
    nodes: Array, labels: Labels, shares: Shares, rng: np.random.Generator
) -> list[Array]:
    """Cut `nodes` into three parts with like class mixes. The first gets one of every class."""
    nodes = rng.permutation(nodes)
    strata = labels.strata(nodes)
    nodes = nodes[np.argsort(strata, kind="stable")]
    _, starts, counts = np.unique(np.sort(strata), return_index=True, return_counts=True)
    rank = np.arange(len(nodes)) - np.repeat(starts, counts)
    place = (rank + rng.random(len(nodes))) / np.repeat(counts, counts) * (rank > 0)
    return np.split(nodes[np.argsort(place, kind="stable")], _ends(shares, len(nodes)))


def _by_time(nodes: Array, time: Array, shares: Shares) -> list[Array]:
    """The oldest nodes train. Nodes of one moment stay together."""
    last = np.sort(time)[np.maximum(_ends(shares, len(nodes)) - 1, 0)]
    part = np.searchsorted(last, time)
    return [nodes[part == index] for index in range(3)]


def from_masks(dataset: Dataset, index: int) -> list[Array]:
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
    labelled = dataset.required_labels.labelled
    return [np.flatnonzero(masks.get(name, False) & labelled) for name in MASKS]
