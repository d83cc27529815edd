"""Prediction as the routes see it. Nothing here knows HTTP."""

import reprlib
from collections.abc import Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from dataclasses import asdict
from typing import Any

from hoplane_client.errors import InvalidRequest, UnknownModel, UnknownNode
from hoplane_client.schemas import VARIANT_HEADER, ModelReport, NodeId, Output
from hoplane_engine.arrays import Rows
from hoplane_engine.engine import Engine
from hoplane_engine.errors import UnknownNodeError
from hoplane_engine.prediction import Prediction
from hoplane_profiler.report import Report
from hoplane_server.batcher import Batcher, Work
from hoplane_server.metrics import Metrics
from hoplane_server.router import Route, Router


class Model:
    """One bundle under its name."""

    def __init__(
        self, name: str, engine: Engine, report: Report, metrics: Metrics, executor: Executor
    ) -> None:
        self.name = name
        self._engine = engine
        self._report = report
        self._metrics = metrics
        self._router = Router(report.variants)
        self._batcher = Batcher(self._run, executor)

    def describe(self) -> ModelReport:
        live = {"name": self.name, "graph_version": self._engine.graph.version}
        return ModelReport.model_validate(asdict(self._report) | live)

    async def predict(
        self,
        nodes: Sequence[NodeId],
        outputs: Sequence[Output],
        tolerance: str | None,
        variant: str | None,
    ) -> tuple[dict[str, Any], Route]:
        """Return the fields of an `Answer`, its matrices as arrays, and the route that it took."""
        route = self._router.route(tolerance, variant, len(nodes))
        work = Work(route.profile.name, "embeddings" in outputs)
        if work.embeddings and variant is None:
            raise InvalidRequest(
                f"embeddings need {VARIANT_HEADER}: each variant has an embedding space of its own"
            )
        try:
            n_id = self._engine.ids.rows(nodes)
        except UnknownNodeError as error:
            raise UnknownNode(str(error)) from None

        prediction, rows = await self._batcher.submit(work, n_id, route.estimate_ms)
        answer: dict[str, Any] = {
            "labels": prediction.labels[rows],
            "variant": work.variant,
            "reference": self._report.reference,
            "max_loss": route.profile.max_loss,
            "bundle_id": self._report.bundle_id,
            "graph_version": prediction.graph_version,
        }
        for output in set(outputs):
            answer[output] = getattr(prediction, output)[rows]
            if output != "embeddings":
                answer["classes"] = prediction.classes
        return answer, route

    def _run(self, work: Work, n_id: Rows) -> Prediction:
        self._metrics.batched(self.name, work.variant, len(n_id))
        return self._engine.predict_rows(n_id, work.variant, embeddings=work.embeddings)


class Service:
    def __init__(self, metrics: Metrics) -> None:
        self.metrics = metrics
        self.models: dict[str, Model] = {}
        # One thread for all models: the engine's own pool already fills the cores.
        self._executor = ThreadPoolExecutor(1, thread_name_prefix="hoplane-batch")

    def add(self, name: str, engine: Engine, report: Report) -> None:
        self.models[name] = Model(name, engine, report, self.metrics, self._executor)

    def model(self, name: str) -> Model:
        if name not in self.models:
            raise UnknownModel(
                f"there is no model {reprlib.repr(name)}; this server has {', '.join(self.models)}"
            )
        return self.models[name]
