"""Starting the server: bundles are checked and timed once, then each worker loads them."""

import fcntl
import ipaddress
import logging.config
import os
import socket
import sys
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import uvicorn

from hoplane_engine.bundle import Bundle
from hoplane_engine.devices import find_devices, open_backend
from hoplane_engine.engine import Engine
from hoplane_engine.progress import SILENT, Progress
from hoplane_profiler.latency import latency_here
from hoplane_server import worker
from hoplane_server.config import Config
from hoplane_server.http.protocol import BoundedProtocol
from hoplane_server.keys import KEYS_VARIABLE, load_keys
from hoplane_server.logs import log_config
from hoplane_server.metrics import SHARED_FOLDER_VARIABLE
from hoplane_server.naming import LaunchError, name_bundles
from hoplane_server.roster import Release, Roster, RunFolder
from hoplane_server.state.store import Store

_OPTIONS: dict[str, Any] = {
    "http": BoundedProtocol,
    "timeout_graceful_shutdown": 10,
    "timeout_keep_alive": 75,  # longer than clients' and load balancers', so that they close first
    # Each of these costs every request some microseconds, for nothing that Hoplane uses.
    **dict.fromkeys(("access_log", "proxy_headers", "server_header"), False),
    "ws": "none",
}


def serve(
    arguments: Sequence[str],
    config: Config,
    *,
    host: str,
    port: int,
    workers: int | None = None,
    progress: Progress = SILENT,
) -> None:
    """Serve each [NAME=]BUNDLE until a signal stops it. No port opens before they are warm."""
    bundles, keys = name_bundles(arguments), load_keys(config.keys_file)
    if keys and config.no_auth:
        raise LaunchError("there are API keys, so --no-auth makes no sense; drop one of the two")
    _check_address(host, port, may_be_open=bool(keys) or config.no_auth)
    devices = find_devices(config.device)
    workers = workers or len(devices)
    config = worker.settle(config, bundles, workers)
    for name in bundles:  # so that a wrong Redis is named before the long work
        Store.of(config).log(name).read(after=sys.maxsize)
    logging.config.dictConfig(log_config())
    options: dict[str, Any] = _OPTIONS | {"host": host, "port": port, "log_config": log_config()}
    with TemporaryDirectory(prefix="hoplane-") as temporary:
        folder = RunFolder(Path(temporary))
        fcntl.flock(os.open(temporary, os.O_RDONLY), fcntl.LOCK_SH)  # systemd then spares it
        if workers == 1:
            app = worker.lone_app(worker.lone_service(bundles, config, progress), keys, folder)
            progress.say(f"Serving {', '.join(bundles)}")
            uvicorn.run(app, **options)
            return
        roster, is_on_cpu = _first_roster(bundles, config, progress)
        folder.announce(roster)
        devices = ["cpu"] if is_on_cpu else devices
        plan = worker.Plan(config=config, keys=keys, devices=devices, models=len(bundles))
        (folder.path / worker.PLAN).write_text(plan.model_dump_json(), encoding="utf-8")
        os.environ.update(
            dict.fromkeys((worker.FOLDER_VARIABLE, SHARED_FOLDER_VARIABLE), temporary)
        )
        progress.say(f"Serving {', '.join(bundles)}")
        uvicorn.run(f"{worker.__name__}:worker_app", factory=True, workers=workers, **options)
        if (failure := folder.path / worker.FAILURE).exists():
            raise LaunchError(f"a worker could not start: {failure.read_text(encoding='utf-8')}")


def _first_roster(
    bundles: dict[str, Path], config: Config, progress: Progress
) -> tuple[Roster, bool]:
    backend = open_backend(config.device, config.threads, config.device_cache / len(bundles))
    serving = {}
    for name, path in bundles.items():
        latency = latency_here(Engine(Bundle.open(path), backend).warmed(), progress)
        serving[name] = Release(name=name, path=path, latency=latency)
    return Roster(serving=serving), backend.device == "cpu"


def _check_address(host: str, port: int, may_be_open: bool) -> None:
    try:
        found = socket.getaddrinfo(
            host or None, port, type=socket.SOCK_STREAM, flags=socket.AI_PASSIVE
        )
        if not may_be_open and not all(
            ipaddress.ip_address(entry[4][0]).is_loopback for entry in found
        ):
            raise LaunchError(
                f"anyone who can reach {host!r} could read predictions and change the graph. Give "
                f"API keys in {KEYS_VARIABLE} or --keys-file, or pass --no-auth if the network or "
                "a proxy keeps others out"
            )
        family, *_, address = min(found)
        socket.create_server(address, family=family).close()
    except (OSError, UnicodeError) as error:
        raise LaunchError(f"cannot listen on {host}:{port}: {error}") from error
