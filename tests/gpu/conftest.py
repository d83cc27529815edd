"""These tests use a GPU where there is one, and a simulated card elsewhere."""

from importlib.util import find_spec

import pytest

from hoplane_engine.cuda.card import Card
from tests.gpu.interpreter import HAS_GPU
from tests.gpu.simulation import SimulatedCard, simulating
from tests.support import build, needs, small_graph


@pytest.fixture
def card():
    needs(find_spec("triton"), "Triton is not installed")
    if HAS_GPU:
        yield Card(0)
    else:
        with simulating(SimulatedCard()) as simulated:
            yield simulated


@pytest.fixture(params=["triton", "torch"])
def either_card(request, card):
    """With Triton, and as on a machine that lacks it."""
    if request.param == "torch":
        card.runs_triton = lambda: False
    else:
        assert card.runs_triton()
    return card


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """The interpreter takes milliseconds for each row, so these bundles are small."""
    built = {}

    def bundle(arch="sage", **options):
        if (key := repr((arch, options))) not in built:
            fanout = {"appnp": ",".join("2" * 10)}.get(arch, "3,2")
            settings = {"arch": arch, "hidden": 8, "epochs": 2, "fanout": fanout} | options
            out = tmp_path_factory.mktemp("tiny") / arch
            built[key] = build(small_graph(nodes=48, columns=64), out, **settings)
        return built[key]

    return bundle
