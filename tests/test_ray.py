"""Ray Serve and `score` on a real local cluster."""

import os
import re
import secrets
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import httpx
import psutil
import pyarrow.parquet
import pytest

from hoplane_client import Client, Forbidden
from hoplane_engine.errors import HoplaneError
from hoplane_server import ray_serve
from tests.support import TEXT_KEY, free_port, hoplane, redis_server, running, wait_for

BIN = Path(sys.executable).parent


@pytest.fixture(scope="module")
def cluster():
    """Yield its address, the environment for its commands, and its process."""
    # Ray's sockets need a short path.
    with TemporaryDirectory(prefix="ray", ignore_cleanup_errors=True) as home:
        # Without this file, Ray asks cloud metadata services where it is, even with reporting off.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        on_loopback = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_USAGE_STATS_ENABLED": "0"}
        environment, port = (
            os.environ | on_loopback | {"HOME": home, "RAY_AUTH_TOKEN": secrets.token_hex()},
            free_port(),
        )
        command = [BIN / "ray", "start", "--head", "--block", f"--port={port}", "--num-cpus=2"]
        command += [
            "--node-ip-address=127.0.0.1",
            "--include-dashboard=false",
            f"--temp-dir={home}",
        ]
        with running([*command, "--object-store-memory=200000000"], env=environment) as (head, log):
            wait_for(lambda: "Ray runtime started" in log() or head.poll() is not None)
            assert head.poll() is None, log()
            yield f"127.0.0.1:{port}", environment, (process := psutil.Process(head.pid))
            for member in (*process.children(recursive=True), process):  # draining takes 30 s
                with suppress(psutil.NoSuchProcess):
                    member.kill()


def test_score_on_ray_writes_the_same_rows(cluster, bundle, tmp_path):
    address, environment, _ = cluster
    for name, options in (("here", ()), ("ray", ("--ray-address", address, "--threads", 1))):
        out = ("--out", tmp_path / f"{name}.parquet", "--outputs", "logits")
        result = hoplane("score", bundle, *out, *options, env=environment)
        assert result.returncode == 0, result.stderr
    here, spread = (pyarrow.parquet.read_table(tmp_path / f"{n}.parquet") for n in ("here", "ray"))
    assert here.num_rows == 8_000
    assert here.equals(spread)


def test_two_replicas_agree_and_outlast_a_kill(cluster, bundle, tmp_path):
    (address, environment, head), url = cluster, f"http://127.0.0.1:{(port := free_port())}"
    deploy = f"""
import ray, sys
from ray import serve
from hoplane_server.ray_serve import build
ray.init({address!r})
serve.start(http_options={{"host": "127.0.0.1", "port": {port}}})
serve.run(build({{"bundles": sys.argv[1], "min_replicas": "2", "num_cpus": "1"}}))
"""

    def versions():
        text = httpx.get(f"{url}/metrics", headers={"Authorization": f"Bearer {TEXT_KEY}"}).text
        found = re.findall(r'^hoplane_graph_version{.*replica="(.*?)".*} (.*)', text, re.M)
        return {replica: float(version) for replica, version in found}

    def replicas():
        return [
            p
            for p in head.children(recursive=True)
            if p.is_running() and "ServeReplica" in " ".join(p.cmdline())
        ]

    def keep_asking():
        calls = 0
        while not done.is_set():
            assert client.predict([1, 2], **asking).logits == after.logits
            calls += 1
        return calls

    done, asking = threading.Event(), {"variant": "sage-1x-fp32", "outputs": ["logits"]}
    with (
        redis_server(tmp_path) as (redis_url, _),
        Client(url, model="shop", api_key=TEXT_KEY) as client,
    ):
        keys = {"HOPLANE_REDIS_URL": redis_url, "HOPLANE_API_KEYS": f"{TEXT_KEY} admin"}
        subprocess.run(
            [sys.executable, "-c", deploy, bundle],
            env=environment | keys,
            check=True,
            timeout=240,
        )
        before = client.predict([1, 2], **asking)
        client.update(add_edges=[(1, node) for node in range(100, 140)])
        wait_for(lambda: list(versions().values()) == [1, 1])
        first = versions().keys()
        after = client.predict([1, 2], **asking)
        assert after.logits != before.logits
        with pytest.raises(Forbidden, match="deploy again"):
            client.roll_out(bundle)
        with ThreadPoolExecutor(4) as pool:
            askers = [pool.submit(keep_asking) for _ in range(4)]
            try:
                victim, _ = replicas()
                victim.send_signal(signal.SIGKILL)
                wait_for(lambda: versions().keys() - first or any(asker.done() for asker in askers))
            finally:
                done.set()
            assert min(asker.result() for asker in askers) > 10


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"no_auth": "true"}, "set HOPLANE_REDIS_URL"),
        ({"redis_url": "redis://127.0.0.1:1"}, "API keys"),
        ({"workers": 2}, "no argument 'workers'"),
    ],
)
def test_a_deployment_needs_redis_and_a_decision_on_keys(arguments, cause):
    with pytest.raises(HoplaneError, match=cause):
        ray_serve.build({"bundles": "a"} | arguments)


def test_a_missing_extra_is_named_with_its_command(bundle, tmp_path):
    script = "import sys; sys.modules['ray'] = None; from hoplane_cli.main import main; main()"
    arguments = ["score", bundle, "--out", tmp_path / "a.csv", "--ray-address", "auto"]
    result = subprocess.run(
        [sys.executable, "-c", script, *arguments], capture_output=True, text=True
    )
    assert result.stderr.endswith("pip install '.[ray]'\n")
