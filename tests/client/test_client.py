import asyncio
import inspect
import socket

import httpx
import numpy as np
import pytest
import torch

import hoplane_client as sdk
from tests.support import free_port


@pytest.fixture(params=[sdk.Client, sdk.AsyncClient])
def connect(request):
    """Makes either client, behind blocking methods."""
    with asyncio.Runner() as runner:
        made = []

        class Blocking:
            def __init__(self, *arguments, **options):
                self.client = request.param(*arguments, **options)
                made.append(self)

            def __getattr__(self, name):
                method = getattr(self.client, name)
                if not inspect.iscoroutinefunction(method):
                    return method
                return lambda *arguments, **options: runner.run(method(*arguments, **options))

        yield Blocking
        for client in made:
            client.close()


def test_both_clients_have_the_same_methods():
    def methods(kind):
        return {n: inspect.signature(m) for n, m in vars(kind).items() if not n.startswith("_")}

    assert methods(sdk.Client) == methods(sdk.AsyncClient)


@pytest.mark.parametrize(
    "nodes", [[17, "42"], np.array([17, 42]), torch.tensor([17, 42]), [np.int32(17), 42]]
)
def test_predict(connect, url, engine, nodes):
    answer = connect(url, model="shop").predict(nodes, tolerance="balanced", outputs=["logits"])
    expected = engine.predict([17, 42], answer.variant)
    assert answer.labels == expected.labels
    assert answer.max_loss <= 2
    assert np.array_equal(np.float32(answer.logits), expected.logits)
    assert answer.probabilities is None


def test_reports(connect, url):
    client = connect(url + "/")
    assert client.ready()
    assert [model.name for model in client.models()] == ["shop", "v1.2"]
    report = client.report("v1.2")
    assert (
        client.predict(range(1024), tolerance="fast", model="v1.2").variant == report.tiers["fast"]
    )
    assert {1, 32, 1024} <= report.variants[0].latency_ms.keys()


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ({"nodes": ["acct-9"]}, sdk.UnknownNode),
        ({"nodes": [1] * 10_001}, sdk.RequestTooLarge),
        ({"nodes": "17"}, sdk.InvalidRequest),
        ({"nodes": 17}, sdk.InvalidRequest),
        ({"nodes": [1.5]}, sdk.InvalidRequest),
        ({"model": "other"}, sdk.UnknownModel),
        ({"model": "shop?x=#"}, sdk.UnknownModel),
        ({"model": ".."}, sdk.UnknownModel),
        ({"variant": "é\r\nX-Other: 1"}, sdk.UnknownVariant),
        ({"tolerance": float("nan")}, sdk.InvalidTolerance),
        ({"tolerance": 0, "variant": "sage-8x-fp16"}, sdk.VariantOutsideTolerance),
    ],
)
def test_refusals_are_typed(connect, url, options, error):
    with pytest.raises(sdk.ApiError) as raised:
        connect(url, model="shop").predict(**{"nodes": [1]} | options)
    assert type(raised.value) is error
    assert (raised.value.code, raised.value.status) == (error.code, error.status)


def test_an_absent_server(connect):
    client = connect(f"http://127.0.0.1:{free_port()}", model="shop")
    assert not client.ready()
    with pytest.raises(sdk.ConnectionFailed):
        client.predict([1])


def test_a_silent_server_times_out(connect):
    with socket.create_server(("127.0.0.1", 0)) as silent, pytest.raises(sdk.Timeout):
        connect(f"http://127.0.0.1:{silent.getsockname()[1]}", timeout=0.1).models()


@pytest.mark.parametrize("status", [200, 502])
def test_a_proxys_page_is_not_mistaken_for_an_answer(connect, status):
    transport = httpx.MockTransport(lambda request: httpx.Response(status, text="<html>Sorry"))
    with pytest.raises(sdk.UnexpectedResponse, match=f"{status} with '<html>"):
        connect(model="shop", transport=transport).predict([1])


@pytest.mark.parametrize("timeout", [0, float("inf"), float("nan")])
def test_timeouts_are_finite(timeout):
    with pytest.raises(ValueError, match="finite"):
        sdk.Client(timeout=timeout)
