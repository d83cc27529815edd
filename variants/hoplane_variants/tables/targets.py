"""The label, split and time columns."""

from collections.abc import Sequence

import numpy as np
import pyarrow.compute as pc

from hoplane_engine.arrays import Array
from hoplane_engine.schema import BOOLEANS, fold
from hoplane_variants.data.labels import UNLABELLED, Labels, check_class_count, read_labels
from hoplane_variants.errors import DataError
from hoplane_variants.tables import cells, names
from hoplane_variants.tables.numbers import read_numbers
from hoplane_variants.tables.options import TableOptions
from hoplane_variants.tables.table import Field, flags, matching
from hoplane_variants.tables.times import read_times

# With a leading zero or 16 digits, it is a code, and stays text.
_NUMBER = r"^-?(0|[1-9]\d{0,14})([.,]\d*)?([eE][-+]?\d{1,2})?$"


def read_label_columns(fields: Sequence[Field], options: TableOptions) -> Labels:
    if len(fields) > 1:
        matrix = np.column_stack([_indicator(field) for field in fields])
        partial = np.isnan(matrix) & ~np.isnan(matrix).all(axis=1, keepdims=True)
        for field, bad in zip(fields, partial.T, strict=True):
            if bad.any():
                raise field.fault(bad, "is in a row whose other labels are filled in; write 0 or 1")
        named = fields[0].origin.has_header
        return read_labels(matrix, len(matrix), [field.name for field in fields] if named else None)
    if lists := cells.as_lists(fields[0]):
        return _from_lists(lists, options)
    return _classes(fields[0], options)


def _classes(field: Field, options: TableOptions) -> Labels:
    codes, values = cells.read_categories(field)
    missing = np.array([fold(value) in names.NOT_A_NUMBER for value in values], bool)
    spellings = np.array(values, str)

    def rows(chosen: Array) -> Array:
        return np.asarray(np.append(chosen, False)[codes])

    if not values:
        raise DataError(f"the data has no labels: column {field.name!r} is empty")
    if (matching(spellings, _NUMBER) | missing).all():
        texts = np.char.replace(np.where(missing, "nan", values), ",", ".")
        numbers = texts.astype(np.float64)
        if (fraction := numbers % 1 > 0).any():
            raise field.fault(rows(fraction), "is no class: labels are whole numbers or text")
        return read_labels(np.append(numbers, np.nan)[codes], len(codes))
    words = np.array([fold(value) for value in values])
    is_boolean = np.isin(words[~missing], list(BOOLEANS)).all()
    unclear = (words == "-1") | (missing & ((words != "none") | is_boolean))
    if unclear.any() and options.null_values is None:
        raise field.fault(
            rows(unclear),
            "may be a class, or mean no label. List it in --null-values, "
            "or pass --null-values '' to keep it as a class",
        )
    if (broken := matching(spellings, r"[\r\n]")).any():
        raise field.fault(rows(broken), "runs over several lines; look for a stray quote")
    check_class_count(len(values))
    return Labels(codes, tuple(values)).numbered_as(sorted(values))


def _from_lists(lists: Field, options: TableOptions) -> Labels:
    """Each row is a vector of 0s and 1s, or lists the node's classes."""
    items, owners = cells.items_of(lists)
    lengths = pc.list_value_length(lists.values)
    is_vector = pc.count_distinct(lengths).as_py() == 1 and pc.max(lengths).as_py() > 1
    if is_vector and items.distinct <= 2 and (vectors := cells.read_vectors(lists)) is not None:
        return read_labels(vectors, len(vectors))
    given = _classes(items, options)
    matrix = np.zeros((len(lists.values), len(given.classes)), np.int8)
    matrix[owners[given.labelled], given.y[given.labelled]] = 1
    matrix[flags(lists.values.is_null())] = UNLABELLED
    return read_labels(matrix, len(matrix), given.classes)


def _indicator(field: Field) -> Array:
    values = cells.read_booleans(field)
    if values is None and (values := read_numbers(field)) is None:
        values = np.where(flags(field.values.is_valid()), np.inf, np.nan)
    if (odd := ~np.isin(values, (0, 1)) & ~np.isnan(values)).any():
        raise field.fault(odd, "is neither 0 nor 1, as several label columns or a mask must be")
    return values


def is_split(field: Field) -> bool:
    if names.is_one_of(field.name, names.SPLITS):
        return True
    if not field.is_text or not 0 < field.distinct <= 24:
        return False
    return (
        len({names.PARTS.get(fold(value)) for value in cells.read_categories(field)[1]} - {None})
        > 1
    )


def read_split(field: Field) -> dict[str, Array]:
    codes, values = cells.read_categories(field)
    parts = np.array([*(names.PARTS.get(fold(value), "?") for value in values), ""])[codes]
    if (unknown := parts == "?").any():
        raise field.fault(
            unknown,
            "is not train, val or test. Mend it, or list it in --null-values, "
            "or the column in --exclude-columns",
        )
    return {str(mask): (parts == mask)[:, None] for mask in np.unique(parts) if mask}


def read_mask(field: Field) -> Array:
    return np.asarray(_indicator(field) == 1)[:, None]


def read_time(field: Field) -> Array:
    values = read_numbers(field)
    if values is None and (values := read_times(field)) is None:
        raise field.fault(flags(field.values.is_valid()), "is neither a number nor a date")
    if np.isnan(values).any():
        raise field.fault(np.isnan(values), "gives no time, which --time-column needs")
    return values
