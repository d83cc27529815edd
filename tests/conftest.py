import os
import shutil

import pytest
from hypothesis import settings

from hoplane_engine import Engine
from hoplane_profiler import latency
from hoplane_variants.builder import build_bundle
from hoplane_variants.data.synthetic import synthetic_graph
from hoplane_variants.settings import Settings
from tests.support import ROOT, needs, serving

os.environ["HOPLANE_DEVICE"] = "cpu"  # the tests of a GPU name theirs
settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def brief_profiling(monkeypatch):
    monkeypatch.setattr(latency, "_ROUNDS", 1)
    monkeypatch.setattr(latency, "_TURN_CALLS", 2)


@pytest.fixture(scope="session")
def bundle(tmp_path_factory):
    """Eight variants of a graph on which pruning costs accuracy. Tests must not change it."""
    out = tmp_path_factory.mktemp("bundles") / "shop"
    options = Settings.parse(hidden=64, epochs=15, split="0.3,0.6,0.1", psgnn="none")
    return build_bundle(synthetic_graph(nodes=8_000), out, options).path


@pytest.fixture
def bundle_copy(bundle, tmp_path):
    return shutil.copytree(bundle, tmp_path / "copy")


@pytest.fixture(scope="session")
def engine(bundle):
    return Engine.open(bundle)


@pytest.fixture(scope="session")
def url(bundle):
    with serving(bundle, f"v1.2={bundle}") as (address, log):
        yield address
        assert "Traceback" not in log()


@pytest.fixture(scope="session")
def shared_data():
    path = ROOT.parent / "shared/data"
    needs(path.is_dir(), "the real graphs are not in ../shared/data")
    return path


@pytest.fixture(scope="session")
def pyg_root(shared_data, tmp_path_factory):
    """A copy, since PyG writes beside its raw files."""
    root = shutil.copytree(shared_data / "pyg", tmp_path_factory.mktemp("data") / "pyg")
    for path in (root, *root.rglob("*")):
        path.chmod(0o700)
    return root
