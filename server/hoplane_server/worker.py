"""One process's app: on its own, or as one of several workers."""

import gc
import multiprocessing
import os
import signal
import sys
import threading
import time
from dataclasses import replace
from pathlib import Path

from uvicorn.config import STARTUP_FAILURE

from hoplane_engine.cpu.pool import available_cores
from hoplane_engine.plan import Record
from hoplane_engine.progress import Progress
from hoplane_server.config import Config
from hoplane_server.http.access import Access
from hoplane_server.http.app import create_app
from hoplane_server.http.gate import Gate
from hoplane_server.keys import Key
from hoplane_server.metrics import Metrics
from hoplane_server.rollout import Rollouts
from hoplane_server.roster import Release, Roster, RunFolder
from hoplane_server.service import Service

FOLDER_VARIABLE = "_HOPLANE_RUN_FOLDER"
PLAN, FAILURE = "plan.json", "failure.txt"

_HAS_SERVED = "has-served"
_RETRY_SECONDS = 0.1


class Plan(Record):
    config: Config
    keys: list[Key]
    devices: list[str]
    models: int


def settle(config: Config, bundles: dict[str, Path], workers: int) -> Config:
    """With the defaults that depend on the bundles and the machine filled in."""
    folders = (*config.bundle_dirs, *(path.parent for path in bundles.values()))
    return replace(
        config,
        threads=config.threads or max(available_cores() // workers, 1),
        bundle_dirs=tuple(dict.fromkeys(folder.expanduser().resolve() for folder in folders)),
    )


def lone_service(bundles: dict[str, Path], config: Config, progress: Progress) -> Service:
    service = Service(config, len(bundles), Metrics(config.slo_ms / 1e3))
    for name, path in bundles.items():
        service.install(service.load(name, path, None, progress))
    return service


def lone_app(service: Service, keys: list[Key], folder: RunFolder) -> Gate:
    serving = {
        name: Release(name=name, path=model.engine.bundle.path, latency=model.latency)
        for name, model in service.models.items()
    }
    folder.announce(Roster(serving=serving))
    return _finish(service, Rollouts(service, folder, folder.claim_slot()), keys, folder)


def worker_app() -> Gate:
    folder = RunFolder(Path(os.environ[FOLDER_VARIABLE]))
    plan, slot = Plan.model_validate_json((folder.path / PLAN).read_bytes()), folder.claim_slot()
    threading.Thread(target=_stop_with_parent, daemon=True).start()
    draining = signal.signal(signal.SIGTERM, signal.SIG_DFL)  # nothing is served yet
    config = replace(plan.config, device=plan.devices[slot % len(plan.devices)])
    service = Service(config, plan.models, Metrics(config.slo_ms / 1e3, slot))
    rollouts = Rollouts(service, folder, slot)
    # A replacement that cannot start keeps trying, while the other workers go on.
    while not rollouts.follow():
        if not (folder.path / _HAS_SERVED).exists():
            (folder.path / FAILURE).write_text(rollouts.failure, encoding="utf-8")
            sys.exit(STARTUP_FAILURE)
        time.sleep(_RETRY_SECONDS)
    (folder.path / _HAS_SERVED).touch()
    signal.signal(signal.SIGTERM, draining)
    return _finish(service, rollouts, plan.keys, folder)


def _finish(service: Service, rollouts: Rollouts, keys: list[Key], folder: RunFolder) -> Gate:
    rollouts.start()
    app = create_app(
        service, rollouts, Access(keys, service.config.no_auth, folder.path), service.scrape
    )
    freeze_heap()
    return app


def freeze_heap() -> None:
    """A full collection over the imported modules would stall requests."""
    gc.collect()
    gc.freeze()


def _stop_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os.kill(os.getpid(), signal.SIGTERM)
