"""One bundle under its name. Nothing here knows HTTP, and nothing here makes a cycle of references.

Start-up freezes the collector's objects, so a cycle would keep a replaced model in memory.
"""

from collections.abc import Callable
from typing import Any, cast

from xxhash import xxh3_128_hexdigest

from hoplane_client.schemas import (
    FeedbackRequest,
    FeedbackResult,
    ModelReport,
    UpdateRequest,
    UpdateResult,
)
from hoplane_engine.engine import Engine
from hoplane_engine.errors import StateError
from hoplane_engine.live.update import Update
from hoplane_engine.node_ids import MISSING, NodeId, canonical
from hoplane_profiler.latency import Latency
from hoplane_server.asking import Ask, Question
from hoplane_server.batcher import Batcher
from hoplane_server.bodies import parse
from hoplane_server.drift.feedback import take_feedback
from hoplane_server.drift.monitor import Monitor
from hoplane_server.metrics import Metrics, ModelMetrics
from hoplane_server.predictor import Predictor
from hoplane_server.refusals import check_time, refusals
from hoplane_server.router import Route
from hoplane_server.routing import Routing
from hoplane_server.state.follower import Follower
from hoplane_server.state.log import LogUnavailableError
from hoplane_server.state.store import Store


class Model:
    def __init__(
        self,
        name: str,
        engine: Engine,
        latency: Latency,
        store: Store,
        batcher: Batcher,
        metrics: Metrics,
        shadow_share: float,
    ) -> None:
        self.name, self.engine, self.latency = name, engine, latency
        self.metrics = ModelMetrics(metrics, name, engine.variants)
        self._routing, self._ledger = Routing(engine.bundle, latency), store.ledger(name)
        self._predictor = Predictor(engine, self._routing, batcher, self.metrics)
        self._follower, self._monitor = Follower(name, engine, store), None
        if self._routing.is_judged:
            self._monitor = Monitor(engine, self._routing, self._ledger, self.metrics, shadow_share)
        self._successor: Model | None = None

    def describe(self) -> ModelReport:
        graph = self.engine.graph
        live = {
            "graph_version": graph.version,
            "nodes": graph.nodes.count,
            "edges": graph.edges.num_edges,
        }
        return ModelReport.model_validate(self._routing.describe() | live | {"name": self.name})

    def tick(self) -> None:
        self._routing.tick()
        self.metrics.followed(self.engine.graph.version, self._follower.staleness)
        for variant, standing in self._routing.worst_standings.items():
            self.metrics.stands(variant, standing)

    def hand_over(self, successor: "Model", publish: Callable[[], None]) -> None:
        """Call `publish` at a moment when the successor's graph is no older than this one's."""
        with self._follower.replica.writing:
            try:
                successor._follower.replica.catch_up()
            except (LogUnavailableError, StateError):
                if successor.engine.graph.version < self.engine.graph.version:
                    raise
            self._successor = successor
            publish()
        self.stop()
        for variant in set(self.engine.variants) - set(successor.engine.variants):
            self.metrics.stands(variant, None)

    def stop(self) -> None:
        """Requests that are under way still finish."""
        self._follower.stop()
        if self._monitor:
            self._monitor.stop()

    async def predict(self, request: Question, ask: Ask) -> dict[str, Any]:
        """The fields of an `Answer`, with its matrices as arrays and its labels as decisions."""
        if self.engine.graph.version < ask.min_version:
            await self._follower.reach(ask.min_version, ask.due)
        prediction, rows = await self._predictor.predict(request, ask)
        route = cast(Route, ask.route)
        if route.watched and self._monitor:
            self._monitor.sampler.offer(request, route.watched)
        answer: dict[str, Any] = {
            "labels": prediction.decisions[rows],
            "variant": prediction.variant,
            "reference": route.reference,
            "max_loss": route.profile.max_loss,
            "bundle_id": self.latency.bundle_id,
            "graph_version": prediction.graph_version,
        }
        for output in set(request.outputs):
            answer[output] = getattr(prediction, output)[rows]
            if output != "embeddings":
                answer["classes"] = prediction.classes
        return answer

    async def update(self, body: bytes, key: str) -> UpdateResult:
        """It takes the body as bytes, so that parsing a large one does not hold the event loop."""

        def store() -> UpdateResult:
            request = parse(UpdateRequest, body)
            digest = xxh3_128_hexdigest(body)
            with refusals():
                result = self._follower.replica.update(Update(**dict(request)), key, digest)
            if request.remove_nodes:
                self._drop_labels(canonical(request.remove_nodes))
            return result

        result, serving = await self._follower.write(store), self
        while serving._successor:
            serving = serving._successor
        if serving is not self:  # its client may read at once, and will get the successor
            await serving._follower.reach(result.graph_version)
        self.metrics.updated()
        return result

    def _drop_labels(self, removed: list[NodeId]) -> None:
        """Or a later node with one of these ids would inherit its label."""
        with self.engine.reading:  # on a repeat, an id may be another node's by now
            rows = self.engine.graph.nodes.find(removed)
        if gone := [str(node) for node, row in zip(removed, rows, strict=True) if row == MISSING]:
            self._ledger.drop_labels(gone)

    async def feedback(self, request: FeedbackRequest, key: str, ask: Ask) -> FeedbackResult:
        async def in_turn(variant: str, size: int, work: Callable[[], None]) -> None:
            check_time(self._routing.pace, variant, size)
            await self._predictor.run_alone(variant, size, lambda _: work(), ask)

        if self.engine.graph.version < ask.min_version:
            await self._follower.reach(ask.min_version)
        window = self._monitor.labelled if self._monitor else None
        with refusals():
            return await take_feedback(
                request, key, self.engine, in_turn, self._ledger, window, self.metrics
            )
