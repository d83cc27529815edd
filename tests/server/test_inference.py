"""The Open Inference Protocol, with the real clients."""

import gzip
import json
import struct
import subprocess
from pathlib import Path

import httpx
import numpy as np
import pytest
import tritonclient.http as triton
from hypothesis import given
from hypothesis import strategies as st
from tritonclient.utils import InferenceServerException

from hoplane_client import Client
from tests.support import HOSTILE, ROOT, TEXT_KEY, needs

NODES = [5, 7_999, 5, *range(1_000)]
INFER = "/v2/models/shop/infer"


def connect(url):
    return triton.InferenceServerClient(url.removeprefix("http://"))


def tensor(values, datatype, binary):
    array = np.array(values, object if datatype == "BYTES" else np.int64)
    return triton.InferInput("nodes", array.shape, datatype).set_data_from_numpy(array, binary)


@pytest.mark.parametrize("binary", [False, True])
@pytest.mark.parametrize("compression", [None, "gzip", "deflate"])
def test_tritonclient_gets_the_answers_of_v1(url, binary, compression):
    names = ("labels", "probabilities", "classes")
    with connect(url) as client, Client(url, model="shop") as ours:
        reply = client.infer(
            "shop",
            [tensor(NODES, "INT64", binary)],
            outputs=[triton.InferRequestedOutput(name, binary) for name in names],
            request_id="r-1",
            parameters={"accuracy_tolerance": 5.0},
            request_compression_algorithm=compression,
            response_compression_algorithm=compression,
        )
        about = reply.get_response()["parameters"]
        expected = ours.predict(NODES, variant=about["variant"], outputs=["probabilities"])
    assert 0 < about["max_loss"] <= 5
    assert reply.get_response()["id"] == "r-1"
    for name in names:
        np.testing.assert_allclose(reply.as_numpy(name), getattr(expected, name), atol=1e-7)


def test_tritonclients_health_metadata_and_defaults(url):
    with connect(url) as client:
        assert client.is_server_live()
        assert client.is_server_ready()
        assert (client.is_model_ready("shop", "1"), client.is_model_ready("shop", "2")) == (
            True,
            False,
        )
        assert "binary_tensor_data" in client.get_server_metadata()["extensions"]
        metadata = client.get_model_metadata("shop")
        assert metadata["inputs"] == [{"name": "nodes", "datatype": "INT64", "shape": [-1]}]
        headers = {"X-Variant": "sage-4x-fp32"}
        for nodes in ([[3], [4]], []):
            reply = client.infer("shop", [tensor(nodes, "INT64", True)], "1", headers=headers)
            assert reply.as_numpy("labels").shape == (len(nodes),)
            assert reply.get_response()["parameters"]["variant"] == "sage-4x-fp32"
        with pytest.raises(InferenceServerException, match="node 8000 is not in this graph"):
            client.infer("shop", [tensor([8_000], "INT64", True)])


@pytest.mark.parametrize("binary", [False, True])
def test_text_ids_text_labels_several_labels_and_keys(text_url, binary):
    headers, outputs = (
        {"Authorization": f"Bearer {TEXT_KEY}"},
        [triton.InferRequestedOutput("labels", binary)],
    )
    with connect(text_url) as client, Client(text_url, api_key=TEXT_KEY) as ours:
        words = client.infer(
            "words", [tensor(HOSTILE, "BYTES", binary)], outputs=outputs, headers=headers
        )
        labels = [label.decode() if binary else label for label in words.as_numpy("labels")]
        assert labels == ours.predict(HOSTILE, model="words").labels
        tags = client.infer(
            "tags", [tensor(range(9), "INT64", binary)], outputs=outputs, headers=headers
        )
        assert [np.flatnonzero(row).tolist() for row in tags.as_numpy("labels")] == ours.predict(
            range(9), model="tags"
        ).labels
        assert client.is_server_ready()
        with pytest.raises(InferenceServerException, match=r"\[401\] send an API key"):
            client.infer("words", [tensor(HOSTILE, "BYTES", binary)])


