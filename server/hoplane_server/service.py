"""The models of one worker, and what they share."""

import reprlib
import threading
import time
from functools import partial
from pathlib import Path

from hoplane_client.errors import UnknownModel
from hoplane_engine.bundle import Bundle
from hoplane_engine.devices import open_backend
from hoplane_engine.engine import Engine
from hoplane_engine.errors import BundleError
from hoplane_engine.progress import SILENT, Progress
from hoplane_engine.rehearsal import rehearse
from hoplane_engine.reuse.budget import Budget
from hoplane_profiler.latency import Latency, latency_here
from hoplane_server.batcher import Batcher
from hoplane_server.config import Config
from hoplane_server.metrics import Metrics
from hoplane_server.model import Model
from hoplane_server.state.store import Store

_TICK_SECONDS = 0.5


class Service:
    def __init__(self, config: Config, models: int, metrics: Metrics) -> None:
        """`models` says how many will share the device's cache."""
        self.config, self.metrics = config, metrics
        self.models: dict[str, Model] = {}
        self._backend = open_backend(config.device, config.threads, config.device_cache / models)
        self._budget = Budget(config.reuse_mb) if config.reuse_mb else None
        self._batcher = Batcher(self._backend.lanes, config.max_queue_ms)
        self._ticking = threading.Lock()
        threading.Thread(target=self._keep_ticking, name="hoplane-tick", daemon=True).start()

    def load(
        self, name: str, path: Path, latency: Latency | None, progress: Progress = SILENT
    ) -> Model:
        """Checked, warm and up to date, but not yet served. `latency` names the build."""
        bundle, config = Bundle.open(path), self.config
        if latency and latency.bundle_id != bundle.manifest.bundle_id:
            raise BundleError(f"{path} was rebuilt; roll it out with PUT, or restart the server")
        engine = Engine(bundle, self._backend, self._budget).warmed()
        latency = latency or latency_here(engine, progress)
        rehearse(engine)
        store = Store.of(config)
        return Model(name, engine, latency, store, self._batcher, self.metrics, config.shadow_share)

    def install(self, model: Model) -> None:
        publish = partial(self.models.__setitem__, model.name, model)
        with self._ticking:
            if old := self.models.get(model.name):
                old.hand_over(model, publish)
            else:
                publish()

    def model(self, name: str) -> Model:
        if name not in self.models:
            raise UnknownModel(
                f"there is no model {reprlib.repr(name)}; this server has {', '.join(self.models)}"
            )
        return self.models[name]

    def scrape(self) -> bytes:
        self._tick()
        return self.metrics.scrape()

    def _keep_ticking(self) -> None:
        while True:
            time.sleep(_TICK_SECONDS)
            self._tick()

    def _tick(self) -> None:
        with self._ticking:
            for model in self.models.values():
                model.tick()
        jobs, seconds = self._batcher.depth()
        self.metrics.queue_depth.set(jobs)
        self.metrics.queue_wait.set(seconds)
        self.metrics.reuse_memory.set(self._budget.used if self._budget else 0)
