"""Dates and times as seconds since 1970. A time with no offset is taken as UTC."""

from itertools import product
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hoplane_engine.arrays import Array
from hoplane_variants.errors import DataError
from hoplane_variants.tables.table import Field, flags, matching

_ISO = r"^\d{4}-\d\d-\d\d([T ]\d\d:\d\d(:\d\d(\.\d{1,6})?)?(Z|[-+]\d\d(:?\d\d)?)?)?$"
_OFFSET = r":\d\d(\.\d+)?(Z|[-+]\d\d(:?\d\d)?)$"
_ANY_DATE = (
    r"^(\d{1,4}[-/.]\d{1,2}[-/.]\d{2,4}|\d{1,2}[- ]\pL{3,9}[- ]\d{2,4}|\pL{3,9} \d{1,2},? \d{4})"
    r"([T ,].*)?$"
)
_DAYS = ("%Y/%m/%d", "%d.%m.%Y", "%d/%m/%Y", "%m/%d/%Y", "%d %b %Y", "%d-%b-%Y", "%b %d, %Y")
_CLOCKS = ("", " %H:%M", " %H:%M:%S")
_REMEDY = "Write dates as in 2024-01-31, or list the column in --exclude-columns"


def read_times(field: Field) -> Array | None:
    """None if the column is mostly something else."""
    values = field.values
    if pa.types.is_timestamp(values.type) or pa.types.is_date(values.type):
        return _seconds(values, getattr(values.type, "tz", None))
    if not field.is_text or 2 * matching(values, _ANY_DATE).sum() <= field.filled:
        return None
    if (odd := flags(values.is_valid()) & ~matching(values, _ISO)).any():
        return _read_local(field, odd)
    has_offset = matching(values, _OFFSET)
    try:
        zoned = _seconds(pc.if_else(has_offset, values, None), "UTC")
        return np.where(has_offset, zoned, _seconds(pc.if_else(has_offset, None, values), None))
    except pa.ArrowInvalid as error:
        raise DataError(f"column {field.name!r} of {field.origin.path}: {error}") from None


def _read_local(field: Field, not_iso: Array) -> Array:
    """By the one usual format that fits every cell. Two-digit years fit none."""
    readings = []
    if matching(field.values, r"\d{4}").sum() == field.filled:
        for day, clock in product(_DAYS, _CLOCKS):
            parsed = pc.strptime(field.values, day + clock, "s", error_is_null=True)
            if parsed.null_count == field.values.null_count:
                readings.append(_seconds(parsed, None))
    if not readings:
        raise field.fault(not_iso, f"is not a date that can be read. {_REMEDY}")
    if (unclear := np.abs(readings[0] - readings[-1]) > 0).any():
        raise field.fault(unclear, f"may have the day or the month first. {_REMEDY}")
    return readings[0]


def _seconds(values: Any, zone: str | None) -> Array:
    microseconds = values.cast(pa.timestamp("us", zone), safe=False).cast(pa.int64())
    return np.asarray(microseconds.to_numpy(zero_copy_only=False) / 1e6)
