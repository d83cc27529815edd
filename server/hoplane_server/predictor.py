"""One bundle's predictions: routed, checked against the limits, and batched."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from hoplane_client import errors
from hoplane_client.schemas import VARIANT_HEADER
from hoplane_engine.arrays import Rows
from hoplane_engine.engine import Engine, NotKeptError
from hoplane_engine.errors import (
    DeviceMemoryError,
    UnknownNodeError,
)
from hoplane_engine.live.lock import SharedLock
from hoplane_engine.live.patch import Patch
from hoplane_engine.node_ids import MISSING, canonical
from hoplane_engine.prediction import Prediction
from hoplane_profiler.policy import has_room
from hoplane_server.asking import Ask, Question
from hoplane_server.batcher import INLINE_MS, Batcher
from hoplane_server.metrics import ModelMetrics
from hoplane_server.refusals import MAX_WORK_MS, check_outputs, check_time, refusals
from hoplane_server.router import Route
from hoplane_server.routing import Routing

_NEW_NODE_MS = 0.3  # to read hundreds of features by name
_NEW_ITEMS_A_NODE = 20  # a new edge costs about as much as a sampled one
_KEPT_ANSWER_MS = 0.0003
_ROOM_WITHOUT_DEADLINE_MS = 100
_BATCHED_ATTEMPTS = 2  # then a request runs alone, where no removal can overtake it
_NO_ROWS = np.empty(0, np.int32)


class _RowsMovedError(Exception):
    """A node was removed after the request's rows were found."""


class _Batch(NamedTuple):
    predictor: "Predictor"
    reading: SharedLock
    variant: str
    embeddings: bool
    removals: int
    """The graph's count of them, from before the request's rows were found."""

    def run(self, n_id: Rows, waited: float) -> Prediction:
        if self.removals != self.predictor.engine.graph.nodes.removals:
            raise _RowsMovedError
        return self.predictor.compute(self.variant, self.embeddings, n_id, None, waited)


@dataclass(eq=False)
class _Alone:
    reading: SharedLock
    function: Callable[[float], Any]

    def run(self, n_id: Rows, waited: float) -> Any:
        with refusals():
            return self.function(waited)


