"""The edge table."""

import re
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from hoplane_engine.arrays import Array
from hoplane_variants.errors import DataError, brief
from hoplane_variants.tables import names
from hoplane_variants.tables.files import read_table
from hoplane_variants.tables.header import is_unnamed, is_value
from hoplane_variants.tables.ids import count_ids, holds_ids, positions, skip
from hoplane_variants.tables.nodes import NodeTable
from hoplane_variants.tables.options import TableOptions
from hoplane_variants.tables.table import Field, describe, select_one


def read_edges(path: Path, table: NodeTable, options: TableOptions, notes: list[str]) -> Array:
    """Return [2, edges] rows of `table`."""
    ids = table.ids
    nodes_are_unnamed = table.main[0].origin.has_header and is_unnamed([f.name for f in table.main])

    def is_data(cells: list[str]) -> bool | None:
        if is_unnamed(cells) and nodes_are_unnamed:
            return False
        if is_unnamed(cells):
            notes.append(f"{path} starts with the edge 0,1; --header yes makes that a header")
        known = count_ids(pa.array(cells, pa.large_string()), ids)
        if known > 1:
            return True
        if known or any(map(names.is_usual, cells)):
            return None
        # Two unknown nodes, or two names? An id has the form of other ids.
        forms = {_form(node) for node in ids[:1000].to_pylist()}
        return any(_form(cell) in forms or is_value(cell) for cell in cells)

    fields = read_table(path, options, is_data)
    source, target = _endpoints(fields, ids, options)
    notes += fields[0].origin.notes
    notes.append(f"Edges go from column {source.name!r} to {target.name!r} of {path}")
    if ignored := [field.name for field in fields if field not in (source, target)]:
        notes.append(f"Edge columns ignored: {brief(ignored)}")

    with ThreadPoolExecutor() as pool:
        edge_index = np.stack(list(pool.map(positions, (source, target), (ids, ids))))
    unknown = edge_index.min(axis=0) < 0
    culprit = target if unknown.any() and edge_index[0, unknown.argmax()] >= 0 else source
    skip(culprit, unknown, "is not a node", "unknown-edges", options, notes)
    return edge_index[:, ~unknown] if unknown.any() else edge_index


def _form(text: str) -> str:
    return re.sub(r"\d+", "0", text)


def _endpoints(fields: Sequence[Field], ids: Any, options: TableOptions) -> tuple[Field, Field]:
    def find(spec: str | None, option: str, usual: tuple[str, ...]) -> Field | None:
        if spec:
            return select_one(spec, option, fields)
        named = [field for field in fields if names.is_endpoint(field.name, usual)]
        if not named:
            named = [
                f for f in fields if set(names.words(f.name)) & set(usual) and holds_ids(f, ids)
            ]
        return named[0] if len(named) == 1 else None

    source = find(options.source_column, "--source-column", names.SOURCES)
    target = find(options.target_column, "--target-column", names.TARGETS)
    if not (source and target):
        rest = [f for f in fields if f not in (source, target) and not names.is_frame_index(f.name)]
        wanted = [source, target].count(None)
        if len(rest) > wanted:
            rest = [field for field in rest if holds_ids(field, ids)]
        if len(rest) == wanted:
            source, target = source or rest[0], target or rest[-1]
    if not (source and target) or source is target:
        raise DataError(
            f"cannot tell which two columns of {fields[0].origin.path} hold an edge's ends; "
            f"{describe(fields)}. Pass --source-column and --target-column"
        )
    return source, target
