"""The models of one worker."""

import reprlib
from concurrent.futures import ThreadPoolExecutor

from hoplane_client.errors import UnknownModel
from hoplane_engine.engine import Engine
from hoplane_profiler.latency import Latency
from hoplane_server.metrics import Metrics
from hoplane_server.model import Model
from hoplane_server.state.store import Store


class Service:
    def __init__(self, metrics: Metrics, lanes: int) -> None:
        self.metrics = metrics
        self.models: dict[str, Model] = {}
        self._executor = ThreadPoolExecutor(lanes, thread_name_prefix="hoplane-batch")

    def add(self, name: str, engine: Engine, latency: Latency, store: Store) -> None:
        self.models[name] = Model(name, engine, latency, store, self.metrics, self._executor)

    def model(self, name: str) -> Model:
        if name not in self.models:
            raise UnknownModel(
                f"there is no model {reprlib.repr(name)}; this server has {', '.join(self.models)}"
            )
        return self.models[name]

    def scrape(self) -> bytes:
        for model in self.models.values():
            model.record_freshness()
        return self.metrics.scrape()
