"""What each format's release wrote must keep opening. A new format gets a new archive."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from hoplane_client import Client
from tests.support import hoplane, serving


@pytest.mark.parametrize(
    "archive", sorted(Path(__file__).parent.glob("*.tar.xz")), ids=lambda p: p.name
)
def test_a_bundle_its_state_and_its_export_open_whole(archive, tmp_path):
    shutil.unpack_archive(archive, tmp_path)
    expected = json.loads((tmp_path / "expected.json").read_text())
    with serving("m=bundle", cwd=tmp_path) as (url, _), Client(url, model="m") as client:
        for variant, (nodes, logits) in expected["answers"].items():
            answer = client.predict(nodes, variant=variant, outputs=["logits"])
            np.testing.assert_allclose(
                answer.logits, logits, atol=1e-4 if "fp32" in variant else 0.05
            )
        assert answer.graph_version == expected["graph_version"]
        assert client.update(add_edges=[["n1", "n2"]], idempotency_key="first").graph_version == 1
        seen = {
            v.name: [v.live.labelled_nodes, v.live.shadowed_nodes] for v in client.report().variants
        }
        assert all(
            np.greater_equal(seen[name], counts).all() for name, counts in expected["seen"].items()
        )
    assert hoplane("export", "m=bundle", "--out", "again", cwd=tmp_path).returncode == 0
    old, new = (np.load(tmp_path / name / "graph.npz") for name in ("export", "again"))
    assert all(np.array_equal(old[name], new[name]) for name in old)
    assert hoplane("build", "export", "--epochs", 1, "--prune", 1, cwd=tmp_path).returncode == 0
