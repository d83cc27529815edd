"""Where a delimited file's table starts, and what separates its cells."""

import csv
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import NamedTuple

from hoplane_engine.schema import BOOLEANS, fold
from hoplane_variants.errors import DataError
from hoplane_variants.tables import names

# In a tie the earlier wins: `1,5;2,5` has decimal commas.
_DELIMITERS = ("\t", ";", "|", ",", " ")
_NUMBER = re.compile(r"[-+−]?[\d.,]*\d[\d.,]*([eE][-+]?\d+)?|\[.*\]|\d+[-/]\d+[-/]\d+.*")  # noqa: RUF001

csv.field_size_limit(1 << 24)


class Record(NamedTuple):
    first_line: int
    last_line: int
    cells: list[str]


class Dialect(NamedTuple):
    delimiter: str
    width: int
    header: list[str] | None
    skipped_lines: int
    """The lines before the first row of data, the header included."""
    titles: list[str]


def records(lines: Iterable[str], delimiter: str) -> Iterator[Record]:
    """The rows that hold anything."""
    reader, start = csv.reader(lines, delimiter=delimiter), 1
    for cells in reader:
        if any(stripped := [cell.strip() for cell in cells]):
            yield Record(start, reader.line_num, stripped)
        start = reader.line_num + 1


def sniff(
    lines: list[str],
    header: str | None,
    named: Collection[str],
    nulls: Collection[str],
    is_data: Callable[[list[str]], bool | None],
) -> Dialect:
    """Judge by a file's first `lines`. `is_data` may settle whether the first row is a header."""
    delimiter = max(_DELIMITERS, key=lambda candidate: _regularity(lines, candidate))
    if not _regularity(lines, delimiter):
        delimiter = ","
    rows = list(records(lines, delimiter))
    if not rows:
        raise DataError("the file is empty")
    width = Counter(len(row.cells) for row in reversed(rows)).most_common(1)[0][0]

    def is_header(start: int) -> bool:
        if header:
            return header == "yes"
        first = rows[start].cells
        if (verdict := is_data(first)) is not None:
            return not verdict
        body = [row.cells for row in rows[start + 1 :] if len(row.cells) == width]
        return _looks_like_header(first, body, named, nulls)

    # Above a header, any sparse line is a title. Without one, it might be data.
    start = next((i for i, row in enumerate(rows) if not _is_sparse(row.cells, width)), 0)
    if not (has_header := is_header(start)):
        start = next((i for i, row in enumerate(rows) if not _is_comment(row.cells, width)), 0)
    first = rows[start]
    if len(first.cells) != width:
        raise DataError(ragged(first, width))
    titles = [delimiter.join(row.cells).strip(delimiter) for row in rows[:start]]
    if has_header:
        return Dialect(delimiter, width, first.cells, first.last_line, titles)
    return Dialect(delimiter, width, None, first.first_line - 1, titles)


def ragged(row: Record, width: int) -> str:
    return (
        f"line {row.first_line} has {len(row.cells)} cells where the other rows have {width}. "
        "Look for a stray quote or separator"
    )


def _regularity(lines: list[str], delimiter: str) -> int:
    """How many rows the delimiter cuts into one number of cells."""
    rows = [row.cells for row in records(lines, delimiter) if not row.cells[0].startswith("#")]
    width, count = max(Counter(map(len, rows)).items(), key=lambda pair: pair[::-1], default=(1, 0))
    return count if width > 1 else 0


def _is_comment(cells: list[str], width: int) -> bool:
    is_lone = width > 1 and not any(cells[1:])
    is_prose = len(cells) != width or " " in cells[0]
    return is_prose and (is_lone or cells[0].startswith(("#", "%")))


def _is_sparse(cells: list[str], width: int) -> bool:
    filled = sum(map(bool, cells))
    is_short = len(cells) < width and (len(cells) <= 2 or len(cells) < width - 1)
    is_lone = width > 1 and filled == 1 and bool(cells[0])
    return _is_comment(cells, width) or is_short or is_lone or 2 * filled < width


def _looks_like_header(
    first: list[str], body: list[list[str]], named: Collection[str], nulls: Collection[str]
) -> bool:
    if len(first) > 2 and first == [str(position) for position in range(len(first))]:
        return True  # as pandas writes unnamed columns
    wanted = {fold(name) for name in named if not name.isdigit()}
    votes = set()
    for cell, *column in zip(first, *body, strict=False):
        filled = [value for value in column if value not in nulls]
        if cell in nulls or fold(cell) in names.NOT_A_NUMBER:
            continue
        if cell not in column and (fold(cell) in wanted or names.is_usual(cell)):
            return True
        if _is_value(cell) or cell in column:
            votes.add("data")
        elif 2 * sum(map(_is_value, filled)) > len(filled):
            votes.add("text above numbers")
        elif 2 * len(set(filled)) < len(filled):
            votes.add("new among repeats")
    return "text above numbers" in votes or votes == {"new among repeats"}


def _is_value(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell)) or fold(cell) in BOOLEANS
