"""What each architecture costs to build, to score, and to ask through each interface."""

from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import workspace
from builder_bench import cost
from hoplane_engine.bundle import Bundle, read_manifest
from hoplane_profiler.report import SHOWN_SIZES, stored_report
from hoplane_variants.architectures import ARCHITECTURES
from interfaces import NAMES, open_interfaces
from markdown_table import print_table
from psgnn_bench import SPLIT


def run(data_root: Path) -> None:
    pubmed = ["pyg:PubMed", "--data-root", data_root.resolve(), "--split", SPLIT, "--prune", "1"]
    dense = [*pubmed, "--psgnn", "none", "--arch"]
    builds = {arch: [*dense, arch] for arch in ARCHITECTURES} | {
        "sage with PSGNN": pubmed,
        "resgcn, 28 layers": [*dense, "resgcn", "--layers", "28"],
        "gcn on the Arxiv shape, 14 variants with PSGNN": [
            *(workspace.graph("arxiv"), "--arch", "gcn", "--split", "0.54,0.18,0.28")
        ],
    }
    with TemporaryDirectory() as folder:
        paths = [Path(folder, f"model-{index}") for index in range(len(builds))]
        rows = [_build(*build, path) for build, path in zip(builds.items(), paths, strict=True)]
        sizes = [f"ms for {size}" for size in SHOWN_SIZES]
        print_table(["Build", "Seconds", "Peak resident GB", "Test", "`score`, s", *sizes], rows)
        _ask(paths[: len(ARCHITECTURES) + 1])


def _build(name: str, options: list[str | Path], path: Path) -> list[str]:
    spent = cost(["build", *options, "--out", path], path.parent)
    full = stored_report(Bundle.open(path)).variants[0]
    scoring, _ = cost(["score", path, "--variant", full.name, "--out", f"{path}.csv"], path.parent)
    score = f"{full.test_score:.1f}" if "pyg:PubMed" in options else ""
    return [name, *spent, score, scoring, *(f"{full.latency_ms[n]:.3g}" for n in SHOWN_SIZES)]


def _ask(paths: list[Path]) -> None:
    rng, rows = np.random.default_rng(0), {}
    with open_interfaces({path.name: path for path in paths}, reuse=False) as interfaces:
        for path in paths:
            manifest = read_manifest(path)
            for variant in manifest.variants:
                if variant.arithmetic == "fp32" and variant.name not in rows:
                    asked = (rng.integers(manifest.num_nodes, size=n).tolist() for n in (1, 1024))
                    times = [interfaces.predict(path.name, variant.name, nodes) for nodes in asked]
                    rows[variant.name] = map(", ".join, zip(*times, strict=True))
    print_table(["Variant", *NAMES], [[name, *cells] for name, cells in rows.items()])
