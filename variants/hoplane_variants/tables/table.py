"""A table in memory, whose every cell can say where it came from."""

import re
import reprlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hoplane_engine.arrays import Array
from hoplane_engine.schema import fold
from hoplane_variants.errors import DataError, brief
from hoplane_variants.tables.options import listed


@dataclass(frozen=True)
class Origin:
    path: Path
    has_header: bool
    locate: Callable[[int], str]
    """Names a row of the file as its user would find it."""
    decimal: Callable[[], str | None]
    """The decimal mark, where the user or the file's other cells settle it."""
    is_filled: Array | None = None
    """For each row of the file, whether it held anything. The others were dropped."""
    notes: tuple[str, ...] = ()


@dataclass(frozen=True, eq=False)
class Field:
    """One column. Text is trimmed, and empty cells are null."""

    name: str
    values: Any
    origin: Origin
    rows: Array | None = None
    """Each value's row of the file, where rows were dropped or moved."""

    @property
    def is_text(self) -> bool:
        return bool(pa.types.is_large_string(self.values.type))

    @property
    def is_list(self) -> bool:
        return isinstance(self.values.type, pa.ListType | pa.LargeListType | pa.FixedSizeListType)

    @cached_property
    def filled(self) -> int:
        return len(self.values) - int(self.values.null_count)

    @cached_property
    def distinct(self) -> int:
        return int(pc.count_distinct(self.values).as_py())

    def take(self, rows: Array) -> Self:
        """A row of -1 gives an empty cell."""
        values = self.values.take(pa.array(rows, mask=rows < 0))
        return replace(self, values=values, rows=rows if self.rows is None else self.rows[rows])

    def locate(self, row: int) -> str:
        return self.origin.locate(row if self.rows is None else int(self.rows[row]))

    def fault(self, bad: Array, problem: str) -> DataError:
        """An error about the first cell that is `bad`."""
        row, count = int(bad.argmax()), int(bad.sum())
        value = self.values[row].as_py()
        return DataError(
            f"{self.origin.path}, {self.locate(row)}, column {self.name!r}"
            f"{f' (and {count - 1:,} more)' * (count > 1)}: "
            f"{'an empty cell' if value is None else reprlib.repr(value)} {problem}"
        )


def flags(values: Any) -> Array:
    """Arrow booleans as NumPy's, with null as false."""
    return np.asarray(values.fill_null(False).to_numpy(zero_copy_only=False))


def matching(text: Any, pattern: str) -> Array:
    return flags(pc.match_substring_regex(text, pattern))


def select(
    spec: str, option: str, home: Sequence[Field], others: Sequence[Field] = ()
) -> list[Field]:
    """The columns that `spec` names. Positions and inclusive ranges count in `home`, from 0."""
    by_name = {fold(field.name): field for field in (*reversed(others), *home)}
    chosen: list[Field] = []
    for part in [spec] if fold(spec) in by_name else listed(spec):
        span = re.fullmatch(r"([0-9]{1,9})(?:-([0-9]{1,9}))?", part)
        if span and int(span[1]) <= (last := int(span[2] or span[1])) < len(home):
            named = by_name.get(part)
            if named in home and named is not home[last]:
                raise DataError(
                    f"{option} {part} is ambiguous: it is one column's name and another's "
                    f"position. Write {last}-{last} for the position, or rename the column"
                )
            chosen += home[int(span[1]) : last + 1]
        elif fold(part) in by_name:
            chosen.append(by_name[fold(part)])
        else:
            raise DataError(f"{option}: there is no column {part!r}; {describe([*home, *others])}")
    return list(dict.fromkeys(chosen))


def select_one(
    spec: str, option: str, home: Sequence[Field], others: Sequence[Field] = ()
) -> Field:
    chosen = select(spec, option, home, others)
    if len(chosen) != 1:
        raise DataError(f"{option} takes one column, not {spec!r}")
    return chosen[0]


def describe(fields: Sequence[Field]) -> str:
    return f"the columns are {brief([field.name for field in dict.fromkeys(fields)])}"