class Predictor:
    def __init__(
        self, engine: Engine, routing: Routing, batcher: Batcher, metrics: ModelMetrics
    ) -> None:
        self.engine, self._routing, self._pace = engine, routing, routing.pace
        self._batcher, self._metrics = batcher, metrics
        engine.backend.take_shipped()  # those of the warm-up belong to no request

    async def predict(self, request: Question, ask: Ask) -> tuple[Prediction, slice]:
        """A batch's prediction, and this request's rows of it. It sets `ask.route`."""
        engine, nodes = self.engine, self.engine.graph.nodes
        embeddings = "embeddings" in request.outputs
        if embeddings and ask.variant is None:
            raise errors.InvalidRequest(
                f"embeddings need {VARIANT_HEADER}: each variant has an embedding space of its own"
            )
        for _ in range(0 if request.new_nodes or request.new_edges else _BATCHED_ATTEMPTS):
            try:
                removals, n_id = nodes.removals, nodes.rows(request.nodes)
            except UnknownNodeError:
                self._refuse_unknown(request)
                break
            variant = self._route(request, ask, len(n_id), nodes.are_built(n_id), n_id)
            cost_ms = self._pace.profiled_ms(variant, len(n_id))
            try:
                if not (is_small := cost_ms <= INLINE_MS):
                    if not embeddings and (kept := self._recall(variant, n_id, removals)):
                        return kept, slice(None)
                    cost_ms = self._expected_ms(variant, len(n_id), n_id) * (1 + embeddings)
                work = _Batch(self, engine.reading, variant, embeddings, removals)
                return await self._batcher.submit(work, n_id, ask, len(n_id), cost_ms, is_small)
            except _RowsMovedError:
                continue

        def alone(waited: float) -> Prediction:
            n_id, patch = engine.find(request.nodes, request.new_nodes, request.new_edges)
            return self.compute(variant, embeddings, n_id, patch, waited)

        links = len(request.new_edges) + sum(len(n.get("neighbors", ())) for n in request.new_nodes)
        size = len(request.nodes) + (links + len(request.new_nodes)) // _NEW_ITEMS_A_NODE
        rows = nodes.find(canonical(request.nodes))
        is_built = nodes.are_built(rows) and not (request.new_nodes and MISSING in rows)
        variant = self._route(request, ask, size, is_built, None)
        extra_ms = _NEW_NODE_MS * len(request.new_nodes)
        return await self.run_alone(variant, size, alone, ask, extra_ms)

    async def run_alone(
        self,
        variant: str,
        size: int,
        function: Callable[[float], Any],
        ask: Ask,
        extra_ms: float = 0,
    ) -> tuple[Any, slice]:
        """For work that can share no batch. `function` is given the seconds that it waited."""
        is_small = self._pace.profiled_ms(variant, size) + extra_ms <= INLINE_MS
        work = _Alone(self.engine.reading, function)
        cost_ms = self._pace.unreused_ms(variant, size)
        size += int(extra_ms / _NEW_NODE_MS)  # so that many new nodes count as a large request
        return await self._batcher.submit(work, _NO_ROWS, ask, size, cost_ms + extra_ms, is_small)

    def compute(
        self,
        variant: str,
        embeddings: bool,
        n_id: Rows,
        patch: Patch | None,
        waited: float,
        kept_only: bool = False,
    ) -> Prediction:
        start = time.perf_counter()
        try:
            prediction = self.engine.predict_rows(
                n_id, variant, embeddings=embeddings, patch=patch, kept_only=kept_only
            )
        except DeviceMemoryError as error:
            raise errors.OutOfDeviceMemory(str(error)) from None
        finally:
            self._metrics.shipped(variant, self.engine.backend.take_shipped())
        computed_at = time.perf_counter()
        _ = prediction.decisions  # once for the batch, and on its thread
        end = time.perf_counter()
        if (computed := len(n_id) - prediction.reused) and not (embeddings or patch):
            ms = 1e3 * (computed_at - start)
            self._pace.observe(variant, computed, prediction.fresh_share, ms, end)
        stages = waited, computed_at - start, end - computed_at
        self._metrics.batched(variant, len(n_id), prediction.reused, *stages)
        return prediction

    def _refuse_unknown(self, request: Question) -> None:
        """Unless an update is under way, in which case the nodes may be there after it."""
        if self.engine.reading.acquire(blocking=False):
            try:
                with refusals():
                    self.engine.graph.nodes.rows(request.nodes)
            finally:
                self.engine.reading.release()

    def _recall(self, variant: str, n_id: Rows, removals: int) -> Prediction | None:
        """Answers that are all kept need no thread, however long they once took."""
        engine = self.engine
        if engine.count_missing(n_id, variant) or not engine.reading.acquire(blocking=False):
            return None
        try:
            if removals != engine.graph.nodes.removals:
                raise _RowsMovedError
            return self.compute(variant, False, n_id, None, 0.0, kept_only=True)
        except NotKeptError:  # another thread has the kept rows
            return None
        finally:
            engine.reading.release()

    def _route(
        self, request: Question, ask: Ask, size: int, is_built: bool, n_id: Rows | None
    ) -> str:
        route = ask.route = self._routing.route(ask, size, is_built)
        if ask.prefers_accuracy:
            route = ask.route = self._most_accurate(route, ask, size, n_id)
        if size > 1:
            check_time(self._pace, route.profile.name, size)
            check_outputs(self.engine, route.profile.name, request)
        return route.profile.name

    def _most_accurate(self, route: Route, ask: Ask, size: int, n_id: Rows | None) -> Route:
        """Where none has room, the route stays with the fastest."""
        backlog_ms = self._batcher.backlog_ms(size)
        budget_ms = 1e3 * (ask.due - time.perf_counter())
        for profile in route.admitted:
            cost_ms = self._expected_ms(profile.name, size, n_id)
            if budget_ms == math.inf:
                budget_ms = 2 * cost_ms + _ROOM_WITHOUT_DEADLINE_MS
            if has_room(cost_ms, backlog_ms, budget_ms) and cost_ms <= MAX_WORK_MS / 2:
                return route._replace(profile=profile)
        return route

    def _expected_ms(self, variant: str, size: int, n_id: Rows | None) -> float:
        if n_id is None:
            return self._pace.unreused_ms(variant, size)
        missing = self.engine.count_missing(n_id, variant)
        return self._pace.expected_ms(variant, missing) + _KEPT_ANSWER_MS * (size - missing)
