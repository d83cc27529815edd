"""Where a delimited file's table starts, and what separates its cells."""

import csv
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from hoplane_variants.errors import DataError
from hoplane_variants.tables import names
from hoplane_variants.tables.header import IsData, is_header
from hoplane_variants.tables.options import TableOptions

# In a tie the earlier wins: `1,5;2,5` has decimal commas.
_DELIMITERS = ("\t", ";", "|", ",", " ")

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


def sniff(lines: list[str], options: TableOptions, is_data: IsData) -> Dialect:
    """Judge by a file's first `lines`."""
    if lines and lines[0].startswith("%%MatrixMarket"):
        raise DataError(
            "it is a MatrixMarket file; save its entries as a plain list, with your ids"
        )
    delimiter = max(_DELIMITERS, key=lambda candidate: _regularity(lines, candidate))
    if not _regularity(lines, delimiter):
        delimiter = ","
    rows = list(records(lines, delimiter))
    if not rows:
        raise DataError("the file is empty")
    width = Counter(len(row.cells) for row in reversed(rows)).most_common(1)[0][0]

    # Above a header, any sparse line is a title. Without one, it might be data.
    start = next((i for i, row in enumerate(rows) if not _is_sparse(row.cells, width)), 0)
    body = [row.cells for row in rows[start + 1 :] if len(row.cells) == width]
    header = rows[start].cells
    if len(header) == width - 1:  # R's row names, or a separator at the end of each row of data
        header = ["", *header] if any(cells[-1] for cells in body) else [*header, ""]
    if not (has_header := is_header(header, body, options, is_data)):
        start = next((i for i, row in enumerate(rows) if not _is_comment(row.cells, width)), 0)
    first = rows[start]
    if len(header if has_header else first.cells) != width:
        raise DataError(ragged(first, width))
    titles = [delimiter.join(row.cells).strip(delimiter) for row in rows[:start]]
    if has_header:
        header[0] = header[0].removeprefix("# ")
        return Dialect(delimiter, width, header, first.last_line, titles)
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
    if len(cells) == width and any(map(names.is_usual, cells[1:])):
        return False  # a header, as NumPy writes it
    is_lone = width > 1 and not any(cells[1:])
    is_prose = len(cells) != width or " " in cells[0]
    return is_prose and (is_lone or cells[0].startswith(("#", "%")))


def _is_sparse(cells: list[str], width: int) -> bool:
    filled = sum(map(bool, cells))
    is_short = len(cells) < width and (len(cells) <= 2 or len(cells) < width - 1)
    is_lone = width > 1 and filled == 1 and bool(cells[0])
    return _is_comment(cells, width) or is_short or is_lone or 2 * filled < width
