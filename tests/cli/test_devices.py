"""`--device`, on this machine and on one with simulated cards."""

import re
import subprocess
import sys

import httpx
import numpy as np
import pyarrow.parquet
import pytest

from hoplane_client import Client, OutOfDeviceMemory
from hoplane_engine import Engine, devices
from hoplane_engine.errors import DeviceError
from tests.gpu.interpreter import HAS_GPU
from tests.support import ROOT, build, hoplane, serving, small_graph, wait_for

SIMULATED = [sys.executable, "-m", "tests.gpu.simulated_cli"]


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    out = tmp_path_factory.mktemp("small") / "m"
    return build(small_graph(nodes=200, columns=16), out, fanout="all").path


@pytest.mark.skipif(HAS_GPU, reason="this machine has a GPU")
@pytest.mark.parametrize("command", ["serve", "profile", "score", "build"])
def test_cuda_without_a_gpu_is_a_clear_error(command, small, tmp_path):
    out = ["--out", tmp_path / "out.csv"] * (command in ("score", "build"))
    result = hoplane(command, small, *out, "--device", "cuda", cwd=tmp_path)
    assert result.returncode == 1
    assert re.fullmatch(r"error: --device cuda needs a GPU, but .*--device cpu\n", result.stderr)


def test_device_names(monkeypatch):
    monkeypatch.setattr(devices, "_count_gpus", lambda: (2, ""))
    assert devices.find_devices("auto") == devices.find_devices("CUDA") == ["cuda:0", "cuda:1"]
    assert (devices.find_devices("cuda:1"), devices.find_devices("cpu")) == (["cuda:1"], ["cpu"])
    for name, cause in (("cuda:2", "has cuda:0, cuda:1"), ("gpu", "must be"), ("cuda:", "must be")):
        with pytest.raises(DeviceError, match=cause):
            devices.find_devices(name)


def test_each_gpu_gets_a_worker_and_shipped_bytes_are_counted(small, tmp_path):
    expected = Engine.open(small, device="cpu").predict([5, 6], "sage-8x-fp32").logits
    with (
        serving(
            small, "--state-dir", tmp_path, "--shadow-share", 0, command=SIMULATED, cwd=ROOT
        ) as (url, log),
        Client(url, model="m") as client,
    ):
        wait_for(lambda: sorted(re.findall(r"Process-\d+ has GPU (\d)", log())) == ["0", "1"])
        answer = client.predict([5, 6], variant="sage-8x-fp32", outputs=["logits"])
        np.testing.assert_allclose(answer.logits, expected, atol=1e-4)
        shipped = re.findall(
            r"hoplane_shipped_bytes_total({.*}) ([1-9].*)", httpx.get(f"{url}/metrics").text
        )
        ((labels, size),) = shipped
        assert labels == '{model="m",variant="sage-8x-fp32"}'
        assert 0 < float(size) <= 200 * 16
        assert "simulated card" in client.report().hardware

        new = [{"id": n, "features": [0] * 16} for n in range(200, 1_000)]
        edges = [(node["id"], 0) for node in new]
        with pytest.raises(OutOfDeviceMemory):  # no tensor of this card may pass 40 kB
            client.predict([0], new_nodes=new, new_edges=edges, variant="sage-1x-fp32")
        assert len(client.predict([0, 1] * 500, variant="sage-1x-fp32").labels) == 1_000


def test_score_and_profile_run_on_the_device(small, tmp_path):
    def run(*arguments):
        return subprocess.check_output([*SIMULATED, *map(str, arguments)], cwd=ROOT, text=True)

    run("score", small, "--out", tmp_path / "a.parquet", "--variant", "sage-8x-fp32")
    labels = pyarrow.parquet.read_table(tmp_path / "a.parquet")["label"].to_pylist()
    assert labels == Engine.open(small, device="cpu").predict(range(200), "sage-8x-fp32").labels
    assert "Transfer" in run("profile", small)
