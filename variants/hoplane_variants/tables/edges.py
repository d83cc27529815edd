"""The edge table."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from hoplane_engine.arrays import Array
from hoplane_variants.errors import DataError
from hoplane_variants.tables import names
from hoplane_variants.tables.files import read_table
from hoplane_variants.tables.ids import count_ids, holds_ids, positions, skip
from hoplane_variants.tables.options import TableOptions
from hoplane_variants.tables.table import Field, brief, describe, select_one


def read_edges(path: Path, ids: Any, options: TableOptions, notes: list[str]) -> Array:
    """Return [2, edges] positions in `ids`."""

    def is_data(cells: list[str]) -> bool | None:
        known = count_ids(pa.array(cells, pa.large_string()), ids)
        if known > 1:
            return True
        return None if any(map(names.is_usual, cells)) or known else not _are_words(cells)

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


def _are_words(cells: list[str]) -> bool:
    return not any(cell.lstrip("-").isdigit() for cell in cells)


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
