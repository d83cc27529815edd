"""One bundle under its name. Nothing here knows HTTP."""

from collections.abc import Iterator
from concurrent.futures import Executor
from contextlib import contextmanager, suppress
from dataclasses import asdict
from functools import partial
from typing import Any

from xxhash import xxh3_128_hexdigest

from hoplane_client import errors
from hoplane_client.schemas import (
    VARIANT_HEADER,
    ModelReport,
    PredictRequest,
    UpdateRequest,
    UpdateResult,
)
from hoplane_engine.arrays import Rows
from hoplane_engine.engine import Engine
from hoplane_engine.errors import DeviceMemoryError, FeatureError, UnknownNodeError, UpdateError
from hoplane_engine.live.patch import Patch
from hoplane_engine.live.update import Update
from hoplane_engine.prediction import Prediction
from hoplane_profiler.latency import Latency
from hoplane_profiler.report import make_report, without_psgnn
from hoplane_server.batcher import Batcher, Work
from hoplane_server.bodies import parse
from hoplane_server.metrics import Metrics
from hoplane_server.router import Route, Router
from hoplane_server.state.follower import Follower
from hoplane_server.state.store import Store

_REFUSALS = {
    UnknownNodeError: errors.UnknownNode,
    FeatureError: errors.InvalidFeatures,
    UpdateError: errors.InvalidRequest,
}
_NEW_NODE_MS = 0.3  # to read hundreds of features by name
_NEW_ITEMS_A_NODE = 20  # a new edge costs about as much as a sampled one


class _RowsMovedError(Exception):
    """A node was removed after the request's rows were found."""


class Model:
    def __init__(
        self,
        name: str,
        engine: Engine,
        latency: Latency,
        store: Store,
        metrics: Metrics,
        executor: Executor,
    ) -> None:
        self.name = name
        self._engine, self._metrics = engine, metrics
        self._report = make_report(engine.bundle, latency)
        self._router = Router(self._report.variants, self._report.reference)
        dense = without_psgnn(engine.bundle, self._report)
        self._later_nodes_router = Router(*dense) if dense else None
        self._slowest = max(self._report.variants, key=lambda profile: profile.estimate_ms(1))
        self._batcher = Batcher(self._run, executor, engine.reading, engine.backend.lanes)
        engine.backend.take_shipped()  # those of the warm-up belong to no request
        self._follower = Follower(name, engine, store)

    def describe(self) -> ModelReport:
        graph = self._engine.graph
        live = {
            "graph_version": graph.version,
            "nodes": graph.nodes.count,
            "edges": graph.edges.num_edges,
        }
        return ModelReport.model_validate(asdict(self._report) | live | {"name": self.name})

    def record_freshness(self) -> None:
        self._metrics.followed(self.name, self._engine.graph.version, self._follower.staleness)

    async def reach(self, version: int) -> None:
        if self._engine.graph.version < version:
            await self._follower.reach(version)

    async def update(self, body: bytes, key: str) -> UpdateResult:
        def store() -> UpdateResult:
            request = parse(UpdateRequest, body)
            digest = xxh3_128_hexdigest(body)
            with _refusals():
                return self._follower.replica.update(Update(**dict(request)), key, digest)

        result = await self._follower.write(store)
        self._metrics.updated(self.name)
        return result

    async def predict(
        self, request: PredictRequest, tolerance: str | None, variant: str | None
    ) -> tuple[dict[str, Any], Route]:
        """Return the fields of an `Answer`, its matrices as arrays, and the route that it took."""
        embeddings, nodes = "embeddings" in request.outputs, self._engine.graph.nodes
        if embeddings and variant is None:
            raise errors.InvalidRequest(
                f"embeddings need {VARIANT_HEADER}: each variant has an embedding space of its own"
            )
        if not (request.new_nodes or request.new_edges):
            # An update may be under way, so a failure here is only a reason to look again.
            with suppress(UnknownNodeError, _RowsMovedError):
                removals, n_id = nodes.removals, nodes.rows(request.nodes)
                route = self._route(n_id, tolerance, variant)
                work = Work(route.profile.name, embeddings, removals)
                prediction, rows = await self._batcher.submit(work, n_id, route.estimate_ms)
                return self._answer(request, route, prediction, rows), route
        items = len(request.new_edges) + sum(
            1 + len(n.get("neighbors", ())) for n in request.new_nodes
        )
        size = len(request.nodes) + items // _NEW_ITEMS_A_NODE
        estimate_ms = self._slowest.estimate_ms(size) + _NEW_NODE_MS * len(request.new_nodes)
        return await self._batcher.run_alone(
            partial(self._predict_alone, request, tolerance, variant), estimate_ms
        )

    def _predict_alone(
        self, request: PredictRequest, tolerance: str | None, variant: str | None
    ) -> tuple[dict[str, Any], Route]:
        with _refusals():
            n_id, patch = self._engine.find(request.nodes, request.new_nodes, request.new_edges)
        route = self._route(n_id, tolerance, variant)
        work = Work(
            route.profile.name, "embeddings" in request.outputs, self._engine.graph.nodes.removals
        )
        return self._answer(request, route, self._run(work, n_id, patch), slice(None)), route

    def _route(self, n_id: Rows, tolerance: str | None, variant: str | None) -> Route:
        if self._engine.graph.nodes.are_built(n_id):
            return self._router.route(tolerance, variant, len(n_id))
        router = self._later_nodes_router
        if not router or (variant and variant in self._router and variant not in router):
            raise errors.UnseenNode(
                "a PSGNN variant answers only for nodes that its build saw; "
                f"send another {VARIANT_HEADER}, or none"
            )
        return router.route(tolerance, variant, len(n_id))

    def _run(self, work: Work, n_id: Rows, patch: Patch | None = None) -> Prediction:
        if work.removals != self._engine.graph.nodes.removals:
            raise _RowsMovedError
        self._metrics.batched(self.name, work.variant, len(n_id))
        try:
            return self._engine.predict_rows(
                n_id, work.variant, embeddings=work.embeddings, patch=patch
            )
        except DeviceMemoryError as error:
            raise errors.OutOfDeviceMemory(str(error)) from None
        finally:
            if size := self._engine.backend.take_shipped():
                self._metrics.shipped(self.name, work.variant, size)

    def _answer(
        self, request: PredictRequest, route: Route, prediction: Prediction, rows: slice
    ) -> dict[str, Any]:
        answer: dict[str, Any] = {
            "labels": prediction.labels[rows],
            "variant": prediction.variant,
            "reference": route.reference,
            "max_loss": route.profile.max_loss,
            "bundle_id": self._report.bundle_id,
            "graph_version": prediction.graph_version,
        }
        for output in set(request.outputs):
            answer[output] = getattr(prediction, output)[rows]
            if output != "embeddings":
                answer["classes"] = prediction.classes
        return answer


@contextmanager
def _refusals() -> Iterator[None]:
    try:
        yield
    except (UnknownNodeError, FeatureError, UpdateError) as error:
        raise _REFUSALS[type(error)](str(error)) from None
