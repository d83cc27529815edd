"""The feature-pruning paper's Table II on real graphs, with saliency beside its three rankings."""

import statistics
from collections import defaultdict
from pathlib import Path
from tempfile import TemporaryDirectory

from hoplane_profiler.report import stored_report
from hoplane_variants.builder import build_bundle
from hoplane_variants.data.sources import load
from hoplane_variants.ranking import RANKINGS
from hoplane_variants.settings import Settings
from markdown_table import print_table

GRAPHS = ("Cora", "PubMed", "Computers")
SEEDS = range(5)


def run(data_root: Path) -> None:
    rows = []
    for graph in GRAPHS:
        dataset = load(f"pyg:{graph}", data_root)
        for ranking in RANKINGS:
            scores = defaultdict(list)
            for seed in SEEDS:
                settings = Settings.parse(
                    ranking=ranking,
                    seed=seed,
                    split=(0.5, 0.25, 0.25),
                    precision="fp32",
                    psgnn="none",
                    metric="accuracy",
                )
                with TemporaryDirectory() as folder:
                    report = stored_report(build_bundle(dataset, Path(folder, "b"), settings))
                for variant in report.variants:
                    scores[variant.name].append(variant.test_score)
            cells = (
                f"{statistics.mean(s):.1f} ± {statistics.stdev(s):.1f}" for s in scores.values()
            )
            rows.append([graph, ranking, *cells])
    print_table(["Graph", "Ranking", "1x", "2x", "4x", "8x"], rows)
