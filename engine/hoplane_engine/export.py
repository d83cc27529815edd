"""The live graph as a folder, from which the next bundle is built."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Literal

import numpy as np
from pydantic import NonNegativeInt

from hoplane_engine import layout
from hoplane_engine.arrays import Array, Rows
from hoplane_engine.bundle import Bundle
from hoplane_engine.errors import HoplaneError, LabelError
from hoplane_engine.live.graph import LiveGraph
from hoplane_engine.node_ids import digests
from hoplane_engine.plan import Record
from hoplane_engine.schema import Column, Schema
from hoplane_engine.task import Label

DESCRIPTION, ARRAYS = "graph.json", "graph.npz"


class Export(Record):
    """Row i of the arrays x, y and the masks belongs to ids[i]; edge_index holds such rows."""

    format_version: Literal[1] = 1
    graph_version: NonNegativeInt
    log_id: str | None
    directed: bool
    inputs: Schema
    classes: tuple[Label, ...]
    own_split: bool
    ids: list[str] | None
    """None where they are the row numbers."""


def write_export(
    bundle: Bundle, graph: LiveGraph, log_id: str | None, late: Mapping[str, Any], out: Path
) -> None:
    """`late` has the labels that came after the build, by id."""
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise HoplaneError(f"{out} exists already; give --out a new or empty folder")
    manifest, (ids, rows) = bundle.manifest, graph.nodes.listed()
    x, schema = _features(graph, rows)
    offsets, sources = graph.edges.first(rows, None)
    position = np.empty(len(graph.nodes.keys), np.int32)
    position[rows] = np.arange(len(rows))
    edge_index = np.stack([position[sources], np.repeat(position[rows], np.diff(offsets))])
    names = list(map(str, ids))
    description = Export(
        graph_version=graph.version,
        log_id=log_id,
        directed=graph.directed,
        inputs=schema,
        classes=manifest.task.classes,
        own_split=manifest.own_split,
        ids=None if names == list(map(str, range(len(ids)))) else names,
    )
    out.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=".hoplane-", dir=out.parent) as folder:
        (partial := Path(folder, "export")).mkdir()
        (partial / DESCRIPTION).write_text(description.model_dump_json(), encoding="utf-8")
        np.savez(
            partial / ARRAYS,
            allow_pickle=False,
            x=x,
            edge_index=edge_index,
            **_labels(bundle, rows, names, late),
        )
        partial.rename(out)


def _features(graph: LiveGraph, rows: Rows) -> tuple[Array, Schema]:
    """Categories that arrived after the build join the schema. The next build fits the rest."""
    features = graph.features
    places = np.flatnonzero(np.isin(rows, np.flatnonzero(features.places)))
    written = [features.read(row) for row in rows[places].tolist()]
    texts = [row for _, row in written]
    columns, by_column = [], zip(*texts, strict=True)
    for column in features.schema.columns:
        later = next(by_column, ()) if column.kind == "category" else ()
        categories = dict.fromkeys([*column.categories, *(t for t in later if t is not None)])
        columns.append(
            Column(
                name=column.name, kind=column.kind, size=column.size, categories=tuple(categories)
            )
        )
    schema = Schema(columns=tuple(columns))
    newer = schema.recoded(np.array([raw for raw, _ in written]).reshape(-1, schema.cells), texts)
    x = features.built_raw.take(rows, axis=0, mode="clip")
    with np.errstate(over="ignore"):
        if not np.array_equal(newer, newer.astype(x.dtype), equal_nan=True):
            x = x.astype(np.float64)
    x[places] = newer
    return x, schema


def _labels(
    bundle: Bundle, rows: Rows, ids: list[str], late: Mapping[str, Any]
) -> dict[str, Array]:
    """The build's labels and split, with the late labels laid over them."""
    arrays, manifest = bundle.files.arrays, bundle.manifest
    y = arrays[layout.LABELS].take(rows, axis=0, mode="clip")
    y[rows >= manifest.num_nodes] = -1
    masks = {
        p: np.isin(rows, arrays[layout.split_nodes(p)]) for p in ("train", "stop", "val", "test")
    }
    masks["train" if manifest.stop_from_training else "val"] |= masks.pop("stop")
    places = []
    for place, node in enumerate(ids if late else ()):
        if node in late:
            with suppress(LabelError):  # it was sent to a bundle with other classes
                y[place] = manifest.task.encode(late[node])
                places.append(place)
    # A node that is in no part gets one by its id, so that every export agrees.
    joining = np.setdiff1d(places, np.flatnonzero(np.any(list(masks.values()), axis=0))).astype(int)
    quarters = digests([ids[place] for place in joining])[1] % 4
    for quarter, part in enumerate(("train", "train", "val", "test") if masks["val"].any() else ()):
        masks[part][joining[quarters == quarter]] = True
    return {"y": y} | {f"{part}_mask": mask for part, mask in masks.items() if masks["val"].any()}
