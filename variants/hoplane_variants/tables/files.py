"""A file into columns, through Arrow."""

import csv
import io
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, reduce
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet

from hoplane_variants.errors import DataError
from hoplane_variants.tables import dialect, numbers
from hoplane_variants.tables.header import IsData
from hoplane_variants.tables.options import TableOptions
from hoplane_variants.tables.table import Field, Origin, flags

_SAMPLE_LINES = 200
_LONGEST_LINE = 1 << 22


def read_table(
    path: Path,
    options: TableOptions,
    is_data: IsData = lambda cells: None,
) -> list[Field]:
    if not path.exists():
        raise DataError(f"there is no file {path}")
    try:
        if path.is_dir() or _starts_with(path, b"PAR1"):
            fields = _parquet(path, options)
        elif _starts_with(path, b"\x93NUMPY"):
            fields = _npy(path)
        elif _starts_with(path, b"PK\x03\x04"):
            raise DataError("it is a workbook or a zip archive; save the table as CSV or Parquet")
        else:
            fields = _delimited(path, options, is_data)
    except UnicodeError as error:
        raise DataError(
            f"{path} is not {options.encoding or 'UTF-8'} text; save it as UTF-8, or name its "
            "encoding, as in --encoding cp1252 or --encoding utf-16"
        ) from error
    except (DataError, OSError, ValueError, LookupError, pa.ArrowException, csv.Error) as error:
        raise DataError(f"cannot read {path}: {error}") from error
    if not fields:
        raise DataError(f"{path} has no columns")
    return fields


def _starts_with(path: Path, magic: bytes) -> bool:
    with path.open("rb") as file:
        return file.read(len(magic)) == magic


def _parquet(path: Path, options: TableOptions) -> list[Field]:
    table = pyarrow.parquet.read_table(path)
    origin = Origin(path, True, lambda row: f"row {row + 1}", lambda: options.decimal or "point")
    return [
        Field(name.strip(), _clean(column, options), origin)
        for name, column in zip(table.column_names, table.columns, strict=True)
    ]


def _npy(path: Path) -> list[Field]:
    matrix = np.load(path, allow_pickle=False)
    origin = Origin(path, False, lambda row: f"row {row + 1}", lambda: "point")
    columns = (pa.array(column, from_pandas=True) for column in matrix.reshape(len(matrix), -1).T)
    return [Field(str(i), _clean(c, TableOptions()), origin) for i, c in enumerate(columns)]


@contextmanager
def _lines(path: Path, options: TableOptions) -> Iterator[Iterator[str]]:
    with io.TextIOWrapper(
        pa.input_stream(path), options.encoding or "utf-8-sig", newline=""
    ) as text:
        yield iter(lambda: text.readline(_LONGEST_LINE), "")


def _delimited(path: Path, options: TableOptions, is_data: IsData) -> list[Field]:
    with _lines(path, options) as lines:
        head = []
        for line in islice(lines, _SAMPLE_LINES):
            if len(line) == _LONGEST_LINE:
                raise DataError(f"a line is longer than the limit of {_LONGEST_LINE:,} characters")
            head.append(line)
    form = dialect.sniff(head, options, is_data)

    def data_rows() -> Iterator[dialect.Record]:
        """Arrow does not number lines, so an error reads the file again."""
        with _lines(path, options) as lines:
            rows = dialect.records(lines, form.delimiter)
            yield from (row for row in rows if row.first_line > form.skipped_lines)

    try:
        table = _parse(path, form, options) if next(data_rows(), None) else None
    except pa.ArrowInvalid:
        for row in data_rows():
            if len(row.cells) != form.width:
                raise DataError(dialect.ragged(row, form.width)) from None
        raise
    empty = [pa.array([], pa.large_string())] * form.width
    texts = [_trim(column) for column in (table.columns if table else empty)]
    holds_anything = np.zeros(len(texts[0]), bool)
    for text in texts:
        holds_anything |= flags(pc.not_equal(text, ""))
    if not holds_anything.all():
        texts = [text.filter(holds_anything) for text in texts]
    columns = [_clean(text, options) for text in texts]

    origin = Origin(
        path,
        has_header=form.header is not None,
        locate=lambda row: f"line {next(islice(data_rows(), row, None)).first_line}",
        decimal=cache(lambda: options.decimal or numbers.evident_mark(columns, form.delimiter)),
        is_filled=holds_anything,
        notes=tuple(f"Skipped above the table in {path}: {title[:80]!r}" for title in form.titles),
    )
    names = form.header or [str(position) for position in range(form.width)]
    fields = [Field(name, column, origin) for name, column in zip(names, columns, strict=True)]
    while len(fields) > 1 and not fields[-1].filled and not (form.header and fields[-1].name):
        fields.pop()  # a separator at the end of each line
    return fields


def _parse(path: Path, form: dialect.Dialect, options: TableOptions) -> Any:
    names = [str(position) for position in range(form.width)]
    return pyarrow.csv.read_csv(
        path,
        pyarrow.csv.ReadOptions(
            skip_rows=form.skipped_lines,
            column_names=names,
            encoding=options.encoding or "utf8",
            block_size=4 * _LONGEST_LINE,
        ),
        pyarrow.csv.ParseOptions(
            delimiter=form.delimiter,
            newlines_in_values=True,
            invalid_row_handler=lambda row: (
                "error" if row.text.replace(form.delimiter, "").strip() else "skip"
            ),
        ),
        pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.large_string())),
    )


def _trim(text: Any) -> Any:
    """Most columns are plain ASCII, which trims several times as fast."""
    is_ascii = pc.all(pc.string_is_ascii(text)).as_py()
    return (pc.ascii_trim_whitespace if is_ascii else pc.utf8_trim_whitespace)(text)


def _clean(column: Any, options: TableOptions) -> Any:
    if pa.types.is_dictionary(column.type):
        column = column.cast(column.type.value_type)
    if column.type in (pa.string(), pa.large_string(), pa.string_view(), pa.null()):
        column = _trim(column.cast(pa.large_string()))
        is_null = reduce(pc.or_, (pc.equal(column, null) for null in options.nulls))
        column = pc.if_else(is_null, None, column) if pc.any(is_null).as_py() else column
    elif pa.types.is_floating(column.type):
        column = column.cast(pa.float32()) if column.type == pa.float16() else column
        column = pc.if_else(pc.is_nan(column), None, column)
    if pa.types.is_integer(column.type) or pa.types.is_floating(column.type):
        for null in filter(numbers.is_plain, options.nulls):
            column = pc.if_else(
                pc.equal(column.cast(pa.float64(), safe=False), float(null)), None, column
            )
    return column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column
