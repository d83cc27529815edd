import json
import re
import signal

import numpy as np
import pytest

from hoplane_client import Client
from hoplane_engine.bundle import Bundle
from tests.support import HOPLANE, free_port, hoplane, running, small_graph, wait_for


def test_the_demo_gives_looser_tiers_narrower_variants_and_cleans_up(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    url = f"http://127.0.0.1:{(port := free_port())}"
    with running([*HOPLANE, "demo", "--port", port]) as (process, log), Client(url) as client:
        wait_for(lambda: "Ctrl-C" in log() or process.poll() is not None, 300)
        assert "synthetic" in log()
        rows = dict(re.findall(r"^ *([a-z]+) +sage-(\d)x", log(), re.MULTILINE))
        assert list(rows) == ["exact", "high", "balanced", "fast", "fastest"]
        assert rows["exact"] < rows["fast"] < rows["fastest"], log()
        assert client.predict([17, 42], model="demo").max_loss == 0
        process.send_signal(signal.SIGTERM)
        process.wait(30)
        assert not client.ready()
    assert not list(tmp_path.glob("hoplane-*"))


def test_profile_replaces_the_latency_and_nothing_else(bundle_copy):
    before = Bundle.open(bundle_copy).manifest
    (bundle_copy / "latency.json").write_text("damaged")
    assert "hoplane profile" in hoplane("report", bundle_copy).stderr
    assert hoplane("profile", bundle_copy, "--threads", 1).returncode == 0
    assert json.loads(hoplane("report", bundle_copy, "--json").stdout)["hardware"].endswith(
        "1 thread"
    )
    assert Bundle.open(bundle_copy).manifest == before


def test_the_report_shows_every_variant_and_tier(bundle):
    text = hoplane("report", bundle).stdout
    report = json.loads(hoplane("report", bundle, "--json").stdout)
    assert report["reference"] + "*" in text
    for name in (*(variant["name"] for variant in report["variants"]), *report["tiers"]):
        assert name in text


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["build", "nan.npz"], "NaN at node 0"),
        (["build", "nan.npz", "--prune", "[/0]"], "--prune must be"),
        (["report", "gone"], "no such folder"),
        (["profile", "."], "no manifest.json"),
        (["serve", "gone", "--workers", "2", "--port", "0"], "not a bundle"),
    ],
)
def test_failures_are_one_message(tmp_path, arguments, cause):
    np.savez(tmp_path / "nan.npz", **small_graph() | {"x": np.full((300, 2), np.nan)})
    result = hoplane(*arguments, cwd=tmp_path)
    assert result.returncode == 1
    assert result.stderr.startswith("error: ")
    assert cause in result.stderr
    assert result.stderr.count("\n") == 1
