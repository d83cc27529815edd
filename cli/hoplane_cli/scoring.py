"""`hoplane score`: the server's answers for many nodes, into a file."""

import codecs
import json
from collections.abc import Callable, Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, BinaryIO, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet

from hoplane_engine.arrays import Rows
from hoplane_engine.bundle import Bundle
from hoplane_engine.engine import Engine
from hoplane_engine.errors import HoplaneError
from hoplane_engine.node_ids import ID_OFFSETS, ID_TEXT
from hoplane_engine.prediction import Prediction
from hoplane_engine.progress import Progress
from hoplane_variants.tables.node_list import read_node_list
from hoplane_variants.tables.options import TableOptions

Sweep: TypeAlias = Callable[[Engine, Rows, str, Path], Iterator[Prediction]]

OUTPUTS = {"probabilities": "probability", "logits": "logit"}

_MONTHS = "jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec"
# What a spreadsheet would run as a formula, or turn into a number, a date or a boolean.
_NOT_LEFT_AS_TEXT = (
    r"(?i)^[=+\-@'#\s]|^(true|false)$|^[.(\p{Sc}]*\d[\d\s.,:/%()+\-\p{Sc}]*(e[+-]?\d+|[ap]m?)?$"
    rf"|^\d*[\s\-/]?({_MONTHS})[a-z]*[\s\-/.,]*\d[\d\s\-/,]*$|^\d+[\s\-/]?({_MONTHS})[a-z]*$"
)
_UNCHANGED_INTEGER = r"^(0|-?[1-9]\d{0,10})$"


def score(
    engine: Engine,
    variant: str,
    out: Path,
    nodes: Path | None,
    options: TableOptions,
    outputs: list[str],
    progress: Progress,
    sweep: Sweep,
) -> int:
    """Return the number of rows. `out` is replaced only by a complete file."""
    if out.suffix.lower() not in (".csv", ".parquet"):
        raise HoplaneError(f"--out must end in .parquet or .csv, not {out.name!r}")
    if nodes and out.resolve() == nodes.resolve():
        raise HoplaneError(f"--out would overwrite the list of nodes, {nodes}")
    if unknown := set(outputs) - OUTPUTS.keys():
        raise HoplaneError(f"--outputs takes {' and '.join(OUTPUTS)}, not {min(unknown)!r}")
    ids = _ids(engine.bundle)
    n_id = np.arange(len(ids), dtype=np.int32)
    if nodes:
        n_id = read_node_list(nodes, ids.cast(pa.large_string()), options, progress)

    is_csv = out.suffix.lower() == ".csv"
    out.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=".hoplane-", dir=out.parent) as folder:
        engine.check(variant, Path(folder))
        partial = Path(folder, out.name)
        schema = _table(ids[:0], engine.predict([], variant), outputs, is_csv).schema
        with (
            partial.open("wb") as file,
            _writer(file, schema, is_csv) as writer,
            progress.task("Scoring", len(n_id)) as advance,
        ):
            for rows, prediction in _with_rows(n_id, sweep(engine, n_id, variant, Path(folder))):
                writer.write_table(_table(ids.take(rows), prediction, outputs, is_csv))
                advance(len(rows))
        partial.replace(out)
    return len(n_id)


def _writer(file: BinaryIO, schema: Any, is_csv: bool) -> Any:
    if is_csv:
        file.write(codecs.BOM_UTF8)  # without it, Excel garbles all but ASCII
        return pyarrow.csv.CSVWriter(file, schema)
    return pyarrow.parquet.ParquetWriter(file, schema, use_dictionary=["label"])


def _with_rows(n_id: Rows, chunks: Iterator[Prediction]) -> Iterator[tuple[Rows, Prediction]]:
    for prediction in chunks:
        rows, n_id = np.split(n_id, [len(prediction.logits)])
        yield rows, prediction


def _ids(bundle: Bundle) -> Any:
    arrays, count = bundle.files.arrays, bundle.manifest.num_nodes
    if ID_TEXT not in arrays:
        return pa.array(np.arange(count))
    buffers = (pa.py_buffer(arrays[name]) for name in (ID_OFFSETS, ID_TEXT))
    return pa.LargeStringArray.from_buffers(count, *buffers)


def _table(ids: Any, prediction: Prediction, outputs: list[str], is_csv: bool) -> Any:
    kind = pa.array(prediction.classes).type
    labels: list[Any] = prediction.labels
    if prediction.task.multilabel and is_csv:
        labels, kind = [json.dumps(row, ensure_ascii=False) for row in labels], pa.string()
    elif prediction.task.multilabel:
        kind = pa.list_(kind)
    columns = {"id": ids, "label": pa.array(labels, kind)}
    if is_csv:
        columns = {name: _stay_text(values) for name, values in columns.items()}
    for output in outputs:
        for label, values in zip(prediction.classes, getattr(prediction, output).T, strict=True):
            columns[f"{OUTPUTS[output]}_{label}"] = values
    return pa.table(columns)


def _stay_text(values: Any) -> Any:
    """Put an apostrophe before whatever a spreadsheet would change or run."""
    text = values.cast(pa.large_string())
    is_changed = pc.and_not(
        pc.match_substring_regex(text, _NOT_LEFT_AS_TEXT),
        pc.match_substring_regex(text, _UNCHANGED_INTEGER),
    )
    return pc.if_else(is_changed, pc.binary_replace_slice(text, 0, 0, "'"), text)
