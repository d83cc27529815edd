"""A file that lists some of a graph's nodes."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from hoplane_engine.arrays import Rows
from hoplane_engine.progress import Progress
from hoplane_variants.errors import DataError
from hoplane_variants.tables import names
from hoplane_variants.tables.cells import as_text
from hoplane_variants.tables.files import read_table
from hoplane_variants.tables.ids import count_ids, holds_ids, positions
from hoplane_variants.tables.options import TableOptions
from hoplane_variants.tables.table import Field, describe, select_one


def read_node_list(path: Path, ids: Any, options: TableOptions, progress: Progress) -> Rows:
    """Each listed node's position in `ids`, repeats included."""

    def is_data(cells: list[str]) -> bool | None:
        if count_ids(pa.array(cells[:1], ids.type), ids):
            return True
        if len(cells) > 1:
            return None
        return any(map(str.isdigit, cells[0]))  # then it is a mistyped id, and no column's name

    field = _id_column(read_table(path, options, is_data), ids, options)
    if field.origin.has_header:
        progress.say(f"The nodes are column {field.name!r} of {path}")
    rows = positions(field, ids)
    if (rows < 0).any():
        raise field.fault(rows < 0, "is not a node of this graph")
    return rows.astype(np.int32)


def _id_column(fields: list[Field], ids: Any, options: TableOptions) -> Field:
    first = fields[0]
    if options.id_column:
        return select_one(options.id_column, "--id-column", fields)
    if len(first.values) == 1 and not first.origin.has_header:  # the list is on one line
        values = pa.concat_arrays([as_text(field) for field in fields])
        return replace(first, values=values, rows=np.zeros(len(fields), int))
    named = [field for field in fields if not names.is_frame_index(field.name)] or fields
    for found in (
        named,
        [field for field in named if names.is_one_of(field.name, names.IDS)],
        [field for field in named if holds_ids(field, ids)]
        or [f for f in fields if holds_ids(f, ids)],
    ):
        if len(found) == 1:
            return found[0]
    raise DataError(
        f"cannot tell which column of {first.origin.path} lists the nodes; {describe(fields)}. "
        "Pass --id-column"
    )
