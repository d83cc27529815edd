"""Measures the figures of docs/performance.md."""

import argparse
import io
import os
import time
from contextlib import redirect_stdout
from pathlib import Path

import admission
import architecture_bench
import builder_bench
import ceilings
import crashes
import drift_bench
import engine_bench
import http_bench
import interface_bench
import live_bench
import psgnn_bench
import psgnn_table
import ranking_bench
import reuse_bench
import service_bench
import stages
import workspace
from figures import PAGE, with_figures
from hoplane_engine.cpu.backend import CpuBackend
from shapes import SHAPES

PARTS = {
    "machine": lambda options: print(f"Measured on: {CpuBackend().hardware}."),
    "engine": lambda options: engine_bench.run(options.shapes),
    "ceilings": lambda options: ceilings.run(options.shapes),
    "stages": lambda options: stages.run(options.shapes),
    "gin-gcn-gat": lambda options: engine_bench.other_architectures(options.shapes),
    "untuned": lambda options: engine_bench.untuned(options.data_root),
    "http": lambda options: http_bench.run(options.shapes[-1]),
    "interfaces": lambda options: interface_bench.run(options.shapes[0]),
    "start-up": lambda options: interface_bench.start_up(options.shapes[-1]),
    "metrics": lambda options: interface_bench.metrics_cost(options.shapes[-1]),
    "reuse": lambda options: reuse_bench.run(options.shapes),
    "updates": lambda options: live_bench.updates(options.shapes[-1]),
    "new-nodes": lambda options: live_bench.new_nodes(options.shapes[-1]),
    "crashes": lambda options: crashes.run(),
    "overload": lambda options: service_bench.overload(options.shapes[-1]),
    "spike": lambda options: service_bench.spike(workspace.real_bundle(options.data_root)),
    "faults": lambda options: service_bench.faults(options.shapes[-1]),
    "alarm": lambda options: drift_bench.simulated(),
    "drift": lambda options: drift_bench.served(workspace.real_bundle(options.data_root)),
    "shadowing": lambda options: drift_bench.cost(options.shapes[-1]),
    "training": lambda options: builder_bench.training(options.shapes[-1]),
    "scale": lambda options: builder_bench.scale(),
    "tables": lambda options: builder_bench.tables(),
    "ranking": lambda options: ranking_bench.run(options.data_root),
    "psgnn-table": lambda options: psgnn_table.run(options.data_root),
    "psgnn": lambda options: psgnn_bench.run(options.data_root),
    "architectures": lambda options: architecture_bench.run(options.data_root),
    "admission": lambda options: admission.run(),
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="scripts/bench", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument(
        "--shapes", nargs="+", choices=SHAPES, default=["flickr", "arxiv", "reddit"]
    )
    parser.add_argument("--data-root", type=Path, default=Path("~/.cache/hoplane/datasets"))
    parser.add_argument("--write", action="store_true", help="also put the figures in the page")
    options = parser.parse_args()
    options.data_root = options.data_root.expanduser()
    os.environ["HOPLANE_DEVICE"] = "cpu"  # scripts/gpu has the GPU's figures
    for part in options.only:
        start = time.monotonic()
        with redirect_stdout(io.StringIO()) as output:
            PARTS[part](options)
        print(f"## {part}, {time.monotonic() - start:.0f} s\n\n{output.getvalue()}", flush=True)
        if options.write:
            PAGE.write_text(with_figures(PAGE.read_text("utf-8"), part, output.getvalue()), "utf-8")
