from contextlib import ExitStack

import pytest

from hoplane_server.state.store import Store
from tests.support import build, redis_server, small_graph


@pytest.fixture(scope="session")
def shop(tmp_path_factory):
    """A directed graph of 300 nodes and 24 columns, with dense and PSGNN variants."""
    out = tmp_path_factory.mktemp("live") / "shop"
    return build(small_graph(), out, psgnn="0.5:0.5", precision="fp32", epochs=30)


@pytest.fixture(params=["sqlite", "redis"])
def store(request, tmp_path):
    with ExitStack() as stack:
        url = stack.enter_context(redis_server(tmp_path))[0] if request.param == "redis" else None
        yield Store(folder=tmp_path / "state", redis_url=url)
