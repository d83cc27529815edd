"""Which columns become features, and as what."""

from collections.abc import Collection, Sequence

import numpy as np

from hoplane_engine.arrays import Array
from hoplane_engine.schema import Column, fold
from hoplane_variants.errors import DataError
from hoplane_variants.tables import cells, names
from hoplane_variants.tables.numbers import read_numbers
from hoplane_variants.tables.table import Field
from hoplane_variants.tables.times import read_times

MAX_CATEGORIES = 10_000

_ENOUGH_TO_JUDGE = 20


def read_features(
    fields: Sequence[Field], categorical: Collection[Field], chosen_by_user: bool
) -> tuple[Array, list[Column], dict[str, list[str]]]:
    """Return the raw matrix, its columns, and the names of the columns left out, by reason."""
    columns: dict[str, Column] = {}
    parts: list[Array] = []
    left_out: dict[str, list[str]] = {}
    for field in fields:
        is_wanted = chosen_by_user or field in categorical
        reason = None if is_wanted else _unfit_by_name(field)
        if reason is None:
            column, values = _read(field, field in categorical)
            reason = None if is_wanted else _unfit_by_content(field, column, values)
        if reason:
            left_out.setdefault(reason, []).append(field.name)
            continue
        if len(column.categories) > MAX_CATEGORIES:
            raise DataError(
                f"column {field.name!r} has {len(column.categories):,} categories; "
                f"the limit is {MAX_CATEGORIES:,}"
            )
        if column.name in columns:
            raise DataError(f"two feature columns are named {field.name!r}; rename one")
        columns[column.name] = column
        with np.errstate(over="ignore"):
            narrow = values.astype(np.float32)
        parts.append(narrow if np.array_equal(narrow, values, equal_nan=True) else values)
    if not parts:
        reasons = "; ".join(f"{', '.join(unfit)}: {why}" for why, unfit in left_out.items())
        raise DataError(
            f"no column is left to be a feature{f' ({reasons})' * bool(reasons)}. "
            "Name some with --feature-columns, or give --features FILE"
        )
    return np.column_stack(parts), list(columns.values()), left_out


def _read(field: Field, categorical: bool) -> tuple[Column, Array]:
    name = fold(field.name)
    if not categorical:
        if lists := cells.as_lists(field):
            if (vectors := cells.read_vectors(lists)) is None or not vectors.size:
                raise DataError(
                    f"column {field.name!r} holds lists, but not of numbers; "
                    "list it in --exclude-columns"
                )
            return Column(name=name, kind="list", size=vectors.shape[1]), vectors
        if (values := read_numbers(field)) is not None:
            return Column(name=name, kind="number"), values
        if (values := cells.read_booleans(field)) is not None:
            return Column(name=name, kind="boolean"), values
        if (values := read_times(field)) is not None:
            return Column(name=name, kind="time"), values
    codes, spellings = cells.read_categories(field)
    column = Column(name=name, kind="category", categories=tuple(map(fold, spellings)))
    return column, np.where(codes < 0, np.nan, codes)


def _unfit_by_name(field: Field) -> str | None:
    if not field.filled:
        return "empty"
    if names.is_frame_index(field.name) or names.is_id(field.name):
        return "named like an id"
    return None


def _unfit_by_content(field: Field, column: Column, values: Array) -> str | None:
    can_judge = field.filled >= _ENOUGH_TO_JUDGE
    if column.kind == "category":
        count = len(column.categories)
        if count == 1 and field.filled == len(values):
            return "one value"
        if (
            count > MAX_CATEGORIES
            or (can_judge and 2 * count > field.filled)
            or count == len(values)
        ):
            return "text that is nearly unique"
    is_whole = column.kind == "number" and not (values % 1 > 0).any()
    if is_whole and can_judge and field.distinct >= 0.99 * field.filled:
        return "whole numbers that do not repeat, like an id"
    return None
