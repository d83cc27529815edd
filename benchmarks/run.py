"""Prints Hoplane beside its peers. `scripts/bench` runs this."""

import argparse

import engine_bench
import http_bench
from hoplane_engine.cpu.backend import CpuBackend
from shapes import SHAPES

if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="scripts/bench", description=__doc__)
    parser.add_argument("--only", choices=["engine", "http"])
    parser.add_argument(
        "--shapes", nargs="+", choices=SHAPES, default=["flickr", "arxiv", "reddit"]
    )
    options = parser.parse_args()
    print(CpuBackend().hardware)
    if options.only != "http":
        engine_bench.run(options.shapes)
    if options.only != "engine":
        http_bench.run(options.shapes[-1])
