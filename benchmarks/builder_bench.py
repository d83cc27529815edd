"""The builder: a training epoch beside PyG's, memory at scale, and reading large tables."""

import re
import statistics
import subprocess
import sys
import time
import timeit
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet

import workspace
from hoplane_variants.tables.graph import read_tables
from hoplane_variants.tables.options import TableOptions
from markdown_table import print_table

_EPOCHS = 3
# getrusage would count this process's peak too, which a child inherits.
_WITH_PEAK_MEMORY = (
    "import atexit, hoplane_cli.main as cli;"
    "atexit.register(lambda: print(open('/proc/self/status').read())); cli.main()"
)
_EDGE_ROWS = (200_000, 2_000_000, 20_000_000)


def training(shape: str) -> None:
    seconds: dict[str, list[float]] = {"pyg": [], "hoplane": []}
    with ExitStack() as stack:
        processes = {
            name: stack.enter_context(
                workspace.start(name, "training_turns.py", name, workspace.graph(shape))
            )
            for name in seconds
        }
        for process in processes.values():
            process.stdout.readline()
        for name, process in list(processes.items()) * _EPOCHS:
            print(file=process.stdin, flush=True)
            seconds[name].append(float(process.stdout.readline()))
    peer, ours = map(statistics.median, seconds.values())
    row = [shape, f"{peer:.1f}", f"{ours:.1f} ({peer / ours:.1f}x)"]
    print_table(["Shape", "PyG with pyg-lib, s", "Hoplane, s"], [row])


def scale() -> None:
    graph = workspace.graph("products")
    with TemporaryDirectory(dir=workspace.WORK) as folder:
        commands = {
            "Build eight variants": [
                "build",
                graph,
                "--out",
                "b",
                "--epochs",
                "1",
                "--split",
                "0.08,0.02,0.9",
            ],
            "Score 1x fp32 to Parquet": [
                "score",
                "b",
                "--out",
                "all.parquet",
                "--variant",
                "sage-1x-fp32",
            ],
            "Score 8x fp16 to CSV": ["score", "b", "--out", "all.csv", "--variant", "sage-8x-fp16"],
        }
        rows = [[name, *cost(command, folder)] for name, command in commands.items()]
    print_table(["Products shape", "Seconds", "Peak resident GB"], rows)


def cost(arguments: list[str | Path], folder: str | Path) -> list[str]:
    start, command = time.perf_counter(), [sys.executable, "-c", _WITH_PEAK_MEMORY, *arguments]
    status = subprocess.check_output(command, cwd=folder).decode()
    return [f"{time.perf_counter() - start:.1f}", peak_gigabytes(status)]


def peak_gigabytes(status: str) -> str:
    """From the text of a process's /proc status."""
    kibibytes = re.findall(r"VmHWM:\s*(\d+)", status)[-1]
    return f"{int(kibibytes) * 1024 / 1e9:.1f}"


def tables() -> None:
    """Ten edges a node, with text ids. The best of three readings."""
    rng, rows = np.random.default_rng(0), []
    writers = {"csv": pyarrow.csv.write_csv, "parquet": pyarrow.parquet.write_table}
    for count in _EDGE_ROWS:
        nodes = count // 10
        ids = pc.binary_join_element_wise("acct", pa.array(np.arange(nodes)).cast(pa.string()), "-")
        columns = {f"f{index}": rng.random(nodes).round(4) for index in range(8)}
        node_table = pa.table({"id": ids, "label": rng.integers(5, size=nodes)} | columns)
        ends = {end: ids.take(rng.integers(nodes, size=count)) for end in ("source", "target")}
        row = [f"{count:,}"]
        for suffix, write in writers.items():
            with TemporaryDirectory() as folder:
                paths = [Path(folder, f"{name}.{suffix}") for name in ("nodes", "edges")]
                for table, path in zip((node_table, pa.table(ends)), paths, strict=True):
                    write(table, path)
                seconds = min(
                    timeit.repeat(partial(read_tables, TableOptions(*paths)), number=1, repeat=3)
                )
            row.append(f"{seconds:.2f} s ({1e9 * seconds / count:.0f} ns a row)")
        rows.append(row)
    print_table(["Edge rows", "CSV", "Parquet"], rows)
