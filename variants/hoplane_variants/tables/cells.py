"""One column into what it holds: ids, booleans, lists or categories."""

from collections import Counter
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hoplane_engine.arrays import Array
from hoplane_engine.schema import BOOLEANS, fold
from hoplane_variants.errors import DataError
from hoplane_variants.tables.names import NOT_A_NUMBER
from hoplane_variants.tables.numbers import read_numbers
from hoplane_variants.tables.table import Field, flags, matching


def as_text(field: Field) -> Any:
    """Exact text. Whole floats, which pandas makes of an integer column with gaps, are integers."""
    values = field.values
    if pa.types.is_floating(values.type):
        numbers, limit = (
            values.to_numpy(zero_copy_only=False),
            2 ** (53 if values.type.bit_width == 64 else 24),
        )
        if (inexact := (np.abs(numbers) >= limit) | (numbers % 1 > 0)).any():
            raise field.fault(inexact, "is a float that stands for no exact integer or text")
        values = values.cast(pa.int64())
    try:
        return values.cast(pa.large_string())
    except pa.ArrowException:
        raise DataError(
            f"column {field.name!r} of {field.origin.path} holds {values.type}, not text"
        ) from None


def read_categories(field: Field) -> tuple[Array, list[str]]:
    """Each row's position (-1 if empty) among the values, whatever their letter case.

    A value is given in its commonest spelling.
    """
    is_float = pa.types.is_floating(field.values.type)
    encoded = (field.values.cast(pa.string()) if is_float else as_text(field)).dictionary_encode()
    spellings, codes = encoded.dictionary.to_pylist(), encoded.indices.fill_null(-1).to_numpy()
    counts = np.bincount(codes[codes >= 0], minlength=len(spellings)).tolist()
    commonest: dict[str, str] = {}
    for spelling, _ in Counter(dict(sorted(zip(spellings, counts, strict=True)))).most_common():
        commonest.setdefault(fold(spelling), spelling)
    position = {key: index for index, key in enumerate(sorted(commonest))}
    recode = np.array([*(position[fold(spelling)] for spelling in spellings), -1])
    return recode[codes], [commonest[key] for key in position]


def read_booleans(field: Field) -> Array | None:
    if pa.types.is_boolean(field.values.type):
        return np.asarray(field.values.cast(pa.float64()).to_numpy(zero_copy_only=False))
    if not field.is_text or not 0 < field.distinct <= 24:
        return None
    codes, values = read_categories(field)
    words = {fold(value) for value in values} - set(NOT_A_NUMBER)
    if not words or not words <= BOOLEANS.keys():
        return None
    return np.array([*(BOOLEANS.get(fold(value), np.nan) for value in values), np.nan])[codes]


def as_lists(field: Field) -> Field | None:
    """A column of lists: Parquet's own, or text such as `[1, 2]`."""
    if field.is_list:
        return field
    if not field.is_text or 2 * flags(pc.starts_with(field.values, "[")).sum() <= field.filled:
        return None
    if (odd := flags(field.values.is_valid()) & ~matching(field.values, r"(?s)^\[.*\]$")).any():
        raise field.fault(odd, "is not a list in brackets, as most of the column is")
    inner = pc.utf8_trim(field.values, "[] ")
    has_commas = pc.any(pc.match_substring(inner, ",")).as_py()
    lists = pc.split_pattern(inner, ",") if has_commas else pc.utf8_split_whitespace(inner)
    items = pc.utf8_trim(lists.values, " \t\r\n'\"")
    items = pc.if_else(pc.equal(items, ""), None, items)
    return replace(
        field, values=type(lists).from_arrays(lists.offsets, items, mask=lists.is_null())
    )


def items_of(lists: Field) -> tuple[Field, Array]:
    """Every item as one column, and the row that each belongs to."""
    lengths = pc.list_value_length(lists.values).fill_null(0).to_numpy()
    owners = np.repeat(np.arange(len(lengths), dtype=np.int32), lengths)
    items = lists.values.flatten()
    items = items.cast(pa.large_string()) if pa.types.is_string(items.type) else items
    origin = replace(lists.origin, decimal=lambda: "point")
    return Field(
        lists.name, items, origin, owners if lists.rows is None else lists.rows[owners]
    ), owners


def read_vectors(lists: Field) -> Array | None:
    """[rows, length] floats from a column of lists of numbers."""
    items, _ = items_of(lists)
    numbers = read_booleans(items)
    if numbers is None and (numbers := read_numbers(items)) is None:
        return None
    present = flags(lists.values.is_valid())
    lengths = pc.list_value_length(lists.values).fill_null(0).to_numpy()
    length = int(np.bincount(lengths[present], minlength=1).argmax())
    if (uneven := present & (lengths != length)).any():
        raise lists.fault(uneven, f"is not a list of {length} numbers, as the others are")
    vectors = np.full((len(present), length), np.nan)
    vectors[present] = numbers.reshape(present.sum(), length)
    return vectors
