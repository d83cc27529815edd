"""The id column, and the other files' rows lined up with it."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hoplane_engine.arrays import Array
from hoplane_engine.schema import fold
from hoplane_variants.errors import DataError
from hoplane_variants.tables import names
from hoplane_variants.tables.cells import as_text
from hoplane_variants.tables.options import TableOptions
from hoplane_variants.tables.table import Field, describe, flags, select_one

_SAMPLE_ROWS = 2_000


def find_id(fields: Sequence[Field], options: TableOptions) -> Field | None:
    """None means that a node's id is its row number."""
    if options.id_column == "row":
        return None
    if options.id_column:
        return select_one(options.id_column, "--id-column", fields)
    if not fields[0].origin.has_header:
        return fields[0] if _could_be_id(fields[0]) else None
    tests = (
        lambda field: names.is_one_of(field.name, names.IDS),
        lambda field: names.is_id(field.name) and _could_be_id(field),
        lambda field: field is fields[0] and _could_be_id(field),
    )
    for test in tests:
        if len(found := list(filter(test, fields))) == 1:
            return found[0]
        if found:
            break
    raise DataError(
        f"cannot tell which column of {fields[0].origin.path} is the id; {describe(fields)}. "
        "Pass --id-column NAME, or --id-column row"
    )


def _could_be_id(field: Field) -> bool:
    if field.is_list or 2 * field.distinct <= field.filled:
        return False
    text = field.values.cast(pa.large_string())
    return not pc.any(pc.match_substring_regex(text, r"^-?\d*[.,]\d*[1-9]|^\[")).as_py()


def usable_rows(key: Field, options: TableOptions, notes: list[str]) -> Array:
    """The rows that have an id, and are the first with it."""
    codes = as_text(key).dictionary_encode().indices.fill_null(-1).to_numpy()
    missing = codes < 0
    # Codes are given out in order of first appearance.
    repeated = ~missing & (np.diff(np.maximum.accumulate(codes), prepend=-1) == 0)
    skip(key, missing, "is no id", "missing-ids", options, notes)
    if repeated.any():
        first = key.locate(int((codes == codes[repeated.argmax()]).argmax()))
        skip(key, repeated, f"is the id of {first} too", "duplicate-ids", options, notes)
    return np.flatnonzero(~missing & ~repeated)


def skip(
    field: Field, bad: Array, problem: str, kind: str, options: TableOptions, notes: list[str]
) -> None:
    """Refuse the `bad` rows, unless the user asked to skip their `kind`."""
    if not bad.any():
        return
    if not options.skips(kind):
        raise field.fault(bad, f"{problem}. Mend the file, or pass --skip {kind}")
    notes.append(f"Skipped {bad.sum():,} rows of {field.origin.path}: {kind}")


def positions(field: Field, ids: Any) -> Array:
    """Each value's position in `ids`, or -1."""
    return np.asarray(pc.index_in(as_text(field), ids).fill_null(-1).to_numpy())


def holds_ids(field: Field, ids: Any) -> bool:
    """Whether most of a column's values are among `ids`."""
    if not (field.is_text or pa.types.is_integer(field.values.type)):
        return False
    sample = field.values[:: max(len(field.values) // _SAMPLE_ROWS, 1)].cast(pa.large_string())
    return 2 * count_ids(sample, ids) > len(sample)


def count_ids(few: Any, ids: Any) -> int:
    """How many of a `few` texts are ids. Only the few are hashed."""
    return int(flags(pc.is_in(few, ids.filter(pc.is_in(ids, few)))).sum())


def line_up(
    side: list[Field],
    key: Field | None,
    ids: Any,
    kept: Array,
    options: TableOptions,
    notes: list[str],
) -> tuple[Array, Field | None]:
    """Match a features or labels file to the nodes: by id if it has them, else row by row.

    Return the row of it that each node takes (-1 for none), and its id column.
    """
    wanted = fold(key.name) if key and key.origin.has_header else None
    named = [f for f in side if fold(f.name) == wanted or names.is_one_of(f.name, names.IDS)]
    is_keyed = len(side) > 1 and _could_be_id(side[0]) and holds_ids(side[0], ids)
    if not (own := named[0] if named else side[0] if is_keyed else None):
        expected, found = len(key.values) if key else len(ids), len(side[0].values)
        if found != expected:
            raise DataError(
                f"{side[0].origin.path} has {found:,} rows and no id column, so it cannot be "
                f"matched to the {expected:,} rows of nodes. Give it an id column"
            )
        notes.append(f"{side[0].origin.path} has no ids, so it is matched row by row")
        return kept, None
    usable = usable_rows(own, options, notes)
    nodes = positions(own.take(usable), ids)
    skip(own.take(usable), nodes < 0, "is not a node", "unknown-ids", options, notes)
    rows = np.full(len(ids), -1)
    rows[nodes[nodes >= 0]] = usable[nodes >= 0]
    return rows, own
