"""The routes of a real server."""

import json
import socket
from concurrent.futures import ThreadPoolExecutor

import httpx
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hoplane_client.schemas import MAX_BODY_BYTES, MAX_NODES
from hoplane_profiler.policy import TIERS

PREDICT = "/v1/models/shop/predict"
TOLERANCE = "X-Accuracy-Tolerance"


@pytest.fixture(scope="module")
def http(url):
    with httpx.Client(base_url=url, timeout=30) as client:
        yield client


@pytest.fixture(scope="module")
def report(http):
    return http.get("/v1/models/shop").json()


def refusal(response):
    error = response.json()["error"]
    assert len(error["message"]) < 400
    return response.status_code, error["code"], error["message"]


def test_a_plain_request_is_exact(http, engine, report):
    answer = http.post(PREDICT, json={"nodes": [5, "2", 5]}).json()
    assert answer == {
        "labels": engine.predict([5, 2, 5], answer["variant"]).labels,
        "variant": answer["variant"],
        "reference": report["reference"],
        "max_loss": 0,
        "bundle_id": engine.bundle.manifest.bundle_id,
        "graph_version": 0,
    }


@pytest.mark.parametrize("size", [1, 32, 1024])
def test_each_tolerance_gets_the_fastest_variant_within_it(http, size):
    report = http.get("/v1/models/v1.2").json()  # it has had too little traffic to adapt
    losses = {variant["name"]: variant["max_loss"] for variant in report["variants"]}
    ms = {variant["name"]: variant["latency_ms"][str(size)] for variant in report["variants"]}
    for text, points in [*TIERS.items(), ("FAST", 5), *((str(p), p) for p in losses.values())]:
        answer = http.post(
            "/v1/models/v1.2/predict", json={"nodes": [7] * size}, headers={TOLERANCE: text}
        ).json()
        assert answer["max_loss"] == losses[answer["variant"]] <= points
        assert ms[answer["variant"]] == min(ms[name] for name in ms if losses[name] <= points)
        assert answer["variant"] == report["tiers_by_size"][str(size)].get(text, answer["variant"])


@pytest.mark.parametrize("nodes", [[], [3, 7_999, 3], list(range(2_000))], ids=len)
def test_the_optional_outputs_are_the_engines(http, engine, nodes):
    outputs = ["probabilities", "logits", "embeddings"]
    body, headers = {"nodes": nodes, "outputs": outputs}, {"X-Variant": "sage-4x-fp16"}
    answer = http.post(PREDICT, json=body, headers=headers).json()
    expected = engine.predict(nodes, "sage-4x-fp16", embeddings=True)
    assert (answer["variant"], answer["classes"]) == ("sage-4x-fp16", list(range(8)))
    for output in outputs:
        assert np.array_equal(np.float32(answer[output]).ravel(), getattr(expected, output).ravel())


def test_concurrent_requests_each_get_their_own_answer(http, engine):
    rng = np.random.default_rng(0)
    requests = [rng.integers(8_000, size=rng.choice([1, 3, 900])).tolist() for _ in range(200)]

    def ask(nodes):
        return http.post(PREDICT, json={"nodes": nodes, "outputs": ["logits"]}).json()

    with ThreadPoolExecutor(16) as pool:
        for nodes, answer in zip(requests, pool.map(ask, requests), strict=True):
            expected = engine.predict(nodes, answer["variant"]).logits
            assert np.array_equal(np.float32(answer["logits"]), expected)


