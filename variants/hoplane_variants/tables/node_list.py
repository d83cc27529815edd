"""A file that lists some of a graph's nodes."""

from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from hoplane_engine.arrays import Rows
from hoplane_variants.tables import names
from hoplane_variants.tables.files import read_table
from hoplane_variants.tables.ids import count_ids, find_id, positions
from hoplane_variants.tables.options import TableOptions


def read_node_list(path: Path, ids: Any, options: TableOptions) -> Rows:
    """Each listed node's position in `ids`, repeats included."""

    def is_data(cells: list[str]) -> bool | None:
        if len(cells) == 1 and count_ids(pa.array(cells, ids.type), ids):
            return True
        return False if any(map(names.is_usual, cells)) else None

    fields = read_table(path, options, is_data)
    field = fields[0] if len(fields) == 1 else find_id(fields, options) or fields[0]
    rows = positions(field, ids)
    if (rows < 0).any():
        raise field.fault(rows < 0, "is not a node of this graph")
    return rows.astype(np.int32)
