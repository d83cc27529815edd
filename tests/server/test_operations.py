"""Starting, workers and metrics."""

import http.client
import json
import os
import socket
import subprocess
import sys

import httpx
import pytest

from hoplane_client import Client
from hoplane_server import launch
from hoplane_server.config import Config
from tests.support import (
    HOPLANE,
    free_port,
    running,
    serving,
    total,
    wait_for,
)


def test_two_workers_agree_and_every_scrape_has_the_totals(bundle):
    with serving(bundle, env=os.environ | {"HOPLANE_WORKERS": "2"}) as (url, log):
        wait_for(lambda: log().count("startup complete") == 2)
        body, headers = {"nodes": [4, 9], "outputs": ["logits"]}, {"X-Accuracy-Tolerance": "fast"}
        with httpx.Client(limits=httpx.Limits(max_keepalive_connections=0)) as fresh:
            predict = f"{url}/v1/models/shop/predict"
            answers = {fresh.post(predict, json=body, headers=headers).text for _ in range(100)}
        assert len(answers) == 1
        labels = {"model": "shop", "tier": "fast", "variant": json.loads(answers.pop())["variant"]}
        for _ in range(5):
            assert total(url, "hoplane_requests_total", **labels) == 100
        assert total(url, "hoplane_nodes_total", **labels) == 200
        assert total(url, "hoplane_request_duration_seconds_count", **labels) == 100
        assert log().count("measuring it now") <= 1


def test_clients_text_never_becomes_a_label(url):
    before = total(url, "hoplane_errors_total", model="", code="unknown_model")
    httpx.post(f"{url}/v1/models/made-up/predict", json={"nodes": [1]})
    with Client(url, model="shop") as client:
        client.predict([1], tolerance=3.14159)
    assert total(url, "hoplane_errors_total", model="", code="unknown_model") == before + 1
    assert total(url, "hoplane_requests_total", tier="custom") >= 1
    text = httpx.get(f"{url}/metrics").text
    assert "made-up" not in text
    assert '"3.14159"' not in text


@pytest.mark.parametrize("same_hardware", [True, False])
def test_latency_from_other_hardware_is_measured_again(bundle_copy, same_hardware):
    path = bundle_copy / "latency.json"
    stored = json.loads(path.read_text())
    stored["ms"]["sage-1x-fp32"] = {"1": 1e-9, "1024": 1e-9}
    path.write_text(json.dumps(stored if same_hardware else stored | {"hardware": "an abacus"}))
    with serving(bundle_copy) as (url, _), Client(url, model="copy") as client:
        assert (client.report().variants[0].latency_ms[1] == 1e-9) == same_hardware


def test_serving_imports_no_torch():
    script = "import sys, hoplane_server.launch; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


def test_a_busy_port_and_an_open_address_are_refused_before_loading():
    with (
        socket.create_server(("127.0.0.1", 0)) as taken,
        pytest.raises(launch.LaunchError, match="cannot listen"),
    ):
        launch.serve(["gone"], Config(), host="127.0.0.1", port=taken.getsockname()[1])
    for host in ("0.0.0.0", ""):
        with pytest.raises(launch.LaunchError, match="--no-auth"):
            launch.serve(["gone"], Config(), host=host, port=0)


def test_model_names(tmp_path):
    (tmp_path / "day=1/fraud").mkdir(parents=True)
    arguments = ["a/b/", "c=d/e", str(tmp_path / "day=1/fraud")]
    assert list(launch.name_bundles(arguments)) == ["b", "c", "fraud"]
    for arguments in (["a/b", "c/b"], ["my model"], ["=b"]):
        with pytest.raises(launch.LaunchError, match="as in"):
            launch.name_bundles(arguments)


def test_a_stalled_upload_does_not_keep_the_server_from_stopping(bundle):
    port = free_port()
    with running([*HOPLANE, "serve", bundle, "--port", port]) as (server, log):
        wait_for(lambda: "Uvicorn running" in log())
        with socket.create_connection(("127.0.0.1", port)) as stalled:
            stalled.sendall(
                b"POST /v1/models/shop/predict HTTP/1.1\r\nHost: x\r\nContent-Length: 20\r\n\r\n{"
            )
            assert httpx.get(f"http://127.0.0.1:{port}/readyz").is_success
            server.terminate()
            assert server.wait(30) is not None


def test_workers_stop_with_their_parent(bundle):
    port = free_port()
    with running([*HOPLANE, "serve", bundle, "--port", port, "--workers", 2]) as (server, log):
        wait_for(lambda: log().count("startup complete") == 2)
        server.kill()
        wait_for(lambda: log().count("Finished server process") == 2)


def test_sigterm_lets_queued_requests_finish(bundle):
    port, body = free_port(), {"nodes": list(range(8_000)), "outputs": ["logits"]}
    with running([*HOPLANE, "serve", bundle, "--port", port, "--no-reuse"]) as (server, log):
        wait_for(lambda: "Uvicorn running" in log())
        connections = [http.client.HTTPConnection("127.0.0.1", port) for _ in range(8)]
        for connection in connections:
            connection.request("POST", "/v1/models/shop/predict", json.dumps(body))
        first = connections[0].getresponse()
        server.terminate()
        for response in [first, *(connection.getresponse() for connection in connections[1:])]:
            assert len(json.load(response)["labels"]) == 8_000
        assert server.wait(30) is not None
