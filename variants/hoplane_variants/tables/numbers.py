"""Numbers as people write them: with a point or a comma, and perhaps thousands apart."""

import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hoplane_engine.arrays import Array
from hoplane_variants.tables.names import NOT_A_NUMBER
from hoplane_variants.tables.table import Field, flags, matching

_MARKS = {"point": (".", ","), "comma": (",", ".")}
_PATTERNS = {
    name: rf"^[-+]?((\d+|[1-9]\d{{0,2}}([{group} ']\d{{3}})+)"
    rf"([{mark}]\d*)?|[{mark}]\d+)([eE][-+]?\d+)?$"
    for name, (mark, group) in _MARKS.items()
}
_WITH_UNIT = r"^[-+(]?(\p{Sc} ?[\d., ]+|[\d., ]+(%|\p{Sc}| \pL{1,4}))\)?$"
_REMEDY = "Mend it, or list it in --null-values, or the column in --categorical-columns"


def is_plain(text: str) -> bool:
    return bool(re.fullmatch(r"-?[0-9]+(\.[0-9]+)?", text))


def evident_mark(columns: Sequence[Any], delimiter: str) -> str | None:
    """The decimal mark that a file's unambiguous numbers use."""
    with_commas = [text for text in columns if pc.any(pc.match_substring(text, ",")).as_py()]
    if not with_commas and delimiter != ";":
        return "point"
    for text in (*with_commas, *columns):
        point, comma = _matches(_tidy(text))
        if 2 * (point | comma).sum() > len(text) - text.null_count and (point != comma).any():
            return "comma" if (comma > point).sum() > (point > comma).sum() else "point"
    return None


def read_numbers(field: Field) -> Array | None:
    """The column as float64, with NaN where it is empty; None if it is mostly not numbers."""
    kind = field.values.type
    if field.is_text:
        values = _from_text(field)
    elif pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind):
        values = _floats(field.values)
    else:
        return None
    if values is not None and np.isinf(values).any():
        raise field.fault(np.isinf(values), "is not finite. Mend it, or list it in --null-values")
    return values


def _from_text(field: Field) -> Array | None:
    mark = field.origin.decimal()
    if mark == "point":
        with suppress(pa.ArrowInvalid):
            return _floats(field.values)
    text = _tidy(field.values)
    filled, (point, comma) = flags(text.is_valid()), _matches(text)
    if filled.any() and 2 * (point | comma).sum() <= filled.sum():
        if 2 * (units := matching(text, _WITH_UNIT)).sum() > filled.sum():
            raise field.fault(
                units,
                "has a unit. Remove the units, or list the column in --categorical-columns "
                "or --exclude-columns",
            )
        return None
    if (dirty := filled & ~point & ~comma).any():
        raise field.fault(dirty, f"is not a number, as most of the column is. {_REMEDY}")
    if (point != comma).any():
        mark = "comma" if (comma > point).sum() > (point > comma).sum() else "point"
    elif mark is None and (unclear := matching(text, "[.,]")).any():
        raise field.fault(unclear, "can be read two ways. Pass --decimal point or --decimal comma")
    if (odd := filled & ~(comma if mark == "comma" else point)).any():
        raise field.fault(odd, f"does not have the decimal {mark} of the column's other numbers")
    decimal, group = _MARKS[mark or "point"]
    digits = pc.replace_substring_regex(text, f"[{group} '+]", "")
    return _floats(pc.replace_substring(digits, decimal, "."))


def _tidy(text: Any) -> Any:
    text = pc.replace_substring(pc.utf8_normalize(text, "NFKC"), "\N{MINUS SIGN}", "-")
    text = pc.replace_substring_regex(text, r"^\(([\d., ]+)\)$|^([\d., ]+)-$", r"-\1\2")  # accounts
    return pc.if_else(pc.is_in(pc.utf8_lower(text), pa.array(NOT_A_NUMBER)), None, text)


def _matches(text: Any) -> tuple[Array, Array]:
    point, comma = (matching(text, _PATTERNS[name]) for name in _MARKS)
    return point, comma


def _floats(values: Any) -> Array:
    return np.asarray(values.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False))
