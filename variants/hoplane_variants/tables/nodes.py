"""The node table, joined with the features and labels files."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from hoplane_engine.schema import fold
from hoplane_variants.errors import DataError
from hoplane_variants.tables.cells import as_text
from hoplane_variants.tables.files import read_table
from hoplane_variants.tables.ids import find_id, usable_rows
from hoplane_variants.tables.joining import line_up, starts_with_id
from hoplane_variants.tables.options import TableOptions
from hoplane_variants.tables.table import Field


@dataclass(frozen=True)
class NodeTable:
    """Columns with one row for each node. Each file keeps its id column, so positions hold."""

    ids: Any
    key: Field | None
    """The id column; None where ids are row numbers."""
    main: list[Field]
    features: list[Field]
    labels: list[Field]
    keys: list[Field]

    @property
    def fields(self) -> list[Field]:
        return list(dict.fromkeys([*self.main, *self.features, *self.labels]))


def read_nodes(path: Path, options: TableOptions, notes: list[str]) -> NodeTable:
    fields = read_table(path, options)
    notes += fields[0].origin.notes
    key = find_id(fields, options)
    kept = usable_rows(key, options, notes) if key else np.arange(len(fields[0].values))
    if not len(kept):
        raise DataError(f"{path} has no rows of data")
    is_filled = fields[0].origin.is_filled
    if not key and is_filled is not None and not is_filled[: len(kept)].all():
        raise DataError(
            f"{path} has a row of empty cells before {fields[0].locate(int(is_filled.argmin()))}. "
            "Ids are row numbers, so it matters whether that is a node: fill it in, or remove it"
        )
    main = fields if len(kept) == len(fields[0].values) else [field.take(kept) for field in fields]
    keys = [main[fields.index(key)]] if key else []
    ids = as_text(keys[0]) if key else pa.array(kept).cast(pa.large_string())
    notes.append(f"Ids are {f'column {key.name!r}' if key else 'the row numbers'} of {path}")

    def joined(side_path: Path | None, role: str) -> list[Field]:
        if side_path is None or side_path == path:
            return []
        side = read_table(side_path, options, starts_with_id(ids))
        notes.extend(side[0].origin.notes)
        rows, own = line_up(side, key, ids, kept, options, notes)
        if role == "features" and own and (rows < 0).any():
            node = ids[int(rows.argmin())].as_py()
            raise DataError(f"{side_path} has no row for the node {node!r}")
        taken = {fold(field.name) for field in main}
        lined_up = [field.take(rows) for field in side]
        if not side[0].origin.has_header and taken & {field.name for field in side}:
            lined_up = [replace(field, name=f"{role}.{field.name}") for field in lined_up]
        keys.extend([lined_up[side.index(own)]] if own else [])
        return lined_up

    features, labels = joined(options.features, "features"), joined(options.labels, "labels")
    return NodeTable(ids, keys[0] if key else None, main, features, labels, keys)
