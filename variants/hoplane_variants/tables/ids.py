"""The id column, and finding ids in other columns."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hoplane_engine.arrays import Array
from hoplane_variants.errors import DataError
from hoplane_variants.tables import names
from hoplane_variants.tables.cells import as_text
from hoplane_variants.tables.options import TableOptions
from hoplane_variants.tables.table import Field, describe, flags, matching, select_one

_SAMPLE_ROWS = 2_000


def find_id(fields: Sequence[Field], options: TableOptions) -> Field | None:
    """None means that a node's id is its row number."""
    if options.id_column == "row":
        return None
    if options.id_column:
        return select_one(options.id_column, "--id-column", fields)
    if not fields[0].origin.has_header:
        return fields[0] if could_be_id(fields[0]) else None
    # A frame's index yields to the column after it, unless it holds more than row numbers.
    has_index = len(fields) > 1 and names.is_frame_index(fields[0].name)
    is_counted = has_index and _is_row_counter(fields[0])
    tests = (
        lambda field: names.is_one_of(field.name, names.IDS),
        lambda field: names.is_id(field.name) and could_be_id(field),
        lambda field: field is fields[is_counted] and could_be_id(field),
        lambda field: field is fields[0] and could_be_id(field),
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


def could_be_id(field: Field) -> bool:
    kind = field.values.type
    is_plain = (
        field.is_text
        or pa.types.is_integer(kind)
        or pa.types.is_floating(kind)
        or pa.types.is_decimal(kind)
    )
    if not is_plain or 2 * field.distinct <= field.filled:
        return False
    return not matching(field.values.cast(pa.large_string()), r"^-?\d*[.,]\d*[1-9]|^\[").any()


def _is_row_counter(field: Field) -> bool:
    text = field.values[:_SAMPLE_ROWS].cast(pa.large_string()).to_pylist()
    return any(text == [str(row + start) for row in range(len(text))] for start in (0, 1))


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
