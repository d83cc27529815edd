"""The dashboard and the alerts, against a real Prometheus."""

import json
import math
import shutil
import subprocess
import sys
from contextlib import suppress

import httpx
import pytest
import yaml

import generate
from tests.support import ROOT, free_port, needs, running, serving, wait_for

RULES = ROOT / "docker/prometheus/rules.yml"
KEY = "0123456789abcdef"


def test_the_committed_files_are_the_generated_ones():
    for path, text in generate.files().items():
        assert path.read_text() == text, "run docker/generate.py"


def test_every_query_of_the_dashboard_returns_data(bundle, tmp_path, monkeypatch):
    needs(shutil.which("prometheus"), "prometheus is not installed")
    board = json.loads((ROOT / "docker/grafana/dashboards/hoplane.json").read_text())
    queries = [target["expr"] for panel in board["panels"] for target in panel.get("targets", ())]
    empty = {q.replace("$model", "shop").replace("$__rate_interval", "1m") for q in queries}
    address = f"127.0.0.1:{free_port()}"

    def ask(path, **parameters):
        return httpx.get(f"http://{address}/api/v1/{path}", params=parameters).json()["data"]

    def all_have_data():
        with suppress(httpx.TransportError, json.JSONDecodeError):
            for query in list(empty):
                if any(
                    math.isfinite(float(s["value"][1])) for s in ask("query", query=query)["result"]
                ):
                    empty.remove(query)
        return not empty

    monkeypatch.setenv("HOPLANE_API_KEYS", f"{KEY} admin")
    monkeypatch.setenv("HOPLANE_API_KEY", KEY)
    with serving(bundle, "--workers", 2) as (url, _):
        config = yaml.safe_load((ROOT / "docker/prometheus/prometheus.yml").read_text())
        config |= {"global": dict.fromkeys(config["global"], "500ms"), "rule_files": [str(RULES)]}
        config["scrape_configs"][0] |= {
            "authorization": {"credentials": KEY},
            "static_configs": [{"targets": [url.removeprefix("http://")]}],
        }
        (path := tmp_path / "prometheus.yml").write_text(json.dumps(config))
        options = [
            f"--config.file={path}",
            f"--web.listen-address={address}",
            f"--storage.tsdb.path={tmp_path / 'data'}",
        ]
        with (
            running(["prometheus", *options]),
            running([sys.executable, ROOT / "docker/traffic.py", url, "shop"]),
        ):
            with suppress(AssertionError):
                wait_for(all_have_data, 60)
            assert not empty
            assert ask("label/model/values", **{"match[]": "hoplane_graph_version"}) == ["shop"]
            assert {rule["health"] for rule in ask("rules")["groups"][0]["rules"]} == {"ok"}
        scraped = httpx.get(f"{url}/metrics", headers={"Authorization": f"Bearer {KEY}"}).content
    assert len(queries) > 25
    subprocess.run(["promtool", "check", "metrics"], input=scraped, check=True)


def counted(*spells):
    """A counter with a sample a minute. Each spell is its minutes, and what each adds."""
    values = [0]
    for minutes, step in spells:
        values += [values[-1] + step * (minute + 1) for minute in range(minutes)]
    return " ".join(map(str, values))


def predictions(healthy, spoiled, slow=0, failed=0, code="overloaded"):
    """1,000 a minute, healthy for a long while, then spoiled, then healthy again."""

    def series(usual, meanwhile):
        return counted((healthy, usual), (spoiled, meanwhile), (400, usual))

    labels, name = 'model="m",tier="fast"', "hoplane_request_duration_seconds"
    return {
        f"{name}_count{{{labels}}}": series(1_000, 1_000 - failed),
        f'{name}_bucket{{{labels},le="0.05"}}': series(1_000, 1_000 - failed - slow),
        f'hoplane_errors_total{{{labels},code="{code}"}}': series(0, failed),
    }


def gauge(series, usual, meanwhile):
    return {series: f"{usual}x59 {meanwhile}x29 {usual}x60"}


# The series, and whether the alert fires at each minute.
CASES = {
    "HoplaneBudgetBurnsFast": [
        (predictions(120, 30, slow=600), {119: False, 125: False, 149: True, 160: False}),
        (predictions(120, 30, failed=1_000), {149: True, 160: False}),
        (predictions(120, 30, failed=600, code="unknown_node"), {149: False}),
    ],
    "HoplaneBudgetBurnsSteady": [
        (predictions(360, 300, slow=100), {400: False, 659: True, 700: False})
    ],
    "HoplaneBudgetBurnsSlow": [
        (predictions(600, 600, failed=30), {700: False, 1199: True, 1590: False})
    ],
    "HoplaneVariantDrifts": [
        (
            gauge('hoplane_variant_drift_points{model="m",variant="v"}', 0, 4),
            {65: False, 80: True, 95: False},
        )
    ],
    "HoplaneReplicaLags": [
        (
            gauge('hoplane_graph_staleness_seconds{model="m"}', 0.02, 90),
            {61: False, 80: True, 95: False},
        )
    ],
    "HoplaneDown": [(gauge('up{job="hoplane"}', 1, 0), {61: False, 80: True, 95: False})],
}
ALERTS = [
    r["alert"] for r in yaml.safe_load(RULES.read_text())["groups"][0]["rules"] if "alert" in r
]


@pytest.mark.parametrize("alert", ALERTS)
def test_each_alert_fires_and_clears(alert, tmp_path):
    needs(shutil.which("promtool"), "promtool is not installed")
    firing = f'count(ALERTS{{alertname="{alert}",alertstate="firing"}})'
    tests = [
        {
            "interval": "1m",
            "input_series": [{"series": name, "values": values} for name, values in series.items()],
            "promql_expr_test": [
                {
                    "expr": firing,
                    "eval_time": f"{minute}m",
                    "exp_samples": [{"labels": "{}", "value": 1}] * fires,
                }
                for minute, fires in expected.items()
            ],
        }
        for series, expected in CASES[alert]
    ]
    (path := tmp_path / "test.yml").write_text(
        json.dumps({"rule_files": [str(RULES)], "tests": tests})
    )
    run = subprocess.run(["promtool", "test", "rules", path], capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr
