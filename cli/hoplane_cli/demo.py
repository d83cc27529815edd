"""`hoplane demo`: the whole product on a generated graph."""

import os
import socket
import statistics
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import httpx
import numpy as np

from hoplane_cli.console import ConsoleProgress, out, table
from hoplane_client import Answer, Client
from hoplane_engine import layout
from hoplane_engine.arrays import Array
from hoplane_engine.bundle import Bundle
from hoplane_engine.devices import open_backend
from hoplane_engine.errors import HoplaneError
from hoplane_profiler.policy import TIERS
from hoplane_variants.builder import build_bundle
from hoplane_variants.data.synthetic import synthetic_graph
from hoplane_variants.settings import Settings

_HOST = "127.0.0.1"
_SETTINGS = Settings.parse(split=(0.35, 0.4, 0.25), epochs=10, psgnn="none")
_REQUEST_NODES = 1_000
_PASSES = 5
_START_SECONDS = 120


def build_demo(folder: Path) -> Bundle:
    progress = ConsoleProgress()
    progress.say("This graph is synthetic: it shows the trade-off, not accuracy on real data.")
    return build_bundle(synthetic_graph(), folder, _SETTINGS, progress, None, open_backend())


def run_demo(port: int | None, stay_up: bool) -> None:
    port = _free_port([port] if port else [8000, 0])
    with TemporaryDirectory(prefix="hoplane-demo-") as folder:
        bundle = build_demo(Path(folder, "demo"))
        # A transport of its own keeps the client off any proxy in the environment.
        url = f"http://{_HOST}:{port}"
        with (
            Client(url, model="demo", transport=httpx.HTTPTransport()) as client,
            _serving(bundle.path, port, client) as server,
        ):
            test = bundle.files.arrays[layout.split_nodes("test")]
            _print_tiers(client, test, bundle.files.arrays[layout.LABELS][test])
            if stay_up:
                out.print(
                    f"Serving until Ctrl-C. The status page is at {url}. Try:\n\n"
                    f"  curl {url}/v1/models/demo/predict -H 'X-Accuracy-Tolerance: fast' "
                    "-d '{\"nodes\": [17, 42]}'",
                    soft_wrap=True,
                )
                server.wait()


def _free_port(candidates: list[int]) -> int:
    for port in candidates:
        try:
            with socket.create_server((_HOST, port)) as listener:
                return int(listener.getsockname()[1])
        except OSError as error:
            cause = error.strerror
    raise HoplaneError(f"cannot listen on {_HOST}:{port}: {cause}")


@contextmanager
def _serving(bundle: Path, port: int, client: Client) -> Iterator[subprocess.Popen[bytes]]:
    log = bundle.with_name("server.log")
    command = [sys.executable, "-m", "hoplane_cli", "serve", str(bundle)]
    command += ["--host", _HOST, "--port", str(port), "--no-reuse"]  # so that the tiers differ
    command += ["--state-dir", str(bundle.with_name("state"))]
    # The settings of the user's own servers, such as their keys, are not the demo's.
    environment = {k: v for k, v in os.environ.items() if not k.startswith("HOPLANE_")}
    environment["HOPLANE_DEVICE"] = os.environ.get("HOPLANE_DEVICE", "auto")
    with (
        log.open("wb") as output,
        subprocess.Popen(command, stdout=output, stderr=output, env=environment) as server,
    ):
        try:
            deadline = time.monotonic() + _START_SECONDS
            while not client.ready():
                if server.poll() is not None or time.monotonic() > deadline:
                    raise HoplaneError(f"the server did not start:\n{log.read_text()}")
                time.sleep(0.05)
            yield server
            if server.poll():
                raise HoplaneError(f"the server stopped:\n{log.read_text()}")
        finally:
            server.terminate()


def _print_tiers(client: Client, nodes: Array, truth: Array) -> None:
    requests = np.split(nodes, len(nodes) // _REQUEST_NODES)
    seconds: dict[str, list[float]] = defaultdict(list)
    answers: dict[str, list[Answer]] = {}
    for tier in list(TIERS) * _PASSES:
        answers[tier] = []
        for request in requests:
            start = time.perf_counter()
            answers[tier].append(client.predict(request, tolerance=TIERS[tier]))
            seconds[tier].append(time.perf_counter() - start)

    tiers = table(
        "Tier", "Variant", "Tolerance", "Max loss", "Accuracy", "ms", "Speed-up", text_columns=2
    )
    for tier, replies in answers.items():
        labels = np.concatenate([reply.labels for reply in replies])
        median = statistics.median(seconds[tier])
        tiers.add_row(
            tier,
            replies[0].variant,
            f"{TIERS[tier]:g}",
            f"{replies[0].max_loss:.2f}",
            f"{100 * (labels == truth).mean():.1f}",
            f"{1e3 * median:.2f}",
            f"{statistics.median(seconds['exact']) / median:.1f}x",
        )
    out.print(tiers)
    out.print(
        f"Accuracy on {len(nodes):,} test nodes, and the median time of an HTTP request "
        f"for {_REQUEST_NODES:,} of them, without reuse."
    )
