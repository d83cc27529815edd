"""Everything that is decided about a dataset before any model is trained."""

from dataclasses import dataclass

import numpy as np

from hoplane_engine.arrays import Array, Rows
from hoplane_engine.node_ids import digests
from hoplane_engine.schema import Schema
from hoplane_engine.task import Task
from hoplane_variants.data.dataset import Dataset
from hoplane_variants.data.edges import Edges, connect
from hoplane_variants.data.labels import Labels
from hoplane_variants.data.leaks import without_label_copies
from hoplane_variants.data.split import Split, is_own, make_split
from hoplane_variants.errors import ModelError
from hoplane_variants.objective import make_task
from hoplane_variants.settings import Settings
from hoplane_variants.user_model import UserModel

MAX_ONE_HOT = 256

_MAX_FITTING_NODES = 50_000
_NO_NODES = np.empty(0, np.int32)


@dataclass(frozen=True)
class Prepared:
    x: Array
    schema: Schema
    edges: Edges
    keys: Array
    """What orders each node among its neighbours' sources."""
    labels: Labels
    split: Split
    task: Task
    fitting: Rows
    """The training nodes, or a sample, on which scaling and ranking are fitted."""
    held_out: Array | None
    """In an inductive build, the nodes that training must not see."""
    notes: list[str]


def prepare(dataset: Dataset, settings: Settings, master: UserModel | None) -> Prepared:
    labels, split = _labels_and_split(dataset, settings, master)
    task = make_task(labels, labels.counts(split.all_but_test), settings)

    x, schema, notes = dataset.x, dataset.schema, list(dataset.notes)
    rng = np.random.default_rng(settings.seed)
    fitting = np.sort(rng.permutation(split.train)[:_MAX_FITTING_NODES])
    if master is None:
        if dataset.features_are_guessed:
            x, schema = without_label_copies(x, schema, labels, fitting, notes)
        schema = _fit(schema, x[fitting])

    directed = dataset.directed if settings.directed is None else settings.directed
    keys = digests(dataset.ids or range(len(x)))[0]
    edges = connect(dataset.edge_index, keys, directed)
    held_out = None
    if settings.inductive or dataset.time is not None:
        held_out = np.zeros(len(x), bool)
        held_out[split.val] = held_out[split.test] = True
        if dataset.time is not None:
            held_out |= dataset.time > dataset.time[split.trained_on].max()
    return Prepared(x, schema, edges, keys, labels, split, task, fitting, held_out, notes)


def _labels_and_split(
    dataset: Dataset, settings: Settings, master: UserModel | None
) -> tuple[Labels, Split]:
    if master is None:
        split = make_split(dataset, settings.split, settings.seed)
        return dataset.required_labels.known_from(split.all_but_test), split

    classes = master.classes(dataset.labels)
    labels = dataset.labels or Labels(np.full(len(dataset.x), -1, np.int32), classes)
    labels = labels if labels.multilabel else labels.numbered_as(classes)
    if dataset.labels and is_own(dataset, settings.split):
        return labels, make_split(dataset, settings.split, settings.seed, pretrained=True)
    is_pruned = list(settings.widths(master.network.width)) != ["1x"]
    if is_pruned or set(settings.precision) != {"fp32"} or settings.psgnn not in (None, "none"):
        raise ModelError(
            "deriving variants from --model needs labels and your own split (a val_mask or a "
            "split column): on nodes that it trained on, its score would be too high. "
            "To serve the model alone, pass --prune 1 --precision fp32"
        )
    return labels, Split(_NO_NODES, _NO_NODES, _NO_NODES, _NO_NODES)


def _fit(schema: Schema, training: Array) -> Schema:
    columns = []
    for column, span in zip(schema.columns, schema.spans, strict=True):
        cells = training[:, span]
        empty = np.isnan(cells)
        fitted: dict[str, object] = {"flags_empty": bool(empty.any())}
        if column.kind == "category":
            counts = np.bincount(cells[~empty].astype(int))
            commonest = np.argsort(-counts, kind="stable")[:MAX_ONE_HOT]
            fitted["one_hot"] = tuple(sorted(commonest[counts[commonest] > 0].tolist()))
        columns.append(column.model_copy(update=fitted))
    return Schema(columns=tuple(columns))
