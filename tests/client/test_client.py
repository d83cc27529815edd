import asyncio
import inspect
import json
import socket
import time
from collections import UserDict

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
        ({"nodes": [1], "new_edges": [[1, 2]] * 100_001}, sdk.RequestTooLarge),
        ({"deadline_ms": -1}, sdk.InvalidRequest),
        ({"prefer": "cost"}, sdk.InvalidRequest),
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
    client = connect(f"http://127.0.0.1:{free_port()}", model="shop", retries=1)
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
        connect(model="shop", transport=transport, retries=1).predict([1])


@pytest.mark.parametrize("timeout", [0, float("inf"), float("nan")])
def test_timeouts_are_finite(timeout):
    with pytest.raises(ValueError, match="finite"):
        sdk.Client(timeout=timeout)


def scripted(*replies):
    """A transport that gives these replies in turn, and the requests that it got."""
    sent, left = [], iter(replies)

    def reply(request):
        sent.append((time.monotonic(), request))
        if isinstance(outcome := next(left), Exception):
            raise outcome
        return outcome(request) if callable(outcome) else outcome

    return httpx.MockTransport(reply), sent


def refusal(status, code, **headers):
    return httpx.Response(status, json={"error": {"code": code, "message": "no"}}, headers=headers)


def answer(bundle_id="a"):
    fields = {"variant": "v", "reference": "v", "max_loss": 0, "graph_version": 0}
    return lambda request: httpx.Response(
        200, json=fields | {"bundle_id": bundle_id, "labels": json.loads(request.content)["nodes"]}
    )


def test_retries_honour_retry_after_and_count_the_deadline_down(connect):
    transport, sent = scripted(
        httpx.ConnectError("reset"),
        httpx.Response(502, text="Bad gateway"),
        refusal(429, "rate_limited", **{"Retry-After": "0.3"}),
        answer(),
    )
    assert connect(model="m", transport=transport).predict([4], deadline_ms=5_000).labels == [4]
    times, requests = zip(*sent, strict=True)
    deadlines = [float(request.headers["X-Deadline-Ms"]) for request in requests]
    assert times[3] - times[2] >= 0.3
    assert 5_000 >= deadlines[0] > deadlines[1] > deadlines[2] > deadlines[3] + 300


@pytest.mark.parametrize(
    ("reply", "error"),
    [
        ((503, "overloaded"), sdk.Overloaded),
        ((504, "deadline_exceeded"), sdk.Timeout),
        ((401, "unauthorized"), sdk.Unauthorized),
        ((500, "internal_error"), sdk.ApiError),
    ],
)
def test_what_cannot_pass_in_time_is_not_retried(connect, reply, error):
    transport, sent = scripted(refusal(*reply, **{"Retry-After": "60"} if reply[0] == 503 else {}))
    with pytest.raises(error):
        connect(model="m", transport=transport).predict([4])
    assert len(sent) == 1


def test_a_retried_update_keeps_its_key(connect):
    transport, sent = scripted(httpx.ReadError("reset"), refusal(503, "unavailable"))
    with pytest.raises(sdk.Unavailable) as raised:
        connect(model="m", transport=transport, retries=1).update(remove_nodes=[1])
    assert [r.headers["Idempotency-Key"] for _, r in sent] == [raised.value.idempotency_key] * 2


def test_a_very_large_list_is_split_and_answered_by_one_variant(connect, url, engine):
    nodes = np.arange(25_000) % 7_919
    whole = connect(url, model="shop").predict(nodes, tolerance="fast", outputs=["logits"])
    assert np.array_equal(np.float32(whole.logits), engine.predict(nodes, whole.variant).logits)
    assert len(whole.labels) == 25_000


def test_parts_are_halved_when_too_large_and_asked_again_after_a_rollout(connect):
    too_large = refusal(413, "request_too_large")
    transport, sent = scripted(too_large, answer("a"), answer("b"), answer("b"), answer("b"))
    whole = connect(model="m", transport=transport).predict([1, 2, 3, 4], tolerance=2)
    assert (whole.labels, whole.bundle_id) == ([1, 2, 3, 4], "b")
    assert [r.headers.get("X-Variant") for _, r in sent] == [None, None, "v", None, "v"]
    assert {r.headers["X-Accuracy-Tolerance"] for _, r in sent} == {"2"}


def test_parts_that_never_agree_end_in_an_error(connect):
    demoted = [refusal(400, "variant_outside_tolerance") for _ in range(4)]
    transport, sent = scripted(*(reply for second in demoted for reply in (answer(), second)))
    with pytest.raises(sdk.Unavailable, match="every part"):
        connect(model="m", transport=transport).predict(range(12_000))
    assert sent[1][1].headers["X-Accuracy-Tolerance"] == "exact"


@pytest.mark.parametrize("place", [0, 5_000, 11_999])
def test_a_later_node_in_one_part_sets_the_reference_for_all(connect, place):
    def reply(request):
        """The reference is a PSGNN variant, and the best dense one loses 3 points to it."""
        nodes, pinned = json.loads(request.content)["nodes"], request.headers.get("X-Variant")
        reference = "dense" if "late" in nodes else "psgnn"
        if (pinned, reference) == ("psgnn", "dense"):
            return refusal(400, "unseen_node")
        loss = 3 * (pinned not in (None, reference))
        if loss and "X-Accuracy-Tolerance" in request.headers:
            return refusal(400, "variant_outside_tolerance")
        fields = {"variant": pinned or reference, "reference": reference, "max_loss": loss}
        return httpx.Response(
            200, json=fields | {"labels": nodes, "bundle_id": "a", "graph_version": 1}
        )

    nodes = [*range(place), "late", *range(place, 11_999)]
    whole = connect(model="m", transport=httpx.MockTransport(reply)).predict(nodes)
    assert whole.labels == nodes
    assert (whole.variant, whole.reference, whole.max_loss) == ("dense", "dense", 0)


class Series(UserDict):
    """Stands in for pandas, which the tests leave out, as a plain install does."""

    def to_dict(self):
        return dict(self)

    def tolist(self):
        return list(self.values())


def test_a_pandas_row_keeps_its_column_names(connect):
    transport, sent = scripted(answer())
    rows = [Series({"b": 2.0, "a": 1.0}), Series(enumerate([2.0, 1.0]))]
    new = [{"id": index, "features": row} for index, row in enumerate(rows)]
    connect(model="m", transport=transport).predict([0], new_nodes=new)
    features = [node["features"] for node in json.loads(sent[0][1].content)["new_nodes"]]
    assert features == [{"a": 1, "b": 2}, [2, 1]]


def test_a_bound_that_rises_between_parts_with_later_nodes_is_reported(connect):
    def losing(points):
        return lambda request: httpx.Response(
            200, json=answer()(request).json() | {"max_loss": points}
        )

    transport, _ = scripted(losing(0), refusal(400, "unseen_node"), *map(losing, (0, 1, 0)))
    assert connect(model="m", transport=transport).predict(range(12_000)).max_loss == 1
