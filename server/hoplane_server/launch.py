"""Starting the server: bundles are checked and timed once, then each worker loads them."""

import fcntl
import gc
import ipaddress
import itertools
import multiprocessing
import os
import re
import signal
import socket
import sys
import threading
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

import uvicorn
from fastapi import FastAPI
from pydantic import BaseModel
from uvicorn.config import STARTUP_FAILURE

from hoplane_engine.bundle import Bundle
from hoplane_engine.cpu.pool import available_cores
from hoplane_engine.devices import find_devices, open_backend
from hoplane_engine.engine import Engine
from hoplane_engine.errors import BundleError, HoplaneError
from hoplane_engine.progress import SILENT, Progress
from hoplane_engine.rehearsal import rehearse
from hoplane_engine.reuse.budget import Budget
from hoplane_profiler.latency import Latency, measure
from hoplane_server.app import create_app
from hoplane_server.metrics import SHARED_FOLDER_VARIABLE, Metrics
from hoplane_server.service import Service
from hoplane_server.state.log import LogUnavailableError
from hoplane_server.state.store import Store

_WORKER_PLAN_VARIABLE = "_HOPLANE_WORKER_PLAN"
_FAILURE = "failure.txt"
_MODEL_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,127}")
_DRAIN_SECONDS = 5
_KEEP_ALIVE_SECONDS = 75  # longer than clients' and load balancers', so that they close first


class LaunchError(HoplaneError):
    """The server cannot start as it was asked to."""


class _WorkerPlan(BaseModel):
    """Every worker routes by the same figures."""

    threads: int
    devices: list[str]
    device_cache_megabytes: int
    reuse_megabytes: int
    store: Store
    bundles: dict[str, Path]
    latency: dict[str, Latency]


