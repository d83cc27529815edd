"""Whether a delimited file's first row is a header."""

import re
from collections.abc import Callable
from typing import TypeAlias

from hoplane_engine.schema import BOOLEANS, fold
from hoplane_variants.errors import DataError
from hoplane_variants.tables import names
from hoplane_variants.tables.options import TableOptions

IsData: TypeAlias = Callable[[list[str]], bool | None]
"""Judges a first row by what its reader knows, such as the ids. None leaves it open."""

_NUMBER = re.compile(
    r"[-+\N{MINUS SIGN}]?[\d.,]*\d[\d.,]*([eE][-+]?\d+)?|\[.*\]|\d+[-/]\d+[-/]\d+.*"
)


def is_header(
    first: list[str], body: list[list[str]], options: TableOptions, is_data: IsData
) -> bool:
    """--header covers every file, so it yields to a row that holds known ids."""
    if options.header == "no" or (options.header == "yes" and is_unnamed(first)):
        return options.header == "yes"
    if (verdict := is_data(first)) or options.header == "yes":
        return not verdict
    if verdict is False or (len(first) > 2 and is_unnamed(first)):
        return True

    wanted = {fold(name) for name in options.column_names if not name.isdigit()}
    values, above_numbers, new_among_repeats = [], [], False
    for cell, *column in zip(first, *body, strict=False):
        filled = [value for value in column if value not in options.nulls]
        if cell in options.nulls or fold(cell) in names.NOT_A_NUMBER:
            continue
        if cell not in column and (fold(cell) in wanted or names.is_usual(cell)):
            return True
        if is_value(cell) or cell in column:
            values.append(cell)
        elif 2 * sum(map(is_value, filled)) > len(filled):
            above_numbers.append(cell)
        elif 2 * len(set(filled)) < len(filled):
            new_among_repeats = True
    if above_numbers and values and not _are_consecutive(values):
        raise DataError(
            f"cannot tell whether the first row is a header: {above_numbers[0][:40]!r} is above "
            f"numbers, but {values[0][:40]!r} looks like data. Mend it, or pass --header yes or no"
        )
    return bool(above_numbers) or (new_among_repeats and not values)


def is_unnamed(cells: list[str]) -> bool:
    """0, 1, 2...: the header that pandas writes for columns with no names."""
    return cells == [str(position) for position in range(len(cells))]


def is_value(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell)) or fold(cell) in BOOLEANS


def _are_consecutive(cells: list[str]) -> bool:
    if len(cells) < 2 or not cells[0].isdecimal():
        return False
    return cells == [str(int(cells[0]) + step) for step in range(len(cells))]
