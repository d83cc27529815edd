"""Lines up the rows of a features or labels file with the nodes."""

from typing import Any

import numpy as np
import pyarrow as pa

from hoplane_engine.arrays import Array
from hoplane_engine.schema import fold
from hoplane_variants.errors import DataError
from hoplane_variants.tables import names
from hoplane_variants.tables.header import IsData, is_unnamed
from hoplane_variants.tables.ids import (
    could_be_id,
    count_ids,
    holds_ids,
    positions,
    skip,
    usable_rows,
)
from hoplane_variants.tables.options import TableOptions
from hoplane_variants.tables.table import Field


def starts_with_id(ids: Any) -> IsData:
    def is_data(cells: list[str]) -> bool | None:
        if len(cells) == 1 or any(map(names.is_usual, cells)) or is_unnamed(cells):
            return None
        return bool(count_ids(pa.array(cells[:1], pa.large_string()), ids)) or None

    return is_data


def line_up(
    side: list[Field],
    key: Field | None,
    ids: Any,
    kept: Array,
    options: TableOptions,
    notes: list[str],
) -> tuple[Array, Field | None]:
    """Match by id if the file has one, else row by row.

    Return the row of it that each node takes (-1 for none), and its id column.
    """
    origin = side[0].origin
    if own := _find_key(side, key, ids):
        notes.append(f"{origin.path} is matched by the ids in its column {own.name!r}")
        usable = usable_rows(own, options, notes)
        nodes = positions(own.take(usable), ids)
        skip(own.take(usable), nodes < 0, "is not a node", "unknown-ids", options, notes)
        rows = np.full(len(ids), -1)
        rows[nodes[nodes >= 0]] = usable[nodes >= 0]
        return rows, own

    notes.append(f"{origin.path} has no ids, so it is matched row by row")
    expected, found = len(key.values) if key else len(ids), len(side[0].values)
    if found == expected:
        return kept, None
    if origin.is_filled is not None and len(origin.is_filled) == expected:  # empty rows are nodes
        return np.where(origin.is_filled, np.cumsum(origin.is_filled) - 1, -1)[kept], None
    raise DataError(
        f"{origin.path} has {found:,} rows and no id column, so it cannot be "
        f"matched to the {expected:,} rows of nodes. Give it an id column"
    )


def _find_key(side: list[Field], key: Field | None, ids: Any) -> Field | None:
    if len(side) == 1:
        return None
    wanted = fold(key.name) if key and key.origin.has_header else None
    unique = [field for field in side if could_be_id(field)]
    named = [field for field in unique if not names.is_frame_index(field.name)]
    holding = [field for field in named if holds_ids(field, ids)]
    for found in (
        [
            field
            for field in side
            if wanted and fold(field.name) == wanted and not names.is_one_of(wanted, names.IDS)
        ],
        [field for field in holding if names.is_id(field.name)],
        [field for field in holding if field is side[0] or field.distinct >= 0.99 * field.filled],
        [field for field in side if names.is_one_of(field.name, names.IDS)],
        [field for field in named if names.is_id(field.name)],
        [field for field in unique if field not in named and holds_ids(field, ids)],
    ):
        if len(found) > 1:
            found = [field for field in found if fold(field.name) == wanted] or found
        if len(found) > 1:
            raise DataError(
                f"both {found[0].name!r} and {found[1].name!r} of {side[0].origin.path} could be "
                "the node's id. Remove one, or name the right one as the nodes' id column is named"
            )
        if found:
            return found[0]
    return None
