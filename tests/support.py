"""Graphs, builds and servers that several test files use."""

import os
import shutil
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile
from urllib.request import urlopen

import numpy as np
import pytest

from hoplane_engine.progress import SILENT, Progress
from hoplane_variants.builder import build_bundle
from hoplane_variants.data.dataset import from_arrays
from hoplane_variants.settings import Settings

ROOT = Path(__file__).parent.parent
HOPLANE = [sys.executable, "-m", "hoplane_cli"]
HOSTILE = ('<img src=x onerror="window.ran=1">', "</td><script>window.ran=1</script>", "é & ü")
TEXT_KEY = "0123456789abcdef"


def needs(present, reason):
    """Skip without something that CI must have."""
    if not present:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def small_graph(nodes=300, columns=24, classes=3, seed=0):
    """Directed, with the class in the last `classes` columns. The highest id has no edges."""
    rng = np.random.default_rng(seed)
    y = np.arange(nodes) % classes
    x = rng.standard_normal((nodes, columns)).astype(np.float32)
    x[np.arange(nodes), columns - 1 - y] += 4
    return {"x": x, "edge_index": rng.integers(nodes - 1, size=(2, 4 * nodes)), "y": y}


def build(data, out, progress=SILENT, **options):
    """`data` is a `Dataset`, or its arrays."""
    settings = Settings.parse(
        **{"hidden": 16, "epochs": 5, "prune": "1,8", "psgnn": "none"} | options
    )
    return build_bundle(
        from_arrays(data) if isinstance(data, dict) else data, out, settings, progress
    )


class Transcript(Progress):
    text = ""

    def say(self, text):
        self.text += text + "\n"


class Interrupting(Progress):
    def __init__(self, at):
        self.at = at

    def say(self, text):
        if self.at in text:
            raise KeyboardInterrupt


def with_masks(arrays):
    part = np.arange(len(arrays["y"])) * 3 // len(arrays["y"])
    return arrays | {"train_mask": part == 0, "val_mask": part == 1, "test_mask": part == 2}


def hoplane(*arguments, **options):
    command = [*HOPLANE, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=300, **options)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def wait_for(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.05)
    return result


@contextmanager
def running(command, **options):
    """Yield the process, and a function that reads its output so far."""
    environment, own_state = dict(options.pop("env", os.environ)), options.get("cwd", ROOT) != ROOT
    with (
        TemporaryDirectory() as state,
        TemporaryFile("a+") as log,
        subprocess.Popen(
            list(map(str, command)),
            stdout=log,
            stderr=log,
            env=environment | ({} if own_state else {"HOPLANE_STATE_DIR": state}),
            **options,
        ) as process,
    ):
        try:
            yield process, lambda: os.pread(log.fileno(), 1 << 20, 0).decode()
        finally:
            process.terminate()


@contextmanager
def serving(*arguments, command=HOPLANE, **options):
    """Yield a real server's URL, and a function that reads its log."""
    from hoplane_client import Client  # the GPU tests run without a web library

    url = f"http://127.0.0.1:{(port := free_port())}"
    with running([*command, "serve", *arguments, "--port", port], **options) as (process, log):
        with Client(url) as client:
            wait_for(lambda: client.ready() or process.poll() is not None)
        assert process.poll() is None, log()
        yield url, log


@contextmanager
def redis_server(folder, *settings, port=None):
    """Yield a real, durable Redis's URL and its process."""
    needs(shutil.which("redis-server"), "redis-server is not installed")
    port = port or free_port()
    command = ["redis-server", "--bind", "127.0.0.1", "--port", port, "--dir", folder, "--save", ""]
    command += ["--appendonly", "yes", "--appendfsync", "always", *settings]
    with running(command) as (process, log):
        wait_for(lambda: "Ready to accept" in log())
        yield f"redis://127.0.0.1:{port}", process


def total(url, name, **labels):
    """The sum of a metric's samples that have these labels."""
    from prometheus_client.parser import text_string_to_metric_families

    with urlopen(f"{url}/metrics") as response:
        families = list(text_string_to_metric_families(response.read().decode()))
    samples = [sample for family in families for sample in family.samples if sample.name == name]
    return sum(sample.value for sample in samples if labels.items() <= sample.labels.items())