def serve(
    arguments: Sequence[str],
    *,
    host: str,
    port: int,
    workers: int | None,
    threads: int | None,
    device: str,
    device_cache_megabytes: int,
    no_auth: bool,
    reuse_megabytes: int,
    store: Store,
    progress: Progress = SILENT,
) -> None:
    """Serve each [NAME=]BUNDLE until a signal stops it. No port opens before they are warm."""
    bundles = name_bundles(arguments)
    _check_address(host, port, no_auth)
    devices = find_devices(device)
    workers = workers or len(devices)
    threads = threads or max(available_cores() // workers, 1)
    for name in bundles:  # so that a wrong Redis is named before the long work
        store.log(name).read(after=sys.maxsize)
    engines = _open(bundles, devices[0], threads, device_cache_megabytes, reuse_megabytes)
    latency = {name: _latency_here(name, engine, progress) for name, engine in engines.items()}
    options = {"host": host, "port": port, "timeout_keep_alive": _KEEP_ALIVE_SECONDS}
    options["timeout_graceful_shutdown"] = _DRAIN_SECONDS
    # Each of these costs every request some microseconds, for nothing that Hoplane uses.
    options |= {"access_log": False, "proxy_headers": False, "server_header": False, "ws": "none"}
    progress.say(f"Serving {', '.join(bundles)}")
    if workers == 1:
        uvicorn.run(_app(engines, latency, store, shared_metrics=False), **options)  # type: ignore[arg-type]
        return
    with TemporaryDirectory(prefix="hoplane-") as folder:
        plan = Path(folder, "plan.json")
        plan.write_text(
            _WorkerPlan(
                threads=threads,
                devices=devices,
                device_cache_megabytes=device_cache_megabytes,
                reuse_megabytes=reuse_megabytes,
                store=store,
                bundles=bundles,
                latency=latency,
            ).model_dump_json()
        )
        os.environ.update({_WORKER_PLAN_VARIABLE: str(plan), SHARED_FOLDER_VARIABLE: folder})
        del engines
        uvicorn.run(f"{__name__}:worker_app", factory=True, workers=workers, **options)  # type: ignore[arg-type]
        if (failure := plan.with_name(_FAILURE)).exists():
            raise LaunchError(f"a new worker could not start: {failure.read_text()}")


def worker_app() -> FastAPI:
    plan_file = Path(os.environ[_WORKER_PLAN_VARIABLE])
    plan = _WorkerPlan.model_validate_json(plan_file.read_bytes())
    threading.Thread(target=_stop_with_parent, daemon=True).start()
    try:
        device = plan.devices[claim_slot(plan_file.parent) % len(plan.devices)]
        engines = _open(
            plan.bundles, device, plan.threads, plan.device_cache_megabytes, plan.reuse_megabytes
        )
        for name, engine in engines.items():
            if engine.bundle.manifest.bundle_id != plan.latency[name].bundle_id:
                raise BundleError(f"{engine.bundle.path} was rebuilt; start the server again")
        return _app(engines, plan.latency, plan.store, shared_metrics=True)
    except LogUnavailableError as error:
        sys.exit(f"error: {error}")  # uvicorn starts another, while the other workers go on
    except HoplaneError as error:
        plan_file.with_name(_FAILURE).write_text(str(error))
        sys.exit(STARTUP_FAILURE)  # uvicorn then stops, and does not try for ever


def claim_slot(folder: Path) -> int:
    """The lowest number that no living worker has."""
    for slot in itertools.count():
        lock = os.open(folder / f"slot-{slot}", os.O_CREAT | os.O_WRONLY)
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            break
        except BlockingIOError:
            os.close(lock)
    return slot


def _stop_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os.kill(os.getpid(), signal.SIGTERM)


def name_bundles(arguments: Sequence[str]) -> dict[str, Path]:
    bundles: dict[str, Path] = {}
    for argument in arguments:
        name, is_named, folder = argument.partition("=")
        if not is_named or Path(argument).is_dir():
            name, folder = Path(os.path.abspath(argument)).name, argument  # noqa: PTH100 - a link keeps its own name
        if not _MODEL_NAME.fullmatch(name):
            raise LaunchError(
                f"{name!r} cannot name a model: use letters, digits, '.', '_' and '-', "
                f"as in my-model={folder}"
            )
        if name in bundles:
            raise LaunchError(
                f"two bundles are named {name}; name them apart, as in other={folder}"
            )
        bundles[name] = Path(folder).expanduser().resolve()
    return bundles


def _check_address(host: str, port: int, no_auth: bool) -> None:
    try:
        found = socket.getaddrinfo(
            host or None, port, type=socket.SOCK_STREAM, flags=socket.AI_PASSIVE
        )
        if not no_auth and not all(
            ipaddress.ip_address(entry[4][0]).is_loopback for entry in found
        ):
            raise LaunchError(
                f"anyone who can reach {host!r} could read predictions and change the graph, since "
                "Hoplane checks no keys. Pass --no-auth if the network or a proxy keeps others out"
            )
        family, *_, address = min(found)
        socket.create_server(address, family=family).close()
    except (OSError, UnicodeError) as error:
        raise LaunchError(f"cannot listen on {host}:{port}: {error}") from error


def _open(
    bundles: dict[str, Path], device: str, threads: int, cache_megabytes: int, reuse_megabytes: int
) -> dict[str, Engine]:
    backend = open_backend(device, threads, cache_megabytes / len(bundles))
    budget = Budget(reuse_megabytes) if reuse_megabytes else None
    return {
        name: Engine(Bundle.open(path), backend, budget).warmed() for name, path in bundles.items()
    }


def _latency_here(name: str, engine: Engine, progress: Progress) -> Latency:
    stored = Latency.read(engine.bundle)
    if stored and stored.hardware == engine.backend.hardware:
        return stored
    progress.say(f"{name} was not timed on {engine.backend.hardware}; measuring it now")
    return measure(engine, progress)


def _app(
    engines: dict[str, Engine], latency: dict[str, Latency], store: Store, shared_metrics: bool
) -> FastAPI:
    service = Service(Metrics(shared_metrics), next(iter(engines.values())).backend.lanes)
    for name, engine in engines.items():
        rehearse(engine)
        service.add(name, engine, latency[name], store)
    app = create_app(service)
    gc.collect()
    gc.freeze()  # a full collection over the imported modules would stall requests
    return app
