"""Writes the rules and the dashboard for a latency objective."""

import argparse
from pathlib import Path

import yaml
from grafana_foundation_sdk.cog.encoder import JSONEncoder

import dashboard
from hoplane_server.config import Config
from rules import rules

HERE = Path(__file__).parent
OBJECTIVE = 0.99


def files(threshold_ms: float = Config.slo_ms, objective: float = OBJECTIVE) -> dict[Path, str]:
    board = dashboard.build(threshold_ms, objective).build()
    listed = yaml.safe_dump(rules(threshold_ms, objective), sort_keys=False, width=200)
    return {
        HERE / "prometheus/rules.yml": f"# Written by docker/generate.py\n{listed}",
        HERE / "grafana/dashboards/hoplane.json": JSONEncoder(sort_keys=True, indent=1).encode(
            board
        )
        + "\n",
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--slo-ms", type=float, default=Config.slo_ms, help="as given to `serve`")
    parser.add_argument(
        "--objective", type=float, default=OBJECTIVE, help="the share to be in time"
    )
    options = parser.parse_args()
    if not (0 < options.objective < 1 and options.slo_ms > 0):
        parser.error("--objective must be between 0 and 1, and --slo-ms above 0")
    for path, text in files(options.slo_ms, options.objective).items():
        path.write_text(text, encoding="utf-8")