@pytest.mark.parametrize(
    ("body", "status", "code", "cause"),
    [
        ('{"nodes": [1, 8000]}', 400, "unknown_node", "node 8000 is not"),
        ('{"nodes": [-1]}', 400, "unknown_node", "node '-1' is not"),
        ('{"nodes": [99999999999999999999999]}', 400, "unknown_node", "is not in this graph"),
        ('{"nodes": ["%s"]}' % ("a" * 9_999), 400, "unknown_node", "node 'aaa"),
        ('{"nodes": [1, 2.0]}', 400, "invalid_request", "nodes[1] is 2.0"),
        ('{"nodes": [true]}', 400, "invalid_request", "nodes[0]"),
        ('{"nodes": 1}', 400, "invalid_request", "nodes holds 1"),
        ("{}", 400, "invalid_request", "'nodes' is missing"),
        ('{"nodes": [1], "tolerance": 2}', 400, "invalid_request", "unknown field 'tolerance'"),
        ('{"nodes": [1], "outputs": ["odds"]}', 400, "invalid_request", "'probabilities'"),
        ('{"nodes": [1], "outputs": ["embeddings"]}', 400, "invalid_request", "X-Variant"),
        ("", 400, "invalid_request", "JSON object"),
        (b"\xff\xfe", 400, "invalid_request", "JSON object"),
        ("[" * 100_000, 400, "invalid_request", "recursion limit"),
        (json.dumps({"nodes": [1] * (MAX_NODES + 1)}), 413, "request_too_large", "10,000 nodes"),
        (" " * (MAX_BODY_BYTES + 1), 413, "request_too_large", "bytes"),
        (iter([b" " * MAX_BODY_BYTES] * 2), 413, "request_too_large", "bytes"),
    ],
    ids=lambda value: str(value)[:20] if isinstance(value, str | int) else "",
)
def test_a_bad_body_is_refused_with_its_cause(http, body, status, code, cause):
    answer = refusal(http.post(PREDICT, content=body))
    assert answer[:2] == (status, code)
    assert cause in answer[2]


@pytest.mark.parametrize(
    ("headers", "code"),
    [
        *(([(TOLERANCE, text)], "invalid_tolerance") for text in ("-1", "nan", "inf", "1e999")),
        *(([(TOLERANCE, text)], "invalid_tolerance") for text in ("", "turbo", "1_0", "1,5", "2%")),
        ([(TOLERANCE, "0"), (TOLERANCE, "10")], "invalid_request"),
        ([(TOLERANCE, "1" * 30_000 + "x")], "invalid_tolerance"),
        *(([("X-Deadline-Ms", text)], "invalid_request") for text in ("0", "-1", "nan", "5ms", "")),
        ([("X-Prefer", "cost")], "invalid_request"),
        ([("X-Variant", "sage")], "unknown_variant"),
        ([("X-Variant", "sage-8x-fp16"), (TOLERANCE, "high")], "variant_outside_tolerance"),
    ],
)
def test_a_bad_header_is_refused(http, headers, code):
    assert refusal(http.post(PREDICT, json={"nodes": [1]}, headers=headers))[:2] == (400, code)


def test_wrong_addresses_get_the_same_error_form(http):
    assert refusal(http.post("/v1/models/x/predict", json={"nodes": [1]}))[:2] == (
        404,
        "unknown_model",
    )
    assert refusal(http.get("/v1/models/x")) == (
        404, "unknown_model", "there is no model 'x'; this server has shop, v1.2",
    )  # fmt: skip
    assert refusal(http.get("/v1/nothing"))[:2] == (404, "not_found")
    assert refusal(http.get(PREDICT))[:2] == (405, "method_not_allowed")


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(st.characters()),
    lambda inner: (
        st.lists(inner) | st.dictionaries(st.sampled_from(["nodes", "outputs", "\ud800"]), inner)
    ),
    max_leaves=6,
)


@given(st.fixed_dictionaries({"nodes": JSON}, optional={"outputs": JSON}) | JSON)
def test_no_json_gives_a_server_error(http, body):
    assert http.post(PREDICT, content=json.dumps(body)).status_code in (200, 400)


def test_a_bare_request_gets_its_whole_answer_before_the_close(url):
    with socket.create_connection(("127.0.0.1", httpx.URL(url).port), timeout=10) as connection:
        connection.sendall(b"HEAD /docs HTTP/1.1\r\nHost: localhost\r\n\r\n")
        assert connection.recv(9_999).startswith(b"HTTP/1.1 200")
        connection.sendall(b"GET /healthz HTTP/1.0\r\n\r\n")
        assert connection.makefile("rb").read().endswith(b'{"live":true}')


def test_health_models_and_openapi(http):
    assert http.get("/healthz").json() == {"live": True}
    assert http.get("/readyz").json() == {"ready": True}
    assert [model["name"] for model in http.get("/v1/models").json()["models"]] == ["shop", "v1.2"]
    predict = http.get("/openapi.json").json()["paths"]["/v1/models/{model}/predict"]["post"]
    assert [p["name"] for p in predict["parameters"]] == [
        "model",
        TOLERANCE,
        "X-Variant",
        "X-Min-Graph-Version",
        "X-Deadline-Ms",
        "X-Prefer",
    ]
    assert "PredictRequest" in str(predict["requestBody"])
    assert http.get("/docs").status_code == 200