def test_kserve_gets_the_labels_of_v1(url):
    needs((python := ROOT / ".venv/kserve/bin/python").exists(), "scripts/test installs kserve")
    script = Path(__file__).with_name("kserve_call.py")
    replies = json.loads(subprocess.check_output([python, script, url, "shop", json.dumps(NODES)]))
    with Client(url, model="shop") as ours:
        assert replies == [
            [v, ours.predict(NODES, variant=v, tolerance=5).labels] for v, _ in replies[:1] * 2
        ]


def request(binary=None, more=None, **fields):
    nodes = {"name": "nodes", "shape": [2], "datatype": "INT64"}
    nodes |= (
        {"data": [1, 2]} if binary is None else {"parameters": {"binary_data_size": len(binary)}}
    )
    head = json.dumps({"inputs": [nodes | fields]} | (more or {})).encode()
    return {
        "content": head + (binary or b""),
        "headers": {"Inference-Header-Content-Length": str(len(head))},
    }


def compressed(content):
    return {"content": content, "headers": {"Content-Encoding": "gzip"}}


@pytest.mark.parametrize(
    ("sent", "status", "cause"),
    [
        (request(datatype="FP32"), 400, "INT64 or BYTES, not 'FP32'"),
        (request(data=[1, 2.5]), 400, "holds 2.5"),
        (request(data=[1, "2"]), 400, "holds '2'"),
        (request(shape=[3]), 400, "does not have its shape"),
        (request(shape=[2, 2], data=[1, 2, 3, 4]), 400, "must be a list"),
        (request(shape=[-1]), 400, "shape[0]"),
        (request(shape=[10**30]), 413, "at most 10,000"),
        (request(name="x"), 400, "named 'nodes'"),
        (request(b"123456789"), 400, "whole number of INT64s"),
        (request(b"12345678" * 2, parameters={"binary_data_size": 8}), 400, "equals the 16 bytes"),
        (request(struct.pack("<I", 2**31) + b"1", datatype="BYTES"), 400, "lengths and UTF-8"),
        (request(b"\1\0\0\0\xff", datatype="BYTES"), 400, "lengths and UTF-8"),
        (request(more={"outputs": [{"name": "odds"}]}), 400, "no output 'odds'"),
        (request(more={"parameters": {"accuracy_tolerance": -1}}), 400, "the tolerance '-1'"),
        (request(more={"parameters": {"accuracy_tolerance": [1]}}), 400, "give a number"),
        (
            request(more={"parameters": {"accuracy_tolerance": 9}})
            | {"headers": {"X-Accuracy-Tolerance": "0"}},
            400,
            "differ",
        ),
        (
            request() | {"headers": {"Inference-Header-Content-Length": "999"}},
            400,
            "must be from 0",
        ),
        (compressed(gzip.compress(bytes(200 << 20), 1)), 413, "over the limit"),
        (compressed(gzip.compress(request()["content"])[:-9]), 400, "one whole compressed"),
        (compressed(b"plain"), 400, "cannot be decompressed"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_request_gets_the_protocols_error(url, sent, status, cause):
    response = httpx.post(url + INFER, **sent)
    assert (response.status_code, cause in response.json()["error"]) == (status, True), (
        response.text
    )


@pytest.fixture(scope="module")
def http(url):
    with httpx.Client(base_url=url) as client:
        yield client


@given(
    st.binary(max_size=24),
    st.sampled_from(["INT64", "BYTES"]),
    st.lists(st.integers(0, 3), max_size=3),
)
def test_no_binary_tensor_gives_a_server_error(http, binary, datatype, shape):
    assert http.post(INFER, **request(binary, datatype=datatype, shape=shape)).status_code in (
        200,
        400,
    )
